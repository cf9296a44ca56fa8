"""One copy of a user's environment, reporting in the same way whichever API it has."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from math import isclose
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from pettingzoo import AECEnv

from marl._utils.errors import EnvError, warn
from marl.spaces.actions import ActionCodec
from marl.spaces.masks import MASK

GYMNASIUM_AGENT = "agent_0"
EVERYONE = "__all__"  # RLlib's key for the end of an episode
UNSEEN = "{} is in env.agents but has no observation: return one for it"
MISCOUNTED = (
    "last() loses or repeats rewards that are in self.rewards. In step(), first set "
    "self._cumulative_rewards[agent] = 0 for the mover and call self._clear_rewards(), then fill "
    "self.rewards, and end with self._accumulate_rewards()"
)


class AgentStep(NamedTuple):
    """What one agent learns from a reset or a step."""

    agent: Hashable
    observation: Any  # None if it was only paid
    info: Any
    reward: Any = 0.0
    terminated: bool = False
    truncated: bool = False
    acting: bool = True


class Adapter:
    """A Gymnasium environment, as a game of one agent. Subclasses read the other APIs."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def possible_agents(self) -> list[Hashable]:
        return [GYMNASIUM_AGENT]

    def spaces(self, agent: Hashable) -> tuple[Space[Any], Space[Any]]:
        return self.env.observation_space, self.env.action_space

    def reset(self, seed: int) -> Iterator[AgentStep]:
        yield AgentStep(GYMNASIUM_AGENT, *reset_env(self.env, seed=seed))

    def step(self, actions: Mapping[Hashable, Any]) -> Iterator[AgentStep]:
        seen, reward, terminated, truncated, info = step_env(self.env, *actions.values())
        acting = not (terminated or truncated)
        yield AgentStep(GYMNASIUM_AGENT, seen, info, reward, terminated, truncated, acting)


class PettingZooAdapter(Adapter):
    def possible_agents(self) -> list[Hashable]:
        return list(getattr(self.env, "possible_agents", None) or [])

    def spaces(self, agent: Hashable) -> tuple[Space[Any], Space[Any]]:
        return self.env.observation_space(agent), self.env.action_space(agent)


class ParallelAdapter(PettingZooAdapter):
    """A ParallelEnv.

    An agent that has not ended sits out while it is missing from `env.agents` or has no
    observation. If it has not come back by the end of the episode, it is terminated then.
    """

    def reset(self, seed: int) -> Iterator[AgentStep]:
        observations, infos = reset_env(self.env, seed=seed)
        self._away: dict[Hashable, Any] = {}  # each with its latest info
        seeing = [agent for agent in self.env.agents if observations.get(agent) is not None]
        if self.env.agents and not seeing:
            raise EnvError(UNSEEN.format(next(iter(self.env.agents))))
        return (AgentStep(agent, observations[agent], (infos or {}).get(agent)) for agent in seeing)

    def step(self, actions: Mapping[Hashable, Any]) -> Iterator[AgentStep]:
        observations, rewards, terminations, truncations, infos = self._step_env(actions)
        live, playing = dict.fromkeys(self.env.agents), {**self._away, **actions}
        shared = bool(terminations.get(EVERYONE)), bool(truncations.get(EVERYONE))
        waiting, over = [], True
        for agent in {**playing, **live, **rewards}:
            own = bool(terminations.get(agent)), bool(truncations.get(agent))
            ending = own if any(own) else shared
            seen, info, reward = observations.get(agent), infos.get(agent), rewards.get(agent, 0.0)
            acting = agent in live and seen is not None and not any(ending)
            over &= not acting
            if acting or (agent in playing and any(ending)):
                self._away.pop(agent, None)
                yield AgentStep(agent, seen, info, reward, *ending, acting)
            elif agent in playing:
                self._away[agent] = info or self._away.get(agent)
                waiting.append((agent, reward))
            else:
                yield AgentStep(agent, None, None, reward, acting=False)
        for agent, reward in waiting:
            if over and agent in live and agent in actions:
                raise EnvError(UNSEEN.format(agent))
            yield AgentStep(agent, None, self._away[agent], reward, terminated=over, acting=False)

    def _step_env(self, actions: Mapping[Hashable, Any]) -> list[Any]:
        """What `step` returns, with every part as a dict by agent."""
        *parts, infos = step_env(self.env, dict(actions))
        for index, part in enumerate(parts):
            if hasattr(part, "get"):
                continue
            if index > 1 and isinstance(part, bool | np.bool_):
                parts[index] = {EVERYONE: part}
            elif lists := [a for a in (self.possible_agents(), actions) if is_list(part, len(a))]:
                parts[index] = dict(zip(lists[0], part, strict=True))
            else:
                raise EnvError("step() must return its five results each as a dict by agent")
        infos = infos or {}
        if MASK in infos:
            raise EnvError(f'give each agent its own mask, as infos[agent]["{MASK}"]')
        if "stats" in infos and "stats" not in self.possible_agents():
            warn('infos["stats"] is left out: give each agent its own, as infos[agent]["stats"]')
        return [*parts, infos]


