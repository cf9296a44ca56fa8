"""What the island offers each player next: settlements, the longest road, and how soon.

Like the other measures, these work on a rebuilt position, in which the mover is `ME`.
"""

from typing import Any, TypeAlias

import numpy as np

from marl_envs.batch import Array
from marl_envs.compiled import kernel
from marl_envs.settlers.board import (
    CORNER_EDGES,
    CORNERS,
    COSTS,
    EDGE_CORNERS,
    MAX_ROADS,
    MIN_LONGEST_ROAD,
    NEAR_SET,
    NOBODY,
    RESOURCES,
    ROAD,
    SEATS,
    pop,
)
from marl_envs.settlers.features.measures import ME, novelty, port_gain, spots, spread
from marl_envs.settlers.position import SETUP_ROAD, Position, network, put_building

PLANNED = 2  # settlements that the plan looks ahead
FAR = 4  # roads; a spot or an award that needs so many counts as out of reach
ROAD_IN_PIPS = 3.0  # how much better a spot must be, to be worth one more road

PLANS = np.dtype(
    [
        ("spot", "i8", PLANNED),  # the mover's next settlements, or NOBODY
        ("spot_roads", "i8", PLANNED),  # the roads that each needs
        ("opponent_roads", "i8", SEATS),  # the roads that an opponent needs for their best spot
        (
            "opponent_reach",
            "i8",
            FAR - 1,
        ),  # the sets of spots that an opponent reaches in 0, 1, 2 roads
        ("trail", "i8", FAR),  # a seat's longest trail after 0, 1, 2 and 3 more roads
        ("award_roads", "i8"),  # those that would win the mover the longest road
        # Room for `extend_trail` to work in, by corner
        ("ending", "i1", CORNERS),
        ("joined", "i8", CORNERS),
    ],
    align=True,
)
Plans: TypeAlias = Any
"""A record of the dtype `PLANS`."""

_ACROSS = EDGE_CORNERS[CORNER_EDGES].sum(-1) - np.arange(CORNERS)[:, None]  # each edge's far end


@kernel
def worth(p: Position, corner: int) -> float:
    """What a settlement on a corner would be worth to the mover, in pips."""
    return float(p.pips[corner] + 1.5 * (novelty(p, corner) + port_gain(p, corner)))


@kernel
def foresee_setup(p: Position, plans: Plans) -> int:
    """Plays out the set-up, with opponents who take the most pips. Counts the spots it planned."""
    placed = 0
    for seat in range(p.players):
        placed += p.settlements[seat]
    mine = 2 * p.players - placed if p.settlements[ME] == 1 else -1
    for pick in range(placed, 2 * p.players if p.phase <= SETUP_ROAD else 0):
        if pick == mine:
            plans.spot[0], plans.spot_roads[0] = _best_spot(p, ~p.crowded)[0], 0
            put_building(p, ME, plans.spot[0])
        else:
            best = 0
            for corner in range(CORNERS):
                best = max(best, (~p.crowded >> corner & 1) * (p.pips[corner] * 64 + corner))
            p.crowded |= NEAR_SET[best % 64]
    return int(mine >= 0 and p.phase <= SETUP_ROAD)


@kernel
def plan_settlement(p: Position, plans: Plans, index: int) -> None:
    """Picks the mover's next spot, and settles it in `p`."""
    plans.spot[index], plans.spot_roads[index], best = NOBODY, FAR, -np.inf
    reached = frontier = network(p, ME)
    for roads in range(min(FAR, MAX_ROADS - p.roads[ME] + 1)):
        if roads:
            frontier = spread(p, frontier) & ~reached
            reached |= frontier
        corner, pips = _best_spot(p, frontier & ~p.crowded)
        if pips - ROAD_IN_PIPS * roads > best:
            plans.spot[index], plans.spot_roads[index] = corner, roads
            best = pips - ROAD_IN_PIPS * roads
    if plans.spot[index] != NOBODY:
        put_building(p, ME, plans.spot[index])


@kernel
def _best_spot(p: Position, corners: int) -> tuple[int, float]:
    chosen, best = NOBODY, -np.inf
    corners &= (1 << CORNERS) - 1
    while corners:
        corner, corners = pop(corners)
        pips = worth(p, corner)
        if pips > best:
            chosen, best = corner, pips
    return chosen, best


@kernel
def survey_opponent(p: Position, seat: int, plans: Plans) -> float:
    """Notes where an opponent could settle. Gives their best spot's pips, less its roads."""
    best, plans.opponent_roads[seat] = 0.0, FAR
    for roads, corners in enumerate(spots(p, seat)):
        plans.opponent_reach[roads] |= corners
        while corners:
            corner, corners = pop(corners)
            pips = p.pips[corner] + ROAD_IN_PIPS * (FAR - 1 - roads)
            if pips > best:
                best, plans.opponent_roads[seat] = pips, roads
    return best


