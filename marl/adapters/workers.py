"""Worlds in a worker process, for environments that are slow, may crash or must be alone.

A worker is sent the environment's name and arguments, so no environment is pickled. It steps
while the trainer learns.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from marl._utils.errors import EnvError, EnvWarning, MarlError, warn
from marl._utils.processes import Channel, Worker, WorkerDied, stop
from marl.adapters.copies import Copy
from marl.adapters.external import ExternalBatch, Source
from marl_envs.batch import Actions, Array, Step

QUIET = {"OMP_NUM_THREADS": "1", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}


class Answer(NamedTuple):
    result: Any = None
    error: Exception | None = None  # of the call itself
    failures: tuple[EnvError, ...] = ()  # of worlds, which the worker will rebuild
    warnings: tuple[str, ...] = ()


class Remote(Source):
    """A worker, which holds a batch of copies."""

    def __init__(self, batch: ExternalBatch, worlds: slice) -> None:
        super().__init__(batch, worlds)
        self._worker, self._hung = Worker(f"{__name__}:serve", environment=QUIET), ""
        # What depends on the whole run's steps is left to the trainer's batch.
        agent_spec = replace(batch.agent_spec, hidden_limit=0, teams_untested=False)
        size, start = worlds.stop - worlds.start, worlds.start
        try:
            self._worker.send((batch.env_spec, agent_spec, Copy, size, size, batch.render, start))
        except MarlError:  # the factory cannot be pickled
            self.close()
            raise

    def reset(self, seed: int) -> None:
        self._take(self.call(ExternalBatch.reset, seed))

    def send(self, actions: Actions) -> None:
        share = {name: rows[self.worlds] for name, rows in actions.items()}
        self._worker.send((_step, (share, self.now.done[self.worlds])))

    def step(self, actions: Any, acting: Array) -> None:
        self._take(self._answer())

    def state(self) -> Array:
        try:
            state: Array = self.call(ExternalBatch.state)
        except EnvError as death:  # the next step finds that too, and counts it
            raise MarlError(str(death)) from None
        return state

    def frame(self) -> Array:
        frame: Array = self.call(ExternalBatch.frame)
        return frame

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
            answer: Answer = self._worker.receive()
        except WorkerDied as death:
            raise EnvError(self._hung or str(death)) from None
        for message in answer.warnings:
            warn(message)
        self.batch.errors += answer.failures
        if answer.error:
            raise answer.error
        return answer.result

    def _take(self, step: Step) -> None:
        now, worlds, self.afterstates = self.now, self.worlds, step.afterstates
        for name in "rewards", "acting", "terminated", "truncated", "first", "done", "failed":
            getattr(now, name)[worlds] = getattr(step, name)
        for ours, theirs in (now.observations, step.observations), (now.masks, step.masks):
            for name, values in theirs.items():
                ours[name][worlds] = values
        self.out.keep_info(worlds, step.info)
        self.out.keep_stats(worlds, step.stats)


def serve(parent: Channel) -> None:
    """A worker's whole life."""
    heard, failures, show = list[str](), list[EnvError](), warnings.showwarning

    def relay(message: Any, category: type[Warning], *place: Any, **more: Any) -> None:
        if category is EnvWarning:
            heard.append(str(message))
        else:
            show(message, category, *place, **more)

    warnings.showwarning = relay
    try:
        batch = ExternalBatch(*parent.receive())
    except (EnvError, MarlError) as error:
        return parent.send(Answer(error=error))
    batch.on_failure = failures.append
    batch.watchdog.close()  # the trainer keeps watch
    with batch:
        while True:
            function, arguments = parent.receive()
            try:
                answer = Answer(function(batch, *arguments))
            except (EnvError, MarlError) as error:
                answer = Answer(error=error)
            parent.send(answer._replace(failures=tuple(failures), warnings=tuple(heard)))
            del failures[:], heard[:]


def _step(batch: ExternalBatch, actions: Actions, done: Array) -> Step:
    batch.now.done[:] = done  # the trainer may have cut episodes short
    return batch.step(actions)
