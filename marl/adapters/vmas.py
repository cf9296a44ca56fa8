"""A VMAS environment as a batch. It gives a list or a dict by agent, of tensors by world."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from marl.adapters.agents import AgentSpec, agent_spec_for
from marl.adapters.simulators import SimulatorBatch
from marl.adapters.writing import select, to_numpy
from marl_envs.batch import Actions, Array


class VmasBatch(SimulatorBatch):
    @classmethod
    def describe(cls, env: Any) -> AgentSpec:
        obs, actions = (_by_agent(env, s) for s in (env.observation_space, env.action_space))
        pairs = {agent: (_from_gym(obs[agent]), _from_gym(actions[agent])) for agent in obs}
        return agent_spec_for(pairs, getattr(env, "metadata", None), "vmas")

    def _reset(self, seed: int) -> None:
        self.env.terminated_truncated = True  # or its time limit would look like an ending
        self._generators = list(getattr(self.env, "vmas_random_state", ()))
        with self._own_generators():
            self._see(slice(None), self.env.reset(seed=seed % 2**32))
        self.now.acting[:], self.now.done[:] = True, False

    def _step(self, actions: Actions, acting: Array) -> None:
        now = self.now
        if now.first.all():
            return self._reset(self._new_seed())
        # Every world must move, so those that are to be reset make one move more, unseen.
        moves: dict[str, Any] = {}
        for group in self.groups:
            rows = np.reshape(actions[group.name], (self.worlds, group.size, -1))
            rows = np.where(now.first[:, None, None], 0, rows)
            moves |= {
                agent: self._native(group, rows[:, i]) for i, agent in enumerate(group.agents)
            }
        with self._own_generators():
            observations, rewards, *flags, _ = self.env.step(
                [moves[a.name] for a in self.env.agents]
            )
            self._see(slice(None), observations)
            if now.first.any():
                self._see(now.first, self._reset_some(np.flatnonzero(now.first).tolist()))
        paid, moved = _by_agent(self.env, rewards), ~now.first
        now.rewards[moved] = np.stack([to_numpy(paid[a]).ravel() for a in self.agents], 1)[moved]
        terminated, ended = (moved & to_numpy(f).ravel() for f in (flags[0], flags[0] | flags[-1]))
        now.terminated[terminated] = now.truncated[ended & ~terminated] = True
        now.acting[~ended], now.done[:] = True, ended

    def _picture(self) -> Any:
        return self.env.render(mode="rgb_array")

    def _reset_some(self, worlds: list[int]) -> Any:
        """Observations are those of all worlds, so only the last reset need give them."""
        optional = "return_observations" in inspect.signature(self.env.reset_at).parameters
        for world in worlds[:-1]:
            self.env.reset_at(world, **({"return_observations": False} if optional else {}))
        return self.env.reset_at(worlds[-1])

    def _see(self, worlds: Any, observations: Any) -> None:
        seen = _by_agent(self.env, observations)
        for group in self.groups:
            for seat, agent in enumerate(group.agents):
                self._show(group, (worlds, seat), select(self._numpy(seen[agent]), worlds))

    @contextmanager
    def _own_generators(self) -> Iterator[None]:
        """All VMAS environments draw from one state, so an evaluation would reseed training."""
        shared = getattr(self.env, "vmas_random_state", [])
        shared[:] = self._generators
        yield
        self._generators = list(shared)


def _by_agent(env: Any, values: Any) -> dict[str, Any]:
    names = [agent.name for agent in env.agents]
    keys = names if isinstance(values, Mapping) else range(len(names))
    return {name: values[key] for name, key in zip(names, keys, strict=True)}


def _from_gym(space: Any) -> Space[Any]:
    """VMAS takes its spaces from the old gym package."""
    if isinstance(space, Mapping):
        return spaces.Dict([(key, _from_gym(part)) for key, part in space.items()])
    if hasattr(space, "nvec"):
        return spaces.MultiDiscrete(space.nvec)
    if hasattr(space, "n"):
        return spaces.Discrete(space.n)
    return spaces.Box(space.low, space.high, dtype=space.dtype)
