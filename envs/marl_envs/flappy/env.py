"""Flappy as a batch of worlds."""

import numpy as np
from gymnasium import spaces
from pydantic import Field

from marl_envs.batch import Array
from marl_envs.flappy import bots, frames, rules
from marl_envs.game import Arguments, Game

# Height, speed, ticks to the next pipe, and the way to each of the next two gaps.
LOW = np.array([-1.1, -1, 0, -3, -3], np.float32)
HIGH = np.array([1.1, 1, 1.6, 3, 3], np.float32)


class FlappyArguments(Arguments):
    birds: int = Field(1, ge=1, le=256)
    pixels: bool = False
    gap: float = Field(4.0, ge=3, le=4)  # in bird heights
    pipe_reward: float = Field(1.0, ge=-1e6, le=1e6)
    tick_reward: float = Field(0.1, ge=-1e6, le=1e6)
    crash_reward: float = Field(-1.0, ge=-1e6, le=1e6)
    max_cycles: int = Field(2500, ge=1, le=10_000_000)


class Flappy(Game[FlappyArguments]):
    accepts = FlappyArguments
    stat_names = ("pipes",)
    fps = 18

    def __init__(
        self, arguments: FlappyArguments, worlds: int = 1, seed: int | None = None
    ) -> None:
        super().__init__(arguments, worlds, seed)
        self.gap = arguments.gap * rules.BIRD_HEIGHT
        picture = spaces.Box(0, 255, (frames.SIZE, frames.SIZE, 1), np.uint8)
        sees = picture if arguments.pixels else spaces.Box(LOW, HIGH)
        self.seat({f"bird_{i}": (sees, spaces.Discrete(2)) for i in range(arguments.birds)})
        self.arrays = {
            "courses": np.zeros(worlds, rules.COURSE),
            "gaps": np.zeros((worlds, rules.GAPS)),
            "birds": np.zeros((worlds, arguments.birds), rules.BIRD),
            "streams": np.zeros(worlds, np.uint64),
        }
        if arguments.pixels:  # the vectors still make up the global state
            self.arrays["vectors"] = np.zeros((worlds, arguments.birds, len(LOW)), np.float32)

    def begin(self, worlds: Array) -> None:
        streams = self.arrays["streams"]
        streams[worlds] = self.rng.bit_generator.random_raw(len(worlds))
        rules.begin(worlds, *self._skies(), streams, self._vectors())
        self.now.acting[worlds] = True
        self._paint(worlds)

    def advance(self, worlds: Array) -> None:
        now, given = self.now, self.arguments
        rules.advance(
            worlds,
            self.actions["bird"],
            *self._skies(),
            self.arrays["streams"],
            self.gap,
            (given.pipe_reward, given.tick_reward, given.crash_reward),
            given.max_cycles,
            self._vectors(),
            now.rewards,
            now.acting,
            now.terminated,
            now.truncated,
            self.stats,
        )
        self._paint(worlds)

    def state(self) -> Array:
        flying = self.arrays["birds"]["left_at"][..., None] == rules.FLYING
        state: Array = np.concatenate([self._vectors(), flying], axis=2, dtype=np.float32)
        return state.reshape(self.worlds, -1)

    def bot(self, group: str, seats: Array, observations: Array, masks: Array | None) -> Array:
        decide = bots.from_frames if self.arguments.pixels else bots.from_vectors
        return decide(observations, self.gap).astype(np.int64)

    def _skies(self) -> tuple[Array, Array, Array]:
        return self.arrays["courses"], self.arrays["gaps"], self.arrays["birds"]

    def _vectors(self) -> Array:
        return self.arrays.get("vectors", self.now.observations["bird"])

    def _paint(self, worlds: Array) -> None:
        if self.arguments.pixels:
            frames.paint(worlds, *self._skies(), self.gap, self.now.observations["bird"])
