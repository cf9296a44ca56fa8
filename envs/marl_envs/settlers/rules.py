"""What each action does.

A move has two halves. `commit` does all that the mover can foresee, and so also works on a
position as they see it. `resolve` does what depends on dice or on hidden cards.
"""

import numpy as np

from marl_envs.batch import Array
from marl_envs.compiled import kernel, uniform
from marl_envs.settlers import actions as act
from marl_envs.settlers.awards import award_largest_army, award_longest_road, measure_road
from marl_envs.settlers.board import (
    CARD_KINDS,
    COSTS,
    KNIGHT,
    RESOURCES,
    ROAD_BUILDING,
    SAFE_HAND,
    SEATS,
    TILE_SET,
    TILES,
    WINNING_POINTS,
    YEAR_OF_PLENTY,
    pop,
)
from marl_envs.settlers.legal import can_pave
from marl_envs.settlers.position import (
    DISCARDING,
    MAIN,
    OVER,
    PAVING,
    ROBBING,
    ROLLING,
    SETUP_ROAD,
    SETUP_SETTLEMENT,
    STEALING,
    UNSEEN,
    Position,
    can_be_robbed,
    hand_size,
    points,
    put_building,
    put_road,
)


@kernel
def commit(p: Position, action: int) -> None:
    """The certain half of a legal action."""
    seat, kind = p.mover, act.KIND[action]
    target = action - kind
    if act.BUYS[action] >= 0 and p.phase == MAIN:
        for resource in range(RESOURCES):
            _pay(p, seat, resource, COSTS[act.BUYS[action], resource])
    if act.PLAYS[action] >= 0:
        _play_card(p, act.PLAYS[action], target)
    elif kind == act.END_TURN:
        _end_turn(p)
    elif kind == act.BUILD_ROAD:
        _build_road(p, target)
    elif kind == act.BUILD_SETTLEMENT:
        _build_settlement(p, target)
    elif kind == act.BUILD_CITY:
        put_building(p, seat, target)
    elif kind == act.BUY_CARD:
        p.deck_size -= 1
        p.cards[seat, UNSEEN] += 1
    elif kind == act.TRADE:
        given, taken = act.SWAPS[target, 0], act.SWAPS[target, 1]
        _pay(p, seat, given, p.rate[seat, given])
        _take(p, taken)
    elif kind == act.DISCARD:
        p.hand[seat, target] -= 1
        p.bank[target] += 1
        p.discards[seat] -= 1
        _call_for_discards(p)
    elif kind == act.MOVE_ROBBER:
        p.robber = target
        _resume(p)
        for other in range(p.players):
            if can_be_robbed(p, other):
                p.phase = STEALING
    elif kind == act.STEAL:
        _resume(p)


@kernel
def resolve(p: Position, action: int, streams: Array, world: int) -> None:
    """The uncertain half of an action, and the check for a win."""
    seat, kind = p.turn, act.KIND[action]
    target = action - kind
    if kind == act.ROLL:
        for die in range(2):
            p.dice[die] = 1 + int(uniform(streams, world) * 6)
        p.rolls[seat] += 1
        _follow_roll(p)
    elif kind == act.BUY_CARD:
        card = p.deck[p.deck_size]
        p.cards[seat, UNSEEN] -= 1
        p.cards[seat, card] += 1
        p.new_cards[card] += 1
    elif kind == act.PLAY_MONOPOLY:
        for other in range(p.players):
            if other != seat:
                p.hand[seat, target] += p.hand[other, target]
                p.hand[other, target] = 0
    elif kind == act.STEAL:
        victim = (seat + 1 + target) % p.players
        pick, resource = int(uniform(streams, world) * hand_size(p, victim)), 0
        while pick >= p.hand[victim, resource]:
            pick -= p.hand[victim, resource]
            resource += 1
        p.hand[victim, resource] -= 1
        p.hand[seat, resource] += 1
    if points(p, seat) >= WINNING_POINTS:
        p.phase = OVER


