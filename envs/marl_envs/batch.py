"""The one way to step: a batch of worlds with fixed agent slots."""

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

if TYPE_CHECKING:
    from marl_envs.drawing.scene import Scene
    from marl_envs.entities import Layout

Array = NDArray[Any]
Actions = Mapping[str, Array]
"""By group name, `[world, agent, ...]`. Entries of agents that are not acting are ignored."""

MAX_AGENTS = 1024
MAX_WORLDS = 1 << 20


@dataclass(frozen=True)
class Group:
    """Agents with the same spaces, and the same name before the number.

    Attributes:
        name: The part of the name that the agents share.
        agents: Their names.
        slots: Their slots, which are next to each other.
        observation_space: The observation space of each agent.
        action_space: The action space of each agent.
    """

    name: str
    agents: tuple[str, ...]
    slots: slice
    observation_space: Space[Any]
    action_space: Space[Any]
    layout: "Layout" = ()  # of the observation, if it has entities

    @property
    def size(self) -> int:
        """The number of agents."""
        return len(self.agents)


def form_groups(
    spaces: Mapping[str, tuple[Space[Any], Space[Any]]], prefixes: Mapping[str, str] | None = None
) -> tuple[Group, ...]:
    """Groups `{agent: (observation space, action space)}`, numbering names that clash."""
    if len(spaces) > MAX_AGENTS:
        raise ValueError(f"{len(spaces):,} agents are more than the limit of {MAX_AGENTS:,}")
    kinds: list[tuple[str, list[str]]] = []
    for agent, pair in spaces.items():
        prefix = (prefixes or {}).get(agent) or re.sub(r"(?<=.)_\d+$", "", agent)
        alike = [found for name, found in kinds if name == prefix and spaces[found[0]] == pair]
        if alike:
            alike[0].append(agent)
        else:
            kinds.append((prefix, [agent]))
    names = [name for name, _ in kinds]
    groups, start = [], 0
    for index, (name, agents) in enumerate(kinds):
        if names.count(name) > 1:
            name = f"{name}_{names[:index].count(name)}"
        slots = slice(start, start + len(agents))
        groups.append(Group(name, tuple(agents), slots, *spaces[agents[0]]))
        start = slots.stop
    return tuple(groups)


@dataclass
class Step:
    """What every world shows after a call. The next call overwrites it, so copy what you keep.

    Observations and masks are new for agents that are acting or have just ended. Any other agent's
    entry is the latest that it was shown in this episode, or zeros.

    Attributes:
        observations: By group, `[world, agent, ...]`.
        masks: The legal actions, by group that has them, as bool `[world, agent, action]`.
        rewards: The rewards of this call, as float32 `[world, slot]`.
        acting: Which agents must act now, as bool `[world, slot]`.
        terminated: Which agents ended in this call, with no more reward to come.
        truncated: Which agents were cut short in this call. No agent is also `terminated`.
        first: Which worlds have just begun an episode, as bool `[world]`.
        done: Which worlds show their final observation. Nobody acts there, and the next call
            resets them.
        stats: By name, `[world, slot]`. Read them where an agent has just ended. NaN means that
            the stat was not reported.
        afterstates: By group that offers them, a row for each legal move of each acting agent.
        shaping: Extra rewards of this call that help training, as float32 `[world, slot]`, or None
            if the environment has none. They are not in `rewards`, and never count in a score.
        info: By name, the numbers in this call's infos, such as a cost, as float32 `[world, slot]`.
            0 where an agent reported none.
    """

    observations: dict[str, Array]
    masks: dict[str, Array]
    rewards: Array
    acting: Array
    terminated: Array
    truncated: Array
    first: Array
    done: Array
    stats: dict[str, Array] = field(default_factory=dict)
    # Float32 [move, feature], in the order of
    # `np.nonzero(masks[group] & acting[:, group.slots, None])`.
    afterstates: dict[str, Array] = field(default_factory=dict)
    shaping: Array | None = None
    info: dict[str, Array] = field(default_factory=dict)
    # Bool [world]: it broke down and was rebuilt. It is `done`, but no agent of it has ended.
    failed: Array = field(init=False)

    def __post_init__(self) -> None:
        self.failed = np.zeros(len(self.done), bool)

    @classmethod
    def blank(
        cls,
        observations: dict[str, Array],
        masks: dict[str, Array],
        zeros: Callable[..., Array] = np.zeros,
    ) -> Self:
        """`zeros(shape, dtype)` gives the other arrays."""
        worlds = len(next(iter(observations.values())))
        shape = worlds, sum(array.shape[1] for array in observations.values())
        acting, terminated, truncated = (zeros(shape, bool) for _ in range(3))
        first, done, failed = (zeros((worlds,), bool) for _ in range(3))
        rewards = zeros(shape, np.float32)
        step = cls(observations, masks, rewards, acting, terminated, truncated, first, done)
        step.done[:], step.failed = True, failed
        return step

    def cut(self, worlds: Array) -> None:
        """Ends the episodes of `worlds` (bool `[world]`) here, as a time limit would."""
        start = 0
        for name, seen in self.observations.items():
            acting, start = self.acting[:, start : start + seen.shape[1]], start + seen.shape[1]
            if name in self.afterstates:
                moves = (self.masks[name] & acting[..., None]).sum((1, 2))
                self.afterstates[name] = self.afterstates[name][~worlds.repeat(moves)]
        self.truncated[worlds] |= self.acting[worlds] & ~self.terminated[worlds]
        self.acting[worlds] = False
        self.done[worlds] = True


