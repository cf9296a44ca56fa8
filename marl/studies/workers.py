"""Runs jobs in worker processes on this machine, one at a time in each."""

import gc
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Collection, Generator
from contextlib import suppress
from pathlib import Path

from marl._utils import processes, user_code
from marl._utils.errors import MarlError, RunError, readable_warnings
from marl.adapters import behaviour
from marl.adapters.batches import measure_behaviour
from marl.adapters.spec import EnvSpec
from marl.config.plan import installed_versions
from marl.config.request import Request
from marl.evaluation.arena import Arena, Scores
from marl.evaluation.loaded import LoadedRun, episode_limit
from marl.settings.run import RunSettings
from marl.storage.folder import Folder, Row
from marl.storage.sources import named_code
from marl.storage.trust import trusting
from marl.studies.jobs import LOST, PRUNED, Job, Outcome
from marl.training.api import resume, start
from marl.training.display import Display
from marl.training.stopping import Stopped
from marl_envs.machine import memory

HEARTBEAT = 0.05  # seconds
GRACE = 60  # seconds in which to save a checkpoint, once told to stop
SPARE = 3  # processes beyond the slots, which wait for a job with their own code
Ended = Generator[list[tuple[Job, Outcome]], None, None]

# Taken now, before the folders of any study's files are added, which could hide another's.
_SEARCH_PATH = [os.path.abspath(entry) for entry in sys.path]


class Workers:
    """A process starts slowly, so it is kept for later jobs that import the same code."""

    def __init__(self, slots: int, cwd: Path | None = None) -> None:
        self.slots, self.cwd = slots, cwd
        self._code: dict[processes.Worker, object] = {}  # what each has imported

    def memory_for_each(self, runs: int) -> float:
        return memory() / min(self.slots, runs)

    def run(self, queue: deque[Job]) -> Ended:
        """Yields the jobs that have just ended, at every heartbeat. More may be queued meanwhile.

        Closing it stops the jobs under way, each with a checkpoint in its folder.
        """
        busy: dict[processes.Worker, Job] = {}
        try:
            while busy or queue:
                while queue and len(busy) < self.slots:
                    worker = self._worker_for(job := queue.popleft(), busy)
                    busy[worker] = job
                    worker.send(job)
                time.sleep(HEARTBEAT)
                yield [(busy.pop(each), _answer(each)) for each in list(busy) if each.ready]
        finally:
            processes.stop(list(busy))

    def close(self) -> None:
        processes.stop(list(self._code))

    def _worker_for(self, job: Job, busy: Collection[processes.Worker]) -> processes.Worker:
        cwd = self.cwd or Path.cwd()
        sources = {(user_code.split(name) or [name])[0] for name in named_code(job.config)}
        code, idle = (cwd, sources, job.files), [each for each in self._code if each not in busy]
        for worker in idle:
            if self._code[worker] == code and not worker.closed.is_set():
                return worker
        if len(self._code) >= self.slots + SPARE:
            del self._code[idle[0]]
            processes.stop(idle[:1])
        worker = processes.Worker(
            f"{__name__}:serve", grace=GRACE, cwd=cwd, search_path=_SEARCH_PATH
        )
        self._code[worker] = code
        return worker


def _answer(worker: processes.Worker) -> Outcome:
    try:
        return Outcome(*worker.receive())
    except processes.WorkerDied as death:
        return Outcome(error=f"{LOST}: its {death}")


def serve(parent: processes.Channel) -> None:
    """The inside of a worker."""

    def stop_with_parent() -> None:
        """The pipe closes when the study ends, however it ends. A run then saves itself."""
        parent.closed.wait()
        signal.raise_signal(signal.SIGTERM)

    def leave(number: int, _: object) -> None:
        if parent.closed.is_set():  # between runs, when there is nothing to save
            raise Stopped(number)

    gc.freeze()  # the collector would take a second over torch's objects as the process ends
    with suppress(Stopped), readable_warnings():
        signal.signal(signal.SIGTERM, leave)
        threading.Thread(target=stop_with_parent, daemon=True).start()
        try:
            while not parent.closed.is_set():
                parent.send(attempt(parent.receive()))
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)


def attempt(job: Job) -> Outcome:
    try:
        with trusting(True):  # the process that made the job has already run this code
            return Outcome(_perform(job))
    except (MarlError, RunError) as error:
        return Outcome(error=str(error))
    except KeyboardInterrupt:
        return Outcome(error=f"{LOST} by a signal")
    except Exception:
        return Outcome(error=traceback.format_exc().rstrip())
    finally:
        sys.stdout.flush()


def _perform(job: Job) -> Scores:
    """Does whatever the run still lacks: its start, the rest of its training, and its scores."""
    env_spec, folder, config = _load(job), Folder(job.path), job.config
    rows, result = folder.read_metrics(), job.result()
    pruned = bool(result and PRUNED in result.scores)

    def prune(row: Row) -> dict[str, bool]:
        nonlocal pruned
        rows.append(row)
        pruned = job.prunes(rows)
        return {"stop": pruned}

    if not job.player and not folder.config.exists():
        complete = config.model_copy(update={"versions": installed_versions()})  # this machine's
        start(Request(job.path.name, env_spec, complete), job.path, Display(quiet=True), prune)
    elif not job.player and not result:
        resume(job.path, callbacks=prune, quiet=True)

    run = {key: value for key, value in config.settings.items() if key in RunSettings.model_fields}
    with Arena(env_spec, episode_limit(RunSettings(**run)), job.scoring["episodes"]) as arena:
        player = job.player or arena.enter(LoadedRun.open(job.path, job.scoring["which"]))
        scores = arena.final_scores(player, job.scoring["reference"], config.seed)
    return scores | ({PRUNED: 1.0} if pruned else {})


def _load(job: Job) -> EnvSpec:
    """Runs the user's code, and checks that it gives the experiment that was asked for."""
    for name, digest in job.files.items():
        if user_code.digest(Path(name)) != digest:
            raise MarlError(f"{name} has changed since the study began")
    sys.path += [root for root in job.roots if root not in sys.path]
    config = job.config
    env_spec = EnvSpec.of(config.env, config.env_args, config.script).for_run(config.settings)
    pickle.loads(job.payload)
    if job.check_behaviour and behaviour.differs(job.behaviour, measure_behaviour(env_spec)):
        raise MarlError(
            "the environment behaves differently in a new process. Either a file has changed "
            "since it was loaded, or your program has changed a value in the environment's "
            "module: pass that in env_args, or set it in a scenario script"
        )
    return env_spec
