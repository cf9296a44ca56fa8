"""One Python object for each world."""

from collections.abc import Hashable, Iterable
from typing import Any

import gymnasium
import numpy as np
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import wrappers
from pettingzoo.utils.conversions import aec_to_parallel_wrapper, turn_based_aec_to_parallel_wrapper

from marl._utils.errors import EnvError, MarlError, warn
from marl.adapters.agents import AgentSpec, Seats, agent_spec_for, name_of, names_of, spaces_of
from marl.adapters.apis import Adapter, AECAdapter, AgentStep, ParallelAdapter
from marl.adapters.external import ExternalBatch, Shard, joined
from marl.adapters.failures import ANY_ERROR
from marl.adapters.joint import JointEnv
from marl.adapters.rendering import rendered
from marl.adapters.teams import few
from marl.adapters.writing import NO_FINAL_OBSERVATION
from marl_envs.batch import Actions, Array

# A batch calls in order and keeps to the bounds, and these take up to a third of a step's time.
NEEDLESS_CHECKS = (
    wrappers.OrderEnforcingWrapper,
    wrappers.AssertOutOfBoundsWrapper,
    wrappers.ClipOutOfBoundsWrapper,
)
OLD_GYM = "; it is built on the old gym package, so write `import gymnasium as gym`"


class Copy(Shard):
    """One world: a PettingZoo or Gymnasium environment."""

    def __init__(self, batch: ExternalBatch, worlds: slice) -> None:
        super().__init__(batch, worlds)
        self.env = _plain(batch.env_spec.make(batch.render or batch.agent_spec.must_draw))
        self.world = worlds.start
        self.adapter = _adapter(self.env, batch.agent_spec.joint)
        if self.world and self.env.unwrapped is batch.shards[0].env.unwrapped:
            raise MarlError(f"{batch.name} returns the same environment twice: make a new one")
        self._names = names_of(self.adapter.possible_agents())
        self._places = {
            agent: (group.name, seat, group.slots.start + seat)
            for group in batch.groups
            for seat, agent in enumerate(group.agents)
        }
        self._movers: dict[Hashable, int] = {}  # each with its slot
        self._one_list: tuple[list[Any], list[Any]] = [], []  # and all that it held

    @classmethod
    def describe(cls, env: Any) -> AgentSpec:
        joint = isinstance(env, gymnasium.Env) and JointEnv(env).pays_each_agent()
        spaces = spaces_of(_adapter(env := _plain(env), joint))
        return agent_spec_for(spaces, env, turn_based=isinstance(env, AECEnv), joint=joint)

    @classmethod
    def prepared(cls, batch: ExternalBatch, actions: Actions, acting: Array) -> Any:
        """The actions of those who must move, by world and slot."""
        moves: dict[tuple[int, int], Any] = {}
        for group in batch.groups:
            worlds, seats = acting[:, group.slots].nonzero()
            if len(worlds):
                rows = np.reshape(actions[group.name], (batch.worlds, group.size, -1))
                decoded = batch.out.action_codec[group.name].decode_all(rows[worlds, seats])
                places = zip(worlds.tolist(), (seats + group.slots.start).tolist(), strict=True)
                moves.update(zip(places, decoded, strict=True))
        return moves

    def restart(self) -> None:
        self._movers, self._seats = {}, Seats(self._places)
        self._present: set[Hashable] = set()  # those who hold a seat and have not ended
        for seen in self.now.observations.values():
            seen[self.world] = 0
        # Where `agents` is `possible_agents` itself, one that leaves would never play again.
        listed, roster = self._one_list
        listed[:] = roster
        self._receive(self.adapter.reset(self.new_seed()))
        bare = self.env.unwrapped
        agents = getattr(bare, "agents", ())
        if isinstance(agents, list) and agents is getattr(bare, "possible_agents", ()):
            self._one_list = bare.agents, list(bare.agents)

    def step(self, actions: Any, acting: Array) -> None:
        if self.now.first[self.world]:
            return self.restart()
        moves = {agent: actions[self.world, slot] for agent, slot in self._movers.items()}
        self._receive(self.adapter.step(moves))

    def state(self) -> Array:
        env = self.env
        try:
            state = env.get_wrapper_attr("state") if isinstance(env, gymnasium.Env) else env.state
            return np.array(state(), np.float32).reshape(1, -1)
        except ANY_ERROR as error:
            raise MarlError(f"{self.batch.name} has no usable state(): {error!r}") from error

    def render(self) -> Any:
        return rendered(self.env)

    def doing(self) -> str:
        if not self._movers:
            return "reset() failed"
        doing = f"it raised this error on the move of {few([*map(name_of, self._movers)])}"
        listed = getattr(self.env, "agents", ()) if isinstance(self.env, ParallelEnv) else ()
        if idle := [agent for agent in listed if agent not in self._movers]:
            doing += f"; {idle[0]} is in env.agents, but gets no action: it has ended, or is unseen"
        return doing

    def _seat(self, step: AgentStep) -> str:
        name = self._seats.take(step.agent, self._present)[0]
        if name is None:
            raise EnvError(
                f"{'a turn' if step.acting else 'a reward'} for the unknown agent "
                f"{name_of(step.agent)!r}: list it in possible_agents or, if ids are made at run "
                'time, set metadata["max_agents"] to the most of one kind that can play at once'
            )
        if step.acting:
            self._present.add(step.agent)
        return name

    def _receive(self, agent_steps: Iterable[AgentStep]) -> None:
        now, world, movers, offered, left = self.now, self.world, {}, {}, list[Hashable]()
        for step in agent_steps:
            agent = self._names.get(step.agent) or name_of(step.agent)
            if agent not in self._places:
                agent = self._seat(step)
                left += [step.agent] if step.terminated or step.truncated else []
            group, seat, slot = self._places[agent]
            seen, info = step.observation, step.info if hasattr(step.info, "get") else {}
            now.rewards[world, slot] += _number(step.reward, agent)
            if seen is not None:
                self.out.show(group, (world, seat), agent, seen, info, self.env, not step.acting)
            if info and (seen is not None or step.terminated or step.truncated):
                self.out.keep_info((world, slot), info)
            if step.acting:
                now.acting[world, slot], movers[step.agent] = True, slot
                if "afterstates" in info and group in now.masks:
                    rows = np.array(info["afterstates"], np.float32)
                    if rows.ndim != 2 or len(rows) != now.masks[group][world, seat].sum():
                        raise EnvError(f"the afterstates of {agent} need a row for each legal move")
                    offered[slot] = {group: rows}
            elif step.terminated or step.truncated:
                if not step.terminated and seen is None:
                    warn(NO_FINAL_OBSERVATION)
                final = step.terminated or seen is None  # with nothing to bootstrap from
                now.terminated[world, slot], now.truncated[world, slot] = final, not final
                self.out.keep_stats((world, slot), info.get("stats"))
        self._movers, now.done[world] = movers, not movers
        self._present.difference_update(left)  # only now, since a seat shows one agent a step
        self.afterstates = joined([offered[slot] for slot in sorted(offered)]) if offered else {}


