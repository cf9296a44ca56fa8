"""Trade between players: an offer, each opponent's answer, and the offerer's choice of partner.

The terms of an offer are what it would do to the offerer's hand: a count for each resource,
negative for the cards given and positive for those asked for.
"""

from typing import Any, TypeAlias

import numpy as np

from marl_envs.batch import Array
from marl_envs.compiled import kernel
from marl_envs.settlers import actions as act
from marl_envs.settlers.board import BANK, MAX_OFFERS, RESOURCES, SEATS
from marl_envs.settlers.position import MAIN, UNSEEN, Position
from marl_envs.settlers.records import zero
from marl_envs.settlers.sight import Layout, highest, record_of

TALKS = np.dtype(
    [
        ("terms", "i1", RESOURCES),  # of the open offer, or else of a draft
        ("open", "?"),
        ("accepted", "i1", SEATS),
        ("made", "i1"),  # offers this turn
        ("tried", "i8"),  # the set of standard offers made this turn, since its last deal
    ],
    align=True,
)
Talks: TypeAlias = Any
"""A record of the dtype `TALKS`."""

# What trading adds to the end of an observation.
_LAYOUT: Layout = [
    ("offer_gives", (RESOURCES,), BANK),
    ("offer_asks", (RESOURCES,), BANK),
    ("offer_open", (), 1),
    ("accepted", (SEATS,), 1),
    ("offers_left", (), MAX_OFFERS),
]
OFFER_SIGHT, OFFER_HIGHEST = record_of(_LAYOUT), highest(_LAYOUT)
OfferSight: TypeAlias = Any
"""A record of the dtype `OFFER_SIGHT`."""


@kernel
def can_pay(p: Position, seat: int, terms: Array, side: int) -> bool:
    """Whether a seat holds its part of `terms`. `side` is 1 for the offerer, -1 for an opponent."""
    enough = True
    for resource in range(RESOURCES):
        enough &= p.hand[seat, resource] + side * terms[resource] >= 0
    return enough


@kernel
def mark_offers(p: Position, talks: Talks, mask: Array) -> None:
    """Sets the offers that the mover may make, when none is open."""
    if p.phase != MAIN or talks.made >= MAX_OFFERS:
        return
    for offer in range(len(act.OFFERS)):
        count, given = act.OFFERS[offer, 0], act.OFFERS[offer, 1]
        mask[act.OFFER + offer] = (p.hand[p.turn, given] >= count) & (talks.tried >> offer & 1 == 0)
    for resource in range(RESOURCES):
        mask[act.OFFER_DRAFT] |= talks.terms[resource] != 0


@kernel
def mark_answers(p: Position, talks: Talks, mask: Array) -> None:
    """Sets the only legal moves while an offer is open.

    An opponent who lacks the cards is asked like any other, since skipping them would show that.
    """
    if p.mover != p.turn:
        mask[act.ACCEPT], mask[act.REFUSE] = can_pay(p, p.mover, talks.terms, -1), True
        return
    mask[act.WITHDRAW] = True
    for offset in range(1, p.players):
        mask[act.DEAL + offset - 1] = talks.accepted[(p.turn + offset) % p.players]


@kernel
def negotiate(p: Position, talks: Talks, action: int) -> None:
    """Follows a legal action of any kind."""
    kind = act.KIND[action]
    target = action - kind
    if kind == act.END_TURN:
        zero(talks)
    elif kind == act.OFFER or kind == act.OFFER_DRAFT:
        if kind == act.OFFER:
            talks.tried |= 1 << target
            for resource in range(RESOURCES):
                talks.terms[resource] = act.OFFER_TERMS[target, resource]
        talks.open, talks.made = True, talks.made + 1
        _ask_next(p, talks)
    elif kind == act.ACCEPT or kind == act.REFUSE:
        talks.accepted[p.mover] = kind == act.ACCEPT
        _ask_next(p, talks)
    elif kind == act.DEAL:
        for resource in range(RESOURCES):
            p.hand[p.turn, resource] += talks.terms[resource]
            p.hand[(p.turn + 1 + target) % p.players, resource] -= talks.terms[resource]
        talks.tried = 0
        _close(talks)
    else:
        _close(talks)


@kernel
def _ask_next(p: Position, talks: Talks) -> None:
    p.mover = (p.mover + 1) % p.players
    wanted = False
    for seat in range(SEATS):
        wanted |= talks.accepted[seat] != 0
    if p.mover == p.turn and not wanted:
        _close(talks)


@kernel
def _close(talks: Talks) -> None:
    made, tried = talks.made, talks.tried
    zero(talks)
    talks.made, talks.tried = made, tried


@kernel
def show_offer(p: Position, talks: Talks, viewer: int, seen: OfferSight) -> None:
    """Writes what `viewer` sees of the talks. A draft is its author's secret."""
    zero(seen)
    seen.offer_open, seen.offers_left = talks.open, MAX_OFFERS - talks.made
    if talks.open or viewer == p.turn:
        for resource in range(RESOURCES):
            seen.offer_gives[resource] = max(0, -talks.terms[resource])
            seen.offer_asks[resource] = max(0, talks.terms[resource])
    for row in range(p.players):
        seen.accepted[row] = talks.accepted[(viewer + row) % p.players]


@kernel
def gain(seen: OfferSight, action: int, resource: int) -> int:
    """The cards of one resource that the mover gains, if `action` ends in a deal."""
    kind = act.KIND[action]
    if kind == act.OFFER:
        return int(act.OFFER_TERMS[action - kind, resource])
    terms = int(np.int64(seen.offer_asks[resource]) - np.int64(seen.offer_gives[resource]))
    if kind == act.ACCEPT:
        return -terms
    return terms if kind == act.DEAL or kind == act.OFFER_DRAFT else 0


@kernel
def partner(p: Position, action: int) -> int:
    """The opponent with whom `action` trades in a rebuilt position, or 0 if it names none."""
    if act.KIND[action] == act.DEAL:
        return 1 + action - act.DEAL
    return int(p.turn) if action == act.ACCEPT else 0


@kernel
def foresee_deal(p: Position, seen: OfferSight, action: int) -> None:
    """Changes a rebuilt position as if `action` ended in a deal."""
    opponent = partner(p, action)
    for resource in range(RESOURCES):
        cards = gain(seen, action, resource)
        p.hand[0, resource] += cards
        p.hand[opponent, UNSEEN] -= cards if opponent else 0
