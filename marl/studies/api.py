"""`marl.compare`."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any

from marl.config.request import Target
from marl.config.scenario import Algo
from marl.studies import compare as grids
from marl.studies import options as grid
from marl.studies.study import Study


def compare(
    targets: Target | Sequence[Target],
    algo: Algo | Sequence[Algo] = None,
    *,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    seeds: int = 5,
    first_seed: int = 0,
    steps: int | None = None,
    seconds: float | None = None,
    settings: Mapping[str, Any] | None = None,
    env: str | Callable[..., Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
    device: str | None = None,
    episodes: int = 100,
    jobs: int | None = None,
    cluster: str | None = None,
    out: str | PathLike[str] | None = None,
    report: bool = True,
    quiet: bool = False,
) -> Study:
    """Trains several methods with several seeds, and writes a report that compares them.

    If you repeat the call, it trains only the missing runs. A run that fails stops no other, and
    has an `error` in the study's table.

    Args:
        targets: One target or several. Every method trains on each.
        algo: One algorithm or a list of them, each as for `train`.
        sweep: A list of values for each setting. A method is one algorithm with one combination
            of these values.
        seeds: The number of runs for each method.
        first_seed: The seed of each method's first run.
        steps: The budget of each run in steps. The default is the target's own budget.
        seconds: The budget of each run in seconds.
        settings: Settings for all methods.
        env: An environment to use in place of the target's own.
        env_args: Arguments for the environment.
        device: The same as for `train`.
        episodes: The number of episodes for each final score.
        jobs: The number of local processes. The default is one for each core.
        cluster: The address of a Dask scheduler, to use in place of local processes.
        out: A new folder, or a study to continue.
        report: Whether to write `report.html`.
        quiet: Whether to print nothing.

    Example:
        study = marl.compare("marl/spread-v0", ["dqn", "mappo"], steps=100_000, out="study")
        print([(row["method"], row["seed"], row["score"]) for row in study.table])
    """
    algos = algo if isinstance(algo, list | tuple) else [algo]
    return grids.compare(
        targets,
        grid.sweep(algos, sweep, settings),  # type: ignore[arg-type]
        seeds=seeds,
        first_seed=first_seed,
        steps=steps,
        seconds=seconds,
        settings=settings,
        env=env,
        env_args=env_args,
        device=device,
        episodes=episodes,
        jobs=jobs,
        cluster=cluster,
        out=out,
        report=report,
        quiet=quiet,
    )
