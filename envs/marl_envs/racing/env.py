"""Racing as a batch of worlds."""

from typing import Literal

import numpy as np
from gymnasium import spaces
from pydantic import Field

from marl_envs.batch import Array
from marl_envs.game import Arguments, Game
from marl_envs.racing import bots, car, rules, sensors, tracks

MOST_RANDOM_TRACKS = 65_536  # each takes 21 kB


class RacingArguments(Arguments):
    cars: int = Field(4, ge=1, le=8)
    track: Literal["oval", "park", "alpine", "random"] = "park"
    hide_speeds: bool = False
    max_cycles: int = Field(2400, ge=1, le=10_000_000)


def _observation_space(hide_speeds: bool) -> spaces.Box:
    edge = tracks.BARRIER / tracks.HALF_WIDTH
    bounds = [(-np.pi, np.pi), (-edge, edge), (0, 1)]
    bounds += [(0, sensors.RAY_RANGE / sensors.RANGE_UNIT)] * sensors.RAYS
    bounds += [(0, 1)] * sensors.SECTORS
    if not hide_speeds:
        bounds += [(-2, 2), (-10, 10), (-2.5, 2.5), *[(-3, 3)] * 4, (0, 1)]
    low, high = np.array(bounds, np.float32).T
    return spaces.Box(low, high)


class Racing(Game[RacingArguments]):
    accepts = RacingArguments
    stat_names = rules.STATS
    fps = 12  # half as fast again as real time, which looks slow from above

    def __init__(
        self, arguments: RacingArguments, worlds: int = 1, seed: int | None = None
    ) -> None:
        super().__init__(arguments, worlds, seed)
        if arguments.track != "random":
            laid = tracks.named(arguments.track)[None].copy()  # one, for all the worlds
        elif worlds <= MOST_RANDOM_TRACKS:
            laid = np.zeros((worlds, tracks.MOST_GATES), tracks.GATE)
        else:
            raise ValueError(f"track='random' allows {MOST_RANDOM_TRACKS:,} worlds, not {worlds:,}")
        controls = spaces.Box(np.array([-1, 0, 0], np.float32), np.ones(3, np.float32))
        pair = _observation_space(arguments.hide_speeds), controls
        self.seat({f"car_{i}": pair for i in range(arguments.cars)})
        self.arrays = {
            "ticks": np.zeros(worlds, np.int64),
            "cars": np.zeros((worlds, arguments.cars), car.CAR),
            "tracks": laid,
            "sizes": np.full(len(laid), laid.shape[1]),
        }

    def gates(self, world: int) -> Array:
        """The track that a world is racing on."""
        index = world % len(self.arrays["tracks"])
        return self.arrays["tracks"][index, : self.arrays["sizes"][index]]

    def begin(self, worlds: Array) -> None:
        if self.arguments.track == "random":
            for world in worlds:
                gates = tracks.generate(self.rng)
                self.arrays["sizes"][world] = len(gates)
                self.gates(world)[:] = gates
        self.arrays["ticks"][worlds] = self.arrays["cars"][worlds] = 0
        order, nudges = self.rng.uniform(-1, 1, (2, len(worlds), self.arguments.cars))
        rules.line_up(worlds, order.argsort(), nudges, *self._races(), self.now.observations["car"])
        self.now.acting[worlds] = True

    def advance(self, worlds: Array) -> None:
        now = self.now
        rules.advance(
            worlds,
            self.actions["car"],
            self.arrays["ticks"],
            *self._races(),
            self.arguments.max_cycles,
            now.observations["car"],
            now.rewards,
            now.acting,
            now.terminated,
            now.truncated,
            self.stats,
        )

    def state(self) -> Array:
        cars = self.arrays["cars"]
        unseen = np.stack([cars["progress"] / 1000, cars["status"] == rules.RACING], axis=2)
        state: Array = np.concatenate([self.now.observations["car"], unseen], 2, dtype=np.float32)
        return state.reshape(self.worlds, -1)

    def bot(self, group: str, seats: Array, observations: Array, masks: Array | None) -> Array:
        actions = np.empty((len(observations), 3), np.float32)
        bots.drive(np.ascontiguousarray(observations, np.float32), actions)
        return actions

    def _races(self) -> tuple[Array, Array, Array]:
        return self.arrays["cars"], self.arrays["tracks"], self.arrays["sizes"]
