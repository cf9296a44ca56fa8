"""The extra afterstate features: counted cards, plans for the island, and more of each opponent.

They follow the basic features in each row, so a policy that knows only those can sit at the same
table. They are worked out from the mover's observation and the mover's own page of the ledger.
"""

from typing import Any, TypeAlias

import numpy as np

from marl_envs.batch import Array
from marl_envs.compiled import kernel
from marl_envs.settlers import actions as act
from marl_envs.settlers import board
from marl_envs.settlers.board import CARD, CITY, NOBODY, RESOURCES, SETTLEMENT, pop
from marl_envs.settlers.features import basic
from marl_envs.settlers.features.basic import BUILDS, OPPONENTS
from marl_envs.settlers.features.building_plans import (
    FAR,
    PLANNED,
    Plans,
    extend_trail,
    foresee_setup,
    plan_settlement,
    roads_to_award,
    soon,
    survey_opponent,
)
from marl_envs.settlers.features.hidden_cards import (
    Beliefs,
    victim_of,
)
from marl_envs.settlers.features.measures import (
    ME,
    blocked,
    port_gain,
    spots,
    total_production,
)
from marl_envs.settlers.features.points_in_reach import points_in_reach
from marl_envs.settlers.offer_sight import OfferSight, gain, partner
from marl_envs.settlers.position import (
    ROLLING,
    SETUP_ROAD,
    Position,
    hand_size,
    points,
    public_points,
)
from marl_envs.settlers.records import copy, zero

EXTRA = np.dtype(
    [
        ("few_players", "f4", 2),  # two, three
        # The mover's next two settlements. In the set-up, the first is the one still to place
        ("plan_yields", "f4", (PLANNED, RESOURCES)),
        ("plan_nearness", "f4", PLANNED),
        ("plan_lead", "f4", PLANNED),  # how many more roads the nearest opponent needs
        ("plan_port", "f4", PLANNED),
        ("plan_build_rate", "f4", BUILDS),  # once the first is built
        ("safe_spots", "f4"),  # those that the mover is nearer to than any opponent
        ("safe_pips", "f4"),
        ("exposure", "f4"),  # the most that the robber could block
        # The awards
        ("trail_gain", "f4", FAR - 1),  # from one, two and three more roads
        ("road_award_nearness", "f4"),
        ("trail_lead", "f4"),  # over the best opponent's, if both built two more roads
        ("road_award_danger", "f4"),
        ("army_lead", "f4"),  # with the knights in hand, and those that opponents may hold
        # The hand
        ("soon", "f4", BUILDS + 1),  # each build, then the planned settlement with its roads
        ("points_in_reach", "f4"),  # this turn, or on the next if this one is over
        ("win_in_reach", "f4"),
        ("win_next_turn", "f4"),
        ("over_seven", "f4"),
        ("idle_knight", "f4"),  # the turn ends under the robber, with a knight in hand
        ("card_before_roll", "f4"),
        # Counted cards
        ("opponents_hold", "f4", RESOURCES),
        ("counted_take", "f4"),
        ("monopoly_in_hand", "f4"),  # the most that one would take now
        ("loot", "f4", RESOURCES),  # the chance that a theft brings each
        # The opponents together, each weighted by their threat
        ("expected_lead", "f4"),
        ("top_opponent", "f4"),
        ("threat_blocked", "f4"),
        ("threat_robbed", "f4"),
        ("threat_soon", "f4"),
        ("threat_spot", "f4"),
        # The opponents, strongest first
        ("opponent_threat", "f4", OPPONENTS),
        ("opponent_hidden_points", "f4", OPPONENTS),
        ("opponent_waits", "f4", OPPONENTS),  # turns before theirs
        ("opponent_soon", "f4", (OPPONENTS, 3)),  # a settlement, a city, a card
        ("opponent_spot", "f4", OPPONENTS),
        ("opponent_settlements", "f4", OPPONENTS),
        ("opponent_awards", "f4", (OPPONENTS, 2)),
        # Trade between players. Without it these are zero
        ("offers_left", "f4"),
        ("offering", "f4"),
        ("offer_stock", "f4"),  # the share of what is asked that some opponent seems to hold
        ("accepting", "f4"),
        ("cards_gained", "f4"),
        ("partner_threat", "f4"),
    ]
)
EXTRAS = EXTRA.itemsize // 4

