"""The whole story of the game in world 0: its moves, each player's chances, and a human's slips."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from marl_envs.batch import Array
from marl_envs.settlers import actions as act
from marl_envs.settlers import log, notation
from marl_envs.settlers.board import RESOURCES, SEATS
from marl_envs.settlers.env import Settlers
from marl_envs.settlers.position import OVER, Position

REVEALING = act.ROLL, act.BUY_CARD, act.STEAL, act.PLAY_MONOPOLY
VETOED = 1e-12  # a policy gives such odds to a deal that it rules out, and has not valued
WORTH_TELLING = 0.005  # the least loss that counts as a slip


class Stop(NamedTuple):
    """A position that the game has passed through."""

    position: Position
    odds: Array | None  # the mover's chance of winning after each action; NaN where unknown
    hopes: Array  # each seat's chance, as judged at its latest move


class Slip(NamedTuple):
    loss: float
    position: Position
    played: int
    best: int


class History:
    def __init__(self, game: Settlers, viewer: int | None) -> None:
        self.game, self.viewer = game, viewer
        self.players = int(game.positions[0]["players"])
        self.stops: list[Stop] = []
        self.entries: list[Array] = []  # as in `log`, for the move from each stop to the next
        self.lines: list[log.Line] = []
        self._returns: list[tuple[int, Any]] = []  # the steps and snapshots that undo can reach

    def note(self, odds: Array | None, asks: bool) -> None:
        """Adds the position and the move that led to it. `asks` if the viewer must choose."""
        game, p = self.game, self.game.positions[:1].copy()[0]
        hopes = (
            self.stops[-1].hopes.copy() if self.stops else np.full(self.players, 1 / self.players)
        )
        if self.stops:
            self.entries.append(entry := game.arrays["log"][-1].copy())
            log.tell(self.lines, entry, len(self.entries) - 1, self.players, self.viewer)
        if odds is not None:
            odds = np.where(game.now.masks[game.groups[0].name][0, p["mover"]], odds, np.nan)
            kinds = act.KIND[: len(odds)]
            vetoed = np.isin(kinds, (act.ACCEPT, act.DEAL)) & (odds < VETOED)
            odds[act.PROPOSES[kinds] | vetoed] = np.nan  # proposals are valued as if accepted
            hopes[p["mover"]] = np.nanmax(odds)
        elif p["phase"] == OVER:
            hopes = np.eye(self.players)[p["turn"]]
        self.stops.append(Stop(p, odds, hopes))
        if self._revealed() or game.now.done[0]:
            self._returns = []
        if asks:
            self._returns.append((len(self.entries), game.snapshot()))

    @property
    def can_undo(self) -> bool:
        return bool(self._returns) and self._returns[0][0] < len(self.entries)

    def undo(self) -> None:
        """Takes back the viewer's last move, with all that followed it."""
        if self.can_undo:
            self._returns = [kept for kept in self._returns if kept[0] < len(self.entries)]
            steps, snapshot = self._returns[-1]
            self.game.restore(snapshot)
            del self.entries[steps:], self.stops[steps + 1 :]
            self.lines = log.lines(self.entries, self.players, self.viewer)

    def _revealed(self) -> bool:
        """Whether the last move showed luck or secrets. A proposal draws out the others' wishes."""
        if not self.entries:
            return False
        seat, action = self.entries[-1][[log.SEAT, log.ACTION]]
        return bool(act.KIND[action] in REVEALING or (act.PROPOSES[action] and seat == self.viewer))

    def news(self) -> int:
        """The first step after the viewer's last turn. For a spectator, this turn's first."""
        for step in range(len(self.entries), 0, -1):
            before, after = (stop.position["turn"] for stop in self.stops[step - 1 : step + 1])
            if before != after and self.viewer in (None, before):
                return step
        return 0

    def new_pieces(self) -> list[int]:
        """The actions by which others have built, and last moved the robber, since `news`."""
        recent = [(int(e[log.SEAT]), int(e[log.ACTION])) for e in self.entries[self.news() :]]
        robber = act.MOVE_ROBBER + self.stops[-1].position["robber"]
        return [
            action
            for seat, action in recent
            if seat != self.viewer and (act.BUILD_ROAD <= action < act.BUY_CARD or action == robber)
        ]

    def chances(self) -> Array | None:
        """Each seat's chance of winning as each turn began, and at the end: `[turn, seat]`."""
        if self.stops[0].odds is None:
            return None
        turns = np.array([stop.position["turn"] for stop in self.stops])
        kept = [*np.flatnonzero(np.diff(turns[:-1], prepend=-1)), len(turns) - 1]
        hopes = np.array([self.stops[step].hopes for step in kept]) + 1e-9
        return np.asarray(hopes / hopes.sum(1, keepdims=True))

    def slips(self, most: int) -> list[Slip]:
        """The viewer's moves that cost the most chance of winning, worst first."""
        found = [
            Slip(float(np.nanmax(odds) - odds[action]), p, int(action), int(np.nanargmax(odds)))
            for (p, odds, _), (seat, action, *_) in zip(self.stops, self.entries, strict=False)
            if seat == self.viewer and odds is not None
        ]
        costly = (slip for slip in found if slip.loss >= WORTH_TELLING)
        return sorted(costly, key=lambda slip: -slip.loss)[:most]

    def moves(self) -> Iterator[Any]:
        """Each move's name, or the terms of an offer that was drafted."""
        for entry in self.entries:
            if entry[log.ACTION] in (act.OFFER_DRAFT, act.COUNTER_DRAFT):
                changes = entry[log.CHANGES].reshape(SEATS, RESOURCES)
                yield notation.write_terms(changes[entry[log.SEAT]])
            else:
                yield act.NAMES[entry[log.ACTION]]

    def replay(self, moves: Sequence[Any], stepped: Callable[[], None]) -> None:
        """Plays `moves` of a game that is not yet over, and calls `stepped` after each."""
        game = self.game
        for number, move in enumerate(moves, 1):
            try:
                action = self.action_for(move)
            except ValueError as error:
                raise ValueError(f"move {number}: {error}") from None
            if game.step({game.groups[0].name: np.full(game.now.acting.shape, action)}).done[0]:
                raise ValueError(f"move {number} ends the game")
            stepped()

    def action_for(self, move: Any) -> int:
        """The action that plays one of `moves` now, or a ValueError if none does."""
        game, name = self.game, move
        if isinstance(move, dict) and all(isinstance(move.get(k), dict) for k in ("give", "ask")):
            game.draft_offer(move["give"], move["ask"])
            name = act.NAMES[act.COUNTER_DRAFT if game.talks[0]["open"] else act.OFFER_DRAFT]
        legal = game.now.masks[game.groups[0].name][0].any(0)
        if name not in game.action_names or not legal[action := game.action_names.index(name)]:
            raise ValueError(f"{move!r:.60} is not a legal move")
        return action
