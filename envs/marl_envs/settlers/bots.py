"""The scripted player: it tries each legal move and keeps the one that scores best.

The unit of the score is one pip of production.
"""

import numpy as np

from marl_envs.batch import Array
from marl_envs.compiled import kernel
from marl_envs.settlers import actions as act
from marl_envs.settlers.board import (
    CARD_KINDS,
    CITY,
    KNIGHT,
    MAX_CITIES,
    MAX_ROADS,
    MAX_SETTLEMENTS,
    MIN_LONGEST_ROAD,
    RESOURCES,
    ROAD,
    SAFE_HAND,
    SETTLEMENT,
    WINNING_POINTS,
    pop,
)
from marl_envs.settlers.features.measures import (
    ME,
    blocked,
    foresee,
    novelty,
    port_gain,
    shortfall,
    spots,
)
from marl_envs.settlers.offer_sight import OfferSight, foresee_deal, gain, partner
from marl_envs.settlers.position import (
    STEALING,
    Position,
    can_be_robbed,
    hand_size,
    points,
    public_points,
)
from marl_envs.settlers.records import copy
from marl_envs.settlers.sight import rebuild

WIN, POINT = 1000.0, 10.0
PIP = np.array([0.95, 0.95, 0.85, 1.15, 1.1])  # by resource
NEW_RESOURCE, TRADED_PIP = 2.0, 1.0
SPOT = np.array([0.6, 0.35, 0.2])  # the share of a spot's worth that counts, by roads to go
ROAD_STEP, KNIGHT_PLAYED = 0.5, 4.0
HELD_CARD = np.array([2.0, 2.0, 1.5, 1.8, 0.0, 4.5])  # by kind; the last is one being drawn
FREE_ROAD, RESOURCE_CARD, OVER_SEVEN = 1.2, 0.4, 0.6
GOAL = np.array([1.5, 8.0, 9.0, 2.5])  # by build: what holding its whole cost is worth
PER_MISSING_CARD, PER_TRADE = 0.6, 0.75  # the share of that which is left
OWN_BLOCKED_PIP, OPPONENT_BLOCKED_PIP, OPPONENT_POINT = 0.6, 0.04, 1.0
DEAL_MARGIN, COUNTER_MARGIN, PARTNER_POINT = 0.1, 1.5, 0.02
EMBARGO = 8  # it does not trade with an opponent who shows this many points


@kernel
def choose(sights: Array, offers: Array, masks: Array, scratch: Array, chosen: Array) -> None:
    """Writes the best action for each row. A row with no legal move is left alone."""
    before, after = scratch[0], scratch[1]
    for row in range(len(sights)):
        options = 0
        for action in range(masks.shape[-1]):
            if masks[row, action]:
                options += 1
                chosen[row] = action
        if options < 2:
            continue
        rebuild(sights[row], before)
        best = -np.inf
        for action in range(masks.shape[-1]):
            if masks[row, action]:
                copy(before, after)
                foresee(after, action)
                score = _haggle(after, offers[row], action) if action >= act.ACTIONS else 0.0
                score += _score(after, before.mover) + _score_opponents(after, action)
                if score > best:
                    best, chosen[row] = score, action


@kernel
def _haggle(p: Position, offer: OfferSight, action: int) -> float:
    """Plays a move of the talks as if it ended in a deal, and scores what the partner gets."""
    foresee_deal(p, offer, action)
    if action == act.REFUSE or action == act.WITHDRAW:
        return 0.0
    opponent, cards = partner(p, action), 0
    for resource in range(RESOURCES):
        cards += gain(offer, action, resource)
    shown = public_points(p, opponent) if opponent != ME else 0
    countering = action >= act.COUNTER
    if shown >= EMBARGO or (action == act.ACCEPT and cards < 0) or (countering and cards > 0):
        return -WIN
    return -(COUNTER_MARGIN if countering else DEAL_MARGIN) - PARTNER_POINT * shown


@kernel
def _score(p: Position, me: int) -> float:
    score = WIN if points(p, me) >= WINNING_POINTS else POINT * points(p, me)
    for resource in range(RESOURCES):
        pips = p.production[ME, resource]
        score += pips * (PIP[resource] + TRADED_PIP * (1 / p.rate[ME, resource] - 1 / 4))
        score += NEW_RESOURCE * (pips > 0)
    score -= OWN_BLOCKED_PIP * blocked(p, me)
    for card in range(CARD_KINDS + 1):
        score += HELD_CARD[card] * p.cards[ME, card]
    score += KNIGHT_PLAYED * p.played[ME, KNIGHT]
    score += FREE_ROAD * p.free_roads
    opponents_road = MIN_LONGEST_ROAD - 1
    for seat in range(1, p.players):
        opponents_road = max(opponents_road, p.road_length[seat])
    score += ROAD_STEP * min(p.road_length[ME], opponents_road + 2)
    here, near, far = spots(p, me)
    outlook = 0.0
    for distance, corners in enumerate((here, near, far)):
        outlook = max(outlook, SPOT[distance] * _best_spot(p, corners))
    return float(score + outlook + _score_hand(p, me, here != 0))


@kernel
def _best_spot(p: Position, corners: int) -> float:
    best = 0.0
    while corners:
        corner, corners = pop(corners)
        extras = NEW_RESOURCE * novelty(p, corner) + TRADED_PIP * port_gain(p, corner)
        best = max(best, POINT / 2 + p.pips[corner] + extras)
    return best


@kernel
def _score_hand(p: Position, me: int, has_spot: bool) -> float:
    """Cards are worth a little each, and more as they near the cost of something useful."""
    nearest = 0.0
    for build in range(len(GOAL)):
        if build == ROAD:
            useful = p.roads[ME] < MAX_ROADS and not has_spot
        elif build == SETTLEMENT:
            useful = p.settlements[ME] < MAX_SETTLEMENTS and has_spot
        elif build == CITY:
            useful = p.cities[ME] < MAX_CITIES and p.settlements[ME] > 0
        else:
            useful = p.deck_size > 0
        if useful:
            missing, after_trades = shortfall(p, build)
            share = PER_MISSING_CARD**after_trades * PER_TRADE ** (missing - after_trades)
            nearest = max(nearest, GOAL[build] * share)
    size = hand_size(p, me)
    return nearest + RESOURCE_CARD * size - OVER_SEVEN * max(0, size - SAFE_HAND)


@kernel
def _score_opponents(p: Position, action: int) -> float:
    """Blocking and robbing are worth more against whoever is ahead."""
    score = theft = 0.0
    for seat in range(1, p.players):
        shown = public_points(p, seat)
        score += OPPONENT_BLOCKED_PIP * shown * blocked(p, seat) - OPPONENT_POINT * shown
        if action == act.STEAL + seat - 1 or (p.phase == STEALING and can_be_robbed(p, seat)):
            theft = max(theft, 1 + 0.1 * shown + 0.01 * hand_size(p, seat))
    return score + theft
