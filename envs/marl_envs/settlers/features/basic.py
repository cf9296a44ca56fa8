"""The basic features of the position after a move, scaled to be about 0 to 1.

They are worked out from the mover's observation alone. Production is in pips, the number of
rolls out of 36 that pay.
"""

from typing import Any, TypeAlias

import numpy as np

from marl_envs.batch import Array
from marl_envs.compiled import kernel
from marl_envs.settlers import actions as act
from marl_envs.settlers.board import (
    CARD,
    CARD_COUNTS,
    CARD_KINDS,
    CITY,
    COSTS,
    DECK,
    KNIGHT,
    MAX_CITIES,
    MAX_ROADS,
    MAX_SETTLEMENTS,
    MIN_LARGEST_ARMY,
    MIN_LONGEST_ROAD,
    PIPS,
    RESOURCES,
    ROAD,
    SAFE_HAND,
    SEATS,
    SETTLEMENT,
    TILE_SET,
    TILES,
    VICTORY_POINT,
    WINNING_POINTS,
    pop,
)
from marl_envs.settlers.features.measures import (
    ME,
    blocked,
    expected_monopoly,
    novelty,
    port_gain,
    shortfall,
    spots,
    total_production,
)
from marl_envs.settlers.position import (
    ROBBING,
    SETUP_ROAD,
    STEALING,
    UNSEEN,
    Position,
    can_be_robbed,
    card_count,
    hand_size,
    points,
    public_points,
)
from marl_envs.settlers.records import zero

BUILDS, OPPONENTS, REACH = len(COSTS), SEATS - 1, 3

FEATURE = np.dtype(
    [
        # The score
        ("points", "f4"),
        ("nearly_won", "f4"),  # rises from seven points on
        ("won", "f4"),
        ("lead", "f4"),
        ("round", "f4"),
        # Production
        ("production", "f4", RESOURCES),
        ("unblocked_production", "f4", RESOURCES),
        ("total_production", "f4"),
        ("blocked", "f4"),
        ("diversity", "f4"),
        ("paying_rolls", "f4"),
        ("trade_rate", "f4", RESOURCES),  # 0 for 4:1, 1 for 2:1
        ("traded_production", "f4"),
        ("build_rate", "f4", BUILDS),  # how often production pays for each build
        # Room to grow; by distance in roads, the best spot and how many there are
        ("spots", "f4", REACH),
        ("spot_pips", "f4", REACH),
        ("spot_novelty", "f4", REACH),
        ("spot_port", "f4", REACH),
        ("spot_contested", "f4", REACH),
        ("city_pips", "f4"),
        ("settlements", "f4"),
        ("cities", "f4"),
        ("roads", "f4"),
        ("has_room", "f4", BUILDS),  # a piece is left, and a place for it
        # The hand
        ("hand", "f4", RESOURCES),
        ("hand_size", "f4"),
        ("at_risk", "f4"),  # what a 7 would cost once the turn is over
        ("missing", "f4", BUILDS),
        ("missing_after_trades", "f4", BUILDS),
        ("within_reach", "f4", BUILDS),  # can be built this turn, if need be by trading
        # The awards and development cards
        ("road_length", "f4"),
        ("road_gap", "f4"),
        ("longest_road", "f4"),
        ("knights", "f4"),
        ("army_gap", "f4"),
        ("largest_army", "f4"),
        ("cards", "f4", CARD_KINDS),
        ("playable_card", "f4"),
        ("deck_size", "f4"),
        # What is pending
        ("setting_up", "f4"),
        ("turn_over", "f4"),
        ("yet_to_roll", "f4"),
        ("rolling", "f4"),
        ("robber_to_move", "f4"),
        ("discards", "f4"),
        ("free_roads", "f4"),
        ("drawing_card", "f4"),
        ("drawing_point", "f4"),  # the chance of it
        ("monopoly_take", "f4"),
        ("stealing", "f4"),
        ("victim_hand", "f4"),
        ("victim_points", "f4"),
        # What the move earns under `build_reward`
        ("built_pips", "f4"),
        ("built_other", "f4"),
        # The opponents, strongest first
        ("opponent_points", "f4", OPPONENTS),
        ("opponent_production", "f4", OPPONENTS),
        ("opponent_blocked", "f4", OPPONENTS),
        ("opponent_hand", "f4", OPPONENTS),
        ("opponent_cards", "f4", OPPONENTS),
        ("opponent_road_length", "f4", OPPONENTS),
        ("opponent_knights", "f4", OPPONENTS),
        ("opponent_spots", "f4", OPPONENTS),
    ]
)
FEATURES = FEATURE.itemsize // 4

