"""A user's own `marl_envs.Batch`, with its steps checked and its observations as rows."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from marl._utils.errors import EnvError
from marl.adapters.agents import AgentSpec
from marl.adapters.simulators import SimulatorBatch
from marl.adapters.teams import teams_by_name
from marl.adapters.writing import (
    decode_observations,
    to_numpy,
)
from marl_envs.batch import Actions, Array, Batch, Step

if TYPE_CHECKING:
    from marl_envs.drawing.scene import Scene


class OwnBatch(SimulatorBatch):
    """A user's `marl_envs.Batch`, which may be a `Game`."""

    @classmethod
    def describe(cls, env: Batch) -> AgentSpec:
        if not hasattr(env, "groups"):
            raise EnvError(
                "it has no agents: call self.seat({agent: (observation_space, action_space)}) "
                "in __init__"
            )
        declared = bool(getattr(env, "teams", None)) and env.teams_declared
        teams = [list(team) for team in env.teams] if declared else teams_by_name(env.groups)
        return AgentSpec(env.groups, teams, env.turn_based, env.fps, "batch", declared)

    @property
    def has_bot(self) -> bool:
        return bool(self.env.has_bot)

    def bot(self, group: str, seats: Array, observations: Array, masks: Array | None) -> Array:
        seen = decode_observations(self.obs_codec[group], observations)
        legal = self._tensor(masks) if masks is not None and group in self.masked else None
        with self._guarded():
            return np.asarray(to_numpy(self.env.bot(group, seats, self._tensor(seen), legal)))

    def state(self) -> Array:
        if type(self.env).state is Batch.state:
            return super().state()
        with self._guarded():
            return np.array(to_numpy(self.env.state()), np.float32).reshape(self.worlds, -1)

    def scene(self) -> "Scene | None":
        scene: Scene | None = self.env.scene()
        return scene

    def snapshot(self) -> dict[str, Any] | None:
        if self._broken:
            return None
        self._pass_on_cuts(self.now.done, self.now.acting)
        snapshot: dict[str, Any] | None = self.env.snapshot()
        return snapshot

    def restore(self, snapshot: Mapping[str, Any]) -> Step:
        self.env.restore(snapshot)
        self.now.first[:] = to_numpy(self.env.now.first)
        self._read(self.env.now)
        return self.now

    def _reset(self, seed: int) -> None:
        self._read(self.env.reset(seed))

    def _step(self, actions: Actions, acting: Array) -> None:
        self._pass_on_cuts(self.now.first, acting)
        moves = {
            g.name: self._native(g, np.reshape(actions[g.name], (self.worlds, g.size, -1)))
            for g in self.groups
        }
        step = self.env.step(moves) or self.env.now
        if (self.now.first != to_numpy(step.first)).any():
            raise EnvError(
                "step() must begin a new episode in just the worlds where self.now.done was set, "
                "and mark those in self.now.first"
            )
        self._read(step)

    def _picture(self) -> Any:
        return to_numpy(self.env.frame())

    def _pass_on_cuts(self, done: Array, acting: Array) -> None:
        """The trainer may have cut episodes short, which it does in its own copy of the flags."""
        for name, ours in ("done", done), ("acting", acting), ("truncated", self.now.truncated):
            flags = getattr(self.env.now, name)
            flags[...] = ours.copy() if isinstance(flags, np.ndarray) else flags.new_tensor(ours)

    def _read(self, step: Step | None) -> None:
        now, step = self.now, step or self.env.now
        self.env.now = step
        for group in self.groups:
            seen, space = step.observations[group.name], self.obs_codec[group.name].space
            if isinstance(space, spaces.Dict) and not isinstance(seen, Mapping):
                seen = {"observation": seen}
            self._show(group, slice(None), seen, step.masks.get(group.name))
        for name in "rewards", "acting", "terminated", "truncated", "done":
            ours, theirs = getattr(now, name), to_numpy(getattr(step, name))
            if theirs.shape != ours.shape:
                raise EnvError(f"now.{name} has the shape {theirs.shape}, not {ours.shape}")
            ours[...] = theirs
        ended = now.terminated | now.truncated
        if (ended[now.first]).any():
            raise EnvError("a new episode begins with terminated or truncated set: clear them")
        now.truncated &= ~now.terminated
        now.acting &= ~ended
        if (now.acting & now.done[:, None]).any():
            raise EnvError("a world is done while an agent acts: set terminated or truncated")
        now.done |= ~now.acting.any(1)
        now.stats = {name: to_numpy(values) for name, values in step.stats.items()}
        now.afterstates = {name: to_numpy(rows) for name, rows in step.afterstates.items()}
