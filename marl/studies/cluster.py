"""Runs jobs on a Dask cluster. `station.py` is the side that runs there."""

import asyncio
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from itertools import islice
from math import inf
from pathlib import Path
from typing import Any, Self

from marl._utils.errors import MarlError, RunError, missing_extra
from marl._utils.text import one_line
from marl.studies.job import Job
from marl.studies.job_bundle import JobBundle, unpack
from marl.studies.local import HEARTBEAT, Outcomes
from marl_envs.machine import memory

CONNECT_SECONDS = 10
LOOK_EVERY, REMIND_EVERY = 2.0, 300.0  # seconds between counts of the workers, and between words


class Cluster:
    def __init__(self, address: str, say: Callable[[str], None]) -> None:
        if not find_spec("distributed"):
            raise missing_extra("--cluster", "cluster")
        from distributed import Client

        if not address.strip():
            raise MarlError("--cluster needs a scheduler's address, such as tcp://HOST:8786")
        try:
            self.client: Any = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, RuntimeError) as error:
            reason = one_line(error)
            raise MarlError(f"cannot reach a Dask scheduler at {address!r}: {reason}") from None
        self.address, self.say, self.study = address, say, f"marl-{uuid.uuid4().hex}"
        self._known: list[Any] = []
        self._looked = self._reminded = -inf

    @property
    def slots(self) -> int:
        return max(sum(worker["nthreads"] for worker in self._workers()), 1)

    def memory_for_each(self, runs: int) -> float:
        """The least that a worker's thread has, or else what this machine has."""
        limited = (worker for worker in self._workers() if worker["memory_limit"])
        return min(
            (w["memory_limit"] / min(w["nthreads"], runs) for w in limited), default=memory()
        )

    def run(self, jobs: Mapping[Path, Job]) -> Outcomes:
        """Jobs may be added meanwhile. A lost worker's run begins again on another."""
        from marl.studies.station import train

        begun, files, futures = 0, dict[str, bytes](), dict[Path, Any]()
        try:
            while futures or begun < len(jobs):
                for path, job in islice(jobs.items(), begun, None):
                    job_bundle, key = JobBundle.of(job, path, files), f"marl-{uuid.uuid4().hex}"
                    futures[path] = self.client.submit(
                        train, self.study, job_bundle, key=key, priority=-begun
                    )
                    begun += 1
                time.sleep(HEARTBEAT)
                if not self._workers() and time.monotonic() - self._reminded > REMIND_EVERY:
                    self._reminded = time.monotonic()
                    self.say(f"Waiting, with no workers. Start one: dask worker {self.address}")
                done = [path for path, future in futures.items() if future.done()]
                yield {path: _collect(futures.pop(path), path) for path in done}
        finally:
            with suppress(OSError, RuntimeError):  # the scheduler may be what was lost
                if self.client.status == "running":
                    self.client.cancel(list(futures.values()))

    def __enter__(self) -> Self:
        from marl.studies.station import Janitor, Stations

        try:
            self.client.register_plugin(Janitor(self.study, self.client.id), name=self.study)
            self.client.register_plugin(Stations(), name=self.study)
        except Exception as error:
            self.client.close()
            raise MarlError(
                f"the cluster at {self.address} cannot run this ({error!r:.200}): "
                "install the same version of marl-suite on the scheduler and every worker"
            ) from None
        return self

    def __exit__(self, *_: object) -> None:
        with self.client, suppress(OSError, RuntimeError):
            if self.client.status == "running":
                self.client.unregister_worker_plugin(self.study)

    def _workers(self) -> list[Any]:
        if time.monotonic() - self._looked > LOOK_EVERY:
            self._looked = time.monotonic()
            with suppress(OSError):  # the runs' futures report a lost scheduler
                self._known = list(self.client.scheduler_info(n_workers=-1)["workers"].values())
        return self._known


def _collect(future: Any, path: Path) -> str | None:
    try:
        contents, error = future.result()
    except (Exception, asyncio.CancelledError) as lost:
        return f"the cluster lost it: {type(lost).__name__}: {one_line(lost)}"
    finally:
        future.release()
    try:
        unpack(contents, path)
    except (OSError, RunError) as problem:
        return f"cannot write {path} ({problem})"
    return None if error is None else str(error)
