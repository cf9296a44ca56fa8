"""Runs jobs in worker processes on this machine.

A worker trains one run at a time, since torch's state is process-wide. It starts slowly, so it is
kept for the next.
"""

import os
import sys
from collections.abc import Generator, Mapping
from itertools import islice
from pathlib import Path
from typing import Self

from marl._utils import processes
from marl._utils.errors import MarlError
from marl.studies.job import Job
from marl_envs.machine import memory

MOST_JOBS = 1024
HEARTBEAT = 0.25  # seconds
GRACE = 60  # seconds in which to save a checkpoint, once told to stop
Outcomes = Generator[dict[Path, str | None], None, None]
"""The runs that have just ended, each with its error or None. It yields at every heartbeat."""

# Taken now, before the folders of any study's files are added, which could hide another's.
_SEARCH_PATH = [os.path.abspath(entry) for entry in sys.path]


class _Worker(processes.Worker):
    def __init__(self, job: Job, cwd: Path) -> None:
        target = "marl.studies.worker:serve"
        super().__init__(target, grace=GRACE, cwd=cwd, search_path=_SEARCH_PATH)
        self.cwd, self.script, self.code = cwd, job.script, dict[str, str]()

    def suits(self, job: Job, cwd: Path) -> bool:
        """A process keeps the modules that it has imported, so none may stand in for the job's.

        It also keeps whatever a scenario script has changed.
        """
        others = (path for path, _ in self.code.items() - job.files.items())
        fits = set(map(_module, others)).isdisjoint(map(_module, _code(job)))
        return fits and (cwd, job.script) == (self.cwd, self.script) and not self.closed.is_set()

    def begin(self, job: Job, path: Path) -> None:
        self.code |= _code(job)
        self.send((path.absolute(), job.model_dump()))

    def outcome(self) -> str | None:
        try:
            error: str | None = self.receive()
        except processes.WorkerDied as death:
            return f"its {death}"
        return error


class Workers:
    """Up to `slots` processes. One set can serve several studies, one after another."""

    def __init__(self, slots: int, cwd: Path | None = None) -> None:
        if not isinstance(slots, int) or not 1 <= slots <= MOST_JOBS:
            raise MarlError(f"jobs={slots!r} is not between 1 and {MOST_JOBS:,}")
        self.slots, self.cwd = slots, cwd
        self._idle: list[_Worker] = []

    def memory_for_each(self, runs: int) -> float:
        return memory() / min(self.slots, runs)

    def run(self, jobs: Mapping[Path, Job]) -> Outcomes:
        """Jobs may be added meanwhile. Closing it stops those under way, each at a checkpoint."""
        begun, busy = 0, dict[_Worker, Path]()
        try:
            while busy or begun < len(jobs):
                for path, job in islice(jobs.items(), begun, begun + self.slots - len(busy)):
                    busy[worker := self._worker_for(job)] = path
                    worker.begin(job, path)
                    begun += 1
                ready = processes.wait(busy, HEARTBEAT)
                self._idle += ready
                yield {busy.pop(worker): worker.outcome() for worker in ready}
        finally:
            processes.stop(list(busy))

    def close(self) -> None:
        idle, self._idle = self._idle, []
        processes.stop(idle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _worker_for(self, job: Job) -> _Worker:
        cwd = self.cwd or Path.cwd()
        while self._idle:
            if (worker := self._idle.pop()).suits(job, cwd):
                return worker
            processes.stop([worker])
        return _Worker(job, cwd)


def _code(job: Job) -> dict[str, str]:
    return {path: digest for path, digest in job.files.items() if path.endswith(".py")}


def _module(path: str) -> str:
    return Path(path.removesuffix("__init__.py")).stem
