"""Measures of a position as its mover sees it, for the bot and the afterstates."""

from marl_envs.compiled import kernel
from marl_envs.settlers import actions as act
from marl_envs.settlers.board import (
    COSTS,
    EDGE_SET,
    EDGES,
    MAX_ROADS,
    NOBODY,
    PIPS,
    RESOURCES,
    TILE_SET,
    pop,
)
from marl_envs.settlers.position import ROBBING, UNSEEN, Position, network, port_rate
from marl_envs.settlers.rules import commit

ME = 0  # the mover's seat in a rebuilt position


@kernel
def foresee(p: Position, action: int) -> None:
    """Plays an action up to its chance event. A monopoly brings what it may be expected to."""
    commit(p, action)
    if act.KIND[action] == act.PLAY_MONOPOLY:
        resource = action - act.PLAY_MONOPOLY
        p.hand[ME, resource] += int(expected_monopoly(p, resource))


@kernel
def expected_monopoly(p: Position, resource: int) -> float:
    """How many of a resource the others hold, if their hands are like their production."""
    expected = 0.0
    for seat in range(1, p.players):
        share = (p.production[seat, resource] + 1) / (total_production(p, seat) + RESOURCES)
        expected += share * p.hand[seat, UNSEEN]
    return expected


@kernel
def total_production(p: Position, seat: int) -> int:
    total = 0
    for resource in range(RESOURCES):
        total += p.production[seat, resource]
    return total


@kernel
def blocked(p: Position, seat: int) -> int:
    """The pips that the robber keeps from a seat. None, if it is about to move."""
    corners, buildings = TILE_SET[p.robber] & p.built[seat], 0
    while corners and p.phase != ROBBING:
        corner, corners = pop(corners)
        buildings += p.building[corner]
    return int(buildings * PIPS[p.number[p.robber]])


@kernel
def spots(p: Position, seat: int) -> tuple[int, int, int]:
    """The sets of corners that a seat could settle after exactly 0, 1 and 2 more roads."""
    here, roads_left = network(p, seat), MAX_ROADS - p.roads[seat]
    near = spread(p, here) if roads_left >= 1 else 0
    far = spread(p, near) & ~here if roads_left >= 2 else 0
    return here & ~p.crowded, near & ~p.crowded, far & ~p.crowded


@kernel
def spread(p: Position, corners: int) -> int:
    """The empty corners that one new road adds to a set."""
    reached = 0
    for edge in range(EDGES):
        usable = (p.road[edge] == NOBODY) & (EDGE_SET[edge] & corners != 0)
        reached |= EDGE_SET[edge] if usable else 0
    return int(reached & ~corners & ~p.occupied)


@kernel
def novelty(p: Position, corner: int) -> int:
    """How many resources a corner yields that the mover does not yet produce."""
    count = 0
    for resource in range(RESOURCES):
        count += (p.yields[corner, resource] > 0) & (p.production[ME, resource] == 0)
    return count


@kernel
def port_gain(p: Position, corner: int) -> float:
    """The extra cards in 36 rolls that a corner's port would bring, if all were traded."""
    gain = 0.0
    if p.harbour[corner] != NOBODY:
        for resource in range(RESOURCES):
            better = max(0.0, 1 / port_rate(p, corner, resource) - 1 / p.rate[ME, resource])
            gain += better * (p.production[ME, resource] + p.yields[corner, resource])
    return gain


@kernel
def shortfall(p: Position, build: int) -> tuple[int, int]:
    """The cards that the mover lacks for a build: now, and after trading all that is spare."""
    missing = trades = 0
    for resource in range(RESOURCES):
        spare = p.hand[ME, resource] - COSTS[build, resource]
        missing += max(0, -spare)
        if spare >= p.rate[ME, resource]:
            trades += spare // p.rate[ME, resource]
    return missing, max(0, missing - trades)
