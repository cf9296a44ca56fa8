"""Writes what a user's environment reports into a `Step`, and checks it."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from marl._utils.errors import EnvError, warn
from marl.spaces.actions import ActionCodec
from marl.spaces.masks import MASK, find_mask, refuse_unread_masks
from marl.spaces.observations import ObservationCodec
from marl_envs.batch import Group, Step

MOST_INFO = 64  # names; an environment might invent new ones for ever
SEARCHED = 200  # observations without a mask, in which one under another name is looked for
SLACK = [[-1e-6], [1e-6]]  # around the bounds of observations
NOT_FINITE = "is NaN or infinite: look for a division by zero, an overflow or an unset value"
NO_LEGAL_MOVE = (
    "{} must move but has no legal move: allow a pass, or end the agent. If it is waiting for "
    "its turn, give the game as an AECEnv, without turn_based_aec_to_parallel"
)
NO_FINAL_OBSERVATION = (
    "a truncated agent gets no final observation, so it is taken to have terminated: "
    "return an observation for it in its last step"
)


class StepWriter:
    """A `place` is an index into a group's `[world, agent]`, or into `[world, slot]`."""

    def __init__(self, groups: Sequence[Group], worlds: int) -> None:
        self.groups, self.agents = groups, [agent for group in groups for agent in group.agents]
        self.obs_codec = {g.name: ObservationCodec(g.observation_space) for g in groups}
        self.action_codec = {g.name: ActionCodec(g.action_space) for g in groups}
        observations, masks = {}, {}
        for group in groups:
            codec, each = self.obs_codec[group.name], (worlds, group.size)
            observations[group.name] = np.zeros((*each, codec.length), codec.dtype)
            if actions := self.action_codec[group.name].discrete:  # a mask may come in any info
                masks[group.name] = np.ones((*each, actions), bool)
        self.now = Step.blank(observations, masks)
        self.masked: set[str] = set()  # groups; until a mask turns up, theirs stay all true
        self._unsearched = SEARCHED
        bounds = {name: codec.bounds() + SLACK for name, codec in self.obs_codec.items()}
        self._bounds = {name: tuple(b) for name, b in bounds.items() if np.isfinite(b).any()}

    def begin_step(self) -> None:
        now = self.now
        now.first[:] = now.done
        for outcome in now.rewards, now.acting, now.terminated, now.truncated, now.failed:
            outcome.fill(0)
        for values in now.info.values():
            values.fill(0)

    def drop(self, worlds: slice) -> None:
        """Shows that `worlds` have failed, and clears whatever they left half written."""
        now = self.now
        for shown in *now.observations.values(), *now.info.values(), now.rewards, now.acting:
            shown[worlds] = 0
        now.first[worlds] = now.terminated[worlds] = now.truncated[worlds] = False
        for flags in *now.masks.values(), now.done, now.failed:
            flags[worlds] = True

    def show(
        self, group: str, place: Any, who: str, seen: Any, info: Any, env: Any, final: bool
    ) -> None:
        """Writes observations, and the masks that come with them or in `info`."""
        shown, masks = self.now.observations[group], self.now.masks.get(group)
        rows, part = shown[place], "observation"
        try:
            self.obs_codec[group].encode(seen, rows, final)
            shown[place], part = rows, MASK
            if masks is None:
                return
            if (mask := find_mask(seen, info)) is not None:
                masks[place] = self.action_codec[group].flat_mask(mask, rows.shape[:-1])
                self.masked.add(group)
            elif group in self.masked:
                masks[place] = True
            elif self._unsearched and not final:
                self._unsearched -= 1
                refuse_unread_masks(seen, info, env, masks[place].shape)
        except (ValueError, TypeError, LookupError) as error:
            raise EnvError(
                f"the {part} of {who} does not fit ({error}): make it match the agent's space"
            ) from None

    def keep_info(self, place: Any, info: Mapping[Any, Any]) -> None:
        """Keeps those entries that hold one number for each of `place`."""
        kept, like = self.now.info, self.now.rewards
        for name, value in info.items():
            if name != "stats" and isinstance(name, str) and _is_number(value, like[place].shape):
                if name not in kept and len(kept) < MOST_INFO and not name.startswith("_"):
                    kept[name] = np.zeros_like(like)
                if name in kept:
                    kept[name][place] = value

    def keep_stats(self, place: Any, stats: Any) -> None:
        kept, like = self.now.stats, self.now.rewards
        for values in kept.values():
            values[place] = np.nan
        for name, value in stats.items() if isinstance(stats, Mapping) else ():
            if _is_number(value, like[place].shape):
                kept.setdefault(str(name), np.full_like(like, np.nan))[place] = value
            else:
                warn(f"the stat {name!r} is left out: make it a single number")

    def problems(self) -> Iterator[tuple[int, str]]:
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
            if bounds := self._bounds.get(group.name):
                seen = codec.widen(now.observations[group.name][acting])[:, codec.pixels :]
                if (seen < bounds[0]).any() or (seen > bounds[1]).any():
                    del self._bounds[group.name]
                    warn(f"observations of {group.name!r} stray past their bounds: widen the space")


def _is_number(value: Any, shape: tuple[int, ...]) -> bool:
    if isinstance(value, np.ndarray):
        return value.shape == shape and value.dtype.kind in "biuf"
    return isinstance(value, Real | np.bool_)


def _where(wrong: Any, agents: Sequence[str], problem: str) -> Iterator[tuple[int, str]]:
    for world in np.flatnonzero(wrong.any(1)) if wrong.any() else ():
        yield int(world), problem.format(agents[wrong[world].argmax()])
