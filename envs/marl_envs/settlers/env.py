"""`marl/settlers-v0`: the game as a batch of worlds."""

from typing import TYPE_CHECKING

import numpy as np
from gymnasium import spaces
from pydantic import Field

from marl_envs.batch import Array, Group
from marl_envs.game import Arguments, Game
from marl_envs.settlers import bots, play
from marl_envs.settlers.actions import ACTIONS, NAMES
from marl_envs.settlers.board import SEATS
from marl_envs.settlers.features import FEATURE, FEATURES, describe_moves
from marl_envs.settlers.position import POSITION
from marl_envs.settlers.sight import HIGHEST, SIGHT

if TYPE_CHECKING:
    from marl_envs.drawing.scene import Scene

GROUP = "player"


class SettlersArguments(Arguments):
    players: int = Field(4, ge=2, le=SEATS)
    fixed_board: bool = False
    max_turns: int = Field(1000, ge=1, le=1_000_000)
    build_reward: float = Field(0.0, ge=0, le=1e6)
    win_bonus: float = Field(1.0, ge=0, le=1e6)
    loss_penalty: float = Field(0.0, ge=0, le=1e6)
    afterstates: bool = False


def _records(array: Array, dtype: np.dtype[np.void]) -> Array:
    """A view of an array in which the last axis is one record."""
    return array.view(dtype)[..., 0]


class Settlers(Game[SettlersArguments]):
    accepts = SettlersArguments
    stat_names = play.STAT_NAMES
    action_names = tuple(NAMES)
    turn_based = True
    fps = 3

    def __init__(
        self, arguments: SettlersArguments, worlds: int = 1, seed: int | None = None
    ) -> None:
        super().__init__(arguments, worlds, seed)
        sees = spaces.Dict(
            observation=spaces.Box(0, HIGHEST, dtype=np.uint8),
            action_mask=spaces.Box(0, 1, (ACTIONS,), np.int8),
        )
        agents = [f"{GROUP}_{seat}" for seat in range(arguments.players)]
        self.seat(dict.fromkeys(agents, (sees, spaces.Discrete(ACTIONS))), [[a] for a in agents])
        self.arrays = {
            "positions": np.zeros((worlds, POSITION.itemsize), np.uint8),
            "streams": np.zeros(worlds, np.uint64),
        }

    @property
    def positions(self) -> Array:
        """Each world's record. `arrays` holds them as plain bytes, which anything can save."""
        return _records(self.arrays["positions"], POSITION)

    @property
    def _sights(self) -> Array:
        return _records(self.now.observations[GROUP], SIGHT)

    def begin(self, worlds: Array) -> None:
        streams, given = self.arrays["streams"], self.arguments
        streams[worlds] = self.rng.bit_generator.random_raw(len(worlds))
        play.start(self.positions, streams, worlds, given.players, given.fixed_board)
        self.now.observations[GROUP][worlds] = self.now.masks[GROUP][worlds] = 0
        self._prompt(worlds)

    def advance(self, worlds: Array) -> None:
        streams, actions = self.arrays["streams"], self.actions[GROUP]
        reward = self.arguments.build_reward
        play.move(self.positions, streams, worlds, actions, reward, self.now.rewards)
        self._prompt(worlds)

    def afterstates(self) -> dict[str, Array]:
        if not self.arguments.afterstates:
            return {}
        masks, movers = self.now.masks[GROUP], self.positions["mover"].copy()
        rows = np.empty((np.count_nonzero(masks), FEATURES), np.float32)
        describe_moves(self._sights, masks, movers, _records(rows, FEATURE))
        return {GROUP: rows}

    def bot(self, group: str, seats: Array, observations: Array, masks: Array | None) -> Array:
        if masks is None:
            raise ValueError("the Settlers bot needs action masks")
        sights = _records(np.ascontiguousarray(observations, np.uint8), SIGHT)
        chosen = np.zeros(len(sights), np.int64)
        bots.choose(sights, np.ascontiguousarray(masks, bool), chosen)
        return chosen

    def observe(self, group: Group, seat: int) -> Array:
        seen: Array = self._views(1)[0, seat]
        return seen

    def state(self) -> Array:
        return self._views(self.worlds).reshape(self.worlds, -1).astype(np.float32)

    def scene(self) -> "Scene":
        from marl_envs.settlers.draw import SettlersScene

        return SettlersScene(self)

    def _views(self, worlds: int) -> Array:
        """What every player of the first `worlds` sees now, in or out of turn."""
        views = np.zeros_like(self.now.observations[GROUP][:worlds])
        play.show_all(self.positions, np.arange(worlds), _records(views, SIGHT))
        return views

    def _prompt(self, worlds: Array) -> None:
        """Shows each mover their position, or ends the game."""
        now, given, positions, sights = self.now, self.arguments, self.positions, self._sights
        ended, masks = np.empty_like(worlds), now.masks[GROUP]
        count = play.prompt(positions, worlds, given.max_turns, sights, masks, now.acting, ended)
        if count:
            ended, stakes = ended[:count], (given.win_bonus, given.loss_penalty)
            play.show_all(positions, ended, sights)
            outcome = now.rewards, now.terminated, now.truncated, self.stats
            play.conclude(positions, ended, *stakes, *outcome)
