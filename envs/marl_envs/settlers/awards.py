"""The longest road and the largest army."""

import numpy as np

from marl_envs.compiled import kernel
from marl_envs.settlers.board import (
    CORNER_EDGES,
    EDGE_CORNERS,
    EDGE_SET,
    EDGES,
    KNIGHT,
    MIN_LARGEST_ARMY,
    MIN_LONGEST_ROAD,
    NOBODY,
    pop,
)
from marl_envs.settlers.position import Position

_LIFTED = -2  # marks a road that the trail under way has used


@kernel
def measure_road(p: Position, seat: int) -> int:
    """The most roads in a trail that uses none twice and passes no opponent's building."""
    walls = p.occupied & ~p.built[seat]
    odd = 0  # the set of corners where one or three of the roads meet
    for edge in range(EDGES):
        odd ^= EDGE_SET[edge] if p.road[edge] == seat else 0
    # A trail from the middle of a road could be made longer, so search from ends, forks and
    # walls. Whatever those searches miss is a plain ring, on which any start will do.
    unvisited = p.linked[seat]
    starts = unvisited & (odd | walls)
    trail = np.empty((EDGES + 1, 2), np.int64)  # each corner, and how many ways were tried
    longest = 0
    while starts or unvisited:
        start, _ = pop(starts if starts else unvisited)
        starts &= ~(1 << start)
        trail[0, 0], trail[0, 1], depth = start, 0, 0
        while depth >= 0:
            corner, tried = trail[depth, 0], trail[depth, 1]
            unvisited &= ~(1 << corner)
            ways = 2 if CORNER_EDGES[corner, 2] == CORNER_EDGES[corner, 0] else 3
            while tried < ways and p.road[CORNER_EDGES[corner, tried]] != seat:
                tried += 1
            if tried == ways or (depth > 0 and walls >> corner & 1):
                depth -= 1
                if depth >= 0:
                    p.road[CORNER_EDGES[trail[depth, 0], trail[depth, 1] - 1]] = seat
            else:
                edge = CORNER_EDGES[corner, tried]
                p.road[edge], trail[depth, 1] = _LIFTED, tried + 1
                depth += 1
                trail[depth, 0] = EDGE_CORNERS[edge, 0] + EDGE_CORNERS[edge, 1] - corner
                trail[depth, 1] = 0
                longest = max(longest, depth)
    return longest


@kernel
def award_longest_road(p: Position) -> None:
    """The holder keeps it in a tie. In any other tie nobody has it."""
    holder, longest = NOBODY, MIN_LONGEST_ROAD - 1
    for seat in range(p.players):
        if p.road_length[seat] > longest:
            holder, longest = seat, p.road_length[seat]
        elif p.road_length[seat] == longest:
            holder = NOBODY
    held = p.longest_road != NOBODY and p.road_length[p.longest_road] == longest
    if not held or longest < MIN_LONGEST_ROAD:
        p.longest_road = holder


@kernel
def award_largest_army(p: Position, seat: int) -> None:
    """Passes it to a seat that has just played a knight, if that was enough."""
    record = MIN_LARGEST_ARMY - 1 if p.largest_army == NOBODY else p.played[p.largest_army, KNIGHT]
    if p.played[seat, KNIGHT] > record:
        p.largest_army = seat
