"""Runs jobs on a Dask cluster that shares no disk with this machine.

Each task lays the user's files out in a scratch folder, at their own absolute paths, and trains in
a process of its own. Paths gain the scratch folder's prefix on arrival, and lose it on return.
"""

import asyncio
import re
import sys
import time
import uuid
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from importlib.util import find_spec
from itertools import count
from math import inf
from pathlib import Path, PurePosixPath, PureWindowsPath
from tempfile import TemporaryDirectory
from typing import Any, cast

from marl._utils import user_code
from marl._utils.errors import MarlError, RunError, missing_extra
from marl._utils.text import one_line
from marl.storage.archive import replacing, write_text
from marl.storage.config import Config
from marl.storage.folder import Folder
from marl.studies.jobs import LOST, Job, Outcome
from marl.studies.workers import GRACE, Ended, Workers
from marl_envs.machine import memory

CONNECT_SECONDS, POLL_SECONDS = 10, 0.25
REMIND_EVERY = 300.0  # seconds, while there are no workers
Contents = dict[str, bytes]  # of files, by path
_stopped: set[str] = set()  # on a Dask worker: the studies that were told to stop


class Cluster:
    """It is used like `Workers`. If a Dask worker is lost, its runs begin again on another."""

    def __init__(self, address: str, say: Callable[[str], None]) -> None:
        if not find_spec("distributed"):
            raise missing_extra("--cluster", "cluster")
        from distributed import Client

        if not address.strip():  # Dask would start a cluster of its own
            raise MarlError("--cluster needs a scheduler's address, such as tcp://HOST:8786")
        try:
            self.client: Any = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, RuntimeError) as error:
            reason = one_line(error)
            raise MarlError(f"cannot reach a Dask scheduler at {address!r}: {reason}") from None
        self.address, self.say, self._reminded = address, say, -inf

    @property
    def slots(self) -> int:
        return max(sum(worker["nthreads"] for worker in self._workers()), 1)

    def memory_for_each(self, runs: int) -> float:
        """The least that a worker's thread has, or else what this machine has."""
        limited = (worker for worker in self._workers() if worker["memory_limit"])
        shares = (worker["memory_limit"] / min(worker["nthreads"], runs) for worker in limited)
        return min(shares, default=memory())

    def run(self, queue: deque[Job]) -> Ended:
        study, order, jobs, read = uuid.uuid4().hex, count(), dict[Any, Job](), Contents()
        try:
            while jobs or queue:
                while queue:
                    job, place = queue.popleft(), next(order)
                    bundle, key = Bundle.of(job, read), f"marl-{study}-{place}"
                    jobs[self.client.submit(_train, bundle, study, key=key, priority=-place)] = job
                time.sleep(POLL_SECONDS)
                if not self._workers() and time.monotonic() - self._reminded > REMIND_EVERY:
                    self._reminded = time.monotonic()
                    self.say(f"Waiting, with no workers. Start one: dask worker {self.address}")
                done = {future: jobs.pop(future) for future in list(jobs) if future.done()}
                yield [(job, _collect(future, job)) for future, job in done.items()]
        finally:
            # The scheduler may be what was lost. Tasks that have not begun return at once.
            with suppress(OSError, RuntimeError):
                if jobs and self.client.status == "running" and self.client.run(_stop, study):
                    deadline = time.monotonic() + 2 * GRACE
                    for future, job in jobs.items():
                        wait = max(deadline - time.monotonic(), POLL_SECONDS)
                        if scores := _collect(future, job, wait).scores:
                            job.store(scores)

    def close(self) -> None:
        self.client.close()

    def _workers(self) -> list[Any]:
        with suppress(OSError):  # the runs' futures report a lost scheduler
            return list(self.client.scheduler_info(n_workers=-1)["workers"].values())
        return []


