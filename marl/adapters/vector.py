"""A Gymnasium VectorEnv as a batch, in any of its autoreset modes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from marl._utils.errors import EnvError, warn
from marl.adapters.agents import AgentSpec, agent_spec_for
from marl.adapters.apis import GYMNASIUM_AGENT, gym_step, unpack
from marl.adapters.simulators import SimulatorBatch
from marl.adapters.writing import select, to_numpy
from marl.spaces.observations import MASK
from marl_envs.batch import Actions, Array

NO_MODE = (
    'the VectorEnv has no metadata["autoreset_mode"], so it is taken to reset a world in the '
    "step after its last: set that to a gymnasium.vector.AutoresetMode"
)
NO_SINGLE_RESET = (
    "this VectorEnv cannot reset one world, so all of them start again whenever a limit on steps "
    "cuts an episode short: give it a time limit of its own"
)


class VectorBatch(SimulatorBatch):
    """A batch shows a world's final observation in one call, and its first in the next.

    A VectorEnv does that itself in NEXT_STEP mode. Any other restart takes a call in which the
    VectorEnv is not stepped: the other worlds wait, and their actions are kept for the next.
    """

    @classmethod
    def describe(cls, env: Any) -> AgentSpec:
        spaces = env.single_observation_space, env.single_action_space
        return agent_spec_for({GYMNASIUM_AGENT: spaces}, env.metadata, "vector")

    def _reset(self, seed: int) -> None:
        # The metadata may be one dict that several VectorEnvs have written to.
        mode = getattr(self.env.unwrapped, "autoreset_mode", None)
        if not (mode := mode or self.env.metadata.get("autoreset_mode")):
            warn(NO_MODE)
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._held = np.zeros((self.worlds, self.action_codec["agent"].size))
        self._ended = np.zeros(self.worlds, bool)  # by the VectorEnv itself
        self._restart(self.now.first, *self._reset_env(seed=seed))

    def _step(self, actions: Actions, acting: Array) -> None:
        starting, moving = self.now.first, acting[:, 0]
        self._held[moving] = np.reshape(actions["agent"], self._held.shape)[moving]
        cut = (starting & ~self._ended).any()
        if not starting.any() or (self._mode == AutoresetMode.NEXT_STEP and not cut):
            self._step_env()
        elif self._mode == AutoresetMode.SAME_STEP and not cut:
            self._restart(starting, *self._latest)
        elif starting.all():
            self._reset(self._new_seed())
        elif self._mode == AutoresetMode.DISABLED or isinstance(
            self.env.unwrapped, SyncVectorEnv | AsyncVectorEnv
        ):
            self._restart(starting, *self._reset_env(options={"reset_mask": starting.copy()}))
        else:
            warn(NO_SINGLE_RESET)
            self._drop(slice(None))
            self._ended[:] = False

    def _picture(self) -> Any:
        frames = self.env.render()
        return to_numpy(frames if frames is None or isinstance(frames, str) else frames[0])

    def _reset_env(self, **arguments: Any) -> Any:
        return unpack(self.env.reset(**arguments), "reset", "observations, infos")

    def _restart(self, worlds: Array, observations: Any, infos: Any) -> None:
        self._see(worlds, observations, infos)
        self.now.acting[worlds], self.now.done[:], self._ended[worlds] = True, False, False

    def _step_env(self) -> None:
        now, (group,) = self.now, self.groups
        observations, *outcome, infos = gym_step(self.env, self._native(group, self._held))
        rewards, terminated, truncated = (np.asarray(to_numpy(part)) for part in outcome)
        if any(part.size != self.worlds for part in (rewards, terminated, truncated)):
            raise EnvError("a VectorEnv must give one reward and two flags for each world")
        moved = ~now.first
        now.rewards[moved, 0] = rewards.ravel()[moved]
        now.terminated[:, 0] = moved & terminated.ravel().astype(bool)
        now.truncated[:, 0] = moved & truncated.ravel().astype(bool) & ~now.terminated[:, 0]
        self._ended = now.terminated[:, 0] | now.truncated[:, 0]
        now.done[:], now.acting[:, 0] = self._ended, ~self._ended
        self._see(np.ones(self.worlds, bool), observations, infos)
        if self._mode == AutoresetMode.SAME_STEP and self._ended.any():
            self._latest = observations, infos
            finals, infos = infos.get("final_obs"), infos.get("final_info")
            self._see_finals(finals, infos)
        if self._ended.any() and isinstance(infos, Mapping):
            self._keep_stats(infos.get("stats"))

    def _see(self, worlds: Array, observations: Any, infos: Any) -> None:
        seen = select(self._numpy(observations), worlds)
        self._show(self.groups[0], (worlds, 0), seen, self._masks(infos, worlds))

    def _masks(self, infos: Any, worlds: Array) -> Any:
        masks = to_numpy(infos.get(MASK)) if isinstance(infos, Mapping) else None
        if masks is None:
            return None
        given = to_numpy(infos.get(f"_{MASK}", worlds))  # a world that gave none has a blank entry
        if np.asarray(masks).dtype != object and given[worlds].all():
            return np.asarray(masks)[worlds]
        everything = np.ones(self.action_codec["agent"].options, bool)
        return np.array([masks[w] if given[w] else everything for w in np.flatnonzero(worlds)])

    def _see_finals(self, finals: Any, infos: Any) -> None:
        """In SAME_STEP mode they are in the infos, one by one or as a batch."""
        if finals is None:
            if self.now.truncated.any():
                warn('infos["final_obs"] is missing, so the last move before a time limit is lost')
            self.now.truncated[:] = False
            return
        for world in np.flatnonzero(self._ended):
            final = select(finals, world) if isinstance(finals, Mapping) else finals[world]
            self._show(self.groups[0], (world, 0), final)
        if (masks := self._masks(infos, self._ended)) is not None and self.now.masks:
            self.now.masks["agent"][self._ended, 0] = masks

    def _keep_stats(self, stats: Any) -> None:
        for values in self.now.stats.values():
            values[:] = np.nan
        for name, values in stats.items() if isinstance(stats, Mapping) else ():
            if not name.startswith("_"):
                given = self._ended & to_numpy(stats.get(f"_{name}", True))
                try:
                    self._stat(name)[given, 0] = np.asarray(to_numpy(values))[given]
                except (ValueError, TypeError, IndexError):
                    warn(f"the stat {name!r} is left out: make it a single number")