def _plain(env: Any) -> Any:
    """Without the wrappers that only cost time, or that hide its turns."""
    if isinstance(env, turn_based_aec_to_parallel_wrapper):
        return env.aec_env
    while type(env) is aec_to_parallel_wrapper and type(env.aec_env) in NEEDLESS_CHECKS:
        env.aec_env = env.aec_env.env
    return env


def _adapter(env: Any, joint: bool) -> Adapter:
    if isinstance(env, AECEnv):
        return AECAdapter(env)
    if isinstance(env, ParallelEnv):
        return ParallelAdapter(env)
    if isinstance(env, gymnasium.Env):
        return ParallelAdapter(JointEnv(env)) if joint else Adapter(env)
    old = any(base.__module__.startswith("gym.") for base in type(env).__mro__)
    raise MarlError(
        f"the factory returned {type(env).__name__}, not a PettingZoo ParallelEnv or AECEnv, "
        "a Gymnasium Env or VectorEnv, a VMAS environment or a marl_envs.Batch"
        + (OLD_GYM if old else "")
    )


def _number(reward: Any, agent: str) -> float:
    try:
        return reward if isinstance(reward, float) else np.asarray(reward, float).item()
    except (ValueError, TypeError) as error:
        raise EnvError(f"the reward of {agent} does not fit ({error}): return one number") from None
