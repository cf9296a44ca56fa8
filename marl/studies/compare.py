"""`marl.compare`: trains a grid of runs, or what is left of it, and reports on it."""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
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
from marl.studies.jobs import Job, Layout, Outcome, lay_out
from marl.studies.options import Options, check_size, combinations, list_methods
from marl.studies.study import RECORD, Entry, Study, slug
from marl.studies.workers import Workers
from marl.training.display import Display
from marl.training.stopping import StopRequests
from marl_envs.machine import cores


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
    with Runner(shared) as runner:
        layout = lay_out(shared, targets, variants, rows, runner.workers.memory_for_each(runs))
        folder = runner.claim(slug("compare", *(task.name for task, _ in layout)), RECORD, "study")
        study = runner.conduct(layout, folder, curves or [])
    runner.display.say(study.summary())
    if report:
        from marl.studies.report import write_report  # matplotlib is slow to import

        with trusting(shared.trust):
            write_report(study, runner.display)
    return study


class Runner(ExitStack):
    """Trains the jobs of a study or a search, and shows their progress."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options, self.display = options, Display(options.quiet)
        if options.cluster is None:
            self.workers: Workers | Cluster = Workers(options.jobs or cores())
        elif options.jobs is None:
            self.workers = Cluster(options.cluster, self.display.say)
        else:
            raise MarlError("give jobs or cluster, not both")
        self.callback(self.workers.close)
        self.enter_context(trusting(options.trust))

    def claim(self, default: str, record: str, kind: str) -> Path:
        """Locks the output folder, which must be new or hold the file `record`."""
        folder = (self.options.out or RUNS / default).expanduser()
        others = folder.is_file() or any(path.name != "runs" for path in folder.glob("[!.]*"))
        if others and not (folder / record).exists():
            raise MarlError(
                f"{folder} is neither a {kind} nor an empty folder: choose another --out"
            )
        self.enter_context(Folder.create(folder, "").locked())
        return folder

    def conduct(self, layout: Layout, folder: Path, curves: Sequence[str] = ()) -> Study:
        """Trains the runs that `folder` lacks. An unfinished study has whole seeds first."""
        options, say, runs = self.options, self.display.say, []
        # A run is known by the key that ends its name, so renaming a method trains nothing.
        names = {path.name.rpartition("-")[2]: path.name for path in folder.glob("runs/*")}
        jobs, entries = dict[str, Job](), dict[str, list[Entry]]()  # equal requests share one run
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            for task, by_method in layout:
                for method, job in by_method.items():
                    key = (job := job.seeded(seed)).key
                    name = names.setdefault(key, f"{slug(task.name, method)}-seed{seed}-{key}")
                    job = replace(job, path=(folder / "runs" / name).absolute())
                    run = Entry(task=task.name, method=method, seed=seed, folder=f"runs/{name}")
                    run.scores, run.trained = job.reuse(say), not job.player
                    runs.append(run)
                    if run.scores is None:
                        jobs[key] = job
                        entries.setdefault(key, []).append(run)
        recorded = options.model_dump(include={"command", "episodes", "which"})
        tasks = [task for task, _ in layout]
        study = Study(folder=folder, curves=list(curves), tasks=tasks, runs=runs, **recorded)
        done = sum(run.scores is not None for run in runs)
        say(f"Runs in {folder}: {done} finished, {len(jobs)} to train")

        def record(job: Job, outcome: Outcome) -> None:
            for run in entries.pop(job.key):
                run.scores, run.error = outcome
                say(f"[{len(jobs) - len(entries)}/{len(jobs)}] {run.title}: {outcome}")

        self.follow(deque(jobs.values()), len(jobs), record, study.save)
        return study

    def follow(
        self,
        queue: deque[Job],
        total: int,
        record: Callable[[Job, Outcome], None],
        save: Callable[[], None],
    ) -> None:
        """Runs the queue to its end, with a bar for `total` runs. `record` may add to the queue."""
        display, count, began = self.display, 0, time.monotonic()
        save()
        with (
            StopRequests(display) as stop,
            closing(self.workers.run(queue)) as beats,
            closing(display),
        ):
            for ended in beats:
                for job, outcome in ended:
                    if outcome.scores is not None:
                        job.store(outcome.scores)
                    record(job, outcome)
                if ended:
                    count += len(ended)
                    save()
                if stop.number:
                    display.say("Stopping. Run the same command to continue.")
                stop.check()
                if display.console.is_terminal:
                    text = f"{count} of {total} runs ended"
                    if 0 < count < total:
                        left = (time.monotonic() - began) * (total - count) / count
                        text += f", about {timedelta(seconds=round(left))} left"
                    display.draw_bar(count / total, text, transient=True)
