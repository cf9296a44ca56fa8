"""A Gymnasium VectorEnv, in any of its autoreset modes."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from marl._utils.errors import EnvError, warn
from marl.adapters.agents import AgentSpec, agent_spec_for
from marl.adapters.apis import GYMNASIUM_AGENT, reset_env, step_env
from marl.adapters.simulators import Simulator
from marl.adapters.writing import NO_FINAL_OBSERVATION
from marl.spaces.masks import MASK
from marl_envs.batch import Actions, Array

NO_MODE = (
    'nothing says when the VectorEnv resets a world: set metadata["autoreset_mode"] to a '
    "gymnasium.vector.AutoresetMode, such as NEXT_STEP"
)


class Vector(Simulator):
    """A batch shows a world's final observation in one call, and its first in the next.

    A VectorEnv does that itself in NEXT_STEP mode. Any other restart takes a call in which the
    VectorEnv is not stepped: the other worlds wait, and their actions are kept for the next.

    If a world is cut short and cannot be reset alone, it is hidden. It moves at random until the
    VectorEnv ends its episode, or until all worlds can be reset together.
    """

    @classmethod
    def describe(cls, env: Any) -> AgentSpec:
        _mode(env)  # or refuse
        spaces = env.single_observation_space, env.single_action_space
        return agent_spec_for(
            {GYMNASIUM_AGENT: spaces},
            env,
            vectorized=not _has_copies(env),
            wrapped=env is not env.unwrapped,
            process_per_world=isinstance(env.unwrapped, AsyncVectorEnv),
        )

    def restart(self) -> None:
        (self._group,), worlds = self.batch.groups, self.batch.worlds
        self._mode, self._codec = _mode(self.env), self.out.action_codec[self._group.name]
        self._held = np.zeros((worlds, self._codec.size))
        self._ended, self._hidden = np.zeros((2, worlds), bool)  # the first, by the VectorEnv
        self._begin(~self._ended, *self._call(reset_env, seed=self.new_seed()))

    def step(self, actions: Actions, acting: Array) -> None:
        moving, first = acting[:, 0], self.now.first
        self._held[moving] = self.rows(self._group, actions)[moving, 0]
        cut = first & ~self._ended
        if cut.any() and (first | self._hidden).all():
            return self.restart()
        if cut.any() and (self._mode == AutoresetMode.DISABLED or _has_copies(self.env)):
            with suppress(ValueError):  # from a wrapper such as NormalizeObservation
                return self._reset_some(cut | self._ended)
        self._hidden |= cut
        if self._mode == AutoresetMode.NEXT_STEP or not self._ended.any():
            self._step_env()
        elif self._mode == AutoresetMode.SAME_STEP:
            self._begin(self._ended, *self._latest)
        else:
            self._reset_some(self._ended)

    def render(self) -> Any:
        frames = self.env.render()
        return self.numpy(frames if frames is None or isinstance(frames, str) else frames[0])

    def _reset_some(self, worlds: Array) -> None:
        self._begin(worlds, *self._call(reset_env, options={"reset_mask": worlds.copy()}))

    def _call(self, function: Callable[..., Any], **arguments: Any) -> Any:
        try:
            return function(self.env, **arguments)
        except KeyboardInterrupt as error:
            # An AsyncVectorEnv passes on the Ctrl-C that reached its processes. The run is whole.
            if error.args and isinstance(error.args[0], KeyboardInterrupt):
                raise EnvError("its processes were interrupted") from None
            raise

    def _begin(self, worlds: Array, observations: Any, infos: Any) -> None:
        self.now.first[worlds] = self.now.acting[worlds] = True
        self._see(worlds, observations, self._merged(infos))
        self.now.done[:] = self._hidden[worlds] = False
        self._ended = self._ended & ~worlds

    def _step_env(self) -> None:
        now, group, starting = self.now, self._group, self._ended
        if self._hidden.any():
            masks = now.masks[group.name][self._hidden, 0] if now.masks else None
            draws = self._codec.random(self.rng, (int(self._hidden.sum()),), masks)
            self._held[self._hidden] = self._codec.from_unit(draws)
        actions = self.native_actions(group, self._held)
        observations, *outcome, infos = self._call(step_env, action=actions)
        rewards, terminated, truncated = (np.ravel(self.numpy(part)) for part in outcome)
        if any(part.size != self.batch.worlds for part in (rewards, terminated, truncated)):
            raise EnvError("a VectorEnv must give one reward and two flags for each world")
        self._hidden &= ~starting
        self._ended = ~starting & np.logical_or(terminated, truncated)
        moved, infos = ~starting & ~self._hidden, self._merged(infos)
        now.first[starting], now.rewards[moved, 0] = True, rewards[moved]
        now.done[:], now.acting[:, 0] = moved & self._ended, ~self._ended & ~self._hidden
        now.terminated[:, 0] = now.done & terminated.astype(bool)
        now.truncated[:, 0] = now.done & ~now.terminated[:, 0]
        self._see(slice(None), observations, infos)
        self.out.keep_info((moved, 0), self.numpy(infos, moved))
        if self._mode == AutoresetMode.SAME_STEP and self._ended.any():
            self._latest, finals = (observations, infos), self.numpy(infos.get("final_obs"))
            infos = infos.get("final_info") or {}
            self._see_finals(finals, infos)
        if now.done.any() and isinstance(stats := self.numpy(infos.get("stats", {})), Mapping):
            given = {name: _given(stats, name, np.nan) for name in stats if name[0] != "_"}
            self.out.keep_stats((now.done, 0), self.numpy(given, now.done))

    def _merged(self, infos: Any) -> Any:
        """`DictInfoToList` gives a dict for each world, which Gymnasium can join again."""
        if not isinstance(infos, list):
            return infos or {}
        merged: dict[str, Any] = {}
        for world, info in enumerate(infos):
            merged = self.env.unwrapped._add_info(merged, info, world)
        return merged

    def _see(self, worlds: Any, observations: Any, infos: Any) -> None:
        infos = self.numpy(infos, worlds)
        if isinstance(infos.get(MASK), np.ndarray) and infos[MASK].dtype != object:
            infos[MASK] = _given(infos, MASK, True)
        self.show(self._group, worlds, 0, self.numpy(observations, worlds), infos)

    def _see_finals(self, finals: Any, infos: Any) -> None:
        """In SAME_STEP mode they are in the infos, one by one or as a batch."""
        now = self.now
        if finals is None:
            if now.truncated.any():
                warn(NO_FINAL_OBSERVATION)
            now.terminated[:, 0], now.truncated[:] = now.done, False
            return
        for world in np.flatnonzero(now.done):
            self.show(self._group, world, 0, self.numpy(finals, world), self.numpy(infos, world))
        for values in now.info.values():
            values[now.done] = 0
        self.out.keep_info((now.done, 0), self.numpy(infos, now.done))


def _mode(env: Any) -> AutoresetMode:
    # The metadata may be one dict that several VectorEnvs have written to.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    if not mode:
        raise EnvError(NO_MODE)
    return AutoresetMode(mode)


def _has_copies(env: Any) -> bool:
    return isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)


def _given(infos: Mapping[str, Any], name: str, otherwise: Any) -> Array:
    """An entry of a VectorEnv's infos, with `otherwise` for the worlds that gave none."""
    values = np.asarray(infos[name])
    return np.where(np.transpose(infos.get(f"_{name}", True)), values.T, otherwise).T
