"""`marl/settlers-v0`: the game as a batch of worlds."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from pydantic import Field

from marl_envs.batch import Array, Group, Step
from marl_envs.game import Arguments, Game
from marl_envs.settlers import bots, log, notation, play
from marl_envs.settlers.actions import ACTIONS, NAMES
from marl_envs.settlers.board import SEATS
from marl_envs.settlers.features import FEATURE, FEATURES, describe_moves
from marl_envs.settlers.position import OVER, POSITION, Position
from marl_envs.settlers.records import as_records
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
    position: dict[str, Any] | None = None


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
            "log": log.blank(),
        }
        if arguments.position is not None:
            opening = self._read(arguments.position, np.random.default_rng(0))
            if opening["phase"] == OVER or opening["turns"] >= arguments.max_turns:
                raise ValueError("position: that game is already over")
        self._rows = np.zeros((0, FEATURES), np.float32)

    @property
    def positions(self) -> Array:
        """Each world's record. `arrays` holds them as plain bytes, which anything can save."""
        return as_records(self.arrays["positions"], POSITION)

    @property
    def _sights(self) -> Array:
        return as_records(self.now.observations[GROUP], SIGHT)

    def begin(self, worlds: Array) -> None:
        streams, given = self.arrays["streams"], self.arguments
        streams[worlds] = self.rng.bit_generator.random_raw(len(worlds))
        if given.position is None:
            play.start(self.positions, streams, worlds, given.players, given.fixed_board)
        elif given.position.get("deck") is None:  # each game shuffles its own
            for world in worlds:
                self.positions[world] = self._read(given.position, self.rng)
        else:
            self.positions[worlds] = self._read(given.position, self.rng)
        self._open(worlds)

    def advance(self, worlds: Array) -> None:
        streams, actions = self.arrays["streams"], self.actions[GROUP]
        positions, reward = self.positions, self.arguments.build_reward
        seat, hands = positions[0]["mover"], positions[0]["hand"].copy()
        play.move(positions, streams, worlds, actions, reward, self.now.rewards)
        if worlds[0] == 0:
            log.append(self.arrays["log"], seat, actions[0, seat], hands, positions[0])
        self._prompt(worlds)

    def afterstates(self) -> dict[str, Array]:
        if not self.arguments.afterstates:
            return {}
        masks, movers = self.now.masks[GROUP], self.positions["mover"].copy()
        moves = np.count_nonzero(masks)
        if moves > len(self._rows):  # reused, because fresh memory costs more than filling it
            self._rows = np.zeros((moves, FEATURES), np.float32)
        rows = self._rows[:moves]
        describe_moves(
            self._sights, masks, movers, np.zeros(2, POSITION), as_records(rows, FEATURE)
        )
        return {GROUP: rows}

    def bot(self, group: str, seats: Array, observations: Array, masks: Array | None) -> Array:
        rows = len(observations)
        if masks is None or masks.shape != (rows, ACTIONS):
            raise ValueError(f"the bot needs masks of shape {(rows, ACTIONS)}")
        if observations.shape != (rows, len(HIGHEST)):
            raise ValueError(f"the bot needs observations of shape {(rows, len(HIGHEST))}")
        sights = as_records(np.ascontiguousarray(observations, np.uint8), SIGHT)
        chosen = np.zeros(len(sights), np.int64)
        bots.choose(sights, np.ascontiguousarray(masks, bool), np.zeros(2, POSITION), chosen)
        return chosen

    def observe(self, group: Group, seat: int) -> Array:
        seen: Array = self._views(1)[0, seat]
        return seen

    def state(self) -> Array:
        return self._views(self.worlds).reshape(self.worlds, -1).astype(np.float32)

    def scene(self) -> "Scene":
        from marl_envs.settlers.draw import SettlersScene

        return SettlersScene(self)

    def dump_position(self, world: int = 0) -> dict[str, Any]:
        """A world's position, hidden cards included, ready for `json.dumps`."""
        self._require_game(world)
        return notation.write(self.positions[world])

    def load_position(self, position: Mapping[str, Any], world: int = 0) -> Step:
        """Starts a world's episode afresh from a position, or says why that is impossible."""
        self._require_game(world)
        self.positions[world] = self._read(position, self.rng)
        now = self.now
        now.rewards[world] = now.terminated[world] = now.truncated[world] = 0
        self._open(np.array([world]))
        now.first[world], now.done[world] = True, not now.acting[world].any()
        now.afterstates = self.afterstates()
        return now

    def _require_game(self, world: int) -> None:
        if not 0 <= world < self.worlds:
            raise ValueError(f"world={world} is not between 0 and {self.worlds - 1}")
        if not self.positions[world]["players"]:
            raise RuntimeError("no game is under way: call reset()")

    def _read(self, position: Mapping[str, Any], rng: np.random.Generator) -> Position:
        p, players = notation.read(position, rng), self.arguments.players
        if p["players"] != players:
            raise ValueError(f"the position has {p['players']} players, but players={players}")
        return p

    def _open(self, worlds: Array) -> None:
        """Forgets the last game of worlds that have a new position."""
        self.now.observations[GROUP][worlds] = self.now.masks[GROUP][worlds] = 0
        if worlds[0] == 0:
            self.arrays["log"][:] = log.blank()
        self._prompt(worlds)

    def _views(self, worlds: int) -> Array:
        """What every player of the first `worlds` sees now, in or out of turn."""
        views = np.zeros_like(self.now.observations[GROUP][:worlds])
        play.show_all(self.positions, np.arange(worlds), as_records(views, SIGHT))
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
