"""The commands that work on one run or one environment."""

import ast
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import marl
from marl._utils import bundle
from marl._utils.errors import MarlError
from marl._utils.text import PLAIN_WIDTH, say, wrapped
from marl.cli import options as o
from marl.cli.values import count
from marl.storage.trust import trusting
from marl.training.display import describe, describe_exploit


def train(
    target: o.Target,
    algo: o.Algo = None,
    env: o.Env = None,
    env_args: o.EnvArgs = None,
    sets: o.Sets = None,
    seed: Annotated[int | None, Option(help="The random seed of the run.  [default: 0]")] = None,
    steps: o.Steps = None,
    seconds: o.Seconds = None,
    out: o.Out = None,
    device: o.Device = None,
    why: Annotated[bool, Option("--why", help="Say why each setting was chosen.")] = False,
    trust: o.Trust = False,
) -> None:
    """Train a policy, and write a run folder."""
    with stoppable(), trusting(trust):
        given = o.pairs(env_args), o.settings(sets)
        marl.train(target, algo, *given, seed, steps, seconds, out, device=device, env=env, why=why)


def resume(
    run: o.RunPath,
    steps: Annotated[
        int | None, Option(parser=count, metavar="N", help="The new total of steps.")
    ] = None,
    seconds: Annotated[float | None, Option(help="The new total of seconds.")] = None,
    device: o.Device = None,
    env: o.Env = None,
    env_args: o.EnvArgs = None,
    trust: o.Trust = False,
) -> None:
    """Continue a run from its latest checkpoint."""
    with stoppable(), trusting(trust):
        marl.resume(run, steps, seconds, device=device, env=env, env_args=o.pairs(env_args))


def evaluate(
    runs: Annotated[
        list[str],
        Argument(metavar="RUN...", help="A run, any player with --env, or several with --ratings."),
    ],
    episodes: o.Episodes = 100,
    seed: o.Seed = 0,
    which: o.Which = "best",
    against: o.Against = None,
    partner: Annotated[
        str | None, Option("--with", metavar="PLAYER", help="Who plays the rest of its team.")
    ] = None,
    env: o.Env = None,
    env_args: o.EnvArgs = None,
    ratings: Annotated[
        bool, Option("--ratings", help="Rate the runs, the bot and random play in a round robin.")
    ] = False,
    greedy: o.Greedy = None,
    as_json: o.AsJson = False,
    trust: o.Trust = False,
) -> None:
    """Evaluate a run's policy on new episodes."""
    if ratings:
        from marl.evaluation.ratings import describe_ratings, rate

        if against or partner:
            raise MarlError(
                "--ratings plays everyone against everyone: leave out --against and --with"
            )
        with chatter_to_stderr(), trusting(trust):
            result = rate(
                runs, episodes, seed, greedy, which=which, env=env, env_args=o.pairs(env_args)
            )
        return show(result, describe_ratings(result), as_json)
    if len(runs) > 1:
        raise MarlError("give one run, or add --ratings to rate several")
    with chatter_to_stderr(), trusting(trust):
        result = marl.evaluate(
            runs[0],
            episodes,
            against,
            partner=partner,
            which=which,
            seed=seed,
            env=env,
            env_args=o.pairs(env_args),
            greedy=greedy,
        )
    show(result, describe(result), as_json)


def exploit(
    run: o.RunPath,
    steps: Annotated[
        int, Option(parser=count, metavar="N", help="The budget of each best reply.")
    ] = 100_000,
    episodes: o.Episodes = 20_000,
    algo: Annotated[str | None, Option(help="The algorithm of the replies.")] = None,
    sets: o.Sets = None,
    which: o.Which = "best",
    seed: o.Seed = 0,
    out: o.Out = None,
    as_json: o.AsJson = False,
    trust: o.Trust = False,
) -> None:
    """Measure what a best reply gains against a policy."""
    with stoppable(), chatter_to_stderr(), trusting(trust):
        given = o.settings(sets)
        result = marl.exploit(
            run, steps, episodes, algo=algo, settings=given, which=which, seed=seed, out=out
        )
    show(result, describe_exploit(result), as_json)


def check(
    target: Annotated[str, Argument(metavar="ENV", help=o.TARGETS)],
    env: o.Env = None,
    env_args: o.EnvArgs = None,
    as_json: o.AsJson = False,
    trust: o.Trust = False,
) -> None:
    """Test an environment, and explain any problems."""
    from marl.config.check import check, explain

    with chatter_to_stderr(), trusting(trust):
        report = check(target, env, o.pairs(env_args))
    show(report, explain(report), as_json)
    raise Exit(0 if report["trainable"] else 1)


def export(
    run: o.RunPath,
    which: o.Which = "best",
    out: Annotated[Path | None, Option(help="A folder.  [default: the run's]")] = None,
    greedy: o.Greedy = None,
    trust: o.Trust = False,
) -> None:
    """Write each group's policy as ONNX."""
    with trusting(trust):
        for path in marl.export(run, which, out=out, greedy=greedy):
            say(f"Wrote {path}")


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


def show(result: dict[str, Any], words: str, as_json: bool) -> None:
    if as_json:
        print(json.dumps(result))
    else:
        say(words)


@contextmanager
def stoppable() -> Iterator[None]:
    """Ends with the shell's code for the signal that stopped a run."""
    try:
        yield
    except KeyboardInterrupt as stop:
        raise Exit(128 + getattr(stop, "number", 2)) from None


@contextmanager
def chatter_to_stderr() -> Iterator[None]:
    """Keeps what an environment prints, from Python or from C, out of the command's result."""
    from marl._utils.runtime import announcing_compilation

    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr), announcing_compilation(print):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)
