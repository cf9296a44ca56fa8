"""The commands."""

import ast
import secrets
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import marl
from marl._utils import bundle, text
from marl._utils.errors import MarlError
from marl._utils.text import PLAIN_WIDTH, say, wrapped
from marl.cli import flags as f
from marl.cli.app import HELP, Command, TrainCommand, chatter_to_stderr, show
from marl.cli.flags import flag, repeated, whole
from marl.training.display import Display, describe, describe_exploit

TARGETS = (
    "TARGET is a scenario, script, config.json, PettingZoo or Gymnasium id, or file.py:factory."
)
OF_THIS_MACHINE = {"jobs", "cluster", "trust"}  # flags that a report's command leaves out


@click.group(context_settings=HELP)
@click.version_option(package_name="marl-suite", message="%(package)s %(version)s")
def app() -> None:
    """Fast multi-agent reinforcement learning."""


def main(arguments: list[str] | None = None) -> None:
    app(arguments, prog_name="marl")


def command(
    usage: str, *flags: click.Option, cls: type[Command] = Command
) -> Callable[[Callable[..., None]], click.Command]:
    """`usage` is its name and its argument, such as `compare TARGET...`, which takes several."""
    name, shown = usage.split()
    argument = click.Argument(
        ["what"], metavar=shown, nargs=-1 if "..." in shown else 1, required=True
    )
    about = TARGETS if "TARGET" in shown else None
    return app.command(name, cls, params=[argument, *flags, f.TRUST], epilog=about)


@command(
    "train TARGET",
    *(f.ALGO, *f.ENV, f.SETTINGS, *f.BUDGET, f.OUT, f.DEVICE),
    whole("--seed", "The random seed of the run.  [default: 0]"),
    flag("--why", "Say why each setting was chosen.", is_flag=True),
    cls=TrainCommand,
)
def train(what: Any, **given: Any) -> None:
    """Train a policy, and write a run folder."""
    marl.train(what, **given)


@command("resume RUN", *f.BUDGET, f.DEVICE, *f.ENV)
def resume(what: str, **given: Any) -> None:
    """Continue a run from its latest checkpoint.

    A budget is the new total.
    """
    marl.resume(what, **given)


@command(
    "eval RUN...",
    *(f.EPISODES, f.SEED, f.WHICH, f.AGAINST, *f.ENV, f.GREEDY, f.JSON),
    flag("--with partner", "Who plays the rest of its team.", "PLAYER"),
    flag("--ratings", "Rate the runs, the bot and random play in a round robin.", is_flag=True),
)
def evaluate(what: tuple[str, ...], ratings: bool, as_json: bool, **given: Any) -> None:
    """Evaluate a run's policy on new episodes.

    With --env, RUN may be any player.
    """
    from marl.evaluation.ratings import describe_ratings, rate

    if ratings and (given.pop("against") or given.pop("partner")):
        raise MarlError("--ratings plays everyone against everyone: leave out --against and --with")
    if len(what) > 1 and not ratings:
        raise MarlError("give one run, or add --ratings to rate several")
    with chatter_to_stderr():
        result = rate(what, **given) if ratings else marl.evaluate(what[0], **given)
    show(result, describe_ratings if ratings else describe, as_json)


@command(
    "exploit RUN",
    whole("--steps", "The budget of each best response.", 100_000),
    whole("--episodes", "How many episodes to evaluate on.", 20_000),
    flag("--algo", "The algorithm of the responses."),
    *(f.SETTINGS, f.WHICH, f.SEED, f.OUT, f.JSON),
)
def exploit(what: str, as_json: bool, **given: Any) -> None:
    """Measure what a best response gains against a policy."""
    with chatter_to_stderr():
        result = marl.exploit(what, **given)
    show(result, describe_exploit, as_json)


@command(
    "watch RUN|ENV",
    flag("--video", "Write an .mp4 or .gif; needs no display.", "PATH", type=Path),
    whole("--frames", "The number of frames in the video.  [default: 50 to 500]"),
    *(f.SEED, *f.MATCH),
)
def watch(what: str, seed: int, video: Path | None, frames: int | None, **given: Any) -> None:
    """Watch a policy in a window, or record a video."""
    from marl.cli.playing import MatchRequest, present

    if frames is not None and not video:
        raise MarlError("--frames is the length of a video: add --video FILE.mp4")
    present(MatchRequest(target=what, **given), seed, video, frames)


