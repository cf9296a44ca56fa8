"""The robot warehouse as a batch of worlds."""

from typing import Literal, Self

import numpy as np
from gymnasium import spaces
from pydantic import Field, model_validator

from marl_envs.batch import Array
from marl_envs.game import Arguments, Game
from marl_envs.warehouse import bots, rules

BLOCKS = {"tiny": (1, 3), "small": (2, 3), "medium": (2, 5), "large": (3, 5)}  # rows, columns
REQUESTS_PER_AGENT = {"easy": 2, "normal": 1, "hard": 0.5}


class WarehouseArguments(Arguments):
    size: Literal["tiny", "small", "medium", "large"] = "tiny"
    agents: int = Field(4, ge=1, le=64)
    difficulty: Literal["easy", "normal", "hard"] = "normal"
    max_cycles: int = Field(500, ge=1, le=10_000_000)

    @property
    def requests(self) -> int:
        return int(self.agents * REQUESTS_PER_AGENT[self.difficulty])

    @model_validator(mode="after")
    def _check_requests(self) -> Self:
        most = rules.floor_plan(*BLOCKS[self.size]).sum() - 1  # one is left for the next request
        if not 1 <= self.requests <= most:
            raise ValueError(
                f"agents={self.agents} with difficulty={self.difficulty!r} makes {self.requests} "
                f"requests, but a {self.size} warehouse needs from 1 to {most}"
            )
        return self


class Warehouse(Game[WarehouseArguments]):
    accepts = WarehouseArguments
    stat_names = ("deliveries",)
    fps = 6

    def __init__(
        self, arguments: WarehouseArguments, worlds: int = 1, seed: int | None = None
    ) -> None:
        super().__init__(arguments, worlds, seed)
        self.racks = rules.floor_plan(*BLOCKS[arguments.size])
        high = np.ones(rules.ENTRIES, np.float32)
        high[[rules.Y, rules.X]] = np.subtract(self.racks.shape, 2)
        pair = spaces.Box(np.zeros_like(high), high), spaces.Discrete(len(rules.TURNED))
        self.seat({f"agent_{i}": pair for i in range(arguments.agents)})
        self.arrays = {
            "episodes": np.zeros(worlds, rules.EPISODE),
            "robots": np.zeros((worlds, arguments.agents), rules.ROBOT),
            "shelves": np.zeros((worlds, *self.racks.shape), np.uint8),
            "streams": np.zeros(worlds, np.uint64),
        }

    def begin(self, worlds: Array) -> None:
        self.arrays["streams"][worlds] = self.rng.bit_generator.random_raw(len(worlds))
        self.arrays["shelves"][worlds] = self.racks
        seen = self.now.observations["agent"]
        rules.begin(worlds, *self._floors(), self.arguments.requests, seen)
        self.now.acting[worlds] = True

    def advance(self, worlds: Array) -> None:
        now = self.now
        rules.advance(
            worlds,
            self.actions["agent"],
            *self._floors(),
            self.arguments.max_cycles,
            now.observations["agent"],
            now.rewards,
            now.acting,
            now.truncated,
            self.stats,
        )

    def state(self) -> Array:
        robots = self.now.observations["agent"][..., : rules.OWN_ENTRIES]
        parts = robots, self.arrays["shelves"][:, :-1, :-1]
        return np.concatenate([part.reshape(self.worlds, -1) for part in parts], axis=1)

    def bot(self, group: str, seats: Array, observations: Array, masks: Array | None) -> Array:
        return bots.play(np.ascontiguousarray(observations, np.float32), self.racks)

    def _floors(self) -> tuple[Array, Array, Array, Array, Array]:
        arrays = self.arrays
        episodes, streams = arrays["episodes"], arrays["streams"]
        return episodes, arrays["robots"], arrays["shelves"], streams, self.racks
