"""What the mover expects of the cards that they cannot see, and what their own hand can win."""

from typing import Any, TypeAlias

import numpy as np

from marl_envs.compiled import kernel
from marl_envs.settlers import actions as act
from marl_envs.settlers import board
from marl_envs.settlers.board import CITY, COSTS, KNIGHT, RESOURCES, ROAD, SEATS, SETTLEMENT
from marl_envs.settlers.features.building_plans import FAR, PLANNED, Plans
from marl_envs.settlers.features.measures import ME, total_production
from marl_envs.settlers.ledger import Ledger
from marl_envs.settlers.position import (
    SETUP_ROAD,
    STEALING,
    UNSEEN,
    Position,
    can_be_robbed,
    hand_size,
    public_points,
)
from marl_envs.settlers.records import zero
from marl_envs.settlers.trading import OfferSight, gain, partner

BELIEFS = np.dtype(
    [
        # By seat, counting from the mover
        ("hands", "f4", (SEATS, RESOURCES)),
        ("hidden_points", "f4", SEATS),
        ("hidden_knights", "f4", SEATS),
        ("threat", "f4", SEATS),  # each opponent's share, by points and production
        # What a move may bring
        ("loot", "f4", RESOURCES),
        ("take", "f4"),  # by a monopoly
        ("stock", "f4"),  # of an offer: the share of what it asks that some opponent holds
    ]
)
Beliefs: TypeAlias = Any
"""A record of the dtype `BELIEFS`."""

WITHHELD = 0.25  # the chance that a player sits on a card which could be played


@kernel
def form_beliefs(p: Position, ledger: Ledger, viewer: int, beliefs: Beliefs) -> None:
    """Reads the page of the ledger that belongs to `viewer`, whose rebuilt position `p` is."""
    zero(beliefs)
    unseen, knights = p.deck_size + 1e-6, board.CARD_COUNTS[KNIGHT] - p.cards[ME, KNIGHT]
    for seat in range(p.players):
        unseen, knights = unseen + p.cards[seat, UNSEEN], knights - p.played[seat, KNIGHT]
    chance = (board.CARD_COUNTS[board.VICTORY_POINT] - p.cards[ME, board.VICTORY_POINT]) / unseen
    if_withheld = chance / (chance + WITHHELD * (1 - chance))
    total = 0.0
    for seat in range(1, p.players):
        opponent = (viewer + seat) % p.players
        for resource in range(RESOURCES):
            held = (
                ledger.known[viewer, opponent, resource] + ledger.guess[viewer, opponent, resource]
            )
            beliefs.hands[seat, resource] = held
        cards, withheld = p.cards[seat, UNSEEN], ledger.withheld[opponent]
        hidden = withheld * if_withheld + (cards - withheld) * chance
        beliefs.hidden_points[seat] = hidden
        beliefs.hidden_knights[seat] = (cards - hidden) * knights / (unseen * (1 - chance) + 1e-6)
        strength = public_points(p, seat) + hidden + total_production(p, seat) / 8
        beliefs.threat[seat] = np.exp(0.6 * strength)
        total += beliefs.threat[seat]
    for seat in range(1, p.players):
        beliefs.threat[seat] /= total


@kernel
def victim_of(p: Position, action: int, beliefs: Beliefs) -> int:
    """Whom a move robs, or the greatest threat among those it could. `ME` stands for nobody."""
    victim = 1 + action - act.STEAL if act.KIND[action] == act.STEAL else ME
    for seat in range(1, p.players if p.phase == STEALING else 0):
        if can_be_robbed(p, seat) and beliefs.threat[seat] > beliefs.threat[victim]:
            victim = seat
    return victim