@command(
    "play RUN|ENV",
    flag("--seat", "The agent that you control.  [default: the first]", "AGENT"),
    flag("--seed", "Starts the same game again.  [default: a new game]", type=click.IntRange(0)),
    flag("--level", "Your opponents, in a game with levels: easy, medium or hard."),
    *f.MATCH,
)
def play(what: str, seat: str | None, seed: int | None, **given: Any) -> None:
    """Control one agent yourself, with the keyboard or the mouse."""
    from marl.cli.playing import MatchRequest, present

    seed = secrets.randbelow(1_000_000) if seed is None else seed
    present(MatchRequest(target=what, seat=seat or "", **given), seed)


@command("check TARGET", *f.ENV, f.JSON)
def check(what: str, as_json: bool, **given: Any) -> None:
    """Test an environment, and explain any problems."""
    from marl.config.check import explain

    with chatter_to_stderr():
        report = marl.check(what, **given)
    show(report, explain, as_json)
    sys.exit(0 if report["trainable"] else 1)


@command(
    "compare TARGET...",
    repeated("--algo", "As for train. Repeat it to compare several.", "TEXT"),
    flag("--methods", "A script that defines the dict `methods`.", "FILE.py"),
    repeated("--sweep", "A setting's values to try.", "K=JSON_LIST"),
    repeated("--env-sweep", "An environment argument's values.", "K=JSON_LIST"),
    whole("--seeds", "Runs of each method on each target.", 5),
    whole("--first-seed", "The seeds count up from here.", 0),
    *(f.WHICH, f.CURVES, *f.STUDY),
)
def compare(what: tuple[str, ...], **given: Any) -> None:
    """Train a grid of methods and seeds, and write a report."""
    context, words = click.get_current_context(), list(what)
    for option in context.command.params[1:]:
        name = str(option.name)
        typed = context.get_parameter_source(name) == ParameterSource.COMMANDLINE
        if typed and name not in OF_THIS_MACHINE:
            for value in context.params[name] if option.multiple else [context.params[name]]:
                words += [option.opts[0], str(value)]
    study = marl.compare(what, **given, command=text.command("compare", *words))
    sys.exit(1 if study.failed else 0)


@command(
    "tune TARGET",
    whole("--trials", "How many choices of settings to try. Each gets the whole budget.", 30),
    whole("--seeds", "New seeds on which the best trial is checked.", 5),
    *(f.ALGO, *f.STUDY),
)
def tune(what: str, **given: Any) -> None:
    """Search for better settings, and write them as a scenario."""
    marl.tune(what, **given)


@command("report DIR...", f.CURVES)
def report(what: tuple[str, ...], curves: tuple[str, ...]) -> None:
    """Write each study's report again."""
    from marl.studies.report import write_report
    from marl.studies.study import read_study

    for study in [read_study(folder) for folder in what]:
        study.curves += curves
        write_report(study, Display())


@command("export RUN", f.WHICH, flag("--out", "A folder.  [default: the run's]", "PATH"), f.GREEDY)
def export(what: str, **given: Any) -> None:
    """Write each group's policy as ONNX."""
    for path in marl.export(what, **given):
        say(f"Wrote {path}")


@app.command("list")
def list_targets() -> None:
    """List the scenarios, environments and algorithms."""
    from marl.algorithms import ALGORITHMS
    from marl_envs.catalog import CATALOG

    print("Scenarios (marl train NAME)")
    for name, path in bundle.scenarios().items():
        summary = ast.get_docstring(ast.parse(path.read_text(encoding="utf-8"))) or ""
        say(wrapped(f"  {name:18}{summary.splitlines()[0].rstrip('.')}", PLAIN_WIDTH))
    print("\nEnvironments (marl watch ID)")
    for name, entry in CATALOG.items():
        say(f"  {name:26}{entry.summary}")
    say(f"\nAlgorithms (--algo)\n  {', '.join(ALGORITHMS)}")
