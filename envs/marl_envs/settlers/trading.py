"""Trade between players: an offer, each opponent's answer, and the offerer's choice of partner.

The terms of an offer are what it would do to the hand of whoever makes it: a count for each
resource, negative for the cards given and positive for those asked for. An answer may be a
counter-offer, which has terms of its own.
"""

from typing import Any, TypeAlias

import numpy as np

from marl_envs.batch import Array
from marl_envs.compiled import kernel
from marl_envs.settlers import actions as act
from marl_envs.settlers.board import MAX_OFFERS, RESOURCES, SEATS
from marl_envs.settlers.position import MAIN, Position
from marl_envs.settlers.records import zero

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

BARGAINING = np.dtype(
    [
        ("counters", "i1", (SEATS, RESOURCES)),  # the terms of counter-offers to the open offer
        ("draft", "i1", RESOURCES),  # of a counter-offer
        # What the table remembers of the whole game, by seat
        ("refused", "i8", (SEATS, SEATS)),  # the standard terms that it put to another in vain
        ("answered", "i4", SEATS),  # offers and counter-offers
        ("agreed", "i4", SEATS),
    ],
    align=True,
)
Bargaining: TypeAlias = Any
"""A record of the dtype `BARGAINING`."""


@kernel
def can_pay(p: Position, seat: int, terms: Array, side: int) -> bool:
    """Whether a seat holds its part of `terms`. `side` is 1 for their author, else -1."""
    enough = True
    for resource in range(RESOURCES):
        enough &= p.hand[seat, resource] + side * terms[resource] >= 0
    return enough


@kernel
def mark_offers(p: Position, talks: Talks, mask: Array) -> None:
    """Sets the offers that the mover may make, when none is open."""
    if p.phase != MAIN or talks.made >= MAX_OFFERS:
        return
    for offer in range(act.OFFERS):
        count, given = act.STANDARD[offer, 0], act.STANDARD[offer, 1]
        mask[act.OFFER + offer] = (p.hand[p.turn, given] >= count) & (talks.tried >> offer & 1 == 0)
    mask[act.OFFER_DRAFT] = _written(talks.terms)


@kernel
def mark_answers(p: Position, talks: Talks, bargaining: Bargaining, mask: Array) -> None:
    """Sets the only legal moves while an offer is open.

    An opponent who lacks the cards is asked like any other, since skipping them would show that.
    """
    if p.mover != p.turn:
        mask[act.ACCEPT], mask[act.REFUSE] = can_pay(p, p.mover, talks.terms, -1), True
        if len(mask) > act.COUNTER:
            _mark_counters(p, talks, bargaining, mask)
        return
    mask[act.WITHDRAW] = True
    for offset in range(1, p.players):
        seat = (p.turn + offset) % p.players
        counter = bargaining.counters[seat]
        affordable = _written(counter) and can_pay(p, p.turn, counter, -1)
        mask[act.DEAL + offset - 1] = talks.accepted[seat] != 0 or affordable


@kernel
def _mark_counters(p: Position, talks: Talks, bargaining: Bargaining, mask: Array) -> None:
    """A standard counter-offer gives a resource that was asked for, or asks for one offered."""
    accepting = standard_number(talks.terms, -1)
    for number in range(len(act.STANDARD)):
        count, given, _, asked = act.STANDARD[number]
        related = talks.terms[given] > 0 or talks.terms[asked] < 0
        held = p.hand[p.mover, given] >= count
        mask[act.COUNTER + number] = related and held and number != accepting
    mask[act.COUNTER_DRAFT] = _written(bargaining.draft)


@kernel
def _written(terms: Array) -> bool:
    written = False
    for resource in range(RESOURCES):
        written |= terms[resource] != 0
    return written


@kernel
def standard_number(terms: Array, side: int) -> int:
    """The row of `act.TERMS` that equals `side * terms`, or else the number of rows."""
    for number in range(len(act.TERMS)):
        equal = True
        for resource in range(RESOURCES):
            equal &= act.TERMS[number, resource] == side * terms[resource]
        if equal:
            return number
    return len(act.TERMS)


@kernel
def negotiate(p: Position, talks: Talks, bargaining: Bargaining, action: int) -> None:
    """Follows a legal action of any kind."""
    kind = act.KIND[action]
    target = action - kind
    if kind == act.END_TURN:
        zero(talks)
    elif kind == act.OFFER or kind == act.OFFER_DRAFT:
        if kind == act.OFFER:
            talks.tried |= 1 << target
            for resource in range(RESOURCES):
                talks.terms[resource] = act.TERMS[target, resource]
        talks.open, talks.made = True, talks.made + 1
        _ask_next(p, talks, bargaining)
    elif talks.open and p.mover != p.turn:
        _answer(p, talks, bargaining, action)
        _ask_next(p, talks, bargaining)
    elif talks.open:
        for seat in range(p.players):
            bargaining.answered[p.turn] += _written(bargaining.counters[seat])
        if kind == act.DEAL:
            _deal(p, talks, bargaining, (p.turn + 1 + target) % p.players)
        _close(talks, bargaining)
    else:  # any other move discards a draft
        _close(talks, bargaining)


@kernel
def _answer(p: Position, talks: Talks, bargaining: Bargaining, action: int) -> None:
    seat, kind = p.mover, act.KIND[action]
    counter = bargaining.counters[seat]
    for resource in range(RESOURCES):
        if kind == act.COUNTER:
            counter[resource] = act.TERMS[action - kind, resource]
        elif kind == act.COUNTER_DRAFT:
            counter[resource] = bargaining.draft[resource]
        bargaining.draft[resource] = 0
    if act.PROPOSES[action]:
        bargaining.refused[seat, p.turn] |= 1 << standard_number(counter, 1)
    bargaining.refused[p.turn, seat] |= 1 << standard_number(talks.terms, 1)  # until it is a deal
    talks.accepted[seat] = kind == act.ACCEPT
    bargaining.answered[seat] += 1
    bargaining.agreed[seat] += kind == act.ACCEPT


@kernel
def _deal(p: Position, talks: Talks, bargaining: Bargaining, chosen: int) -> None:
    author, other, terms = p.turn, chosen, talks.terms[:]
    if not talks.accepted[chosen]:
        author, other, terms = chosen, p.turn, bargaining.counters[chosen]
        bargaining.agreed[p.turn] += 1
    for resource in range(RESOURCES):
        p.hand[author, resource] += terms[resource]
        p.hand[other, resource] -= terms[resource]
    for seat in range(p.players):
        if author == p.turn or seat == other:
            bargaining.refused[author, seat] &= ~(1 << standard_number(terms, 1))
    talks.tried = 0


@kernel
def _ask_next(p: Position, talks: Talks, bargaining: Bargaining) -> None:
    p.mover = (p.mover + 1) % p.players
    wanted = False
    for seat in range(SEATS):
        wanted |= talks.accepted[seat] != 0 or _written(bargaining.counters[seat])
    if p.mover == p.turn and not wanted:
        _close(talks, bargaining)


@kernel
def _close(talks: Talks, bargaining: Bargaining) -> None:
    made, tried = talks.made, talks.tried
    zero(talks)
    talks.made, talks.tried = made, tried
    for seat in range(SEATS):
        for resource in range(RESOURCES):
            bargaining.counters[seat, resource] = 0
