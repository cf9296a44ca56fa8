"""The commands that show a match."""

import secrets
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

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
    trust: o.Trust = False,
) -> None:
    """Watch a policy in a window, or record a video."""
    if frames is not None and not video:
        raise MarlError("--frames is the length of a video: add --video FILE.mp4")
    given = {"target": target, "which": which, "greedy": greedy, "against": against, "env": env}
    _show(given | {"env_args": o.pairs(env_args)}, seed, trust, video, frames)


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
        str | None, Option(help="Your opponents, in a game with levels: easy, medium or hard.")
    ] = None,
    env: o.Env = None,
    env_args: o.EnvArgs = None,
    trust: o.Trust = False,
) -> None:
    """Control one agent yourself, with the keyboard or the mouse."""
    given = {"target": target, "which": which, "greedy": greedy, "against": against, "env": env}
    own = {"env_args": o.pairs(env_args), "level": level, "seat": seat or ""}
    _show(given | own, secrets.randbelow(1_000_000) if seed is None else seed, trust)


def _show(
    given: dict[str, Any],
    seed: int,
    trust: bool,
    video: Path | None = None,
    frames: int | None = None,
) -> None:
    from marl._utils.runtime import announcing_compilation
    from marl.cli.matches import open_cast
    from marl.cli.playing import show
    from marl.storage.trust import trusting
    from marl.viewer.saves import MatchRequest
    from marl.viewer.video import record

    request = MatchRequest(**given)
    announcing = announcing_compilation(partial(print, file=sys.stderr))
    with announcing, trusting(trust), ExitStack() as stack:
        if video:
            count = record(open_cast(stack, request, seed), video, seed, frames)
            say(f"Wrote {count} frames to {video}")
        else:
            show(stack, request, seed)