Extras: TypeAlias = Any
"""The end of a row of features, as a record of the dtype `EXTRA`."""


@kernel
def describe_island(
    p: Position,
    me: int,
    planned: Position,
    beliefs: Beliefs,
    ranks: Array,
    plans: Plans,
    x: Extras,
) -> None:
    """The features that depend only on what is built. `planned` is room for a position."""
    zero(x)
    zero(plans)
    x.few_players[0], x.few_players[1] = p.players == 2, p.players == 3
    for seat in range(1, p.players):
        x.opponent_spot[ranks[seat]] = survey_opponent(p, seat, plans) / 15
        x.threat_spot += beliefs.threat[seat] * x.opponent_spot[ranks[seat]]
        x.opponent_settlements[ranks[seat]] = p.settlements[seat] / board.MAX_SETTLEMENTS
    copy(p, planned)
    first = foresee_setup(planned, plans)
    contested = 0
    for roads, corners in enumerate(spots(p, me)):
        contested |= plans.opponent_reach[roads]
        corners &= ~contested & ~planned.crowded
        while corners:
            corner, corners = pop(corners)
            x.safe_spots += 0.7**roads / 3
            x.safe_pips += 0.7**roads * p.pips[corner] / 20
    for index in range(PLANNED):
        if index >= first:
            plan_settlement(planned, plans, index)
        _describe_plan(p, plans, index, x)
        for build in range(BUILDS if index == 0 else 0):
            x.plan_build_rate[build] = basic.build_rate(planned, build) / 6
    for tile in range(board.TILES):
        corners, pips = board.TILE_SET[tile] & p.built[ME], 0
        while corners:
            corner, corners = pop(corners)
            pips += p.building[corner] * board.PIPS[p.number[tile]]
        x.exposure = max(x.exposure, pips / 15)
    if p.phase > SETUP_ROAD:
        _describe_road_race(p, me, plans, x)


@kernel
def _describe_plan(p: Position, plans: Plans, index: int, x: Extras) -> None:
    corner, roads = plans.spot[index], plans.spot_roads[index]
    if corner == NOBODY:
        return
    for resource in range(RESOURCES):
        x.plan_yields[index, resource] = p.yields[corner, resource] / 5
    opponents_roads = 0
    while opponents_roads < FAR - 1 and not plans.opponent_reach[opponents_roads] >> corner & 1:
        opponents_roads += 1
    x.plan_nearness[index], x.plan_lead[index] = 1 - roads / FAR, (opponents_roads - roads) / 3
    x.plan_port[index] = port_gain(p, corner) / 3


@kernel
def _describe_road_race(p: Position, me: int, plans: Plans, x: Extras) -> None:
    challenger = 1
    for seat in range(2, p.players):
        challenger = seat if p.road_length[seat] > p.road_length[challenger] else challenger
    extend_trail(p, challenger, plans)
    theirs = plans.trail[2]
    if p.longest_road == ME:
        x.road_award_danger = 1 - roads_to_award(p, challenger, plans) / FAR
    extend_trail(p, me, plans)
    for roads in range(1, FAR):
        x.trail_gain[roads - 1] = (plans.trail[roads] - p.road_length[ME]) / 4
    x.trail_lead = max(-5, min(5, plans.trail[2] - theirs)) / 4
    plans.award_roads = FAR if p.longest_road == ME else roads_to_award(p, me, plans)
    x.road_award_nearness = 1 - plans.award_roads / FAR


