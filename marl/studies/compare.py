"""`marl.compare`: trains a grid of runs, or what is left of it, and reports on it."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import Any

from marl._utils.errors import MarlError
from marl.config.request import Target
from marl.config.scenario import Algo
from marl.storage.config import validate
from marl.storage.folder import RUNS, Folder
from marl.storage.trust import trusting
from marl.studies.cluster import Cluster
from marl.studies.job import Job, Outcome
from marl.studies.layout import Layout, lay_out
from marl.studies.local import Workers
from marl.studies.options import Options, check_size, combinations, list_methods
from marl.studies.report.words import news, slug, summary
from marl.studies.study import RECORD, Entry, Study
from marl.training.display import Display
from marl.training.stopping import StopRequests
from marl_envs.machine import cores

SAVE_EVERY = 10.0  # seconds, so that `marl report` can look at a study under way
Runner = Workers | Cluster


def compare(
    targets: Target | Sequence[Target],
    algo: Algo | Sequence[Algo] = None,
    *,
    methods: Mapping[str, Any] | str | PathLike[str] | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    env_sweep: Mapping[str, Sequence[Any]] | None = None,
    curves: Sequence[str] | None = None,
    report: bool = True,
    **options: Any,
) -> Study:
    """Trains several methods with several seeds, and writes a report that compares them.

    If you repeat the call, it trains only the missing runs. A run that fails stops no other, and
    has an `error` in the study's table.

    Args:
        targets: One target or several. Every method trains on each.
        algo: One algorithm or a list of them, each as for `train`. A PLAYER is scored without
            training.
        methods: `{"Name": {"algo": ..., "settings": {...}}}`, or a script that defines such a
            dict as `methods`. An algorithm or a PLAYER may stand alone after its name.
        sweep: A list of values for each setting. Every method trains with each combination.
        env_sweep: A list of values for each argument of the environment. Each combination is a
            target of its own.
        curves: Stats or other columns of `metrics.csv` that the report plots too.
        report: Whether to write the report.
        options: Any of the `Options`, such as `steps`, `seeds` and `out`.

    Example:
        study = marl.compare("marl/spread-v0", ["dqn", "mappo"], steps=100_000, out="study")
        print([(row["method"], row["seed"], row["score"]) for row in study.table])
    """
    shared = validate(Options, options, "argument")
    curves = [curves] if isinstance(curves, str) else curves
    targets = targets if isinstance(targets, list | tuple) else [targets]  # type: ignore[list-item]
    rows = list_methods(algo, methods, combinations(sweep, shared.settings))
    variants = combinations(env_sweep, shared.env_args)
    check_size(runs := len(targets) * len(variants) * len(rows) * shared.seeds, "runs")
    display = Display(shared.quiet)
    with open_runner(shared, display) as runner:
        layout = lay_out(shared, targets, rows, runner.memory_for_each(runs), variants)
        default = RUNS / slug("compare", *(task.name for task, _ in layout))
        with own_folder(shared.out or default, RECORD, "a study") as folder:
            study = conduct(layout, runner, folder, shared, display, curves or [])
    display.say(summary(study))
    if report:
        from marl.studies.report.page import write_report  # matplotlib is slow to import

        write_report(study, display, trust=shared.trust)
    return study


@contextmanager
def open_runner(options: Options, display: Display) -> Iterator[Runner]:
    if options.cluster is None:
        runner: Runner = Workers(options.jobs or cores())
    elif options.jobs is None:
        runner = Cluster(options.cluster, display.say)
    else:
        raise MarlError("give jobs or cluster, not both")
    with closing(runner), trusting(options.trust):
        yield runner


@contextmanager
def own_folder(folder: Path, record: str, what: str) -> Iterator[Path]:
    """Locks `folder`, which must be new or hold the file `record`."""
    folder = folder.expanduser()
    others = folder.is_file() or any(path.name != "runs" for path in folder.glob("[!.]*"))
    if others and not (folder / record).exists():
        raise MarlError(f"{folder} is neither {what} nor an empty folder: choose another --out")
    with Folder.create(folder, "").locked():
        yield folder


def conduct(
    layout: Layout,
    runner: Runner,
    folder: Path,
    options: Options,
    display: Display,
    curves: Sequence[str] = (),
) -> Study:
    """Trains those of the runs that `folder` lacks. An unfinished study has whole seeds first."""
    recorded = options.model_dump(include={"command", "episodes", "which"})
    study = Study(
        folder=folder, curves=list(curves), tasks=[task for task, _ in layout], runs=[], **recorded
    )
    # A run is known by the key that ends its name, so renaming a method trains nothing.
    names = {path.name.rpartition("-")[2]: path.name for path in folder.glob("runs/*")}
    waiting: dict[str, list[Entry]] = {}  # two methods that ask for the same share one run
    queue = deque[Job]()
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        for task, jobs in layout:
            for method, job in jobs.items():
                job = job.seeded(seed)
                name = names.setdefault(job.key, f"{slug(task.name, method)}-seed{seed}-{job.key}")
                job = replace(job, path=(folder / "runs" / name).absolute())
                if reason := job.set_aside_if_outdated():
                    display.say(reason)
                run = Entry(task=task.name, method=method, seed=seed, folder=f"runs/{name}")
                run.scores, run.trained = job.stored_scores(), not job.player
                study.runs.append(run)
                if run.scores is None:
                    if job.key not in waiting:
                        queue.append(job)
                    waiting.setdefault(job.key, []).append(run)
    study.save()
    total, saved = len(queue), time.monotonic()
    done = sum(run.scores is not None for run in study.runs)
    display.say(f"Runs in {folder}: {done} finished, {total} to train")

    def record(outcome: Outcome) -> None:
        nonlocal saved
        for run in waiting.pop(outcome.job.key):
            run.scores, run.error = outcome.scores, outcome.error
            display.say(f"[{total - len(waiting)}/{total}] {run.title}: {news(outcome)}")
        if time.monotonic() - saved > SAVE_EVERY:
            study.save()
            saved = time.monotonic()

    try:
        follow(runner, queue, total, record, display)
    finally:
        study.save()
    return study


def follow(
    runner: Runner,
    queue: deque[Job],
    total: int,
    record: Callable[[Outcome], None],
    display: Display,
) -> None:
    """Runs the queue to its end, with a bar for `total` runs. `record` may add to the queue."""
    ended, began = 0, time.monotonic()
    with StopRequests(display) as stop, closing(runner.run(queue)) as outcomes, closing(display):
        for job_outcomes in outcomes:
            for outcome in job_outcomes:
                if outcome.scores is not None:
                    outcome.job.store(outcome.scores)
                ended += 1
                record(outcome)
            try:
                stop.check()
            except KeyboardInterrupt:
                display.say("Stopping. Run the same command to continue.")
                raise
            if display.console.is_terminal:
                text = f"{ended} of {total} runs ended"
                if 0 < ended < total:
                    left = (time.monotonic() - began) * (total - ended) / ended
                    text += f", about {timedelta(seconds=round(left))} left"
                display.draw_bar(ended / total, text, transient=True)
