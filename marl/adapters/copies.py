"""Copies of a user's environment as a batch, in this process."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from numbers import Real
from typing import Any

import gymnasium
import numpy as np
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import wrappers
from pettingzoo.utils.conversions import aec_to_parallel_wrapper, turn_based_aec_to_parallel_wrapper

from marl._utils.errors import EnvError, MarlError, warn
from marl.adapters.agents import AgentSpec, name_of, names_of
from marl.adapters.apis import Adapter, AgentStep, GymAdapter, ParallelAdapter
from marl.adapters.checks import warn_of_lost_values
from marl.adapters.external import AdaptedBatch
from marl.adapters.failures import ANY_ERROR, close_quietly, env_error
from marl.adapters.joint import JointEnv
from marl.adapters.rendering import picture_from, rendered
from marl.adapters.spec import EnvSpec
from marl.adapters.teams import few
from marl.adapters.turns import AECAdapter
from marl.spaces.observations import find_mask
from marl_envs.batch import Actions, Array, Step

# A batch calls in order and keeps to the bounds, and these take up to a third of a step's time.
NEEDLESS_CHECKS = (
    wrappers.OrderEnforcingWrapper,
    wrappers.AssertOutOfBoundsWrapper,
    wrappers.ClipOutOfBoundsWrapper,
)
OLD_GYM = "; it is built on the old gym package, so write `import gymnasium as gym`"
NO_FINAL_OBSERVATION = (
    "a truncated agent gets no final observation, so its last move is not learnt from: "
    "build the observations before removing it from env.agents"
)


class PluggedBatch(AdaptedBatch):
    """One Python object for each world.

    `offset` is the number of its first world among all of a run's, so that a world's episodes
    are the same however the worlds are divided among processes.
    """

    vectorized = False

    def __init__(
        self,
        env_spec: EnvSpec,
        agent_spec: AgentSpec,
        worlds: int,
        offset: int = 0,
        render: bool = False,
        now: Step | None = None,
    ) -> None:
        self.offset, self._render = offset, render
        self.copies = [self._copy(env_spec, agent_spec) for _ in range(worlds)]
        super().__init__(env_spec, agent_spec, worlds, now)
        self.on_failure: Callable[[EnvError], None] = env_spec.failures.absorb
        self._seats = {
            agent: (group.name, seat, group.slots.start + seat)
            for group in self.groups
            for seat, agent in enumerate(group.agents)
        }
        self._names = [names_of(copy.possible_agents) for copy in self.copies]
        self._movers: list[dict[Hashable, int]] = [{} for _ in range(worlds)]
        self._ticks = [0] * worlds
        self._broken: set[int] = set()  # worlds that are to be rebuilt
        self._afterstates: dict[tuple[int, int], tuple[str, Array]] = {}
        self._states: dict[int, Array] = {}
        self._frame: Array | None = None
        self.seed(None)

    def seed(self, seed: int | None) -> None:
        numbers = range(self.offset, self.offset + self.worlds)
        self._seeds = [np.random.default_rng(None if seed is None else [seed, n]) for n in numbers]

    def reset(self, seed: int | None = None) -> Step:
        if seed is not None:
            self.seed(seed)
        self.now.done[:] = True
        return self.step({})

    def step(self, actions: Actions) -> Step:
        now = self.now
        moves = self._decode(actions, now.acting & ~now.done[:, None])
        self._begin_step()
        self._afterstates.clear()
        with self.watchdog:
            for world in range(self.worlds):
                if error := self._step_world(world, moves):
                    self._fail(world, error)
        for world, problem in self._problems():
            self._fail(world, EnvError(self._locate(world, problem)))
        offered = [rows for key, rows in sorted(self._afterstates.items()) if now.acting[key]]
        now.afterstates = {
            group: np.concatenate([rows for name, rows in offered if name == group])
            for group in {name for name, _ in offered}
        }
        return now

    def state(self) -> Array:
        for world, copy in enumerate(self.copies):
            if world in self._broken and world in self._states:
                continue
            try:
                self._states[world] = np.array(copy.env.state(), np.float32).ravel()
            except ANY_ERROR as error:
                if world not in self._states:
                    raise MarlError(f"{self.name} has no usable state(): {error!r}") from error
                warn(
                    f"state() sometimes raises {type(error).__name__}, and the critic then sees "
                    "the latest state that it gave: make it work after agents have left"
                )
        return np.stack(list(self._states.values()))

    def frame(self) -> Array:
        try:
            self._frame = picture_from(lambda: rendered(self.copies[0].env), self.name)
        except EnvError:
            # Not every environment can draw itself with no agents left.
            if self._frame is None or not self.now.done[0]:
                raise
        return self._frame

    def close(self) -> None:
        super().close()
        while self.copies:
            close_quietly(self.copies.pop().env)

    def _copy(self, env_spec: EnvSpec, agent_spec: AgentSpec) -> Adapter:
        env = env_spec.make(self._render)
        return adapter_for(JointEnv(env) if agent_spec.api == "joint" else env)

    def _step_world(self, world: int, moves: Mapping[tuple[int, int], Any]) -> EnvError | None:
        now, movers = self.now, self._movers[world]
        self._ticks[world] = 0 if now.first[world] else self._ticks[world] + 1
        try:
            if world in self._broken:
                self.copies[world] = self._copy(self.env_spec, self.agent_spec)
                self._names[world] = names_of(self.copies[world].possible_agents)
                self._broken.remove(world)
            copy = self.copies[world]
            if now.first[world]:
                movers.clear()
                for seen in now.observations.values():
                    seen[world] = 0
                agent_steps = copy.reset(int(self._seeds[world].integers(2**31)))
            else:
                agent_steps = copy.step({a: moves[world, slot] for a, slot in movers.items()})
            self._receive(world, agent_steps)
        except EnvError as error:
            return EnvError(self._locate(world, str(error)))
        except ANY_ERROR as error:
            who = few([name_of(agent) for agent in movers])
            doing = f"it raised this error on the move of {who}" if who else "reset() failed"
            doing += "".join(f"; {hint}" for hint in self.copies[world].suspicions(movers))
            return env_error(error, self._locate(world, doing))
        copy.warn_of_one_list()
        now.done[world] = not self._movers[world]
        return None

    def _fail(self, world: int, error: EnvError) -> None:
        self.on_failure(error)
        self._drop(world)
        self._movers[world].clear()
        if world not in self._broken:
            close_quietly(self.copies[world].env)
            self._broken.add(world)

    def _locate(self, world: int, problem: str) -> str:
        return f"{self.name}, at step {self._ticks[world]} of an episode: {problem}"

    def _decode(self, actions: Actions, acting: Array) -> dict[tuple[int, int], Any]:
        """The actions of those who must move, by world and slot."""
        moves: dict[tuple[int, int], Any] = {}
        for group in self.groups:
            worlds, seats = acting[:, group.slots].nonzero()
            if len(worlds):
                rows = np.reshape(actions[group.name], (self.worlds, group.size, -1))[worlds, seats]
                places = zip(worlds.tolist(), (seats + group.slots.start).tolist(), strict=True)
                moves.update(
                    zip(places, self.action_codec[group.name].decode_all(rows), strict=True)
                )
        return moves

    def _receive(self, world: int, agent_steps: Iterable[AgentStep]) -> None:
        now, movers = self.now, {}
        for agent_step in agent_steps:
            agent = self._names[world].get(agent_step.agent) or name_of(agent_step.agent)
            if agent not in self._seats:
                what = "a turn" if agent_step.acting else "a reward"
                raise EnvError(
                    f"{what} for the unknown agent {agent!r}: list it in possible_agents"
                )
            group, seat, slot = self._seats[agent]
            self._show(world, agent, agent_step)
            info = agent_step.info if hasattr(agent_step.info, "get") else {}
            if agent_step.acting:
                now.acting[world, slot] = True
                movers[agent_step.agent] = slot
                if "afterstates" in info and group in now.masks:
                    rows = np.array(info["afterstates"], np.float32)
                    if rows.ndim != 2 or len(rows) != now.masks[group][world, seat].sum():
                        raise EnvError(f"the afterstates of {agent} need a row for each legal move")
                    self._afterstates[world, slot] = group, rows
            elif agent_step.terminated or agent_step.truncated:
                now.terminated[world, slot] = agent_step.terminated
                # Without a final observation there is nothing to bootstrap from.
                now.truncated[world, slot] = (
                    not agent_step.terminated and agent_step.observation is not None
                )
                if not agent_step.terminated and agent_step.observation is None:
                    warn(NO_FINAL_OBSERVATION)
                self._keep_stats(world, slot, info.get("stats"))
        self._movers[world] = movers

    def _show(self, world: int, agent: str, agent_step: AgentStep) -> None:
        """Writes an agent's reward, observation and mask."""
        now, (group, seat, slot) = self.now, self._seats[agent]
        seen, paid, codec = agent_step.observation, agent_step.reward, self.obs_codec[group]
        try:
            part = "reward"
            paid = paid if isinstance(paid, float) else np.asarray(paid, float).item()
            now.rewards[world, slot] += paid
            if seen is None:
                return
            part = "observation"
            codec.encode(seen, now.observations[group][world, seat])
            if not codec.flat:
                warn_of_lost_values(codec, group, codec.declared_part(seen))
            part, mask = "action_mask", find_mask(seen, agent_step.info)
            if group in now.masks and (mask is not None or group in self.masked):
                self.masked.add(group)
                legal = True if mask is None else self.action_codec[group].flat_mask(mask)
                now.masks[group][world, seat] = legal
        except (ValueError, TypeError, LookupError) as error:
            fix = "return one number" if part == "reward" else "make it match the agent's space"
            raise EnvError(f"the {part} of {agent} does not fit ({error}): {fix}") from None

    def _keep_stats(self, world: int, slot: int, stats: Any) -> None:
        for values in self.now.stats.values():
            values[world, slot] = np.nan
        for name, value in stats.items() if isinstance(stats, Mapping) else ():
            if isinstance(value, Real | np.bool_):
                self._stat(str(name))[world, slot] = value
            else:
                warn(f"the stat {name!r} is left out: make it a single number")


def adapter_for(env: Any) -> Adapter:
    if isinstance(env, turn_based_aec_to_parallel_wrapper):  # it is turn-based all the same
        env = env.aec_env
    while type(env) is aec_to_parallel_wrapper and type(env.aec_env) in NEEDLESS_CHECKS:
        env.aec_env = env.aec_env.env
    for api, kind in (
        (AECEnv, AECAdapter),
        (ParallelEnv, ParallelAdapter),
        (gymnasium.Env, GymAdapter),
    ):
        if isinstance(env, api):
            return kind(env)
    old = any(base.__module__.startswith("gym.") for base in type(env).__mro__)
    raise MarlError(
        f"the factory returned {type(env).__name__}, not a PettingZoo ParallelEnv or AECEnv, "
        "a Gymnasium Env or VectorEnv, a VMAS environment or a marl_envs.Batch"
        + (OLD_GYM if old else "")
    )
