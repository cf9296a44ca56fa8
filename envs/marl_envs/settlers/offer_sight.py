"""What a player is shown of the talks, and what they can tell that a deal would bring."""

from typing import Any, TypeAlias

import numpy as np

from marl_envs.batch import Array
from marl_envs.compiled import kernel
from marl_envs.settlers import actions as act
from marl_envs.settlers.board import BANK, MAX_OFFERS, RESOURCES, SEATS
from marl_envs.settlers.position import UNSEEN, Position
from marl_envs.settlers.records import zero
from marl_envs.settlers.sight import Layout, record_of
from marl_envs.settlers.trading import Bargaining, Talks

# What trading adds to the end of an observation, and what counter-offers add after that.
OFFER_LAYOUT: Layout = [
    ("offer_gives", (RESOURCES,), BANK),
    ("offer_asks", (RESOURCES,), BANK),
    ("offer_open", (), 1),
    ("accepted", (SEATS,), 1),
    ("offers_left", (), MAX_OFFERS),
]
COUNTER_LAYOUT: Layout = [
    ("counter_gives", (SEATS, RESOURCES), BANK),
    ("counter_asks", (SEATS, RESOURCES), BANK),
]
OFFER_SIGHT = record_of(OFFER_LAYOUT + COUNTER_LAYOUT)
OfferSight: TypeAlias = Any
"""A record of the dtype `OFFER_SIGHT`."""


@kernel
def show_offer(
    p: Position, talks: Talks, bargaining: Bargaining, viewer: int, seen: OfferSight
) -> None:
    """Writes what `viewer` sees of the talks. A draft is its author's secret."""
    zero(seen)
    seen.offer_open, seen.offers_left = talks.open, MAX_OFFERS - talks.made
    if talks.open or viewer == p.turn:
        for resource in range(RESOURCES):
            seen.offer_gives[resource] = max(0, -talks.terms[resource])
            seen.offer_asks[resource] = max(0, talks.terms[resource])
    for row in range(p.players):
        seat = (viewer + row) % p.players
        seen.accepted[row] = talks.accepted[seat]
        for resource in range(RESOURCES):
            cards = bargaining.counters[seat, resource]
            cards += bargaining.draft[resource] if seat == viewer == p.mover else 0
            seen.counter_gives[row, resource] = max(0, -cards)
            seen.counter_asks[row, resource] = max(0, cards)


@kernel
def gain(seen: OfferSight, action: int, resource: int) -> int:
    """The cards of one resource that the mover gains, if `action` ends in a deal."""
    kind = act.KIND[action]
    if kind == act.OFFER or kind == act.COUNTER:
        return int(act.TERMS[action - kind, resource])
    if kind == act.COUNTER_DRAFT:
        return _net(seen.counter_asks[0], seen.counter_gives[0], resource)
    row = 1 + action - kind
    if kind == act.DEAL and not seen.accepted[row]:
        return _net(seen.counter_gives[row], seen.counter_asks[row], resource)
    terms = _net(seen.offer_asks[:], seen.offer_gives[:], resource)
    if kind == act.ACCEPT:
        return -terms
    return terms if kind == act.DEAL or kind == act.OFFER_DRAFT else 0


@kernel
def _net(got: Array, given: Array, resource: int) -> int:
    return int(np.int64(got[resource]) - np.int64(given[resource]))


@kernel
def partner(p: Position, action: int) -> int:
    """The opponent with whom `action` trades in a rebuilt position, or 0 if it names none."""
    if act.KIND[action] == act.DEAL:
        return 1 + action - act.DEAL
    return int(p.turn) if action == act.ACCEPT or action >= act.COUNTER else 0


@kernel
def foresee_deal(p: Position, seen: OfferSight, action: int) -> None:
    """Changes a rebuilt position as if `action` ended in a deal."""
    opponent = partner(p, action)
    for resource in range(RESOURCES):
        cards = gain(seen, action, resource)
        p.hand[0, resource] += cards
        p.hand[opponent, UNSEEN] -= cards if opponent else 0
