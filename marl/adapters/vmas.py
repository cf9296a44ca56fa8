"""A VMAS environment. It gives a list or a dict by agent, of tensors by world."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from marl.adapters.agents import AgentSpec, agent_spec_for
from marl.adapters.rendering import image_from
from marl.adapters.simulators import Simulator
from marl_envs.batch import Actions, Array


class Vmas(Simulator):
    @classmethod
    def describe(cls, env: Any) -> AgentSpec:
        obs, actions = (_by_agent(env, s) for s in (env.observation_space, env.action_space))
        pairs = {agent: (_from_gym(obs[agent]), _from_gym(actions[agent])) for agent in obs}
        return agent_spec_for(pairs, getattr(env, "metadata", None), "vmas")

    def restart(self) -> None:
        self.env.terminated_truncated = True  # or its time limit would look like an ending
        self._generators = list(getattr(self.env, "vmas_random_state", ()))
        self.now.acting[:], self.now.done[:] = True, False
        with self._own_generators():
            self._see(slice(None), self.env.reset(seed=self.new_seed()))

    def step(self, actions: Actions, acting: Array) -> None:
        now, agents = self.now, self.batch.agents
        if now.first.all():
            return self.restart()
        # Every world must move, so those that are to be reset make one move more, unseen.
        moves: dict[str, Any] = {}
        for group in self.batch.groups:
            rows = np.reshape(actions[group.name], (len(acting), group.size, -1))
            rows = np.where(now.first[:, None, None], 0, rows)
            moves |= {a: self.native_actions(group, rows[:, i]) for i, a in enumerate(group.agents)}
        with self._own_generators():
            seen, rewards, *flags, infos = self.env.step([moves[a.name] for a in self.env.agents])
            paid, infos, moved = (
                _by_agent(self.env, rewards),
                _by_agent(self.env, infos),
                ~now.first,
            )
            for slot, agent in enumerate(agents):
                now.rewards[moved, slot] = self.numpy(paid[agent], moved).ravel()
                numbers = {name: np.ravel(x) for name, x in self.numpy(infos[agent], moved).items()}
                self.out.keep_info((moved, slot), numbers)
            terminated, ended = (
                moved & self.numpy(flag).ravel() for flag in (flags[0], flags[0] | flags[-1])
            )
            now.terminated[terminated] = now.truncated[ended & ~terminated] = True
            now.acting[~ended], now.done[:] = True, ended
            self._see(slice(None), seen)
            if now.first.any():
                self._see(now.first, self._reset_some(np.flatnonzero(now.first).tolist()))

    def frame(self) -> Array:
        return image_from(lambda: self.env.render(mode="rgb_array"), self.batch.name)

    def _reset_some(self, worlds: list[int]) -> Any:
        """Observations are those of all worlds, so only the last reset need give them."""
        optional = "return_observations" in inspect.signature(self.env.reset_at).parameters
        for world in worlds[:-1]:
            self.env.reset_at(world, **({"return_observations": False} if optional else {}))
        return self.env.reset_at(worlds[-1])

    def _see(self, worlds: Any, observations: Any) -> None:
        seen = _by_agent(self.env, observations)
        for group in self.batch.groups:
            for seat, agent in enumerate(group.agents):
                self.show(group, worlds, seat, self.numpy(seen[agent], worlds))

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
