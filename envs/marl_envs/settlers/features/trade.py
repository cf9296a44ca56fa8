"""The features of a deal: its terms, its chance of being agreed, and what the partner gains.

They are zero for every move that neither proposes a deal nor agrees to one.
"""

from typing import Any, TypeAlias

import numpy as np

from marl_envs.compiled import kernel
from marl_envs.settlers import actions as act
from marl_envs.settlers.board import MAX_OFFERS, RESOURCES, SETTLEMENT, WINNING_POINTS
from marl_envs.settlers.features.basic import BUILDS, OPPONENTS
from marl_envs.settlers.features.building_plans import Plans, soon
from marl_envs.settlers.features.hidden_cards import Beliefs, in_stock
from marl_envs.settlers.features.measures import ME
from marl_envs.settlers.offer_sight import OfferSight, gain, partner
from marl_envs.settlers.position import Position, hand_size, points, public_points
from marl_envs.settlers.records import copy
from marl_envs.settlers.trading import Bargaining

TRADE = np.dtype(
    [
        # The move
        ("offering", "f4"),
        ("countering", "f4"),
        ("accepting", "f4"),
        ("dealing", "f4"),
        ("gives", "f4", RESOURCES),
        ("gets", "f4", RESOURCES),
        ("refused_before", "f4"),  # by all who would be asked, at any time in this game
        ("feeds_leader", "f4"),  # the partner shows all but one of the points that win
        # The talks so far
        ("offers_made", "f4"),
        ("could_accept", "f4"),
        ("cards_offered", "f4"),  # less those asked for
        ("gives_what_was_asked", "f4"),
        ("gets_what_was_offered", "f4"),
        ("others_accepted", "f4"),
        ("others_to_answer", "f4"),
        ("points", "f4"),
        ("round", "f4"),
        # The partner; or for an offer each opponent, the likeliest to hold the cards first
        ("seated", "f4", OPPONENTS),
        ("stock", "f4", OPPONENTS),  # the fraction of what is asked that they seem to hold
        ("spare", "f4", OPPONENTS),  # what they would have left of it
        ("produces_asked", "f4", OPPONENTS),
        ("rate_of_asked", "f4", OPPONENTS),  # 0 for 4:1, 1 for 2:1
        ("holds_given", "f4", OPPONENTS),
        ("produces_given", "f4", OPPONENTS),
        ("soon", "f4", (OPPONENTS, BUILDS)),  # each build, after the deal
        ("sooner", "f4", (OPPONENTS, BUILDS)),  # than without it
        ("threat", "f4", OPPONENTS),
        ("nearly_won", "f4", OPPONENTS),  # rises from seven public points on
        ("hand_size", "f4", OPPONENTS),
        ("willingness", "f4", OPPONENTS),  # how often they have agreed, in this game
    ]
)
TRADES = TRADE.itemsize // 4

Trade: TypeAlias = Any
"""The end of a row of features, as a record of the dtype `TRADE`."""

PRIOR_AGREED, PRIOR_ANSWERED = 1, 5  # what `willingness` starts from


@kernel
def describe_terms(
    p: Position, offer: OfferSight, bargaining: Bargaining, mover: int, action: int, t: Trade
) -> None:
    """`p` is the rebuilt position before the move, and `mover` is the true seat of `ME`."""
    kind, other = act.KIND[action], partner(p, action)
    t.offering, t.countering = act.PROPOSES[action] and p.turn == ME, action >= act.COUNTER
    t.accepting, t.dealing = kind == act.ACCEPT, kind == act.DEAL
    t.could_accept = p.turn != ME
    for resource in range(RESOURCES):
        cards, answer = gain(offer, action, resource), gain(offer, act.ACCEPT, resource)
        t.gives[resource], t.gets[resource] = max(0, -cards) / 2, max(0, cards) / 2
        t.cards_offered += answer if p.turn != ME else 0
        t.gives_what_was_asked += p.turn != ME and answer < 0 and cards < 0
        t.gets_what_was_offered += p.turn != ME and answer > 0 and cards > 0
        if p.hand[ME, resource] + answer < 0:
            t.could_accept = 0
    if kind == act.OFFER or kind == act.COUNTER:
        refused = 1
        for seat in range(1, p.players):
            if other in (ME, seat):
                refused &= bargaining.refused[mover, (mover + seat) % p.players] >> (action - kind)
        t.refused_before = refused
    t.feeds_leader = other != ME and public_points(p, other) >= WINNING_POINTS - 1
    t.offers_made = 1 - offer.offers_left / MAX_OFFERS
    for seat in range(1, p.players):
        t.others_accepted += offer.accepted[seat] / 2
    t.others_to_answer = (p.turn - 1) % p.players / OPPONENTS
    t.points, t.round = points(p, ME) / 8, min(p.turns // p.players, 40) / 20


@kernel
def describe_partners(
    p: Position,
    offer: OfferSight,
    bargaining: Bargaining,
    mover: int,
    action: int,
    known: tuple[Beliefs, Plans, Beliefs],
    t: Trade,
) -> None:
    """`known` holds the beliefs and the plans before the move, and room for more beliefs."""
    beliefs, plans, supposed = known
    named = partner(p, action)
    copy(beliefs, supposed)
    for seat in range(1, p.players):
        if named not in (ME, seat):
            continue
        stock, rank = in_stock(seat, offer, action, beliefs), 0
        for other in range(1, p.players if named == ME else 0):
            rank += (in_stock(other, offer, action, beliefs), other) > (stock, seat)
        t.seated[rank], t.stock[rank], t.threat[rank] = 1, stock, beliefs.threat[seat]
        t.nearly_won[rank] = max(0, public_points(p, seat) - 6) / 3
        t.hand_size[rank] = min(hand_size(p, seat), 15) / 10
        true_seat = (mover + seat) % p.players
        agreed, answered = bargaining.agreed[true_seat], bargaining.answered[true_seat]
        t.willingness[rank] = (agreed + PRIOR_AGREED) / (answered + PRIOR_ANSWERED)
        _describe_gain(p, seat, offer, action, plans, supposed, rank, t)


@kernel
def _describe_gain(
    p: Position,
    seat: int,
    offer: OfferSight,
    action: int,
    plans: Plans,
    supposed: Beliefs,
    rank: int,
    t: Trade,
) -> None:
    """What the deal does for a seat, supposing that it holds the cards."""
    hand = supposed.hands[seat]
    for resource in range(RESOURCES):
        cards, pips = gain(offer, action, resource), p.production[seat, resource]
        hand[resource] = max(hand[resource], cards)
        if cards > 0:
            t.spare[rank] += min(hand[resource] - cards, 6) / 3
            t.produces_asked[rank] += pips / 10
            t.rate_of_asked[rank] += (4 - p.rate[seat, resource]) / 2
        elif cards < 0:
            t.holds_given[rank] += min(hand[resource], 6) / 3
            t.produces_given[rank] += pips / 10
    for build in range(BUILDS):
        roads = plans.opponent_roads[seat] if build == SETTLEMENT else 0
        t.sooner[rank, build] = -soon(p, seat, supposed.hands, build, roads)
    for resource in range(RESOURCES):
        hand[resource] -= gain(offer, action, resource)
    for build in range(BUILDS):
        roads = plans.opponent_roads[seat] if build == SETTLEMENT else 0
        t.soon[rank, build] = soon(p, seat, supposed.hands, build, roads)
        t.sooner[rank, build] += t.soon[rank, build]
