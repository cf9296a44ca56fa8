"""The kitchen as a batch of worlds."""

import numpy as np
from gymnasium import spaces
from pydantic import Field, field_validator

from marl_envs.batch import Array
from marl_envs.game import Arguments, Game
from marl_envs.kitchen import bots, rules
from marl_envs.kitchen.layouts import COUNTER, FLOOR, POT, floor_plan


class KitchenArguments(Arguments):
    layout: str = "cramped_room"
    max_cycles: int = Field(400, ge=1, le=10_000_000)

    @field_validator("layout")
    @classmethod
    def _check_layout(cls, layout: str) -> str:
        floor_plan(layout)
        return layout


class Kitchen(Game[KitchenArguments]):
    accepts = KitchenArguments
    stat_names = ("soups",)
    fps = 6

    def __init__(
        self, arguments: KitchenArguments, worlds: int = 1, seed: int | None = None
    ) -> None:
        super().__init__(arguments, worlds, seed)
        self.plan = floor_plan(arguments.layout)
        self.height, self.width = self.plan.tiles.shape
        self.tiles = self.plan.tiles.ravel()
        self._empty = rules.empty_view(self.tiles).ravel()
        used = self.plan.reach.any(axis=0)
        self._floor, self._counters, self._pots = (
            np.flatnonzero(used & (self.tiles == tile)) for tile in (FLOOR, COUNTER, POT)
        )

        shape = self.height, self.width, rules.CHANNELS
        sees = spaces.Box(0, rules.COOKING_STEPS, shape, np.uint8)
        pair = sees, spaces.Discrete(len(rules.ACTIONS))
        self.seat({"agent_0": pair, "agent_1": pair})
        self.now.shaping = self._shaping = np.zeros_like(self.now.rewards)
        self.arrays = {
            "episodes": np.zeros(worlds, rules.EPISODE),
            "cooks": np.zeros((worlds, 2), rules.COOK),
            "items": np.zeros((worlds, self.tiles.size), np.uint8),
            "timers": np.zeros((worlds, self.tiles.size), np.uint8),
        }

    def begin(self, worlds: Array) -> None:
        for array in self.arrays.values():
            array[worlds] = 0
        cooks = self.arrays["cooks"]
        cooks["cell"][worlds], cooks["facing"][worlds] = self.plan.starts, rules.UP
        self.now.acting[worlds] = True
        self._observe(worlds)

    def advance(self, worlds: Array) -> None:
        now = self.now
        rules.advance(
            worlds,
            self.actions["agent"],
            self.arrays["episodes"],
            *self._kitchens(),
            self.tiles,
            self.width,
            self._pots,
            self.arguments.max_cycles,
            now.rewards,
            self._shaping,
            now.acting,
            now.truncated,
            self.stats,
        )
        self._observe(worlds)

    def state(self) -> Array:
        return rules.summarize(*self._kitchens(), self._floor, self._counters, self._pots)

    def bot(self, group: str, seats: Array, observations: Array, masks: Array | None) -> Array:
        seen = np.ascontiguousarray(observations, np.uint8)
        seen = seen.reshape(len(seats), self.tiles.size, rules.CHANNELS)
        return bots.play(np.asarray(seats, np.int64), seen, self.tiles, self.width, self.plan.reach)

    def _kitchens(self) -> tuple[Array, Array, Array]:
        return self.arrays["cooks"], self.arrays["items"], self.arrays["timers"]

    def _observe(self, worlds: Array) -> None:
        seen = self.now.observations["agent"].reshape(self.worlds, 2, -1)
        rules.observe(worlds, *self._kitchens(), self._empty, seen)
