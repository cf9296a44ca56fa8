"""The battle as a batch of worlds."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces
from pydantic import Field, field_validator

from marl_envs.batch import Array, Group
from marl_envs.battle import bots, rules, sight, starts
from marl_envs.battle.units import ATTACK, MAPS, UNIT
from marl_envs.entities import Layout, Part
from marl_envs.game import Arguments, Game


class BattleArguments(Arguments):
    map: str = "2s3z"
    self_play: bool = False
    max_cycles: int = Field(101, ge=1, le=10_000_000)  # the original's limit of 100 allows 101

    @field_validator("map")
    @classmethod
    def _check_map(cls, name: str) -> str:
        if name not in MAPS:
            raise ValueError(f"unknown map; try {', '.join(MAPS)}")
        return name


class Battle(Game[BattleArguments]):
    accepts = BattleArguments
    stat_names = ("won", "kills", "survivors")
    strict_masks = False  # as in the original, an attack waits for its target to come in range
    fps = 4

    def __init__(
        self, arguments: BattleArguments, worlds: int = 1, seed: int | None = None
    ) -> None:
        super().__init__(arguments, worlds, seed)
        self.map = MAPS[arguments.map]
        self.allies, enemies = len(self.map.allies), len(self.map.enemies)
        self.count = self.allies + enemies
        armies = [self._army("ally", self.allies)]
        if arguments.self_play:
            armies.append(self._army("enemy", enemies))
        agents = {agent: pair for army in armies for agent, pair in army.items()}
        self.seat(agents, [list(army) for army in armies])
        self.arrays = {
            "steps": np.zeros(worlds, np.int64),
            "units": np.zeros((worlds, self.count), UNIT),
            "streams": np.zeros(worlds, np.uint64),
        }

    def layout(self, group: Group) -> Layout:
        unit = Part(count=0, size=sight.OTHER_SIZE, position=(sight.X, sight.Y), mask=sight.LIFE)
        teammates = {"name": "teammates", "count": group.size - 1}
        opponents = {"name": "opponents", "count": self.count - group.size, "first_action": ATTACK}
        lists = (unit.model_copy(update=each) for each in (teammates, opponents))
        return *lists, Part(size=sight.OWN_SIZE)

    def begin(self, worlds: Array) -> None:
        units = self.arrays["units"]
        self.arrays["streams"][worlds] = self.rng.bit_generator.random_raw(len(worlds))
        self.arrays["steps"][worlds] = 0
        units["kind"][worlds], places = starts.draw(self.map, len(worlds), self.rng)
        units["x"][worlds], units["y"][worlds] = places[..., 0], places[..., 1]
        rules.begin(worlds, units)
        self.now.acting[worlds] = True
        self.show(worlds)

    def advance(self, worlds: Array) -> None:
        now, units = self.now, self.arrays["units"]
        for group in self.groups:
            units["order"][:, group.slots] = self.actions[group.name]
        rules.advance(
            worlds,
            self.arrays["steps"],
            units,
            self.allies,
            self.luck(worlds),
            self.arguments.max_cycles,
            now.rewards,
            now.acting,
            now.terminated,
            now.truncated,
            self.stats,
        )
        self.show(worlds)

    def luck(self, worlds: Array) -> Array:
        """All that the next step leaves to chance, as `[world, unit, purpose]`."""
        luck = np.empty((self.worlds, self.count, 2))
        rules.draw_luck(worlds, self.arrays["streams"], luck)
        return luck

    def show(self, worlds: Array) -> None:
        """Writes the observations and masks for the present positions."""
        for group in self.groups:
            seen, masks = self.now.observations[group.name], self.now.masks[group.name]
            sight.observe(worlds, self.arrays["units"], self.allies, group.slots.start, seen, masks)

    def state(self) -> Array:
        return sight.state(self.arrays["units"], self.allies)

    def bot(self, group: str, seats: Array, observations: Array, masks: Array | None) -> Array:
        seen = np.ascontiguousarray(observations, np.float32)
        return bots.play(seen, np.ascontiguousarray(masks, bool))

    def _army(self, name: str, size: int) -> dict[str, tuple[Space[Any], Space[Any]]]:
        length = (self.count - 1) * sight.OTHER_SIZE + sight.OWN_SIZE
        numbers = spaces.Box(-1, 2, (length,))  # above 1 only if it is pushed over the edge
        actions = ATTACK + self.count - size
        sees = spaces.Dict(observation=numbers, action_mask=spaces.Box(0, 1, (actions,), np.int8))
        return {f"{name}_{index}": (sees, spaces.Discrete(actions)) for index in range(size)}
