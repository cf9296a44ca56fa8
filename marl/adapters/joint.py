"""Gymnasium environments that hold several agents, as EPyMARL's and RLlib's do."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from marl._utils.errors import EnvError
from marl.adapters.apis import is_list, random_action, reset_env, step_env
from marl.spaces.masks import PLAIN_NAMES, find_mask


class JointEnv:
    """Such an environment as a ParallelEnv. It has no agents unless its spaces have several."""

    def __init__(self, env: Any) -> None:
        self.env, self.rllib = env, _rllib_spaces(env)
        seen, done = self.rllib or (_parts(env.observation_space), _parts(env.action_space))
        keys = list(done) if self.rllib or (done.keys() == seen.keys() and len(done) > 1) else []
        self._agents = {k: k if self.rllib or isinstance(k, str) else f"agent_{k}" for k in keys}
        self._keys = {agent: key for key, agent in self._agents.items()}
        self.possible_agents = list(self._keys)
        self.observation_space = lambda agent: seen[self._keys[agent]]
        self.action_space = lambda agent: done[self._keys[agent]]

    def pays_each_agent(self) -> bool:
        """Whether it has several agents. One agent may have Tuple spaces too."""
        space, keys = self.env.action_space, self._agents
        if not keys or self.rllib or not isinstance(space, Space):  # or a plain list of spaces
            return bool(keys)
        observations, info = reset_env(self.env, seed=0)
        if isinstance(observations, Mapping) and len(observations) < len(keys):
            return True  # some sit out
        mask, own = find_mask(observations, info), [find_mask(observations[k], None) for k in keys]
        if mask is None and all(part is not None for part in own):
            mask = own
        reward = step_env(self.env, random_action(space, mask, np.random.default_rng(0)))[1]
        return isinstance(reward, Mapping) or np.size(reward) > 1

    def reset(self, seed: int) -> Any:
        observations, info = reset_env(self.env, seed=seed)
        self.agents, self._actions = self.possible_agents, dict[Any, Any]()
        return self._by_agent(observations), self._infos(info)

    def step(self, actions: Mapping[Hashable, Any]) -> Any:
        joint: Any = {self._keys[agent]: action for agent, action in actions.items()}
        if not (self.rllib or isinstance(space := self.env.action_space, Mapping)):
            self._actions |= joint  # a tuple has no gaps, so one that has ended repeats its last
            joint = tuple(self._actions.values())
            joint = np.array(joint, space.dtype) if getattr(space, "shape", None) else joint
        *outcome, info = step_env(self.env, joint)
        observations, rewards, terminations, truncations = map(self._by_agent, outcome)
        self.agents = [a for a in self.agents if not (terminations.get(a) or truncations.get(a))]
        return observations, rewards, terminations, truncations, self._infos(info)

    def _by_agent(self, values: Any) -> dict[Any, Any]:
        if isinstance(values, Mapping):
            return {self._agents.get(key, key): value for key, value in values.items()}
        if is_list(values, len(self._keys)):
            return dict(zip(self._keys, values, strict=True))
        if isinstance(values, list | tuple) or np.ndim(values):
            raise EnvError(f"it returned {len(values)} values for {len(self._keys)} agents")
        return dict.fromkeys(self._keys, values)

    def _infos(self, info: Any) -> dict[Hashable, Any]:
        """Each agent gets what is shared, its own entry, and its part of any list by agent."""
        info = info if isinstance(info, Mapping) else {}
        infos = {agent: dict(info) for agent in self._keys}
        for name, values in info.items():
            if name in PLAIN_NAMES or is_list(values, len(self._keys)):
                parts = self._by_agent(values)
                for agent, own in infos.items():
                    own[name] = parts.get(agent)
        return {agent: infos[agent] | info.get(key, {}) for agent, key in self._keys.items()}


def _rllib_spaces(env: Any) -> Any:
    """The observation and action spaces by agent, if it has the form of RLlib's MultiAgentEnv."""
    bare = env.unwrapped
    if isinstance(getattr(bare, "action_spaces", None), Mapping):
        return bare.observation_spaces, bare.action_spaces
    lists = (getattr(bare, name, None) for name in ("possible_agents", "agents", "_agent_ids"))
    named = any(base.__name__ == "MultiAgentEnv" for base in type(bare).__mro__)
    if not (named and (agents := next(filter(None, lists), ()))):
        return None
    agents = sorted(agents) if isinstance(agents, set) else agents
    # One space serves every agent, unless it has an entry for each.
    return [
        {a: dict(space).get(a, space) if isinstance(space, Mapping) else space for a in agents}
        for space in (env.observation_space, env.action_space)
    ]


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
