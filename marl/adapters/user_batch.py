"""A user's own `marl_envs.Batch`, with its steps checked and its observations as rows."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from marl._utils.errors import EnvError
from marl.adapters.agents import AgentSpec
from marl.adapters.external import ExternalBatch
from marl.adapters.failures import guarded
from marl.adapters.simulators import Simulator
from marl.adapters.teams import teams_by_name
from marl.spaces.masks import MASK
from marl_envs.batch import Actions, Array, Batch, Step


class UserShard(Simulator):
    """A user's `marl_envs.Batch`, which may be a `Game`."""

    @classmethod
    def describe(cls, env: Batch) -> AgentSpec:
        if not hasattr(env, "groups"):
            raise EnvError("it has no agents: call self.seat({agent: spaces}) in __init__")
        declared = bool(getattr(env, "teams", None)) and env.teams_declared
        teams = [list(team) for team in env.teams] if declared else teams_by_name(env.groups)
        return AgentSpec(env.groups, teams, declared, env.fps, env.turn_based, vectorized=True)

    def restart(self) -> None:
        self.read(self.env.reset(self.new_seed()))

    def step(self, actions: Actions, acting: Array) -> None:
        self.pass_on_cuts(self.now.first, acting)
        moves = {g.name: self.native_actions(g, self.rows(g, actions)) for g in self.batch.groups}
        step = self.env.step(moves) or self.env.now
        if (self.now.first != self.numpy(step.first)).any():
            raise EnvError(
                "step() must begin a new episode in just the worlds where self.now.done was set, "
                "and mark those in self.now.first"
            )
        self.read(step)

    def state(self) -> Array:
        if type(self.env).state is Batch.state:
            return super().state()
        with guarded(self.batch.name, "in state()"):
            return np.array(self.numpy(self.env.state()), np.float32).reshape(self.batch.worlds, -1)

    def render(self) -> Any:
        return self.numpy(self.env.frame())

    def pass_on_cuts(self, done: Array, acting: Array) -> None:
        """The trainer may have cut episodes short, which it does in its own copy of the flags."""
        for name, ours in ("done", done), ("acting", acting), ("truncated", self.now.truncated):
            flags = getattr(self.env.now, name)
            flags[...] = ours.copy() if isinstance(flags, np.ndarray) else flags.new_tensor(ours)

    def read(self, step: Step | None) -> None:
        now, step = self.now, step or self.env.now
        self.env.now = step
        for name in "rewards", "acting", "terminated", "truncated", "done":
            ours, theirs = getattr(now, name), self.numpy(getattr(step, name))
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
        for group in self.batch.groups:
            seen, mask = self.numpy((step.observations[group.name], step.masks.get(group.name)))
            if isinstance(group.observation_space, spaces.Dict) and not isinstance(seen, Mapping):
                seen = {"observation": seen}
            self.show(group, slice(None), slice(None), seen, {MASK: mask})
        self.out.keep_info(..., self.numpy(step.info))
        now.stats, now.shaping = self.numpy(step.stats), self.numpy(step.shaping)
        self.afterstates = self.numpy(step.afterstates)


class UserBatch(ExternalBatch):
    """It also passes on what only a user's own Batch can have: a bot, a scene and snapshots."""

    @property
    def own(self) -> UserShard:
        return cast(UserShard, self.shards[0])

    @property
    def has_bot(self) -> bool:
        return bool(self.own.env.has_bot)

    def bot(self, group: str, seats: Array, observations: Array, masks: Array | None) -> Array:
        own, seen = self.own, self.out.obs_codec[group].decode(observations)
        seen = seen["observation"] if isinstance(seen, Mapping) else seen
        legal = own.native(masks) if masks is not None and group in self.out.masked else None
        with guarded(self.name, "in bot()"):
            return np.asarray(own.numpy(own.env.bot(group, seats, own.native(seen), legal)))

    def scene(self) -> Any:
        return self.own.env.scene()

    def snapshot(self) -> Any:
        if self.own.broken:
            return None
        self.own.pass_on_cuts(self.now.done, self.now.acting)
        return self.own.env.snapshot()

    def restore(self, snapshot: Mapping[str, Any]) -> Step:
        own = self.own
        own.started = True
        own.env.restore(snapshot)
        self.now.first[:] = own.numpy(own.env.now.first)
        own.read(own.env.now)
        self.now.afterstates = own.afterstates
        return self.now
