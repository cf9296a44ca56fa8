"""A user's environment as a batch. It seeds, checks and rebuilds whatever plays the worlds."""

import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from marl._utils.errors import EnvError, MarlError, warn
from marl.adapters.agents import AgentSpec
from marl.adapters.failures import ANY_ERROR, Watchdog, env_error
from marl.adapters.rendering import image_from
from marl.adapters.spec import EnvSpec
from marl.adapters.writing import StepWriter
from marl_envs.batch import Actions, Array, Batch, Step

NEXT_SEED = 1 << 64  # added for a restart, so that it meets no seed that a caller gives
NOT_ONE_TEAM = (
    "random play earned no reward, so the agents were taken for one team, but now one has "
    'won what another has lost. Declare metadata["teams"], or set competitive=true'
)


class Shard:
    """Plays some worlds of a batch: a copy of an environment, a simulator or a worker."""

    env: Any

    def __init__(self, batch: "ExternalBatch", worlds: slice) -> None:
        self.batch, self.out, self.now, self.worlds = batch, batch.out, batch.now, worlds
        self.afterstates: dict[str, Array] = {}
        self.started = self.broken = False

    @classmethod
    def prepared(cls, batch: "ExternalBatch", actions: Actions, acting: Array) -> Any:
        """The actions of all worlds, in the form that `step` takes."""
        return actions

    def reset(self, seed: int) -> None:
        """A world's episodes are the same however the worlds are divided among processes."""
        self.rng = np.random.default_rng([seed, self.batch.offset + self.worlds.start])
        self.restart()

    def new_seed(self) -> int:
        """Never the batch's own seed: simulators add to theirs, or keep only its low bits."""
        return int(self.rng.integers(2**31))

    def restart(self) -> None:
        """Begins an episode in all of its worlds, from a `new_seed`."""

    def send(self, actions: Actions) -> None:
        """Begins a step, if that can go on in the background."""

    def step(self, actions: Any, acting: Array) -> None:
        """Moves `acting`, bool `[world, slot]`, and resets the worlds that `now.first` marks."""

    def render(self) -> Any:
        """Its first world, as an image or as text."""

    def state(self) -> Array:
        return Batch.state(self.batch)[self.worlds]

    def doing(self) -> str:
        """What to say under the traceback of an error."""
        return "it raised this error"

    def hung(self, seconds: float, stack: str) -> None:
        warn(
            f"{self.batch.name} seems to hang: a step has taken {seconds:g} s so far. With the "
            f"setting max_failures, a hung world in a worker is rebuilt. It is here:\n{stack}"
        )

    def close(self) -> None:
        with suppress(*ANY_ERROR):  # it must not hide the error that is ending the run
            self.env.close()


class ExternalBatch(Batch):
    """Takes actions as the rows of `ActionCodec`, and shows the rows of `ObservationCodec`.

    Its worlds are divided among `count` shards of one `kind`. A shard that fails is made again.
    `offset` is the number of its first world among all of a run's.
    """

    def __init__(
        self,
        env_spec: EnvSpec,
        agent_spec: AgentSpec,
        kind: type[Shard],
        worlds: int,
        count: int = 1,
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
        self._limit, self._ticks = agent_spec.hidden_limit, np.zeros(worlds, np.int64)
        self._seed = int(np.random.default_rng().integers(2**63))
        self._states: dict[int, Array] = {}
        self._frame: Array | None = None
        self.shards, self.watchdog = list[Shard](), Watchdog()
        try:
            for chunk in np.array_split(np.arange(worlds), count):
                self.shards.append(kind(self, slice(int(chunk[0]), int(chunk[-1]) + 1)))
        except BaseException:
            self.close()
            raise

    def reset(self, seed: int | None = None) -> Step:
        self.reseed(self._seed + NEXT_SEED if seed is None else seed)
        return self.step({})

    def reseed(self, seed: int) -> None:
        """Makes the next step reset every world."""
        self._seed, self.now.done[:] = seed, True
        for shard in self.shards:
            shard.started = False

    def step(self, actions: Actions) -> Step:
        self.send(actions)
        return self.recv()

    def send(self, actions: Actions) -> None:
        self._sent = actions
        for shard in self.shards:
            if shard.started:
                shard.send(actions)

    def recv(self) -> Step:
        now = self.now
        moved = now.acting & ~now.done[:, None]
        for error in self.advance(self._sent, moved):
            self.env_spec.failures.absorb(error)
        if self._limit:
            self._truncate_at_limit(moved)
        if self.agent_spec.teams_untested and now.rewards[now.rewards.sum(1) == 0].any():
            raise EnvError(f"{self.name}: {NOT_ONE_TEAM}")
        return now

    def advance(self, actions: Actions, acting: Array) -> list[EnvError]:
        """The part of a step that a worker can do. Returns the errors of worlds that failed."""
        now, self.errors = self.now, []
        prepared = self.kind.prepared(self, actions, acting)
        self.out.begin_step()
        self._ticks = np.where(now.first, 0, self._ticks + acting.any(1))
        if self.env_spec.seed_globals:
            random.seed(int(self._ticks[0]))
            np.random.seed(self._ticks[0])
        for index, shard in enumerate(self.shards):
            try:
                if shard.broken:
                    self.shards[index] = shard = self.kind(self, shard.worlds)
                if shard.started:
                    self._watched(shard, shard.step, prepared, acting)
                else:
                    self._watched(shard, shard.reset, self._seed)
                    shard.started = True
            except ANY_ERROR as error:
                self._fail(shard, shard.worlds, error)
        for world, problem in self.out.problems():
            shard = next(shard for shard in self.shards if world < shard.worlds.stop)
            if not shard.broken:
                self._fail(shard, slice(world, world + 1), EnvError(problem))
        now.afterstates = joined([shard.afterstates for shard in self.shards if shard.afterstates])
        return self.errors

    def state(self) -> Array:
        for index, shard in enumerate(self.shards):
            try:
                if not shard.broken or index not in self._states:
                    self._states[index] = self._watched(shard, shard.state)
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
            self._frame = image_from(self.shards[0].render, self.name)
        except EnvError:
            # Not every environment can draw itself with no agents left.
            if self._frame is None or not self.now.done[0]:
                raise
        return self._frame

    def close(self) -> None:
        self.watchdog.stopped.set()
        shards, self.shards = self.shards, []
        with ExitStack() as stack:  # which closes them all, even if Ctrl-C interrupts one
            for shard in shards:
                if not shard.broken:
                    stack.callback(shard.close)

    def _watched(self, shard: Shard, method: Callable[..., Any], *arguments: Any) -> Any:
        self.watchdog.call = shard.hung, not shard.started
        try:
            return method(*arguments)
        finally:
            self.watchdog.call = None

    def _fail(self, shard: Shard, worlds: slice, error: BaseException) -> None:
        step, *others = self._ticks[worlds]
        where = self.name if others else f"{self.name}, at step {step} of an episode"
        if isinstance(error, EnvError):
            self.errors.append(EnvError(f"{where}: {error}"))
        else:
            self.errors.append(env_error(error, f"{where}: {shard.doing()}"))
        if not shard.broken:
            shard.close()
        shard.broken, shard.started, shard.afterstates = True, False, {}
        self._seed += NEXT_SEED  # the same seed would lead to the same failure
        self.out.drop(shard.worlds)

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