class AECAdapter(PettingZooAdapter):
    """An AECEnv. Finished agents take their last, empty turns within the step that ends them.

    It adds up `env.rewards`, to compare with what `last()` gives each agent.
    """

    _uses_rewards = False  # some environments write only to `_cumulative_rewards`
    _plain_rewards = True  # they are numbers, and not arrays

    def reset(self, seed: int) -> Iterator[AgentStep]:
        self.env.reset(seed=seed)
        self._playing: dict[Hashable, None] = {}  # those who have moved and not yet finished
        self._owed, self._paid = (defaultdict[Hashable, float](float) for _ in range(2))
        self._counted: dict[Hashable, Any] = {}
        self._count(dict(getattr(self.env, "_cumulative_rewards", {})))
        return self._until_a_move()

    def step(self, actions: Mapping[Hashable, Any]) -> Iterator[AgentStep]:
        self.env.step(*actions.values())
        self._count(getattr(self.env, "rewards", {}))
        return self._until_a_move()

    def _until_a_move(self) -> Iterator[AgentStep]:
        env, just_finished = self.env, set()
        while env.agents:
            agent = env.agent_selection
            observation, given, terminated, truncated, info = env.last()
            acting = not (terminated or truncated)
            if agent in just_finished and not acting:
                raise EnvError(
                    f"{agent} has finished but is selected again: "
                    "begin step() with self._was_dead_step(action) for a finished agent"
                )
            reward = self._reward(agent, given)
            yield AgentStep(agent, observation, info, reward, terminated, truncated, acting)
            if acting:
                self._playing[agent] = None
                return
            just_finished.add(agent)
            self._playing.pop(agent, None)
            env.step(None)
        # End those who were removed before their last turn, and pay what `last()` no longer can.
        unpaid = self._owed if self._uses_rewards else getattr(env, "_cumulative_rewards", {})
        for agent in {**self._playing, **self._owed}:
            reward, ends = unpaid.get(agent, 0.0), agent in self._playing
            cut = ends and bool(env.truncations.get(agent) and not env.terminations.get(agent))
            yield AgentStep(agent, None, env.infos.get(agent), reward, ends and not cut, cut, False)

    def _count(self, rewards: Any) -> None:
        for agent, reward in rewards.items():
            if not isinstance(reward, Real):
                self._uses_rewards = self._plain_rewards = False
            elif reward and reward is not self._counted.get(agent):
                self._owed[agent] += float(reward)
                self._uses_rewards = self._plain_rewards
                # An equal number that is a new object shows, next time, if it was left in place.
                rewards[agent] = self._counted[agent] = reward + 0.0

    def _reward(self, agent: Hashable, given: Any) -> Any:
        """The agent's reward since its last turn, where `last()` has `given` one."""
        owed = self._owed.pop(agent, 0.0)
        self._paid[agent] += owed
        own_last = type(self.env).last is not AECEnv.last  # which may change rewards on purpose
        if own_last or not (self._uses_rewards and isinstance(given, Real)) or _close(given, owed):
            return given
        # Nothing, or the whole episode's sum, is a slip whose meaning is plain.
        if given and not _close(given, self._paid[agent]):
            raise EnvError(MISCOUNTED)
        warn(f"{MISCOUNTED}. Until then, training takes them from self.rewards")
        return owed


def random_action(space: Space[Any], mask: Any, rng: np.random.Generator) -> Any:
    codec = ActionCodec(space)
    legal = None if mask is None or not codec.discrete else codec.flat_mask(mask)
    return codec.decode(codec.from_unit(codec.random(rng, (), legal)))


def reset_env(env: Any, **arguments: Any) -> Any:
    if not isinstance(result := env.reset(**arguments), tuple | list) or len(result) != 2:
        raise EnvError("reset() must return (observation, info)")
    return result


def step_env(env: Any, action: Any) -> Any:
    if not isinstance(result := env.step(action), tuple | list) or len(result) != 5:
        raise EnvError("step() must return (observation, reward, terminated, truncated, info)")
    return result


def is_list(values: Any, length: int) -> bool:
    listed = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
    return listed and len(values) == length


def _close(given: Any, expected: float) -> bool:
    return isclose(given, expected, rel_tol=1e-4, abs_tol=1e-4)
