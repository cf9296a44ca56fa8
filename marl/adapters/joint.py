"""Gymnasium environments that hold several agents, as EPyMARL's and RLlib's do."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from marl._utils.errors import EnvError
from marl.adapters.apis import ParallelAdapter, gym_step, is_list, random_action, unpack
from marl.spaces.masks import PLAIN_NAMES, find_mask


class JointAdapter(ParallelAdapter):
    """A Gymnasium environment with a part of each space for each agent."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._keys = agent_keys(env)
        self._spaces = _rllib_spaces(env) or (
            _parts(env.observation_space),
            _parts(env.action_space),
        )
        self._by_key = bool(_rllib_spaces(env)) or isinstance(env.action_space, Mapping)

    @property
    def possible_agents(self) -> list[Hashable]:
        return list(self._keys)

    @property
    def agents(self) -> list[Hashable]:
        return self._live

    def spaces(self, agent: Hashable) -> tuple[Space[Any], Space[Any]]:
        return self._spaces[0][self._keys[agent]], self._spaces[1][self._keys[agent]]

    def _reset_env(self, seed: int) -> Any:
        observations, info = unpack(self.env.reset(seed=seed), "reset", "observation, info")
        self._live, self._actions = self.possible_agents, dict[Any, Any]()
        return self._by_agent(observations), self._infos(info)

    def _step_env(self, actions: Mapping[Hashable, Any]) -> list[Any]:
        given = {self._keys[agent]: action for agent, action in actions.items()}
        self._actions |= given  # a tuple has no gaps, so an agent that has ended repeats its last
        space: Any = None if self._by_key else self.env.action_space
        joint = tuple(self._actions.values())
        stacked = np.array(joint, space.dtype) if getattr(space, "shape", None) else joint
        *outcome, info = gym_step(self.env, given if self._by_key else stacked)
        observations, rewards, terminations, truncations = map(self._by_agent, outcome)
        self._live = [a for a in self._live if not (terminations.get(a) or truncations.get(a))]
        return [observations, rewards, terminations, truncations, self._infos(info)]

    def _by_agent(self, values: Any) -> dict[Any, Any]:
        if isinstance(values, Mapping):
            names: dict[Any, Any] = {key: agent for agent, key in self._keys.items()}
            return {names.get(key, key): value for key, value in values.items()}
        if is_list(values, len(self._keys)):
            return dict(zip(self._keys, values, strict=True))
        if isinstance(values, list | tuple) or np.ndim(values):
            raise EnvError(f"it returned {len(values)} values for {len(self._keys)} agents")
        return dict.fromkeys(self._keys, values)

    def _infos(self, info: Any) -> dict[Hashable, Any]:
        """Each agent gets what is shared, its own entry, and its part of any list by agent."""
        info = info if isinstance(info, Mapping) else {}
        parted = {
            name: self._by_agent(values)
            for name, values in info.items()
            if name in PLAIN_NAMES or is_list(values, len(self._keys))
        }
        return {
            agent: {**info, **{name: of.get(agent) for name, of in parted.items()}}
            | info.get(key, {})
            for agent, key in self._keys.items()
        }


def agent_keys(env: Any) -> dict[Hashable, Any]:
    """Each agent's index or key, if both spaces have one part for each of several agents."""
    if rllib := _rllib_spaces(env):
        return {key: key for key in rllib[1]}
    keys = _parts(env.action_space).keys()
    if keys != _parts(env.observation_space).keys() or len(keys) < 2:
        return {}
    return {key if isinstance(key, str) else f"agent_{key}": key for key in keys}


def _rllib_spaces(env: Any) -> tuple[Any, Any] | None:
    """The observation and action spaces by agent, if it has the form of RLlib's MultiAgentEnv."""
    bare = env.unwrapped
    if isinstance(getattr(bare, "action_spaces", None), Mapping):
        return bare.observation_spaces, bare.action_spaces
    if all(base.__name__ != "MultiAgentEnv" for base in type(bare).__mro__):
        return None
    lists = (getattr(bare, name, None) for name in ("possible_agents", "agents", "_agent_ids"))
    agents = next(filter(None, lists), ())
    agents = sorted(agents) if isinstance(agents, set) else agents
    # One space serves every agent, unless it has an entry for each.
    seen, done = (
        {
            agent: _parts(space).get(agent, space) if isinstance(space, Mapping) else space
            for agent in agents
        }
        for space in (env.observation_space, env.action_space)
    )
    return (seen, done) if agents else None


def _parts(space: Any) -> dict[Any, Any]:
    """The entries of a Dict or a Tuple, or the rows of an array."""
    if isinstance(space, Mapping):
        return dict(space)
    if isinstance(space, Sequence):
        return dict(enumerate(space))
    if isinstance(space, spaces.MultiDiscrete) and len(space.shape) == 1:
        return {index: space[(index,)] for index in range(len(space))}
    if isinstance(space, spaces.Box) and len(space.shape) > 1:
        rows = zip(space.low, space.high, strict=True)
        return {i: spaces.Box(*row, dtype=space.dtype.type) for i, row in enumerate(rows)}
    return {}


def pays_each_agent(env: Any) -> bool:
    """Whether a Gymnasium environment has several agents. One agent may have Tuple spaces too."""
    if not agent_keys(env):
        return False
    if _rllib_spaces(env) or not isinstance(env.action_space, Space):  # or a plain list of spaces
        return True
    observations, info = unpack(env.reset(seed=0), "reset", "observation, info")
    if isinstance(observations, Mapping) and len(observations) < len(agent_keys(env)):
        return True  # some sit out
    mask = find_mask(observations, info)
    own = [find_mask(observations[key], None) for key in agent_keys(env).values()]
    if mask is None and all(part is not None for part in own):
        mask = own
    reward = gym_step(env, random_action(env.action_space, mask, np.random.default_rng(0)))[1]
    return isinstance(reward, Mapping) or np.size(reward) > 1