@kernel
def expect_cards(
    before: Position, p: Position, offer: OfferSight, action: int, beliefs: Beliefs
) -> None:
    """Brings the hands up to the position `p`, with what `action` may be expected to bring.

    Two moves are taken to bring nothing, and so look like gifts: an offer for cards that nobody
    seems to hold, and accepting fewer cards than are given. No standard offer is lopsided in that
    way, so self-play never teaches a learner what it costs to feed an opponent.
    """
    kind, victim, opponent = act.KIND[action], victim_of(p, action, beliefs), partner(p, action)
    in_vain = kind == act.ACCEPT and hand_size(p, before.mover) < hand_size(before, before.mover)
    if kind == act.OFFER or kind == act.OFFER_DRAFT:
        beliefs.stock = _in_stock(p, offer, action, beliefs)
        in_vain = beliefs.stock < 0.5
    for resource in range(RESOURCES):
        if in_vain:
            p.hand[ME, resource] = min(p.hand[ME, resource], before.hand[ME, resource])
        if victim != ME:
            beliefs.loot[resource] = beliefs.hands[victim, resource] / p.hand[victim, UNSEEN]
        if opponent != ME:
            left = beliefs.hands[opponent, resource] - gain(offer, action, resource)
            beliefs.hands[opponent, resource] = max(0, left)
        beliefs.hands[ME, resource] = p.hand[ME, resource] + beliefs.loot[resource]
    if kind == act.PLAY_MONOPOLY:
        resource = action - kind
        for seat in range(1, p.players):
            beliefs.take += beliefs.hands[seat, resource]
            beliefs.hands[seat, resource] = 0
        beliefs.hands[ME, resource] = before.hand[ME, resource] + beliefs.take


@kernel
def _in_stock(p: Position, offer: OfferSight, action: int, beliefs: Beliefs) -> float:
    best = 0.0
    for seat in range(1, p.players):
        share = 1.0
        for resource in range(RESOURCES):
            asked = gain(offer, action, resource)
            if asked > 0:
                share = min(share, beliefs.hands[seat, resource] / asked)
        best = max(best, share)
    return best


@kernel
def points_in_reach(p: Position, beliefs: Beliefs, plans: Plans) -> int:
    """The most points that the mover's hand buys in one turn, with one development card."""
    if p.phase <= SETUP_ROAD:
        return 0
    best = _points_for_sale(p, beliefs, plans, p.free_roads, 0)
    if p.turn == ME and p.card_played:
        return best
    plain = best
    for card in range(board.MONOPOLY):
        if p.cards[ME, card] <= p.new_cards[card]:
            continue
        if card == KNIGHT:
            holder = p.largest_army
            record = board.MIN_LARGEST_ARMY - 1 if holder < 0 else p.played[holder, KNIGHT]
            best = max(best, plain + 2 * (holder != ME and p.played[ME, KNIGHT] >= record))
        else:
            roads, cards = 2 * (card == board.ROAD_BUILDING), 2 * (card == board.YEAR_OF_PLENTY)
            best = max(best, _points_for_sale(p, beliefs, plans, roads, cards))
    return best


@kernel
def _points_for_sale(
    p: Position, beliefs: Beliefs, plans: Plans, free_roads: int, free_cards: int
) -> int:
    """Tries each mix of the longest road, the planned settlements and cities."""
    best = 0
    for award in range(1 + (plans.award_roads < FAR)):
        roads = award * plans.award_roads
        for settlements in range(min(PLANNED, board.MAX_SETTLEMENTS - p.settlements[ME]) + 1):
            if settlements:
                roads += plans.spot_roads[settlements - 1]
                if plans.spot[settlements - 1] == board.NOBODY:
                    break
            most = min(board.MAX_CITIES - p.cities[ME], p.settlements[ME] + settlements)
            paid, cities = max(0, roads - free_roads), 0
            while cities <= most and _lacks(p, beliefs, paid, settlements, cities) <= free_cards:
                cities += 1
            if cities == 0 or p.roads[ME] + roads > board.MAX_ROADS:
                break
            best = max(best, 2 * award + settlements + cities - 1)
    return best


@kernel
def _lacks(p: Position, beliefs: Beliefs, roads: int, settlements: int, cities: int) -> int:
    """The cards that the mover lacks for some pieces, after trading all that is spare."""
    lacking = 0
    for resource in range(RESOURCES):
        cost = roads * COSTS[ROAD, resource] + settlements * COSTS[SETTLEMENT, resource]
        spare = int(beliefs.hands[ME, resource] + 0.01) - cost - cities * COSTS[CITY, resource]
        lacking -= spare // p.rate[ME, resource] if spare >= p.rate[ME, resource] else min(spare, 0)
    return lacking
