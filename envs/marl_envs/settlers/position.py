"""One game's whole state as a record, how pieces are put on it, and what is read from it."""

from typing import Any, TypeAlias

import numpy as np

from marl_envs.compiled import kernel
from marl_envs.settlers.board import (
    ANY,
    BANK,
    CARD_KINDS,
    CITY,
    CORNERS,
    DECK,
    DESERT,
    EDGE_CORNERS,
    EDGE_SET,
    EDGES,
    NEAR_SET,
    NOBODY,
    PIPS,
    PORT_EDGES,
    PORTS,
    RESOURCES,
    SEATS,
    SETTLEMENT,
    TILE_CORNERS,
    TILE_SET,
    TILES,
    VICTORY_POINT,
)
from marl_envs.settlers.records import zero

PHASE_NAMES = (
    "setup_settlement",
    "setup_road",
    "roll",
    "discard",
    "robber",
    "steal",
    "free_road",
    "main",
    "over",
)
PHASES = len(PHASE_NAMES)
SETUP_SETTLEMENT, SETUP_ROAD, ROLLING, DISCARDING, ROBBING, STEALING, PAVING, MAIN, OVER = range(9)

UNSEEN = 5
"""The last column of `hand` and `cards`: those whose kind the viewer does not know."""

Position: TypeAlias = Any
"""A record of the dtype `POSITION`. Kernels receive it by reference."""

POSITION = np.dtype(
    [
        # The island
        ("terrain", "i1", TILES),
        ("number", "i1", TILES),
        ("port", "i1", PORTS),
        ("robber", "i8"),
        # The pieces
        ("owner", "i1", CORNERS),
        ("building", "i1", CORNERS),  # 0, SETTLEMENT or CITY
        ("road", "i1", EDGES),  # its owner
        ("longest_road", "i8"),  # who holds it
        ("largest_army", "i8"),
        # The cards
        ("bank", "i1", RESOURCES),
        ("hand", "i1", (SEATS, RESOURCES + 1)),
        ("cards", "i1", (SEATS, CARD_KINDS + 1)),
        ("new_cards", "i1", CARD_KINDS),  # those of `cards` that were bought this turn
        ("played", "i1", (SEATS, CARD_KINDS)),
        ("deck", "i1", len(DECK)),  # drawn from the end
        ("deck_size", "i8"),
        # The turn
        ("players", "i8"),
        ("turn", "i8"),  # whose turn it is
        ("mover", "i8"),  # who must decide now
        ("phase", "i8"),
        ("dice", "i1", 2),  # zeros until this turn's roll
        ("card_played", "?"),
        ("free_roads", "i1"),
        ("discards", "i1", SEATS),  # still owed
        ("turns", "i8"),
        ("rolls", "i4", SEATS),
        # What follows from the above, kept up to date because every move reads it
        ("yields", "i1", (CORNERS, RESOURCES)),  # in pips
        ("pips", "i1", CORNERS),
        ("harbour", "i1", CORNERS),  # the port that a corner trades through
        ("built", "i8", SEATS),  # the set of corners with a seat's buildings
        ("linked", "i8", SEATS),  # the set of corners that a seat's roads touch
        ("occupied", "i8"),  # the set of corners with any building
        ("crowded", "i8"),  # the set of corners that the distance rule forbids
        ("settlements", "i1", SEATS),
        ("cities", "i1", SEATS),
        ("roads", "i1", SEATS),
        ("road_length", "i1", SEATS),
        ("production", "i2", (SEATS, RESOURCES)),  # in pips, whatever the robber does
        ("rate", "i1", (SEATS, RESOURCES)),  # cards given for one in a trade
    ],
    align=True,
)


@kernel
def clear(p: Position) -> None:
    """Empties the table and fills the bank."""
    zero(p)
    p.longest_road = p.largest_army = NOBODY
    for corner in range(CORNERS):
        p.owner[corner] = p.harbour[corner] = NOBODY
    for edge in range(EDGES):
        p.road[edge] = NOBODY
    for resource in range(RESOURCES):
        p.bank[resource] = BANK
        for seat in range(SEATS):
            p.rate[seat, resource] = 4


@kernel
def survey(p: Position) -> None:
    """Works out each corner's yields and harbour, once the island is laid."""
    for tile in range(TILES):
        if p.terrain[tile] != DESERT:
            for index in range(6):
                corner = TILE_CORNERS[tile, index]
                p.yields[corner, p.terrain[tile]] += PIPS[p.number[tile]]
                p.pips[corner] += PIPS[p.number[tile]]
    for port in range(PORTS):
        for end in range(2):
            p.harbour[EDGE_CORNERS[PORT_EDGES[port], end]] = p.port[port]


@kernel
def port_rate(p: Position, corner: int, resource: int) -> int:
    """The rate at which a building on `corner` trades `resource`."""
    harbour = p.harbour[corner]
    return 2 if harbour == resource else 3 if harbour == ANY else 4


@kernel
def put_building(p: Position, seat: int, corner: int) -> None:
    """Puts a settlement on an empty corner, or makes the one there a city."""
    p.owner[corner] = seat
    p.building[corner] += 1
    p.settlements[seat] += 1 if p.building[corner] == SETTLEMENT else -1
    p.cities[seat] += p.building[corner] == CITY
    p.built[seat] |= 1 << corner
    p.occupied |= 1 << corner
    p.crowded |= NEAR_SET[corner]
    for resource in range(RESOURCES):
        p.production[seat, resource] += p.yields[corner, resource]
        p.rate[seat, resource] = min(p.rate[seat, resource], port_rate(p, corner, resource))


@kernel
def put_road(p: Position, seat: int, edge: int) -> None:
    p.road[edge] = seat
    p.roads[seat] += 1
    p.linked[seat] |= EDGE_SET[edge]


@kernel
def network(p: Position, seat: int) -> int:
    """The set of corners from which a seat may build a road."""
    corners: int = p.built[seat] | (p.linked[seat] & ~p.occupied)
    return corners


@kernel
def hand_size(p: Position, seat: int) -> int:
    size = 0
    for resource in range(RESOURCES + 1):
        size += p.hand[seat, resource]
    return size


@kernel
def card_count(p: Position, seat: int) -> int:
    count = 0
    for card in range(CARD_KINDS + 1):
        count += p.cards[seat, card]
    return count


@kernel
def public_points(p: Position, seat: int) -> int:
    awards = (p.longest_road == seat) + (p.largest_army == seat)
    total: int = p.settlements[seat] + 2 * p.cities[seat] + 2 * awards
    return total


@kernel
def points(p: Position, seat: int) -> int:
    total: int = public_points(p, seat) + p.cards[seat, VICTORY_POINT]
    return total


@kernel
def can_be_robbed(p: Position, seat: int) -> bool:
    return seat != p.turn and p.built[seat] & TILE_SET[p.robber] != 0 and hand_size(p, seat) > 0