@kernel
def extend_trail(p: Position, seat: int, plans: Plans) -> None:
    """Fills `trail`, by adding roads to one end of a trail, or between two separate networks.

    Closing a loop could sometimes do better, so the lengths are certain but may be too low.
    """
    corners, walls = network(p, seat) & p.linked[seat], p.occupied & ~p.built[seat]
    rest = corners
    while rest:
        corner, rest = pop(rest)
        plans.ending[corner], plans.joined[corner] = _walk(p, seat, corner, walls)
    for roads in range(FAR):
        plans.trail[roads] = p.road_length[seat]
    rest = corners
    while rest:
        start, rest = pop(rest)
        reached = frontier = 1 << start
        for roads in range(1, min(FAR, MAX_ROADS - p.roads[seat] + 1)):
            frontier = _step_out(p, frontier & ~walls) & ~reached
            reached |= frontier
            beyond, met = 0, frontier & corners
            while met:
                corner, met = pop(met)
                apart = plans.joined[corner] & plans.joined[start] & ~walls == 0
                beyond = max(beyond, plans.ending[corner] * apart)
            length = plans.ending[start] + roads + beyond if frontier else 0
            plans.trail[roads] = max(plans.trail[roads], length)
    for roads in range(1, FAR):
        plans.trail[roads] = max(plans.trail[roads], plans.trail[roads - 1])


@kernel
def _walk(p: Position, seat: int, start: int, walls: int) -> tuple[int, int]:
    """The longest path of a seat's roads from `start`, and the set of corners that they lead to."""
    path, ways, depth, longest = 1 << start, 0, 0, 0  # `ways` has two bits for each depth
    seen, corner, back = path, start, 0  # and so has `back`
    while depth >= 0:
        way = ways >> 2 * depth & 3
        if way == 3 or walls >> corner & 1:
            ways &= ~(3 << 2 * depth)
            path &= ~(1 << corner)
            corner = _ACROSS[corner, back >> 2 * depth & 3]
            back &= ~(3 << 2 * depth)
            depth -= 1
            continue
        ways += 1 << 2 * depth
        ahead = _ACROSS[corner, way]
        repeated = way == 2 and ahead == _ACROSS[corner, 0]
        if p.road[CORNER_EDGES[corner, way]] == seat and not (path >> ahead & 1 or repeated):
            depth += 1
            home = 0 if _ACROSS[ahead, 0] == corner else 1 if _ACROSS[ahead, 1] == corner else 2
            back |= home << 2 * depth
            corner, path, longest = ahead, path | 1 << ahead, max(longest, depth)
            seen |= path
    return longest, seen


@kernel
def _step_out(p: Position, corners: int) -> int:
    """The corners that one new road from a small set would reach."""
    reached = 0
    while corners:
        corner, corners = pop(corners)
        for way in range(3):
            reached |= (p.road[CORNER_EDGES[corner, way]] == NOBODY) << _ACROSS[corner, way]
    return reached


@kernel
def roads_to_award(p: Position, seat: int, plans: Plans) -> int:
    """After `extend_trail`: the new roads that would make a seat's the longest, or `FAR`."""
    record = MIN_LONGEST_ROAD - 1
    for other in range(p.players):
        record = max(record, p.road_length[other] * (other != seat))
    for roads in range(1, FAR):
        if plans.trail[roads] > record:
            return roads
    return FAR


@kernel
def rolls_until(p: Position, seat: int, hands: Array, build: int, roads: int) -> float:
    """The rolls until a seat can pay for a build and some roads, trading whatever is spare."""
    rolls = 0.0
    for _ in range(3):  # Newton's method, on a balance with few straight pieces
        balance, income = 0.0, 1e-3
        for resource in range(RESOURCES):
            each_roll = p.production[seat, resource] * (1 / 36)
            cost = COSTS[build, resource] + roads * COSTS[ROAD, resource]
            spare = hands[seat, resource] + rolls * each_roll - cost
            rate = _ONE_OVER[p.rate[seat, resource]] if spare >= 0 else 1.0
            balance, income = balance + rate * spare, income + rate * each_roll
        if balance >= 0:
            break
        rolls -= balance / income
    return rolls


@kernel
def soon(p: Position, seat: int, hands: Array, build: int, roads: int) -> float:
    """1 for a build that is paid for, and a half for one that is eight rolls away."""
    return 8 / (8 + rolls_until(p, seat, hands, build, roads)) if roads < FAR else 0.0


_ONE_OVER = 1 / np.maximum(np.arange(5), 1)
