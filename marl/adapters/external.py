"""A user's environment as a batch. It seeds, checks and rebuilds whatever plays the worlds."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from marl._utils.errors import EnvError, MarlError, warn
from marl.adapters.agents import AgentSpec
from marl.adapters.failures import ANY_ERROR, Watchdog, close_quietly, env_error
from marl.adapters.spec import EnvSpec
from marl.adapters.writing import StepWriter
from marl_envs.batch import Actions, Array, Batch, Step

NOT_ONE_TEAM = (
    "random play earned no reward, so the agents were taken for one team, but now one has "
    'won what another has lost. Declare metadata["teams"], or set competitive=true'
)


class Source(ABC):
    """What plays some worlds of a batch: a copy of an environment, a simulator or a worker."""

    env: Any

    def __init__(self, batch: "ExternalBatch", worlds: slice) -> None:
        self.batch, self.out, self.now, self.worlds = batch, batch.out, batch.now, worlds
        self.afterstates: dict[str, Array] = {}

    @classmethod
    def prepared(cls, batch: "ExternalBatch", actions: Actions, acting: Array) -> Any:
        """The actions of all worlds, in the form that `step` takes."""
        return actions

    def reset(self, seed: int) -> None:
        """A world's episodes are the same however the worlds are divided among processes."""
        self._seeds = np.random.default_rng([seed, self.batch.offset + self.worlds.start])
        self.restart()

    def new_seed(self) -> int:
        """Never the batch's own seed: simulators add to theirs, or keep only its low bits."""
        return int(self._seeds.integers(2**31))

    def restart(self) -> None:
        """Begins an episode in all of its worlds, from a `new_seed`."""
        raise NotImplementedError

    def send(self, actions: Actions) -> None:  # noqa: B027
        """Begins a step, if that can go on in the background."""

    @abstractmethod
    def step(self, actions: Any, acting: Array) -> None:
        """Moves `acting`, bool `[world, slot]`, and resets the worlds that `now.first` marks."""

    def state(self) -> Array:
        return Batch.state(self.batch)[self.worlds]

    @abstractmethod
    def frame(self) -> Array:
        """Of its first world."""

    def doing(self) -> str:
        """What to say under the traceback of an error."""
        return "it raised this error"

    def hung(self, seconds: float, stack: str) -> None:
        warn(
            f"{self.batch.name} seems to hang: a step has taken {seconds:g} s so far. With the "
            f"setting max_failures, a hung world in a worker is rebuilt. It is here:\n{stack}"
        )

    def close(self) -> None:
        close_quietly(self.env)


