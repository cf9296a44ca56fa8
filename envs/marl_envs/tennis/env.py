"""Tennis as a batch of worlds."""

import numpy as np
from gymnasium import spaces
from pydantic import Field

from marl_envs.batch import Array
from marl_envs.game import Arguments, Game
from marl_envs.tennis import bots, rules

# The racket's x, y, vx and vy, then the ball's.
LOW = np.array([-1.75, 0, -1, -1, -2, -0.25, -3, -3], np.float32)
HIGH = np.array([0, 1, 1, 1, 2, 5.5, 3, 3], np.float32)


class TennisArguments(Arguments):
    competitive: bool = False
    max_cycles: int = Field(1200, ge=1, le=10_000_000)


class Tennis(Game[TennisArguments]):
    accepts = TennisArguments
    stat_names = ("hits", "won")
    fps = rules.DECISIONS_PER_SECOND

    def __init__(
        self, arguments: TennisArguments, worlds: int = 1, seed: int | None = None
    ) -> None:
        super().__init__(arguments, worlds, seed)
        players = ["player_0", "player_1"]
        pair = spaces.Box(LOW, HIGH), spaces.Box(-1, 1, (2,), np.float32)
        teams = [[player] for player in players] if arguments.competitive else None
        self.seat(dict.fromkeys(players, pair), teams)
        if not arguments.competitive:
            del self.now.stats["won"]
        self.arrays = {
            "rallies": np.zeros(worlds, rules.RALLY),
            "balls": np.zeros(worlds, rules.BODY),
            "rackets": np.zeros((worlds, 2), rules.BODY),
        }

    def begin(self, worlds: Array) -> None:
        draws = self.rng.random((len(worlds), rules.SERVE_DRAWS))
        rules.serve(worlds, draws, *self._courts(), self.now.observations["player"])
        self.now.acting[worlds] = True

    def advance(self, worlds: Array) -> None:
        now = self.now
        rules.advance(
            worlds,
            self.actions["player"],
            *self._courts(),
            self.arguments.competitive,
            self.arguments.max_cycles,
            now.observations["player"],
            now.rewards,
            now.acting,
            now.terminated,
            now.truncated,
            self.stats,
        )

    def bot(self, group: str, seats: Array, observations: Array, masks: Array | None) -> Array:
        actions = np.empty((len(observations), 2), np.float32)
        bots.play(np.ascontiguousarray(observations, np.float32), actions)
        return actions

    def _courts(self) -> tuple[Array, Array, Array]:
        return self.arrays["rallies"], self.arrays["balls"], self.arrays["rackets"]
