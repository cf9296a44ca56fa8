"""The commands that work on many runs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import marl
from marl._utils.errors import MarlError
from marl._utils.text import command, say
from marl.cli import options as o
from marl.cli.commands import stoppable

Jobs = Annotated[int | None, Option(help="Local processes.  [default: one for each core]")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler.")]


def compare(
    targets: Annotated[list[str], Argument(metavar="TARGET...", help=o.TARGETS)],
    algos: Annotated[
        list[str] | None, Option("--algo", help="As for train. Repeat it to compare several.")
    ] = None,
    sweeps: Annotated[
        list[str] | None,
        Option("--sweep", metavar="K=JSON_LIST", help="A setting's values to try."),
    ] = None,
    sets: o.Sets = None,
    seeds: Annotated[int, Option(help="Runs of each method on each target.")] = 5,
    first_seed: Annotated[int, Option(help="The seeds count up from here.")] = 0,
    steps: o.Steps = None,
    seconds: o.Seconds = None,
    episodes: o.Episodes = 100,
    jobs: Jobs = None,
    cluster: Cluster = None,
    out: Annotated[Path | None, Option(help="A new folder, or a study to continue.")] = None,
    env: o.Env = None,
    env_args: o.EnvArgs = None,
    device: o.Device = None,
) -> None:
    """Train a grid of methods and seeds, and write a report."""
    swept, settings = o.pairs(sweeps), o.settings(sets)
    if len(swept) < len(sweeps or []):
        raise MarlError("a setting is swept twice: put all of its values in one list")
    flags = {
        "algo": algos,
        "sweep": sweeps,
        "set": sets,
        "env": env,
        "env-arg": env_args,
        "seeds": seeds,
        "first-seed": first_seed or None,
        "steps": steps,
        "seconds": seconds,
        "episodes": episodes,
        "device": device,
        "out": out,
    }
    words = [
        word
        for flag, given in flags.items()
        for value in (given if isinstance(given, list) else [given])
        if value is not None
        for word in (f"--{flag}", str(value))
    ]
    with stoppable():
        from marl.studies.compare import compare
        from marl.studies.options import sweep

        study = compare(
            targets,
            sweep(algos or [], swept, settings),
            seeds=seeds,
            first_seed=first_seed,
            steps=steps,
            seconds=seconds,
            settings=settings,
            env=env,
            env_args=o.pairs(env_args),
            device=device,
            episodes=episodes,
            jobs=jobs,
            cluster=cluster,
            out=out,
            command=command("compare", *targets, *words),
        )
    raise Exit(1 if study.failed else 0)


def tune(
    target: o.Target,
    algo: o.Algo = None,
    trials: Annotated[
        int, Option(help="How many choices of settings to try. Each gets the whole budget.")
    ] = 30,
    seeds: Annotated[int, Option(help="New seeds on which the best trial is checked.")] = 5,
    steps: o.Steps = None,
    seconds: o.Seconds = None,
    sets: o.Sets = None,
    episodes: o.Episodes = 100,
    jobs: Jobs = None,
    cluster: Cluster = None,
    out: Annotated[Path | None, Option(help="A new folder, or a search to continue.")] = None,
    env: o.Env = None,
    env_args: o.EnvArgs = None,
    device: o.Device = None,
) -> None:
    """Search for better settings, and write them as a scenario."""
    with stoppable():
        marl.tune(
            target,
            algo,
            trials=trials,
            seeds=seeds,
            steps=steps,
            seconds=seconds,
            settings=o.settings(sets),
            env=env,
            env_args=o.pairs(env_args),
            device=device,
            episodes=episodes,
            jobs=jobs,
            cluster=cluster,
            out=out,
        )


def report(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Folders made by compare.")],
) -> None:
    """Write each study's report.html again."""
    from marl.studies.study import read_study

    studies = [read_study(folder) for folder in folders]
    with stoppable():
        from marl.studies.report.page import write_report

        for study in studies:
            say(f"Wrote {write_report(study.folder)}")