Features: TypeAlias = Any
"""A row of afterstate features, as a record of the dtype `FEATURE`."""


@kernel
def rank_opponents(p: Position, ranks: Array) -> None:
    """Orders the opponents by points, then production, so that where they sit does not matter."""
    for seat in range(1, p.players):
        ranks[seat] = 0
        strength = public_points(p, seat), total_production(p, seat)
        for other in range(1, seat):
            weaker = (public_points(p, other), total_production(p, other)) < strength
            ranks[other if weaker else seat] += 1


@kernel
def describe_pieces(p: Position, me: int, ranks: Array, f: Features) -> None:
    """The features that depend only on what is built."""
    zero(f)  # for the opponents that a smaller game lacks
    _describe_production(p, f)
    opponents_reach, opponents_road = 0, MIN_LONGEST_ROAD - 1
    for seat in range(1, p.players):
        here, near, _ = spots(p, seat)
        opponents_reach |= here | near
        opponents_road = max(opponents_road, p.road_length[seat])
        f.opponent_spots[ranks[seat]] = 0.5 * (here != 0) + 0.5 * (here | near != 0)
        f.opponent_production[ranks[seat]] = total_production(p, seat) / 40
        f.opponent_road_length[ranks[seat]] = p.road_length[seat] / 10
    for distance, corners in enumerate(spots(p, me)):
        _describe_spots(p, corners, corners & opponents_reach, distance, f)
    corners, best = p.built[ME], 0
    while corners:
        corner, corners = pop(corners)
        best = max(best, p.pips[corner] if p.building[corner] == SETTLEMENT else 0)
    f.city_pips = best / 12
    f.settlements, f.cities = p.settlements[ME] / MAX_SETTLEMENTS, p.cities[ME] / MAX_CITIES
    f.roads = p.roads[ME] / MAX_ROADS
    f.has_room[ROAD] = p.roads[ME] < MAX_ROADS
    f.has_room[SETTLEMENT] = p.settlements[ME] < MAX_SETTLEMENTS and f.spots[0] > 0
    f.has_room[CITY] = p.cities[ME] < MAX_CITIES and p.settlements[ME] > 0
    f.road_length, f.longest_road = p.road_length[ME] / 10, p.longest_road == ME
    f.road_gap = max(-4, min(4, p.road_length[ME] - opponents_road)) / 4


@kernel
def _describe_production(p: Position, f: Features) -> None:
    total = kinds = traded = 0.0
    for resource in range(RESOURCES):
        pips = p.production[ME, resource]
        f.production[resource], f.trade_rate[resource] = pips / 10, (4 - p.rate[ME, resource]) / 2
        total += pips
        kinds += min(pips, 3) / 3
        traded += pips / p.rate[ME, resource]
    f.total_production, f.diversity, f.traded_production = total / 30, kinds / 5, traded / 10
    numbers = rolls = 0
    for tile in range(TILES):
        numbers |= (TILE_SET[tile] & p.built[ME] != 0) << p.number[tile]
    for number in range(len(PIPS)):
        rolls += PIPS[number] * (numbers >> number & 1)
    f.paying_rolls = rolls / 30
    for build in range(BUILDS):
        f.build_rate[build] = build_rate(p, build) / 6


@kernel
def build_rate(p: Position, build: int) -> float:
    """How many of a build 36 rolls pay for, when what is spare is traded for what is short."""
    rate = 0.0
    for _ in range(3):  # Newton's method, on a balance with few straight pieces
        income = price = 0.0
        for resource in range(RESOURCES):
            spare = p.production[ME, resource] > rate * COSTS[build, resource]
            worth = 1 / p.rate[ME, resource] if spare else 1.0
            income += worth * p.production[ME, resource]
            price += worth * COSTS[build, resource]
        rate = income / price
    return rate


@kernel
def _describe_spots(p: Position, corners: int, contested: int, distance: int, f: Features) -> None:
    count, best, pips, new, port, raced = 0, -1.0, 0, 0, 0.0, 0
    while corners:
        corner, corners = pop(corners)
        count += 1
        its_new, its_port = novelty(p, corner), port_gain(p, corner)
        worth = p.pips[corner] + 1.5 * (its_new + its_port)
        if worth > best:
            best, pips, new, port = worth, p.pips[corner], its_new, its_port
            raced = contested >> corner & 1
    f.spots[distance], f.spot_pips[distance] = min(count, 4) / 3, pips / 10
    f.spot_novelty[distance], f.spot_port[distance] = new / 2, port / 3
    f.spot_contested[distance] = raced


