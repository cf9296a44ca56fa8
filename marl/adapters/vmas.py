"""A VMAS environment. It gives a list or a dict by agent, of tensors by world."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from marl.adapters.agents import AgentSpec, agent_spec_for
from marl.adapters.simulators import Simulator
from marl_envs.batch import Actions, Array


class Vmas(Simulator):
    @classmethod
    def describe(cls, env: Any) -> AgentSpec:
        obs, actions = (_by_agent(env, s) for s in (env.observation_space, env.action_space))
        pairs = {agent: (_from_gym(obs[agent]), _from_gym(actions[agent])) for agent in obs}
        return agent_spec_for(pairs, env, vectorized=True)

    def restart(self) -> None:
        self.env.terminated_truncated = True  # or its time limit would look like an ending
        self._generators = list(getattr(self.env, "vmas_random_state", ()))
        self.now.acting[:], self.now.done[:] = True, False
        self._see(slice(None), self._call(self.env.reset, seed=self.new_seed()))

    def step(self, actions: Actions, acting: Array) -> None:
        env, now, moved = self.env, self.now, ~self.now.first
        if now.first.all():
            return self.restart()
        # Every world must move, so those that are to be reset make one move more, unseen.
        moves: dict[str, Any] = {}
        for group in self.batch.groups:
            rows = np.where(now.first[:, None, None], 0, self.rows(group, actions))
            moves |= {a: self.native_actions(group, rows[:, i]) for i, a in enumerate(group.agents)}
        seen, rewards, *flags, infos = self._call(env.step, [moves[a.name] for a in env.agents])
        rewards, infos = _by_agent(env, rewards), _by_agent(env, infos)
        for slot, agent in enumerate(self.batch.agents):
            now.rewards[moved, slot] = self.numpy(rewards[agent], moved).ravel()
            numbers = {name: np.ravel(x) for name, x in self.numpy(infos[agent], moved).items()}
            self.out.keep_info((moved, slot), numbers)
        terminated = moved & self.numpy(flags[0]).ravel()
        now.done[:] = terminated | (moved & self.numpy(flags[-1]).ravel())
        now.terminated[terminated] = now.truncated[now.done & ~terminated] = True
        now.acting[~now.done] = True
        self._see(slice(None), seen)
        if now.first.any():
            self._see(now.first, self._call(self._reset_some, np.flatnonzero(now.first).tolist()))

    def render(self) -> Any:
        return self.env.render(mode="rgb_array")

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

    def _call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """All VMAS environments draw from one state, so an evaluation would reseed training."""
        shared = getattr(self.env, "vmas_random_state", [])
        shared[:] = self._generators
        result = function(*args, **kwargs)
        self._generators = list(shared)
        return result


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
