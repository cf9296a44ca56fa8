"""Gives each side a process of its own, and has the sides take turns."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median
from typing import IO, Any, TypeVar

from speed_parts.results import Results

Figures = dict[str, Any]  # a `table` of rows, a `note` on its method, and any raw data
K = TypeVar("K")
T = TypeVar("T")

BENCHMARKS = Path(__file__).resolve().parents[1]
PEERS = BENCHMARKS.parent / ".venv-peers"
ONE_THREAD = {f"{pool}_NUM_THREADS": "1" for pool in ("OMP", "MKL", "OPENBLAS", "NUMBA")}
OURS = "ours"


@dataclass
class Side:
    name: str
    process: subprocess.Popen[str]
    log: IO[str]

    def call(self, function: str, /, **arguments: Any) -> Any:
        """Runs `module:function` in the side's process."""
        assert self.process.stdin and self.process.stdout
        print(json.dumps([function, arguments]), file=self.process.stdin, flush=True)
        if answer := self.process.stdout.readline():
            return json.loads(answer)
        self.log.seek(0)
        ending = f"{self.name} failed in {function}, with exit status {self.process.wait()}"
        raise SystemExit(f"{self.log.read()[-4000:]}\n{ending}")


@dataclass
class Harness:
    results: Results
    quick: bool
    cores: Sequence[int]  # a side runs on the first, unless it asks for more
    versions: dict[str, dict[str, str]] = field(default_factory=dict)  # by side

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    @contextmanager
    def side(self, name: str = OURS, cores: int = 1, **variables: str) -> Iterator[Side]:
        """A process on that many cores, with those environment variables."""
        python = Path(sys.executable) if name == OURS else PEERS / "bin" / "python"
        if not python.exists():
            raise SystemExit(f"{PEERS} is missing: `make bench` creates it")
        # AgileRL and BenchMARL need different versions of tensordict.
        paths = [BENCHMARKS, PEERS / "agilerl"] if name == "AgileRL" else [BENCHMARKS]
        if name == OURS:  # the code beside this benchmark, whichever copy is installed
            paths += [BENCHMARKS.parent, BENCHMARKS.parent / "envs"]
        env = os.environ | (ONE_THREAD if cores == 1 else {}) | variables
        env["PYTHONPATH"] = os.pathsep.join(map(str, paths))
        command, pipe = [str(python), "-m", "speed_parts.worker"], subprocess.PIPE
        with (
            tempfile.TemporaryDirectory() as scratch,
            tempfile.TemporaryFile("w+") as log,
            subprocess.Popen(
                command,
                stdin=pipe,
                stdout=pipe,
                stderr=log,
                cwd=scratch,
                env=env,
                text=True,
                preexec_fn=partial(os.sched_setaffinity, 0, self.cores[:cores]),
            ) as process,
        ):
            try:
                yield (side := Side(name, process, log))
                self.versions[name] = side.call("speed_parts.worker:versions")
            finally:
                process.kill()

    def once(self, function: str, /, **arguments: Any) -> Any:
        """Runs one of our functions in a fresh process."""
        with self.side() as side:
            return side.call(function, **arguments)

    def timer(self, side: Side, job: str, /, **arguments: Any) -> Callable[[], float]:
        """Each call of the result times the job for a moment, and gives its rate in CPU time."""
        request = {"job": job, "arguments": arguments, "seconds": self.size(0.3, 0.1)}
        return partial(side.call, "speed_parts.worker:rate", **request, clock="process_time")

    def medians(self, timers: Mapping[K, Callable[[], float]], rounds: int = 5) -> dict[K, float]:
        """The timers take turns, so that a slow spell of the machine falls on all of them."""
        found = [{k: timer() for k, timer in timers.items()} for _ in range(self.size(rounds, 1))]
        return {key: median(row[key] for row in found) for key in timers}
