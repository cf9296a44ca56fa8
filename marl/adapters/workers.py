"""Worlds in a worker process, for environments that are slow, may crash or must be alone.

A worker is sent the environment's name and arguments, so no environment is pickled. It steps
while the trainer learns.
"""

import warnings
from collections.abc import Callable
from typing import Any

from marl._utils.errors import EnvError, EnvWarning, MarlError, warn
from marl._utils.processes import Channel, Worker, WorkerDied, stop
from marl._utils.user_code import Payload
from marl.adapters.copies import Copy
from marl.adapters.external import ExternalBatch, Shard
from marl_envs.batch import Actions, Array, Step

QUIET = {"OMP_NUM_THREADS": "1", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}


class Remote(Shard):
    """A worker, which holds a batch of copies."""

    def __init__(self, batch: ExternalBatch, worlds: slice) -> None:
        super().__init__(batch, worlds)
        size, start, payload = worlds.stop - worlds.start, worlds.start, Payload([batch.name])
        self._worker, self._hung = Worker(f"{__name__}:serve", environment=QUIET), ""
        arguments = batch.env_spec, batch.agent_spec, Copy, size, size, batch.render, start
        self._worker.send((payload, arguments))

    def reset(self, seed: int) -> None:
        self.call(ExternalBatch.reseed, seed)
        self._take(*self.call(_step, {}, True))

    def send(self, actions: Actions) -> None:
        own = {name: rows[self.worlds] for name, rows in actions.items()}
        self._worker.send((_step, (own, self.now.done[self.worlds])))

    def step(self, actions: Any, acting: Array) -> None:
        self._take(*self._answer())

    def state(self) -> Any:
        try:
            return self.call(ExternalBatch.state)
        except EnvError as death:  # the next step finds that too, and counts it
            raise MarlError(str(death)) from None

    def render(self) -> Any:
        return self.call(ExternalBatch.frame)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """What `function(batch, *arguments)` returns in the worker."""
        self._worker.send((function, arguments))
        return self._answer()

    def hung(self, seconds: float, stack: str) -> None:
        hung = f"a step has hung for {seconds:g} s"
        if self.batch.env_spec.failures.limit:
            self._hung = hung
            self._worker.kill()
        else:
            warn(
                f"{self.batch.name}: {hung} in process {self._worker.process.pid}. The setting "
                "max_failures rebuilds such a world, and workers=0 shows where it hangs"
            )

    def close(self) -> None:
        stop([self._worker])

    def _answer(self) -> Any:
        try:
            answer, heard = self._worker.receive()
        except WorkerDied as death:
            raise EnvError(self._hung or str(death)) from None
        for message, ours in heard:
            (warn if ours else warnings.warn)(message)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _take(self, step: Step, errors: list[EnvError]) -> None:
        now, worlds, self.afterstates = self.now, self.worlds, step.afterstates
        self.batch.errors += errors
        for name in "rewards", "acting", "terminated", "truncated", "first", "done", "failed":
            getattr(now, name)[worlds] = getattr(step, name)
        for ours, theirs in (now.observations, step.observations), (now.masks, step.masks):
            for name, values in theirs.items():
                ours[name][worlds] = values
        self.out.keep_info(worlds, step.info)
        self.out.keep_stats(worlds, step.stats)


def serve(parent: Channel) -> None:
    """A worker's whole life. Each answer is a result or an error, with any new warnings."""
    with warnings.catch_warnings(record=True) as heard:
        try:
            batch = ExternalBatch(*parent.receive()[1])
        except (EnvError, MarlError) as error:
            return parent.send((error, []))
        batch.watchdog.stopped.set()  # the trainer keeps watch
        with batch:
            while True:
                function, arguments = parent.receive()
                try:
                    answer = function(batch, *arguments)
                except (EnvError, MarlError) as error:
                    answer = error
                parent.send((answer, [(str(w.message), w.category is EnvWarning) for w in heard]))
                heard.clear()


def _step(batch: ExternalBatch, actions: Actions, done: Array) -> tuple[Step, list[EnvError]]:
    now = batch.now
    now.done[:] = done  # the trainer may have cut episodes short
    return now, batch.advance(actions, now.acting & ~now.done[:, None])
