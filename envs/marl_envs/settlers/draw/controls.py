"""A human's clicks. Each legal action is a short path of targets, and clicks narrow the paths."""

import numpy as np

from marl_envs.batch import Array
from marl_envs.drawing.canvas import Point
from marl_envs.settlers import actions as act
from marl_envs.settlers.board import BANK, RESOURCES
from marl_envs.settlers.draw.layout import (
    ACCEPT,
    CLEAR,
    CLOSE,
    COUNTER,
    REFUSE,
    SEND,
    Target,
    covers,
)

Path = tuple[Target, ...]

_PLACES = {act.BUILD_ROAD: "edge", act.BUILD_SETTLEMENT: "corner", act.BUILD_CITY: "corner"}


def paths_to(action: int, seat: int, players: int) -> list[Path]:
    """The ways to click an action, shortest first. A proposal's way only opens a draft."""
    kind = int(act.KIND[action])
    which = action - kind
    button, card = Target("build", int(act.BUYS[action])), Target("card", int(act.PLAYS[action]))
    if kind in _PLACES:
        place = Target(_PLACES[kind], which)
        return [(place,), (button, place)]
    if kind == act.PLAY_YEAR_OF_PLENTY:
        first, second = (Target("bank", resource) for resource in act.PAIRS[which].tolist())
        return [(card, first, second), (card, second, first)]
    if kind == act.TRADE:
        given, taken = act.SWAPS[which].tolist()
        return [(Target("hand", given), Target("bank", taken))]
    if kind == act.DEAL:
        return [(Target("partner", which),), (Target("player", (seat + 1 + which) % players),)]
    only: dict[int, Path] = {
        act.ROLL: (Target("go"),),
        act.END_TURN: (Target("go"),),
        act.BUY_CARD: (button,),
        act.PLAY_KNIGHT: (card,),
        act.PLAY_ROAD_BUILDING: (card,),
        act.PLAY_MONOPOLY: (card, Target("bank", which)),
        act.DISCARD: (Target("hand", which),),
        act.MOVE_ROBBER: (Target("tile", which),),
        act.STEAL: (Target("player", (seat + 1 + which) % players),),
        act.OFFER: (Target("trade"),),
        act.OFFER_DRAFT: (Target("trade"),),
        act.ACCEPT: (ACCEPT,),
        act.REFUSE: (REFUSE,),
        act.COUNTER: (COUNTER,),
        act.COUNTER_DRAFT: (COUNTER,),
        act.WITHDRAW: (Target("withdraw"),),
    }
    return [only[kind]]


class Controls:
    """One decision under way: the legal paths, the clicks so far, and the action once chosen."""

    def __init__(self, legal: Array, seat: int, players: int) -> None:
        direct = legal[~act.PROPOSES[legal]].tolist()
        self.paths = {p: action for action in direct for p in paths_to(action, seat, players)}
        self.clicked: Path = ()
        self.chosen: int | None = None

    def lit(self) -> set[Target]:
        """What the next click may be."""
        done = len(self.clicked)
        return {path[done] for path in self.paths if path[:done] == self.clicked}

    def click(self, point: Point) -> None:
        """Follows a lit target. Any other click backs out, and may begin another move."""
        hit = self._lit_at(point)
        if hit is None:
            begun, self.clicked = self.clicked, ()
            hit = self._lit_at(point)
            if hit in begun or (hit,) in self.paths:
                return  # backing out never makes a move
        if hit is not None:
            self.press(hit)

    def press(self, target: Target) -> None:
        path = (*self.clicked, target)
        if path in self.paths:
            self.clicked, self.chosen = (), self.paths[path]
        elif target in self.lit():
            self.clicked = path

    def _lit_at(self, point: Point) -> Target | None:
        return next((target for target in sorted(self.lit()) if covers(target, point)), None)


class Draft:
    """An offer or a counter-offer that the human is putting together, a card at a time."""

    def __init__(self, hand: Array, terms: Array) -> None:
        """It begins with as much of `terms` as the hand can pay."""
        self.hand = hand[:RESOURCES].copy()
        self.terms = np.maximum(terms, -self.hand)
        self.sent = False

    def lit(self) -> set[Target]:
        terms, targets = self.terms, {CLOSE}
        targets |= {Target("give", r) for r in range(RESOURCES) if -terms[r] < self.hand[r]}
        targets |= {Target("ask", r) for r in range(RESOURCES) if terms[r] < BANK}
        targets |= {CLEAR} if terms.any() else set()
        return targets | ({SEND} if terms.min() < 0 < terms.max() else set())

    def press(self, target: Target) -> None:
        """A card that is added to one side is first taken off the other."""
        if target.kind in ("give", "ask"):
            self.terms[target.which] += 1 if target.kind == "ask" else -1
        elif target == CLEAR:
            self.terms[:] = 0
        self.sent = target == SEND