@kernel
def describe_cards(p: Position, me: int, ranks: Array, f: Features) -> None:
    """The features that depend on the cards and the robber."""
    my_turn = p.turn == ME
    opponents_points, opponents_army = 0, MIN_LARGEST_ARMY - 1
    for seat in range(1, p.players):
        rank, shown = ranks[seat], public_points(p, seat)
        opponents_points = max(opponents_points, shown)
        opponents_army = max(opponents_army, p.played[seat, KNIGHT])
        f.opponent_points[rank], f.opponent_blocked[rank] = shown / 8, blocked(p, seat) / 8
        f.opponent_hand[rank] = min(hand_size(p, seat), 15) / 10
        f.opponent_cards[rank] = min(card_count(p, seat), 8) / 4
        f.opponent_knights[rank] = p.played[seat, KNIGHT] / 4
    score, lost, size = min(points(p, me), WINNING_POINTS), blocked(p, me), hand_size(p, me)
    f.points, f.nearly_won, f.won = score / 8, max(0, score - 6) / 3, score == WINNING_POINTS
    f.lead, f.round = (score - opponents_points) / 5, min(p.turns // p.players, 40) / 20
    f.blocked, f.hand_size = lost / 8, min(size, 20) / 10
    f.at_risk = min(size // 2, 10) / 5 if size > SAFE_HAND and not my_turn else 0
    for resource in range(RESOURCES):
        kept = p.production[ME, resource] - (lost if p.terrain[p.robber] == resource else 0)
        f.unblocked_production[resource] = kept / 10
        f.hand[resource] = min(p.hand[ME, resource], 8) / 4
    f.has_room[CARD], f.deck_size = p.deck_size > 0, p.deck_size / len(DECK)
    for build in range(BUILDS):
        missing, after_trades = shortfall(p, build)
        f.missing[build], f.missing_after_trades[build] = missing / 3, after_trades / 3
        f.within_reach[build] = f.has_room[build] if my_turn and after_trades == 0 else 0
    playable = False
    for card in range(CARD_KINDS):
        f.cards[card] = min(p.cards[ME, card], 4) / 2
        playable |= card != VICTORY_POINT and p.cards[ME, card] > p.new_cards[card]
    f.playable_card = playable and my_turn and not p.card_played
    f.knights, f.largest_army = p.played[ME, KNIGHT] / 4, p.largest_army == ME
    f.army_gap = max(-3, min(3, p.played[ME, KNIGHT] - opponents_army)) / 3


@kernel
def describe_pending(p: Position, action: int, f: Features) -> None:
    """What the move has set in motion."""
    kind = act.KIND[action]
    target, my_turn = action - kind, p.turn == ME
    f.setting_up, f.turn_over = p.phase <= SETUP_ROAD, not my_turn
    f.rolling = kind == act.ROLL
    f.yet_to_roll = my_turn and p.dice[0] == 0 and kind != act.ROLL
    f.robber_to_move = my_turn and p.phase == ROBBING
    f.discards, f.free_roads = min(p.discards[ME], 8) / 4, p.free_roads / 2
    f.drawing_card = kind == act.BUY_CARD
    f.drawing_point = f.monopoly_take = f.built_pips = 0
    f.stealing = f.victim_hand = f.victim_points = 0
    if kind == act.BUY_CARD:
        unseen = p.deck_size
        for seat in range(p.players):
            unseen += p.cards[seat, UNSEEN]
        f.drawing_point = (CARD_COUNTS[VICTORY_POINT] - p.cards[ME, VICTORY_POINT]) / unseen
    if kind == act.PLAY_MONOPOLY:
        f.monopoly_take = min(expected_monopoly(p, target), 15) / 5
    if kind == act.BUILD_SETTLEMENT or kind == act.BUILD_CITY:
        f.built_pips = p.pips[target] / 10
    f.built_other = kind == act.BUILD_ROAD or kind == act.BUY_CARD
    for seat in range(1, p.players):
        # Until the victim is chosen, this describes the most that any of them offers.
        if action == act.STEAL + seat - 1 or (p.phase == STEALING and can_be_robbed(p, seat)):
            f.stealing = 1
            f.victim_hand = max(f.victim_hand, min(hand_size(p, seat), 15) / 10)
            f.victim_points = max(f.victim_points, public_points(p, seat) / 8)