@kernel
def _pay(p: Position, seat: int, resource: int, count: int) -> None:
    """Moves cards from a hand to the bank, or back if `count` is negative."""
    p.hand[seat, resource] -= count
    p.bank[resource] += count


@kernel
def _take(p: Position, resource: int) -> None:
    p.hand[p.mover, resource] += 1
    p.bank[resource] -= 1


@kernel
def _resume(p: Position) -> None:
    """Returns to the turn, which a card may have interrupted before the roll."""
    p.phase = MAIN if p.dice[0] else ROLLING


@kernel
def _end_turn(p: Position) -> None:
    p.turn = p.mover = (p.turn + 1) % p.players
    p.turns += 1
    p.phase, p.card_played = ROLLING, False
    p.dice[0] = p.dice[1] = 0
    for card in range(CARD_KINDS):
        p.new_cards[card] = 0


@kernel
def _play_card(p: Position, card: int, target: int) -> None:
    seat = p.mover
    p.cards[seat, card] -= 1
    p.played[seat, card] += 1
    p.card_played = True
    if card == KNIGHT:
        award_largest_army(p, seat)
        p.phase = ROBBING
    elif card == ROAD_BUILDING:
        p.phase, p.free_roads = PAVING, 2
    elif card == YEAR_OF_PLENTY:
        for index in range(2):
            _take(p, act.PAIRS[target, index])


@kernel
def _build_road(p: Position, edge: int) -> None:
    seat = p.mover
    put_road(p, seat, edge)
    p.road_length[seat] = measure_road(p, seat)
    award_longest_road(p)
    if p.phase == PAVING:
        p.free_roads = p.free_roads - 1 if can_pave(p, seat) else 0
        if p.free_roads == 0:
            _resume(p)
    elif p.phase == SETUP_ROAD:
        placed = 0
        for other in range(p.players):
            placed += p.roads[other]
        # Round the table and back, so the seat at each end goes twice running.
        step = 0 if placed % p.players == 0 else 1 if placed < p.players else -1
        p.turn = p.mover = (seat + step) % p.players
        p.phase = ROLLING if placed == 2 * p.players else SETUP_SETTLEMENT


@kernel
def _build_settlement(p: Position, corner: int) -> None:
    seat = p.mover
    put_building(p, seat, corner)
    for other in range(p.players):
        if other != seat and p.linked[other] >> corner & 1:
            p.road_length[other] = measure_road(p, other)
            award_longest_road(p)
    if p.phase == SETUP_SETTLEMENT:
        p.phase = SETUP_ROAD
        for tile in range(TILES):
            if p.settlements[seat] == 2 and p.number[tile] and TILE_SET[tile] >> corner & 1:
                _take(p, p.terrain[tile])


@kernel
def _follow_roll(p: Position) -> None:
    total = p.dice[0] + p.dice[1]
    if total == 7:
        for seat in range(p.players):
            size = hand_size(p, seat)
            p.discards[seat] = size // 2 if size > SAFE_HAND else 0
        _call_for_discards(p)
        return
    p.phase = MAIN
    claims = np.zeros((RESOURCES, SEATS), np.int64)
    for tile in range(TILES):
        if p.number[tile] == total and tile != p.robber:
            corners = TILE_SET[tile] & p.occupied
            while corners:
                corner, corners = pop(corners)
                claims[p.terrain[tile], p.owner[corner]] += p.building[corner]
    for resource in range(RESOURCES):
        claimed = 0
        for seat in range(SEATS):
            claimed += claims[resource, seat]
        short = claimed > p.bank[resource]
        for seat in range(SEATS):
            # A bank that is short pays nobody, unless there is only one claim.
            if not short or claims[resource, seat] == claimed:
                _pay(p, seat, resource, -min(claims[resource, seat], p.bank[resource]))


@kernel
def _call_for_discards(p: Position) -> None:
    """Gives the move to the next seat that owes cards, or else to the robber."""
    p.phase, p.mover = ROBBING, p.turn
    for offset in range(p.players):
        seat = (p.turn + offset) % p.players
        if p.discards[seat]:
            p.phase, p.mover = DISCARDING, seat
            return
