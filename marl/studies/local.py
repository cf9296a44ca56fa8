"""Runs jobs in worker processes on this machine.

A worker trains one run at a time, since torch's state is process-wide. It starts slowly, so it is
kept for the next.
"""

import os
import sys
import time
from collections import deque
from collections.abc import Generator
from pathlib import Path

from marl._utils import processes
from marl.storage.sources import named_code
from marl.studies.job import LOST, Job, Outcome
from marl_envs.machine import memory

HEARTBEAT = 0.25  # seconds
GRACE = 60  # seconds in which to save a checkpoint, once told to stop

# Taken now, before the folders of any study's files are added, which could hide another's.
_SEARCH_PATH = [os.path.abspath(entry) for entry in sys.path]


class _Worker(processes.Worker):
    def __init__(self, job: Job, cwd: Path) -> None:
        target = "marl.studies.worker:serve"
        super().__init__(target, grace=GRACE, cwd=cwd, search_path=_SEARCH_PATH)
        self.cwd, self.job = cwd, job

    def suits(self, job: Job, cwd: Path) -> bool:
        """A process keeps the code that it has run, so that must be part of the next job's."""
        same_code = set(named_code(self.job.config)) <= set(named_code(job.config))
        same_files = self.job.files.items() <= job.files.items()
        same_start = (cwd, job.config.script) == (self.cwd, self.job.config.script)
        return same_code and same_files and same_start and not self.closed.is_set()

    def outcome(self) -> Outcome:
        try:
            return Outcome(self.job, *self.receive())
        except processes.WorkerDied as death:
            return Outcome(self.job, None, f"{LOST}: its {death}")


class Workers:
    """Up to `slots` processes."""

    def __init__(self, slots: int, cwd: Path | None = None) -> None:
        self.slots, self.cwd = slots, cwd
        self._idle: list[_Worker] = []

    def memory_for_each(self, runs: int) -> float:
        return memory() / min(self.slots, runs)

    def run(self, queue: deque[Job]) -> Generator[list[Outcome], None, None]:
        """Yields the jobs that have just ended, at every heartbeat. More may be queued meanwhile.

        Closing it stops the jobs under way, each with a checkpoint in its folder.
        """
        busy: list[_Worker] = []
        try:
            while busy or queue:
                while queue and len(busy) < self.slots:
                    busy.append(self._begin(queue.popleft()))
                time.sleep(HEARTBEAT)
                ready = [worker for worker in busy if worker.ready]
                busy = [worker for worker in busy if worker not in ready]
                self._idle += ready
                yield [worker.outcome() for worker in ready]
        finally:
            processes.stop(busy)

    def close(self) -> None:
        idle, self._idle = self._idle, []
        processes.stop(idle)

    def _begin(self, job: Job) -> _Worker:
        cwd = self.cwd or Path.cwd()
        while self._idle and not self._idle[-1].suits(job, cwd):
            processes.stop([self._idle.pop()])
        worker = self._idle.pop() if self._idle else _Worker(job, cwd)
        worker.job = job
        worker.send(job)
        return worker