class ExternalBatch(Batch):
    """Takes actions as the rows of `ActionCodec`, and shows the rows of `ObservationCodec`.

    Its worlds are divided among `parts` sources of one `kind`. A source that fails is made again.
    `offset` is the number of its first world among all of a run's.
    """

    def __init__(
        self,
        env_spec: EnvSpec,
        agent_spec: AgentSpec,
        kind: type[Source],
        worlds: int,
        parts: int,
        render: bool = False,
        offset: int = 0,
    ) -> None:
        self.env_spec, self.agent_spec, self.kind = env_spec, agent_spec, kind
        self.name, self.worlds, self.groups = env_spec.name, worlds, agent_spec.groups
        self.teams, self.teams_declared = agent_spec.teams, agent_spec.teams_declared
        self.turn_based, self.fps = agent_spec.turn_based, agent_spec.fps
        self.vectorized, self.render, self.offset = agent_spec.vectorized, render, offset
        self.out = StepWriter(self.groups, worlds)
        self.now = self.out.now
        self.now.info = {name: np.zeros_like(self.now.rewards) for name in agent_spec.info}
        self.errors: list[EnvError] = []  # of this step; they are counted once it is whole
        self.on_failure: Callable[[EnvError], None] = env_spec.failures.absorb
        self._limit, self._ticks = agent_spec.hidden_limit, np.zeros(worlds, np.int64)
        self._seed, self._restarts = int(np.random.default_rng().integers(2**63)), 0
        self._states: dict[int, Array] = {}
        self._frame: Array | None = None
        self._broken: set[int] = set()  # the sources that are closed
        self._unstarted = set(range(parts))
        self.sources: list[Source] = []
        self.watchdog = Watchdog()
        try:
            for share in np.array_split(np.arange(worlds), parts):
                self.sources.append(kind(self, slice(int(share[0]), int(share[-1]) + 1)))
        except BaseException:
            self.close()
            raise

    def reset(self, seed: int | None = None) -> Step:
        self._seed, self._restarts = (self._seed, self._restarts + 1) if seed is None else (seed, 0)
        self.now.done[:], self._unstarted = True, set(range(len(self.sources)))
        return self.step({})

    def step(self, actions: Actions) -> Step:
        self.send(actions)
        return self.recv()

    def send(self, actions: Actions) -> None:
        self._sent = actions
        for index, source in enumerate(self.sources):
            if index not in self._unstarted:
                source.send(actions)

    def recv(self) -> Step:
        now = self.now
        acting = now.acting & ~now.done[:, None]
        actions = self.kind.prepared(self, self._sent, acting)
        self.out.begin_step()
        self._ticks = np.where(now.first, 0, self._ticks + acting.any(1))
        if self.env_spec.pinned:
            random.seed(int(self._ticks[0]))
            np.random.seed(self._ticks[0])
        for index in range(len(self.sources)):
            if error := self._advance(index, actions, acting):
                self._fail(index, error)
        for world, problem in self.out.problems():
            index = next(i for i, source in enumerate(self.sources) if world < source.worlds.stop)
            if index not in self._broken:
                self._fail(index, EnvError(self._locate(slice(world, world + 1), problem)))
        now.afterstates = joined([each.afterstates for each in self.sources if each.afterstates])
        errors, self.errors = self.errors, []
        for error in errors:
            self.on_failure(error)
        if self._limit:
            self._truncate_at_limit(acting)
        if self.agent_spec.teams_untested and now.rewards[now.rewards.sum(1) == 0].any():
            raise EnvError(f"{self.name}: {NOT_ONE_TEAM}")
        return now

    def state(self) -> Array:
        for index, source in enumerate(self.sources):
            try:
                if index not in self._broken or index not in self._states:
                    with self.watchdog.watching(source.hung):
                        self._states[index] = source.state()
            except MarlError:
                if index not in self._states:
                    raise
                warn(
                    "state() sometimes fails, and the critic then sees the latest state that it "
                    "gave: make it work after agents have left"
                )
        return np.concatenate(list(self._states.values()))

    def frame(self) -> Array:
        try:
            self._frame = self.sources[0].frame()
        except EnvError:
            # Not every environment can draw itself with no agents left.
            if self._frame is None or not self.now.done[0]:
                raise
        return self._frame

    def close(self) -> None:
        self.watchdog.close()
        sources, self.sources = self.sources, []
        with ExitStack() as stack:  # which closes them all, even if Ctrl-C interrupts one
            for index in set(range(len(sources))) - self._broken:
                stack.callback(sources[index].close)

    def _advance(self, index: int, actions: Any, acting: Array) -> EnvError | None:
        source, starting = self.sources[index], index in self._unstarted
        try:
            if index in self._broken:
                self.sources[index] = source = self.kind(self, source.worlds)
                self._broken.remove(index)
            with self.watchdog.watching(source.hung, starting):
                if starting:
                    self._unstarted.remove(index)
                    source.reset(self._seed + (self._restarts << 64))
                else:
                    source.step(actions, acting)
        except EnvError as error:
            return EnvError(self._locate(source.worlds, str(error)))
        except ANY_ERROR as error:
            return env_error(error, self._locate(source.worlds, source.doing()))
        return None

    def _fail(self, index: int, error: EnvError) -> None:
        source = self.sources[index]
        if index not in self._broken:
            source.close()
        self._broken.add(index)
        self._unstarted.add(index)
        self._restarts += 1  # the same seed would lead to the same failure
        self.out.drop(source.worlds)
        source.afterstates = {}
        self.errors.append(error)

    def _locate(self, worlds: slice, problem: str) -> str:
        step, *others = self._ticks[worlds]
        return f"{self.name}{'' if others else f', at step {step} of an episode'}: {problem}"

    def _truncate_at_limit(self, moved: Array) -> None:
        """Calls a time limit a truncation, until some episode shows that it is no limit."""
        now = self.now
        if (now.acting.any(1) & (self._ticks >= self._limit)).any():
            self._limit = 0
        elif now.done.any():
            cut = now.terminated & moved & (self._ticks == self._limit)[:, None]
            now.terminated &= ~cut
            now.truncated |= cut


def joined(afterstates: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    """Each group's rows, from all who offer any."""
    names = {name for each in afterstates for name in each}
    return {n: np.concatenate([each[n] for each in afterstates if n in each]) for n in names}
