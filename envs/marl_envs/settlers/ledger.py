"""Card counting: what each player can work out about the others' cards from what they have seen.

Every card that changes hands is shown to the table, except a stolen one, which only the thief and
the victim see. So an opponent's hand is some cards that are `known`, and a `guess` at the rest.
"""

from typing import Any, TypeAlias

import numpy as np

from marl_envs.batch import Array
from marl_envs.compiled import kernel
from marl_envs.settlers import actions as act
from marl_envs.settlers.board import CARD_KINDS, RESOURCES, SEATS
from marl_envs.settlers.position import Position, card_count, hand_size
from marl_envs.settlers.records import zero

LEDGER = np.dtype(
    [
        ("guess", "f4", (SEATS, SEATS, RESOURCES)),  # by viewer, then by whose hand it is
        ("known", "i1", (SEATS, SEATS, RESOURCES)),
        # Development cards that a seat could have played and did not: likely victory points.
        ("withheld", "i1", SEATS),
    ],
    align=True,
)
Ledger: TypeAlias = Any
"""A record of the dtype `LEDGER`."""


@kernel
def open_ledger(ledger: Ledger, p: Position) -> None:
    """Starts the count. Any cards already in a hand are taken to be like its production."""
    zero(ledger)
    for viewer in range(p.players):
        for seat in range(p.players):
            for resource in range(RESOURCES):
                ledger.guess[viewer, seat, resource] = p.production[seat, resource] + 1
            _balance(ledger, p, viewer, seat)


@kernel
def count_move(ledger: Ledger, before: Position, p: Position, action: int) -> None:
    """Enters a move that has turned the position `before` into `p`."""
    mover, kind = before.mover, act.KIND[action]
    victim = (mover + 1 + action - kind) % p.players
    for seat in range(p.players):
        changed = kind == act.PLAY_MONOPOLY
        for resource in range(RESOURCES):
            changed |= p.hand[seat, resource] != before.hand[seat, resource]
        for viewer in range(p.players if changed else 0):
            if kind != act.STEAL or viewer in (mover, victim):
                for resource in range(RESOURCES):
                    change = p.hand[seat, resource] - before.hand[seat, resource]
                    _expect(ledger, viewer, seat, resource, -change)
                    ledger.known[viewer, seat, resource] += change
                if kind == act.PLAY_MONOPOLY and seat != mover:
                    ledger.guess[viewer, seat, action - kind] = 0
                _balance(ledger, p, viewer, seat)
            elif seat == victim:
                _count_unseen_theft(ledger, viewer, mover, victim, hand_size(before, victim))
    if act.PLAYS[action] >= 0:
        ledger.withheld[mover] = min(ledger.withheld[mover], card_count(p, mover))
    elif kind == act.END_TURN and not before.card_played:
        ledger.withheld[mover] = card_count(p, mover)
        for card in range(CARD_KINDS):
            ledger.withheld[mover] -= before.new_cards[card]


@kernel
def count_promise(ledger: Ledger, p: Position, seat: int, terms: Array, side: int) -> None:
    """Enters a proposal or an acceptance, which shows that `seat` can pay, as in `can_pay`."""
    for viewer in range(p.players):
        for resource in range(RESOURCES):
            _expect(ledger, viewer, seat, resource, -side * terms[resource])
        _balance(ledger, p, viewer, seat)


@kernel
def _expect(ledger: Ledger, viewer: int, seat: int, resource: int, count: int) -> None:
    """Notes that a seat holds at least `count` of a resource."""
    news = count - ledger.known[viewer, seat, resource]
    if news > 0:
        ledger.known[viewer, seat, resource] = count
        ledger.guess[viewer, seat, resource] = max(0, ledger.guess[viewer, seat, resource] - news)


@kernel
def _balance(ledger: Ledger, p: Position, viewer: int, seat: int) -> None:
    """Scales the guess, so that it adds up to the cards that are not known."""
    unknown, total = hand_size(p, seat), 0.0
    for resource in range(RESOURCES):
        unknown -= ledger.known[viewer, seat, resource]
        total += ledger.guess[viewer, seat, resource]
    for resource in range(RESOURCES):
        share = ledger.guess[viewer, seat, resource] / total if total > 1e-4 else 1 / RESOURCES
        ledger.guess[viewer, seat, resource] = unknown * share


@kernel
def _count_unseen_theft(ledger: Ledger, viewer: int, thief: int, victim: int, size: int) -> None:
    """Any of the victim's `size` cards may have gone."""
    for resource in range(RESOURCES):
        known = ledger.known[viewer, victim, resource]
        held = known + ledger.guess[viewer, victim, resource]
        still_known = max(0, known - 1)
        ledger.known[viewer, victim, resource] = still_known
        ledger.guess[viewer, victim, resource] = max(0, held - held / size - still_known)
        ledger.guess[viewer, thief, resource] += held / size