@dataclass(frozen=True)
class Bundle:
    """A job, with all that it needs on another machine."""

    job: Job
    files: Contents  # the user's, by their paths at home
    run: Contents  # what there is of it so far
    cwd: str
    windows: bool
    version: str

    @classmethod
    def of(cls, job: Job, read: Contents) -> "Bundle":
        """`read` keeps the files that have been read, so that a study's bundles share them."""
        read |= {name: Path(name).read_bytes() for name in job.files.keys() - read.keys()}
        files, cwd = {name: read[name] for name in job.files}, str(Path.cwd())
        run, windows = _pack(job.path), sys.platform == "win32"
        job = replace(job, path=cast(Path, None))  # another system could not unpickle it
        return cls(job, files, run, cwd, windows, version("marl-suite"))

    def places(self, scratch: Path) -> dict[str, str]:
        """Where the user's files, and the folders above them, lie under `scratch`."""
        parse, found = PureWindowsPath if self.windows else PurePosixPath, {}
        for file in map(parse, [*self.files, self.cwd]):
            for path in (file, *file.parents[:-1]):
                drive = re.sub(r"\W", "", path.drive)
                found[str(path)] = str(scratch.joinpath(drive, *path.parts[1:]))
            if self.windows and file.parent.is_relative_to(self.cwd):  # named with backslashes
                found[str(file.relative_to(self.cwd))] = file.relative_to(self.cwd).as_posix()
        return found

    def open(self, scratch: Path, places: dict[str, str]) -> Job:
        """Unpacks it, and gives the job as it is to be run here."""
        job, path = self.job, scratch / "run"
        _write({places[name]: data for name, data in self.files.items()}, scratch)
        Path(places[self.cwd]).mkdir(parents=True, exist_ok=True)
        _write(self.run, path)
        _relocate(Folder(path), places)
        config = Config.model_validate(_moved(job.config.model_dump(), places))
        files, roots = _moved([job.files, job.roots], places)
        return replace(job, path=path, config=config, files=files, roots=roots)


def _train(bundle: Bundle, study: str) -> tuple[Contents, Outcome]:
    """On a Dask worker. Gives the run's folder, even if the run was stopped."""
    from distributed import get_worker

    node = get_worker()
    task = node.state.tasks[node.get_current_task()]
    if study in _stopped:
        return {}, Outcome(error=LOST)
    if version("marl-suite") != bundle.version:
        return {}, Outcome(error=f"install marl-suite {bundle.version} on {node.address} too")
    with TemporaryDirectory("", "marl-", node.local_directory) as name:
        places = bundle.places(Path(name, "files").resolve())
        job = bundle.open(Path(name).resolve(), places)
        workers = Workers(1, cwd=Path(places[bundle.cwd]))
        with closing(workers), closing(workers.run(deque([job]))) as outcomes:
            for ended in outcomes:
                # Dask cancels a task when its client has gone, but cannot end it.
                if ended or study in _stopped or task.state == "cancelled":
                    break
        outcome = ended[0][1] if ended else Outcome(error=LOST)
        _relocate(Folder(job.path), {there: home for home, there in places.items()})
        return _pack(job.path, job.keep_checkpoint or outcome.scores is None), outcome


def _stop(study: str) -> None:
    _stopped.add(study)


def _collect(future: Any, job: Job, seconds: float | None = None) -> Outcome:
    try:
        contents, outcome = future.result(seconds)
    except (Exception, asyncio.CancelledError) as lost:
        return Outcome(error=f"{LOST} on the cluster: {type(lost).__name__}: {one_line(lost)}")
    finally:
        future.release()
    try:
        _write(contents, job.path)
        if (folder := Folder(job.path)).config.name in contents:  # it now counts as the user's own
            folder.write_config(
                folder.read_config().model_copy(update={"commit": job.config.commit})
            )
    except RunError as problem:
        return Outcome(error=str(problem))
    return Outcome(*outcome)


def _pack(path: Path, checkpoints: bool = True) -> Contents:
    files = (file for file in path.rglob("[!.]*") if file.is_file())
    wanted = (file for file in files if checkpoints or not file.name.startswith("checkpoint"))
    return {file.relative_to(path).as_posix(): file.read_bytes() for file in wanted}


def _write(contents: Contents, folder: Path) -> None:
    for name, data in contents.items():
        if not (file := (folder / name).resolve()).is_relative_to(folder.resolve()):
            raise RunError(f"the file {name!r} would land outside {folder}")
        with replacing(file) as partial:
            partial.write_bytes(data)


def _moved(value: Any, places: dict[str, str]) -> Any:
    """With every path, and the file in every name of code, replaced by its new place."""
    if isinstance(value, dict):
        return {_moved(key, places): _moved(part, places) for key, part in value.items()}
    if isinstance(value, list):
        return [_moved(part, places) for part in value]
    if not isinstance(value, str):
        return value
    path = (user_code.split(value) or [value])[0]
    return value.replace(path, places.get(path, path), 1)


def _relocate(folder: Folder, places: dict[str, str]) -> None:
    if folder.config.exists():
        config = Config.model_validate(_moved(folder.read_config().model_dump(), places))
        write_text(folder.config, config.dumps())
    for old, new in places.items():
        if folder.player(old).exists():  # a copy of another run is filed under that run's path
            folder.player(old).rename(folder.player(new))
