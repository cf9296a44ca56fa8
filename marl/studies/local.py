"""Runs jobs in worker processes on this machine.

A worker is a fresh interpreter, so the user's `__main__` is never imported again. It trains one
run at a time, since torch's state is process-wide. It starts slowly, so it is kept for the next.
"""

import json
import os
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Self

from marl.errors import MarlError
from marl.studies.job import Job

MOST_JOBS = 1024
HEARTBEAT = 0.25  # seconds
Outcomes = Generator[dict[Path, str | None], None, None]
"""The runs that have just ended, each with its error or None. It yields at every heartbeat."""

# Taken now, before the folders of any study's files are added, which could hide another's.
_SEARCH_PATH = [os.path.abspath(entry) for entry in sys.path]
_START = (
    "import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:];"
    "from marl.studies.worker import serve; serve()"
)


class _Worker:
    def __init__(self, answers: "SimpleQueue[tuple[_Worker, str | None]]", cwd: Path) -> None:
        self.cwd, self.code = cwd, dict[str, str]()
        # Its own session keeps Ctrl-C from it: it is told to stop by the closing of its input.
        self.process = subprocess.Popen(
            [sys.executable, "-c", _START, *_SEARCH_PATH],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=cwd,
            start_new_session=True,
        )
        threading.Thread(target=self._listen, args=(answers,), daemon=True).start()

    def suits(self, job: Job, cwd: Path) -> bool:
        """A process keeps the modules that it has imported, so none may stand in for the job's."""
        others = (path for path, _ in self.code.items() - job.files.items())
        fits = set(map(_module, others)).isdisjoint(map(_module, _code(job)))
        return fits and cwd == self.cwd and self.process.poll() is None

    def begin(self, job: Job, path: Path) -> None:
        assert self.process.stdin
        self.code |= _code(job)
        with suppress(BrokenPipeError):  # `_listen` reports it
            line = json.dumps([str(path.absolute()), job.model_dump()]) + "\n"
            self.process.stdin.write(line.encode())
            self.process.stdin.flush()

    def _listen(self, answers: "SimpleQueue[tuple[_Worker, str | None]]") -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                answers.put((self, json.loads(line)))
        answers.put((self, f"its worker process died (exit code {self.process.wait()})"))


class Workers:
    """Up to `count` processes. One set can serve several studies, one after another."""

    def __init__(self, count: int, cwd: Path | None = None) -> None:
        if not isinstance(count, int) or not 1 <= count <= MOST_JOBS:
            raise MarlError(f"jobs={count!r} is not between 1 and {MOST_JOBS:,}")
        self.count, self.cwd = count, cwd
        self._idle: list[_Worker] = []
        self._answers: SimpleQueue[tuple[_Worker, str | None]] = SimpleQueue()

    def run(self, jobs: Mapping[Path, Job]) -> Outcomes:
        """Closing the generator stops the runs under way, each at a checkpoint."""
        waiting, busy = deque(jobs), dict[_Worker, Path]()
        try:
            while waiting or busy:
                while waiting and len(busy) < self.count:
                    path = waiting.popleft()
                    busy[worker := self._worker_for(jobs[path])] = path
                    worker.begin(jobs[path], path)
                ended = {}
                with suppress(Empty):
                    worker, error = self._answers.get(timeout=HEARTBEAT)
                    if worker in busy:
                        self._idle.append(worker)
                        ended[busy.pop(worker)] = error
                yield ended
        finally:
            _stop(list(busy))

    def close(self) -> None:
        idle, self._idle = self._idle, []
        _stop(idle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _worker_for(self, job: Job) -> _Worker:
        cwd = self.cwd or Path.cwd()
        while self._idle:
            if (worker := self._idle.pop()).suits(job, cwd):
                return worker
            _stop([worker])
        return _Worker(self._answers, cwd)


def _code(job: Job) -> dict[str, str]:
    return {path: digest for path, digest in job.files.items() if path.endswith(".py")}


def _module(path: str) -> str:
    return Path(path.removesuffix("__init__.py")).stem


def _stop(workers: Sequence[_Worker]) -> None:
    """Waits for them to save. A second Ctrl-C cuts that short, and still leaves none behind."""
    try:
        for worker in workers:
            assert worker.process.stdin
            with suppress(BrokenPipeError):
                worker.process.stdin.close()
        for worker in workers:
            worker.process.wait()
    finally:
        for worker in workers:
            worker.process.kill()
            worker.process.wait()
