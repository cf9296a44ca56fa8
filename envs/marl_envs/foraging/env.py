"""Level-based foraging as a batch of worlds."""

import numpy as np
from gymnasium import spaces
from pydantic import Field

from marl_envs.batch import Array, Group
from marl_envs.entities import Layout, Part
from marl_envs.foraging import bots, rules
from marl_envs.game import Arguments, Game


class ForagingArguments(Arguments):
    size: int = Field(8, ge=5, le=64)
    agents: int = Field(2, ge=1, le=20)
    food: int = Field(2, ge=1, le=64)
    coop: bool = False
    sight: int | None = Field(None, ge=1, le=64)
    lower_levels: bool = False
    max_cycles: int = Field(50, ge=1, le=10_000_000)


class Foraging(Game[ForagingArguments]):
    accepts = ForagingArguments
    stat_names = ("collected", "cleared")
    fps = 4

    def __init__(
        self, arguments: ForagingArguments, worlds: int = 1, seed: int | None = None
    ) -> None:
        super().__init__(arguments, worlds, seed)
        agents, food, edge = arguments.agents, arguments.food, arguments.size - 1
        self.sight = arguments.sight or arguments.size
        levels = [rules.TOP_LEVEL * min(agents, rules.CREW)] * food + [rules.TOP_LEVEL] * agents
        low = np.array(rules.ABSENT * len(levels), np.float32)
        high = np.array([(edge, edge, level) for level in levels], np.float32).ravel()
        pair = spaces.Box(low, high), spaces.Discrete(len(rules.STEPS))
        self.seat({f"agent_{i}": pair for i in range(agents)})
        self.arrays = {
            "episodes": np.zeros(worlds, rules.EPISODE),
            "agents": np.zeros((worlds, agents, 3), np.int64),
            "items": np.zeros((worlds, food, 3), np.int64),
        }
        self._seen = self.now.observations["agent"].reshape(worlds, agents, -1, 3)

    def begin(self, worlds: Array) -> None:
        given, streams = self.arguments, self.rng.bit_generator.random_raw(len(worlds))
        rules.begin(worlds, streams, *self._fields(), given.coop, given.lower_levels, self._seen)
        self.now.acting[worlds] = True

    def advance(self, worlds: Array) -> None:
        now = self.now
        rules.advance(
            worlds,
            self.actions["agent"],
            *self._fields(),
            self.arguments.max_cycles,
            self._seen,
            now.rewards,
            now.acting,
            now.terminated,
            now.truncated,
            self.stats,
        )

    def layout(self, group: Group) -> Layout:
        food, mates = self.arguments.food, self.arguments.agents - 1
        # Each is (row, column, level), with level 0 if it is absent. The agent follows the items.
        origin = 3 * food, 3 * food + 1
        items = Part(name="items", count=food, size=3, position=(0, 1), origin=origin, mask=2)
        return items, Part(size=3), items.model_copy(update={"name": "teammates", "count": mates})

    def state(self) -> Array:
        things = self.arrays["items"], self.arrays["agents"]
        state: Array = np.concatenate(things, axis=1, dtype=np.float32)
        return state.reshape(self.worlds, -1)

    def bot(self, group: str, seats: Array, observations: Array, masks: Array | None) -> Array:
        seen = observations.astype(np.int64).reshape(len(observations), *self._seen.shape[2:])
        actions = bots.play(seen, self.arguments.food, self.arguments.size)
        # A short view does not show where it is, so any fixed way of searching ends at a wall.
        lost = actions == bots.LOST
        actions[lost] = self.rng.integers(rules.UP, rules.LOAD, lost.sum())
        return actions

    def _fields(self) -> tuple[Array, Array, Array, int, int]:
        arrays = self.arrays
        size = self.arguments.size
        return arrays["episodes"], arrays["agents"], arrays["items"], size, self.sight
