"""What every batch of a user's environment has in common: its rows, checks and failures."""

import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from marl._utils.errors import warn
from marl.adapters.agents import AgentSpec
from marl.adapters.failures import Watchdog
from marl.adapters.spec import EnvSpec
from marl.spaces.actions import ActionCodec
from marl.spaces.observations import ObservationCodec
from marl_envs.batch import Array, Batch, Step

NOT_FINITE = "is NaN or infinite: look for a division by zero, an overflow or an unset value"
NO_LEGAL_MOVE = (
    "{} must move but has no legal move: allow a pass, or end the agent. If it is waiting for "
    "its turn, give the game as an AECEnv, without turn_based_aec_to_parallel"
)


class AdaptedBatch(Batch):
    """Takes actions as the rows of `ActionCodec`, and shows the rows of `ObservationCodec`."""

    def __init__(
        self, env_spec: EnvSpec, agent_spec: AgentSpec, worlds: int, now: Step | None = None
    ) -> None:
        self.env_spec, self.agent_spec = env_spec, agent_spec
        self.name, self.worlds, self.groups = env_spec.name, worlds, agent_spec.groups
        self.teams, self.teams_declared = agent_spec.teams, agent_spec.teams_declared
        self.turn_based, self.fps = agent_spec.turn_based, agent_spec.fps
        self.obs_codec = {g.name: ObservationCodec(g.observation_space) for g in self.groups}
        self.action_codec = {g.name: ActionCodec(g.action_space) for g in self.groups}
        self.now = now or blank_step(agent_spec, worlds)
        self.masked: set[str] = set()  # groups; until a mask turns up, theirs stay all true
        self.watchdog = Watchdog(self._on_hang)
        self._thread = threading.get_ident()
        self._unwarned = {g.name: _bounds(self.obs_codec[g.name]) for g in self.groups}

    def close(self) -> None:
        self.watchdog.close()

    def _begin_step(self) -> None:
        now = self.now
        now.first[:] = now.done
        for outcome in now.rewards, now.acting, now.terminated, now.truncated, now.failed:
            outcome.fill(0)

    def _drop(self, worlds: int | slice) -> None:
        """Shows that `worlds` have failed, and clears whatever they left half written."""
        now = self.now
        for shown in *now.observations.values(), now.rewards, now.acting, now.first:
            shown[worlds] = 0
        now.terminated[worlds] = now.truncated[worlds] = False
        for flags in *now.masks.values(), now.done, now.failed:
            flags[worlds] = True

    def _stat(self, name: str) -> Array:
        if name not in self.now.stats:
            self.now.stats[name] = np.full_like(self.now.rewards, np.nan)
        return self.now.stats[name]

    def _on_hang(self, seconds: float) -> None:
        frame = sys._current_frames().get(self._thread)
        where = "".join(traceback.format_stack(frame, 3)).rstrip()
        warn(
            f"{self.name} seems to hang: a step has taken {seconds:g} s so far. With the setting "
            f"max_failures, a hung world in a worker process is rebuilt. It is here:\n{where}"
        )

    def _problems(self) -> Iterator[tuple[int, str]]:
        """Each with its world. Checking all worlds at once is much cheaper than one at a time."""
        now = self.now
        yield from _where(~np.isfinite(now.rewards), self.agents, "the reward of {} " + NOT_FINITE)
        for world in np.flatnonzero(now.first & now.done):
            yield int(world), "reset() left env.agents empty, or nobody acting"
        for group in self.groups:
            codec, acting = self.obs_codec[group.name], now.acting[:, group.slots]
            if group.name in self.masked:
                stuck = acting & ~self.action_codec[group.name].playable(now.masks[group.name])
                yield from _where(stuck, group.agents, NO_LEGAL_MOVE)
            if codec.dtype.kind == "f" or codec.packed:
                finite = np.isfinite(codec.widen(now.observations[group.name]))
                if not finite.all():
                    problem = "the observation of {} " + NOT_FINITE
                    yield from _where(~finite.all(-1), group.agents, problem)
            if bounds := self._unwarned[group.name]:
                seen = codec.widen(now.observations[group.name][acting])[:, codec.pixels :]
                if (seen < bounds[0]).any() or (seen > bounds[1]).any():
                    self._unwarned[group.name] = None
                    warn(f"observations of {group.name!r} stray past their bounds: widen the space")


def blank_step(agent_spec: AgentSpec, worlds: int, zeros: Callable[..., Array] = np.zeros) -> Step:
    """`zeros(shape, dtype)` gives each array, always in the same order."""
    observations, masks = {}, {}
    for group in agent_spec.groups:
        codec, each = ObservationCodec(group.observation_space), (worlds, group.size)
        observations[group.name] = zeros((*each, codec.length), codec.dtype)
        if options := ActionCodec(group.action_space).options:  # a mask may turn up in any info
            masks[group.name] = zeros((*each, options), bool)
            masks[group.name][:] = True
    return Step.blank(observations, masks, zeros)


def _where(wrong: Any, agents: Sequence[str], problem: str) -> Iterator[tuple[int, str]]:
    for world in np.flatnonzero(wrong.any(1)) if wrong.any() else ():
        yield int(world), problem.format(agents[wrong[world].argmax()])


def _bounds(codec: ObservationCodec) -> tuple[Any, Any] | None:
    """The declared range of each column after the pictures, if any is finite."""
    low, high = np.full(codec.size, -np.inf), np.full(codec.size, np.inf)
    for part in codec.parts[len(codec.pictures) :]:
        if isinstance(part.space, spaces.Box):
            low[part.columns], high[part.columns] = part.space.low.ravel(), part.space.high.ravel()
    finite = np.isfinite(low).any() or np.isfinite(high).any()
    return (low[codec.pixels :] - 1e-6, high[codec.pixels :] + 1e-6) if finite else None