class Batch(ABC):
    """Many copies of one environment. `Step.acting` expresses turns, deaths and arrivals.

    A subclass sets `worlds` and calls `seat` in its constructor, and fills `now` in `reset` and
    `step`.

    Attributes:
        worlds: The number of copies.
        groups: The groups of agents.
        teams: Lists of agents that win together. A cooperative task has one team.
        turn_based: Whether the agents take turns.
    """

    worlds: int
    groups: tuple[Group, ...]
    teams: Sequence[Sequence[str]]
    teams_declared: bool = True  # by the environment; otherwise they were assumed
    turn_based: bool = False
    vectorized: bool = True  # one call steps all worlds, so more of them cost little
    fps: int = 30  # steps a second at which a match looks right
    now: Step

    @classmethod
    def sized(cls, num_envs: int = 1, **arguments: Any) -> Self:
        """A batch of `num_envs` worlds, whichever name its constructor has for their number."""
        names = inspect.signature(cls).parameters.keys() & {"num_envs", "worlds"}
        return cls(**dict.fromkeys(names, num_envs), **arguments)

    def seat(
        self,
        agents: Mapping[str, tuple[Space[Any], Space[Any]]],
        teams: Sequence[Sequence[str]] | None = None,
    ) -> None:
        """Declares `{agent: (observation space, action space)}` and allocates `now`.

        An observation space is one array, or a Dict of `observation` and `action_mask`.
        """
        self.groups = tuple(
            replace(group, layout=self.layout(group)) for group in form_groups(agents)
        )
        self.teams = teams or [self.agents]
        # A built-in game without teams is cooperative. In any other, training looks for them.
        self.teams_declared = bool(teams) or type(self).__module__.startswith("marl_envs.")
        if sorted(agent for team in self.teams for agent in team) != sorted(agents):
            raise ValueError(f"teams={teams} should name each agent once")
        observations, masks = {}, {}
        for group in self.groups:
            sees, each = group.observation_space, (self.worlds, group.size)
            if isinstance(sees, spaces.Dict) and set(sees) == {"observation", "action_mask"}:
                masks[group.name] = np.zeros(each + (sees["action_mask"].shape or ()), bool)
                sees = sees["observation"]
            if sees.shape is None:
                raise ValueError(f"{group.name!r} sees {sees}, which does not fit in one array")
            observations[group.name] = np.zeros(each + sees.shape, sees.dtype)
        self.now = Step.blank(observations, masks)

    def layout(self, group: Group) -> "Layout":
        """The parts of `group`'s observation, in games that have entities."""
        return ()

    @property
    def agents(self) -> list[str]:
        """Every agent, in slot order."""
        return [agent for group in self.groups for agent in group.agents]

    @abstractmethod
    def reset(self, seed: int | None = None) -> Step:
        """Begins a new episode in every world."""

    @abstractmethod
    def step(self, actions: Actions) -> Step:
        """Moves the acting agents, and resets the worlds that were `done`.

        `actions` is `{group: array [world, agent, ...]}`. Those of other agents are ignored.
        """

    def keep_info(self, keys: Sequence[str]) -> None:
        """Makes sure that every step has `keys` in its `info`."""
        for key in keys:
            if key not in self.now.info:
                known = ", ".join(self.now.info) or "none"
                raise ValueError(f"the environment's info has no number {key!r}; it has {known}")

    def send(self, actions: Actions) -> None:
        """Begins a step. Leave `now` and `actions` alone until `recv` has finished it."""
        self._sent = actions

    def recv(self) -> Step:
        """Finishes the step that `send` began."""
        return self.step(self._sent)

    def observe(self, group: Group, seat: int) -> Array:
        """What an agent of world 0 sees now, even out of turn."""
        seen: Array = self.now.observations[group.name][0, seat]
        return seen.copy()

    def state(self) -> Array:
        """The global state of each world, as float32 `[world, feature]`."""
        parts = [seen.reshape(self.worlds, -1) for seen in self.now.observations.values()]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def frame(self) -> Array:
        """A picture of world 0, as uint8 `[height, width, 3]`."""
        raise NotImplementedError(f"{type(self).__name__} cannot be drawn: give it a frame()")

    def scene(self) -> "Scene | None":
        """A new interactive drawing of world 0, or None if there is only `frame`."""
        return None

    @property
    def has_bot(self) -> bool:
        return type(self).bot is not Batch.bot

    def bot(self, group: str, seats: Array, observations: Array, masks: Array | None) -> Array:
        """The scripted actions `[row, ...]` for rows of what agents of `group` were shown.

        `seats` is each row's index within the group. It reads no state, so it cannot cheat.
        """
        raise NotImplementedError(f"{type(self).__name__} has no scripted bot")

    def snapshot(self) -> dict[str, Any] | None:
        """A copy of all that these worlds' future depends on, or None if they cannot be saved."""
        return None

    def restore(self, snapshot: Mapping[str, Any]) -> Step:
        """Returns to a snapshot of a batch with the same arguments and number of worlds."""
        raise NotImplementedError(f"{type(self).__name__} has snapshot() but no restore()")

    def close(self) -> None:  # noqa: B027 (most batches hold nothing to release)
        """Releases windows and processes."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
