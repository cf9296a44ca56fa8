"""`marl compare`: trains a grid of runs, or what is left of it, and reports on it."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

from marl._utils.errors import MarlError
from marl.config.request import Target
from marl.config.scenario import Scenario
from marl.evaluation.scores import check_episodes
from marl.storage.folder import RUNS, Folder
from marl.studies.cluster import Cluster
from marl.studies.job import Job, scores_of, set_aside_if_altered
from marl.studies.layout import Method, Terms
from marl.studies.local import Outcomes, Workers
from marl.studies.options import MOST_RUNS, Layout, check_size, lay_out
from marl.studies.progress import Progress
from marl.studies.report.summary import summary
from marl.studies.report.words import slug
from marl.studies.study import RECORD, Entry, Study
from marl.training.display import Display
from marl.training.stopping import StopRequests
from marl_envs.machine import cores

SAVE_EVERY = 10.0  # seconds, so that `marl report` can look at a study under way
MOST_SEED = 10**12
Runner = Workers | Cluster


def compare(
    targets: Target | Sequence[Target],
    methods: Sequence[Method] = (Method("default"),),
    *,
    seeds: int = 5,
    first_seed: int = 0,
    steps: int | None = None,
    seconds: float | None = None,
    settings: Mapping[str, Any] | None = None,
    env: str | Callable[..., Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
    device: str | None = None,
    episodes: int = 100,
    jobs: int | Workers | None = None,
    cluster: str | None = None,
    out: str | PathLike[str] | None = None,
    report: bool = True,
    clips: bool = True,
    keep_checkpoints: bool = True,
    command: str = "",
    quiet: bool = False,
) -> Study:
    """Trains every method on every target with every seed. A failed run is in `.failed`.

    A method's own settings override `settings`. `jobs` may be `Workers` that outlive the call.
    `command` is what the report gives as the way to reproduce it.
    """
    single = isinstance(targets, str | PathLike | Scenario) or callable(targets)
    targets = [targets] if single else list(targets)  # type: ignore[arg-type, list-item]
    check_episodes(episodes, first_seed)
    check_count("seeds", seeds)
    check_size(runs := len(targets) * len(methods) * seeds, "runs")
    if first_seed > MOST_SEED:
        raise MarlError(f"first_seed={first_seed} is past the limit of {MOST_SEED:,}")
    display = Display(quiet)
    with ExitStack() as stack:
        runner = open_runner(stack, jobs, cluster, display)
        terms = Terms(
            settings=dict(settings or {}),
            steps=steps,
            seconds=seconds,
            env=env,
            env_args=env_args,
            device=device,
            episodes=episodes,
            keep_checkpoints=keep_checkpoints,
            remote=cluster is not None,
            memory=runner.memory_for_each(runs),
        )
        layout = lay_out(terms, targets, methods, range(first_seed, first_seed + seeds))
        default = RUNS / slug("compare", *(task.name for task, _ in layout))
        folder = Path(out).expanduser() if out else default
        study = conduct(layout, runner, folder, episodes, command, display)
    display.say(summary(study))
    if report:
        from marl.studies.report.page import write_report

        display.say("\nWriting the report")
        display.say(f"Wrote {write_report(folder, clips=clips)}")
    return study


def open_runner(
    stack: ExitStack, jobs: int | Workers | None, cluster: str | None, display: Display
) -> Runner:
    if jobs is not None and cluster is not None:
        raise MarlError("give jobs or cluster, not both")
    if cluster is not None:
        return stack.enter_context(Cluster(cluster, display.say))
    if isinstance(jobs, Workers):
        return jobs
    return stack.enter_context(Workers(cores() if jobs is None else jobs))


def conduct(
    layout: Layout, runner: Runner, folder: Path, episodes: int, command: str, display: Display
) -> Study:
    """Trains those of the runs that `folder` lacks."""
    refuse_if_foreign(folder, RECORD, "a study")
    with Folder.create(folder, "").locked():
        tasks = [task for task, _ in layout]
        study = Study(folder=folder, command=command, episodes=episodes, tasks=tasks, runs=[])
        waiting = _enrol(study, layout, display)
        _follow(study, waiting, runner.run(waiting), display)
    return study


def check_count(name: str, count: int) -> None:
    if not isinstance(count, Integral) or not 1 <= count <= MOST_RUNS:
        raise MarlError(f"{name}={count!r} is not between 1 and {MOST_RUNS:,}")


def refuse_if_foreign(folder: Path, record: str, what: str) -> None:
    if not folder.exists() or (folder / record).exists():
        return
    if not folder.is_dir() or any(p.name[0] != "." and p.name != "runs" for p in folder.iterdir()):
        raise MarlError(f"{folder} is neither {what} nor an empty folder: choose another --out")


def _enrol(study: Study, layout: Layout, display: Display) -> dict[Path, Job]:
    """Fills in `study.runs`, and gives the jobs that are still to do."""
    # A run is known by the key that ends its name, so renaming a method trains nothing.
    paths = {path.name.rpartition("-")[2]: path for path in study.folder.glob("runs/*")}
    waiting = {}
    for task, jobs in layout:
        for (method, seed), job in jobs.items():
            name = f"{slug(task.name, method)}-seed{seed}-{job.key}"
            path = paths.setdefault(job.key, study.folder / "runs" / name)
            if aside := set_aside_if_altered(job, path):
                display.say(f"{path} has been altered since it was trained; it is now {aside.name}")
            entry = Entry(task=task.name, method=method, seed=seed, folder=f"runs/{path.name}")
            entry.scores = scores_of(job, path)
            study.runs.append(entry)
            if entry.scores is None:
                waiting[path] = job
    study.save()
    return waiting


def _follow(study: Study, jobs: Mapping[Path, Job], outcomes: Outcomes, display: Display) -> None:
    """Records runs as they end."""
    done = sum(run.scores is not None for run in study.runs)
    display.say(f"Runs in {study.folder}: {done} finished, {len(jobs)} to train")
    entries: dict[Path, list[Entry]] = {}
    for run in study.runs:  # two methods that ask for the same share one folder
        entries.setdefault(study.folder / run.folder, []).append(run)
    saved = time.monotonic()
    try:
        with (
            StopRequests(display) as stop,
            closing(outcomes),
            closing(Progress(jobs, display)) as progress,
        ):
            for ended in outcomes:
                stop.check()
                for path, error in ended.items():
                    for run in entries[path]:
                        run.scores, run.error = scores_of(jobs[path], path), error
                    progress.ended(path, entries[path][0])
                progress.show()
                if ended and time.monotonic() - saved > SAVE_EVERY:
                    study.save()
                    saved = time.monotonic()
    except KeyboardInterrupt:
        display.say("Stopped. Run the same command to continue.")
        raise
    finally:
        study.save()
