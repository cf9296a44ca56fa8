"""A batch divided among worker processes, for environments that are slow to step or may crash.

A worker is sent the environment's name and arguments, so no environment is pickled. It writes
each step into memory that it shares with the trainer, which meanwhile is free to learn.
"""

import warnings
from collections.abc import Mapping
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from marl._utils.errors import EnvError, EnvWarning, MarlError, warn
from marl._utils.processes import Parent, SharedMemory, Worker, WorkerDied, stop
from marl.adapters.agents import AgentSpec
from marl.adapters.copies import PluggedBatch
from marl.adapters.external import AdaptedBatch, blank_step
from marl.adapters.spec import EnvSpec
from marl_envs.batch import Actions, Array, Step

ALIGNMENT = 64  # bytes


class Answer(NamedTuple):
    """What a worker says after each call: all that has no fixed size."""

    result: Any = None
    stats: Mapping[str, Array] = {}
    afterstates: Mapping[str, Array] = {}
    failures: tuple[EnvError, ...] = ()  # of worlds, which it will rebuild
    warnings: tuple[str, ...] = ()
    error: Exception | None = None  # of the call itself


class DividedBatch(AdaptedBatch):
    """Gives the same steps as one `PluggedBatch`."""

    vectorized = False

    def __init__(self, env_spec: EnvSpec, agent_spec: AgentSpec, worlds: int, workers: int) -> None:
        blank_step(agent_spec, worlds, measure := _Allocator(worlds))
        self._shared = SharedMemory(measure.used)
        now = blank_step(agent_spec, worlds, _Allocator(worlds, self._shared.buffer))
        super().__init__(env_spec, agent_spec, worlds, now)
        shares = np.array_split(np.arange(worlds), min(workers, worlds))
        self.shares = [slice(int(share[0]), int(share[-1]) + 1) for share in shares]
        self.workers: list[Worker] = []
        self._seed: int | None = None
        self._hung = ""  # why the watchdog has killed a worker
        self._states: dict[int, Array] = {}
        try:
            self.workers += (self._start(index) for index in range(len(shares)))
            for index in range(len(shares)):
                self._answer(index)
        except BaseException as error:
            self.close()
            raise self._crash(error) if isinstance(error, WorkerDied) else error from None

    def reset(self, seed: int | None = None) -> Step:
        self._seed = self._seed if seed is None else seed
        for index in range(len(self.workers)):
            self._ask(index, "reset", seed)
        return self.recv()

    def step(self, actions: Actions) -> Step:
        self.send(actions)
        return self.recv()

    def send(self, actions: Actions) -> None:
        for index, share in enumerate(self.shares):
            self._ask(index, "step", {name: rows[share] for name, rows in actions.items()})

    def recv(self) -> Step:
        answers = []
        for index, share in enumerate(self.shares):
            try:
                with self.watchdog:
                    answers.append(answer := self._answer(index))
            except WorkerDied as death:
                self._replace(index, death)
                continue
            for failure in answer.failures:
                self.env_spec.failures.absorb(failure)
            for name, values in answer.stats.items():
                self._stat(name)[share] = values
        self.now.afterstates = {
            name: np.concatenate([a.afterstates[name] for a in answers if name in a.afterstates])
            for name in {name for answer in answers for name in answer.afterstates}
        }
        return self.now

    def state(self) -> Array:
        for index in range(len(self.workers)):
            self._ask(index, "state")
        for index in range(len(self.workers)):
            try:
                with self.watchdog:
                    self._states[index] = self._answer(index).result
            except WorkerDied as death:  # the next step finds that too, and counts it
                if index not in self._states:
                    raise self._crash(death) from None
        return np.concatenate(list(self._states.values()))

    def close(self) -> None:
        super().close()
        workers, self.workers = self.workers, []
        stop(workers)
        self._shared.close()

    def _start(self, index: int, seed: int | None = None) -> Worker:
        environment = {"OMP_NUM_THREADS": "1", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}
        worker = Worker(f"{__name__}:serve", environment=environment, shared=self._shared)
        worker.send((self.env_spec, self.agent_spec, self.worlds, self.shares[index], seed))
        return worker

    def _ask(self, index: int, method: str, *arguments: Any) -> None:
        self.workers[index].send((method, arguments))

    def _answer(self, index: int) -> Answer:
        self._awaited = self.workers[index]
        answer: Answer = self._awaited.receive()
        for message in answer.warnings:
            warn(message)
        if answer.error:
            raise answer.error
        return answer

    def _replace(self, index: int, death: WorkerDied) -> None:
        failures = self.env_spec.failures
        error = self._crash(death)
        while True:
            failures.absorb(error)
            # A new seed, since the old one would lead to the same episodes again.
            seed = None if self._seed is None else self._seed + (failures.count << 64)
            self.workers[index] = self._start(index, seed)
            try:
                self._answer(index)
                return self._drop(self.shares[index])
            except (WorkerDied, EnvError) as again:
                stop([self.workers[index]])
                error = self._crash(again)

    def _crash(self, error: Exception) -> EnvError:
        hung, self._hung = self._hung, ""
        return EnvError(f"{self.name}: {hung or error}")

    def _on_hang(self, seconds: float) -> None:
        failures, hung = self.env_spec.failures, f"a step has hung for {seconds:g} s"
        if failures.limit:
            self._hung = hung
            self._awaited.kill()
        else:
            warn(
                f"{self.name}: {hung} in process {self._awaited.process.pid}. The setting "
                "max_failures rebuilds such a world, and workers=0 shows where it hangs"
            )


class _Allocator:
    """Gives arrays that lie one after another in a buffer. Without one, it only measures.

    With a `share` of all the `worlds`, it gives just those rows of each array.
    """

    def __init__(self, worlds: int, buffer: Any = None, share: slice = slice(None)) -> None:
        self.worlds, self.buffer, self.share, self.used = worlds, buffer, share, 0

    def __call__(self, shape: tuple[int, ...], dtype: Any) -> Array:
        start = self.used if self.buffer else 0
        array = np.ndarray((self.worlds, *shape[1:]), dtype, self.buffer, start)
        self.used += array.nbytes + -array.nbytes % ALIGNMENT
        return array[self.share]


def serve(parent: Parent) -> None:
    """A worker's whole life."""
    env_spec, agent_spec, worlds, share, seed = parent.receive()
    heard, failures = list[str](), list[EnvError]()
    show = warnings.showwarning

    def relay(message: Any, category: type[Warning], *place: Any, **more: Any) -> None:
        if category is EnvWarning:
            heard.append(str(message))
        else:
            show(message, category, *place, **more)

    warnings.showwarning = relay
    now = blank_step(agent_spec, worlds, _Allocator(worlds, parent.shared, share))
    try:
        batch = PluggedBatch(env_spec, agent_spec, len(now.done), share.start, now=now)
    except (EnvError, MarlError) as error:
        return parent.send(Answer(error=error))
    batch.seed(seed)
    batch.on_failure = failures.append
    batch.watchdog.close()  # the trainer keeps watch
    with closing(batch):
        answer = Answer()
        while True:
            parent.send(answer._replace(failures=tuple(failures), warnings=tuple(heard)))
            del failures[:], heard[:]
            method, arguments = parent.receive()
            try:
                result = getattr(batch, method)(*arguments)
                answer = Answer(None if result is now else result, now.stats, now.afterstates)
            except (EnvError, MarlError) as error:
                answer = Answer(error=error)
