"""The commands that show a match."""

import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from marl._utils import bundle
from marl._utils.errors import MarlError
from marl._utils.text import say
from marl.cli import options as o

Which = Annotated[
    str | None,
    Option(
        metavar="best|last", help="Which saved policy.  [default: best, or last while it trains]"
    ),
]


def watch(
    target: o.RunOrEnv,
    video: Annotated[Path | None, Option(help="Write an .mp4 or .gif; needs no display.")] = None,
    frames: Annotated[
        int | None, Option(help="The number of frames in the video.  [default: 50 to 500]")
    ] = None,
    which: Which = None,
    greedy: o.Greedy = None,
    seed: o.Seed = 0,
    against: o.Against = None,
    env: o.Env = None,
    env_args: o.EnvArgs = None,
) -> None:
    """Watch a policy in a window, or record a video."""
    if frames is not None and not video:
        raise MarlError("--frames is the length of a video: add --video FILE.mp4")
    from marl.cli.matches import open_match
    from marl.cli.playing import show
    from marl.viewer.saves import Table

    table = Table(
        target=target,
        which=which,
        greedy=greedy,
        against=against,
        env=env,
        env_args=o.pairs(env_args),
    )
    with _session() as stack:
        if video:
            match, name = open_match(stack, table, seed)
            say(f"Wrote {match.record(video, frames, name)} frames to {video}")
        else:
            show(stack, table, seed)


def play(
    target: o.RunOrEnv,
    seat: Annotated[
        str | None,
        Option(metavar="AGENT", help="The agent that you control.  [default: the first]"),
    ] = None,
    which: Which = None,
    greedy: o.Greedy = None,
    seed: Annotated[
        int | None, Option(min=0, help="Starts the same game again.  [default: a new game]")
    ] = None,
    against: Annotated[str | None, Option(metavar="PLAYER", help=f"{o.PLAYERS}.")] = None,
    level: Annotated[
        str | None,
        Option(
            metavar="|".join(bundle.LEVELS),
            help=f"Your opponents in Settlers.  [default: {bundle.DEFAULT_LEVEL}]",
        ),
    ] = None,
    env: o.Env = None,
    env_args: o.EnvArgs = None,
) -> None:
    """Control one agent yourself, with the keyboard or the mouse."""
    from marl.cli.playing import show
    from marl.viewer.saves import Table

    table = Table(
        target=target,
        which=which,
        greedy=greedy,
        against=against,
        level=level,
        env=env,
        env_args=o.pairs(env_args),
        seat=seat or "",
    )
    with _session() as stack:
        show(stack, table, secrets.randbelow(1_000_000) if seed is None else seed)


@contextmanager
def _session() -> Iterator[ExitStack]:
    from marl._utils.runtime import announcing_compilation

    with announcing_compilation(partial(print, file=sys.stderr)), ExitStack() as stack:
        yield stack