@kernel
def describe_opponents(
    p: Position, beliefs: Beliefs, ranks: Array, plans: Plans, x: Extras
) -> None:
    """The features that depend on the opponents' hands."""
    x.threat_soon = 0
    for seat in range(1, p.players):
        settlement = soon(p, seat, beliefs.hands, SETTLEMENT, plans.opponent_roads[seat])
        settlement *= p.settlements[seat] < board.MAX_SETTLEMENTS
        city = soon(p, seat, beliefs.hands, CITY, 0) * (p.settlements[seat] > 0)
        x.opponent_soon[ranks[seat], 0], x.opponent_soon[ranks[seat], 1] = settlement, city
        x.opponent_soon[ranks[seat], 2] = soon(p, seat, beliefs.hands, CARD, 0)
        x.threat_soon += beliefs.threat[seat] * max(settlement, city)
    for resource in range(RESOURCES):
        x.opponents_hold[resource] = 0
        for seat in range(1, p.players):
            x.opponents_hold[resource] += beliefs.hands[seat, resource] / 6


@kernel
def describe_hand(p: Position, me: int, beliefs: Beliefs, plans: Plans, x: Extras) -> None:
    my_turn, knights = p.turn == ME, p.cards[ME, board.KNIGHT]
    for build in range(BUILDS):
        x.soon[build] = soon(p, me, beliefs.hands, build, 0)
    x.soon[BUILDS] = soon(p, me, beliefs.hands, SETTLEMENT, plans.spot_roads[0])
    more = points_in_reach(p, beliefs.hands, plans)
    wins = points(p, me) + more >= board.WINNING_POINTS
    x.points_in_reach = more / 2
    x.win_in_reach, x.win_next_turn = wins and my_turn, wins and not my_turn
    x.over_seven = hand_size(p, me) > board.SAFE_HAND
    x.idle_knight = blocked(p, me) / 8 if knights and not my_turn else 0
    x.card_before_roll = my_turn and p.card_played and p.phase == ROLLING
    x.monopoly_in_hand = 0
    for resource in range(RESOURCES if p.cards[ME, board.MONOPOLY] else 0):
        x.monopoly_in_hand = max(x.monopoly_in_hand, x.opponents_hold[resource])


@kernel
def describe_threats(p: Position, me: int, beliefs: Beliefs, ranks: Array, x: Extras) -> None:
    top = army = x.threat_blocked = 0.0
    for seat in range(1, p.players):
        rank, hidden = ranks[seat], beliefs.hidden_points[seat]
        x.opponent_threat[rank], x.opponent_hidden_points[rank] = beliefs.threat[seat], hidden / 2
        x.opponent_waits[rank] = (seat - p.turn + p.players * (seat < p.turn)) / 3
        x.opponent_awards[rank, 0] = p.longest_road == seat
        x.opponent_awards[rank, 1] = p.largest_army == seat
        x.threat_blocked += (
            4 * beliefs.threat[seat] * blocked(p, seat) / (total_production(p, seat) + 5)
        )
        top = max(top, public_points(p, seat) + hidden)
        army = max(army, p.played[seat, board.KNIGHT] + beliefs.hidden_knights[seat])
    x.expected_lead, x.top_opponent = (points(p, me) - top) / 5, max(0, top - 6) / 3
    lead = p.played[ME, board.KNIGHT] + p.cards[ME, board.KNIGHT] - army
    x.army_lead = max(-3, min(3, lead)) / 3


@kernel
def describe_pending(
    p: Position, offer: OfferSight, action: int, beliefs: Beliefs, x: Extras
) -> None:
    """What the move has set in motion."""
    victim = victim_of(p, action, beliefs)
    x.counted_take, x.threat_robbed = min(beliefs.take, 15) / 5, beliefs.threat[victim]
    x.cards_gained = 0
    for resource in range(RESOURCES):
        x.loot[resource] = beliefs.loot[resource]
        x.cards_gained += gain(offer, action, resource)
    x.offering, x.accepting = act.PROPOSES[action], action == act.ACCEPT
    x.offers_left = (offer.offers_left - x.offering) / board.MAX_OFFERS * (p.turn == ME)
    x.offer_stock, x.partner_threat = beliefs.stock, beliefs.threat[partner(p, action)]
