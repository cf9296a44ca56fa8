"""The commands that work on many runs."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

import marl
from marl._utils.errors import MarlError
from marl._utils.text import command
from marl.cli import options as o
from marl.cli.commands import stoppable

Jobs = Annotated[int | None, Option(help="Local processes.  [default: one for each core]")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler.")]
Out = Annotated[Path | None, Option(help="A new folder, or one to continue.")]
Curves = Annotated[list[str] | None, Option("--curve", metavar="STAT", help="Plot it too.")]
OF_THIS_MACHINE = {"jobs", "cluster", "trust"}  # flags that a report's command leaves out


def compare(
    context: Context,
    targets: Annotated[list[str], Argument(metavar="TARGET...", help=o.TARGETS)],
    algo: Annotated[
        list[str] | None, Option(help="As for train. Repeat it to compare several.")
    ] = None,
    methods: Annotated[
        Path | None, Option(metavar="FILE.py", help="A script that defines the dict `methods`.")
    ] = None,
    env_sweep: Annotated[
        list[str] | None, Option(metavar="K=JSON_LIST", help="An environment argument's values.")
    ] = None,
    curves: Curves = None,
    sweep: Annotated[
        list[str] | None, Option(metavar="K=JSON_LIST", help="A setting's values to try.")
    ] = None,
    settings: o.Sets = None,
    seeds: Annotated[int, Option(help="Runs of each method on each target.")] = 5,
    first_seed: Annotated[int, Option(help="The seeds count up from here.")] = 0,
    steps: o.Steps = None,
    seconds: o.Seconds = None,
    episodes: o.Episodes = 100,
    which: o.Which = "best",
    jobs: Jobs = None,
    cluster: Cluster = None,
    out: Out = None,
    env: o.Env = None,
    env_args: o.EnvArgs = None,
    device: o.Device = None,
    trust: o.Trust = False,
) -> None:
    """Train a grid of methods and seeds, and write a report."""
    arguments = _arguments(context)
    arguments.update(sweep=_lists(sweep), env_sweep=_lists(env_sweep))
    with stoppable():
        study = marl.compare(**arguments, command=_command(context))
    raise Exit(1 if study.failed else 0)


def tune(
    context: Context,
    target: o.Target,
    algo: o.Algo = None,
    trials: Annotated[
        int, Option(help="How many choices of settings to try. Each gets the whole budget.")
    ] = 30,
    seeds: Annotated[int, Option(help="New seeds on which the best trial is checked.")] = 5,
    steps: o.Steps = None,
    seconds: o.Seconds = None,
    settings: o.Sets = None,
    episodes: o.Episodes = 100,
    jobs: Jobs = None,
    cluster: Cluster = None,
    out: Out = None,
    env: o.Env = None,
    env_args: o.EnvArgs = None,
    device: o.Device = None,
    trust: o.Trust = False,
) -> None:
    """Search for better settings, and write them as a scenario."""
    with stoppable():
        marl.tune(**_arguments(context))


def report(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Folders made by compare.")],
    curves: Curves = None,
    trust: o.Trust = False,
) -> None:
    """Write each study's report again."""
    from marl.studies.study import read_study

    studies = [read_study(folder) for folder in folders]
    with stoppable():
        from marl.studies.report.page import write_report
        from marl.training.display import Display

        for study in studies:
            study.curves += curves or []
            write_report(study, Display(), trust)


def _arguments(context: Context) -> dict[str, Any]:
    """The flags have the names of the function's arguments."""
    given = context.params
    return given | {
        "settings": o.settings(given["settings"]),
        "env_args": o.pairs(given["env_args"]),
    }


def _lists(texts: list[str] | None) -> dict[str, Any]:
    if len(swept := o.pairs(texts)) < len(texts or []):
        raise MarlError("a name is swept twice: put all of its values in one list")
    return swept


def _command(context: Context) -> str:
    words = list(context.params["targets"])
    for flag in context.command.params[1:]:
        given = context.params[str(flag.name)]
        if flag.name not in OF_THIS_MACHINE and given != flag.default:
            for value in given if isinstance(given, list | tuple) else [given]:
                words += [flag.opts[0], str(value)]
    return command("compare", *words)
