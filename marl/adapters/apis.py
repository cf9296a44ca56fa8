"""One copy of a user's environment, reporting in the same way whichever API it has."""

from collections.abc import Container, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from marl._utils.errors import EnvError, warn
from marl.spaces.actions import ActionCodec
from marl.spaces.masks import MASK

GYMNASIUM_AGENT = "agent_0"
EVERYONE = "__all__"  # RLlib's key for the end of an episode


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
    """What the APIs have in common."""

    turn_based = False

    def __init__(self, env: Any) -> None:
        self.env = env
        self._one_list: tuple[Any, list[Hashable]] | None = None  # and all that it held

    @property
    def possible_agents(self) -> list[Hashable]:
        return list(getattr(self.env, "possible_agents", None) or [])

    def spaces(self, agent: Hashable) -> tuple[gymnasium.Space[Any], gymnasium.Space[Any]]:
        return self.env.observation_space(agent), self.env.action_space(agent)

    def reset(self, seed: int) -> Iterator[AgentStep]:
        raise NotImplementedError

    def step(self, actions: Mapping[Hashable, Any]) -> Iterator[AgentStep]:
        raise NotImplementedError

    def suspicions(self, movers: Container[Hashable]) -> list[str]:
        """Likely causes of an error on the move of `movers`."""
        return []

    def _reset_env(self, seed: int) -> Any:
        # Where `agents` is `possible_agents` itself, one that leaves would never play again.
        if self._one_list:
            self._one_list[0][:] = self._one_list[1]
        result, bare = self.env.reset(seed=seed), self.env.unwrapped
        agents: Any = getattr(bare, "agents", None)
        if isinstance(agents, list) and agents is getattr(bare, "possible_agents", None):
            self._one_list = agents, list(agents or ())
        return result


class ParallelAdapter(Adapter):
    """A ParallelEnv.

    An agent that has not ended sits out while it is missing from `env.agents` or has no
    observation. If it has not come back by the end of the episode, it is terminated then.
    """

    @property
    def agents(self) -> list[Hashable]:
        return list(self.env.agents)

    def reset(self, seed: int) -> Iterator[AgentStep]:
        observations, infos = unpack(self._reset_env(seed), "reset", "observations, infos")
        self._away: dict[Hashable, Any] = {}  # each with its latest info
        agents = self.agents
        if agents and all(observations.get(agent) is None for agent in agents):
            raise _unseen(agents[0])
        for agent in agents:
            if observations.get(agent) is not None:
                yield AgentStep(agent, observations[agent], (infos or {}).get(agent))

    def step(self, actions: Mapping[Hashable, Any]) -> Iterator[AgentStep]:
        observations, rewards, terminations, truncations, infos = self._step_env(actions)
        live, playing = dict.fromkeys(self.agents), {**self._away, **actions}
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
                raise _unseen(agent)
            yield AgentStep(agent, None, self._away[agent], reward, terminated=over, acting=False)

    def suspicions(self, movers: Container[Hashable]) -> list[str]:
        idle = [a for a in getattr(self.env, "agents", ()) if a not in movers] if movers else []
        return [
            f"{agent} is in env.agents but has no observation, so it gets no action"
            if agent in self._away
            else f"{agent} has ended and gets no action, but is in env.agents"
            for agent in idle[:1]
        ]

    def _step_env(self, actions: Mapping[Hashable, Any]) -> list[Any]:
        """What `step` returns, with every part as a dict by agent."""
        names = "observations, rewards, terminations, truncations, infos"
        *parts, infos = unpack(self.env.step(dict(actions)), "step", names)
        for index, part in enumerate(parts):
            if hasattr(part, "get"):
                continue
            if index > 1 and isinstance(part, bool | np.bool_):
                parts[index] = {EVERYONE: part}
                continue
            agents = self.possible_agents
            agents = agents if is_list(part, len(agents)) else list(actions)
            if not is_list(part, len(agents)):
                raise EnvError(f"step() must return ({names}), each as a dict by agent")
            parts[index] = dict(zip(agents, part, strict=True))
        infos = infos or {}
        if MASK in infos:
            raise EnvError(f'give each agent its own mask, as infos[agent]["{MASK}"]')
        if "stats" in infos and "stats" not in self.possible_agents:
            warn('infos["stats"] is left out: give each agent its own, as infos[agent]["stats"]')
        return [*parts, infos]


class GymAdapter(Adapter):
    """A Gymnasium environment, as a game of one agent."""

    @property
    def possible_agents(self) -> list[Hashable]:
        return [GYMNASIUM_AGENT]

    def spaces(self, agent: Hashable) -> tuple[gymnasium.Space[Any], gymnasium.Space[Any]]:
        return self.env.observation_space, self.env.action_space

    def reset(self, seed: int) -> Iterator[AgentStep]:
        observation, info = unpack(self.env.reset(seed=seed), "reset", "observation, info")
        yield AgentStep(GYMNASIUM_AGENT, observation, info)

    def step(self, actions: Mapping[Hashable, Any]) -> Iterator[AgentStep]:
        seen, reward, terminated, truncated, info = gym_step(self.env, *actions.values())
        acting = not (terminated or truncated)
        yield AgentStep(GYMNASIUM_AGENT, seen, info, reward, terminated, truncated, acting)


def random_action(space: gymnasium.Space[Any], mask: Any, rng: np.random.Generator) -> Any:
    codec = ActionCodec(space)
    legal = None if mask is None or not codec.discrete else codec.flat_mask(mask)
    return codec.decode(codec.from_unit(codec.random(rng, (), legal)))


def gym_step(env: Any, action: Any) -> Any:
    return unpack(env.step(action), "step", "observation, reward, terminated, truncated, info")


def unpack(result: Any, method: str, names: str) -> Any:
    if not isinstance(result, tuple | list) or len(result) != names.count(",") + 1:
        raise EnvError(f"{method}() must return ({names})")
    return result


def is_list(values: Any, length: int) -> bool:
    listed = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
    return listed and len(values) == length


def _unseen(agent: Hashable) -> EnvError:
    return EnvError(f"{agent} is in env.agents but has no observation: return one for it")
