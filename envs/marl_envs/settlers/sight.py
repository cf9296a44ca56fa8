"""What a player is shown, and the position that they can rebuild from it.

Seats count from the viewer, who is seat 0. The bot and the afterstates both start from a rebuilt
position, so neither can use what the player cannot see.
"""

from typing import Any, TypeAlias

import numpy as np

from marl_envs.batch import Array
from marl_envs.compiled import kernel
from marl_envs.settlers.board import (
    BANK,
    CARD_COUNTS,
    CARD_KINDS,
    CITY,
    CORNERS,
    DECK,
    EDGES,
    MAX_ROADS,
    PIPS,
    PORTS,
    RESOURCES,
    SEATS,
    TILES,
    pop,
)
from marl_envs.settlers.position import (
    PHASES,
    UNSEEN,
    Position,
    card_count,
    clear,
    hand_size,
    public_points,
    put_building,
    put_road,
    survey,
)
from marl_envs.settlers.records import zero

BANK_IN_SIGHT = 4
"""A taller stack in the bank shows as this many. Exact counts would give away the other hands."""

Layout: TypeAlias = list[tuple[str, tuple[int, ...], Any]]
"""Each part of an observation: its name, shape and highest value."""


def record_of(layout: Layout) -> np.dtype[np.void]:
    return np.dtype([(name, "u1", shape) for name, shape, _ in layout])


def highest(layout: Layout) -> Array:
    return np.concatenate([np.full(shape, top, np.uint8).ravel() for _, shape, top in layout])


LAYOUT: Layout = [
    ("terrain", (TILES, RESOURCES + 1), 1),
    ("number", (TILES,), 12),
    ("pips", (TILES,), 5),
    ("robber", (TILES,), 1),
    ("ports", (PORTS, RESOURCES + 1), 1),
    ("buildings", (SEATS, CORNERS), CITY),
    ("roads", (SEATS, EDGES), 1),
    ("hand", (RESOURCES,), BANK),
    ("cards", (CARD_KINDS,), CARD_COUNTS),
    ("new_cards", (CARD_KINDS,), CARD_COUNTS),
    ("seated", (SEATS,), 1),
    ("points", (SEATS,), 17),
    ("hand_size", (SEATS,), RESOURCES * BANK),
    ("card_count", (SEATS,), len(DECK)),
    ("played", (SEATS, CARD_KINDS), CARD_COUNTS),
    ("road_length", (SEATS,), MAX_ROADS),
    ("longest_road", (SEATS,), 1),
    ("largest_army", (SEATS,), 1),
    ("discards", (SEATS,), RESOURCES * BANK // 2),
    ("turn", (SEATS,), 1),
    ("phase", (PHASES,), 1),
    ("bank", (RESOURCES,), BANK_IN_SIGHT),
    ("dice", (2,), 6),
    ("deck_size", (), len(DECK)),
    ("card_played", (), 1),
    ("free_roads", (), 2),
    ("round", (), 255),
]
SIGHT = record_of(LAYOUT)

Sight: TypeAlias = Any
"""An observation's bytes, as a record of the dtype `SIGHT`."""


@kernel
def show(p: Position, viewer: int, seen: Sight) -> None:
    """Writes what `viewer` sees."""
    zero(seen)
    for tile in range(TILES):
        seen.terrain[tile, p.terrain[tile]] = 1
        seen.number[tile], seen.pips[tile] = p.number[tile], PIPS[p.number[tile]]
    seen.robber[p.robber] = 1
    for port in range(PORTS):
        seen.ports[port, p.port[port]] = 1
    for row in range(p.players):
        seat = viewer + row if viewer + row < p.players else viewer + row - p.players
        owner = np.int8(seat)  # comparing bytes lets the compiler do many at once
        for corner in range(CORNERS):
            seen.buildings[row, corner] = p.building[corner] * (p.owner[corner] == owner)
        for edge in range(EDGES):
            seen.roads[row, edge] = p.road[edge] == owner
        for card in range(CARD_KINDS):
            seen.played[row, card] = p.played[seat, card]
        seen.seated[row], seen.turn[row] = 1, p.turn == seat
        seen.points[row], seen.road_length[row] = public_points(p, seat), p.road_length[seat]
        seen.hand_size[row], seen.card_count[row] = hand_size(p, seat), card_count(p, seat)
        seen.longest_road[row] = p.longest_road == seat
        seen.largest_army[row] = p.largest_army == seat
        seen.discards[row] = p.discards[seat]
    for resource in range(RESOURCES):
        seen.hand[resource] = p.hand[viewer, resource]
        seen.bank[resource] = min(p.bank[resource], BANK_IN_SIGHT)
    for card in range(CARD_KINDS):
        seen.cards[card] = p.cards[viewer, card]
        seen.new_cards[card] = p.new_cards[card] if p.turn == viewer else 0
    seen.phase[p.phase] = 1
    seen.dice[0], seen.dice[1] = p.dice[0], p.dice[1]
    seen.deck_size, seen.card_played, seen.free_roads = p.deck_size, p.card_played, p.free_roads
    seen.round = min(p.turns // p.players, 255)


@kernel
def rebuild(seen: Sight, p: Position) -> None:
    """Makes `p` the position that the mover was shown. Others' cards are `UNSEEN`."""
    clear(p)
    for tile in range(TILES):
        for terrain in range(RESOURCES + 1):
            p.terrain[tile] += terrain * seen.terrain[tile, terrain]
        p.number[tile] = seen.number[tile]
        p.robber += tile * seen.robber[tile]
    for port in range(PORTS):
        for kind in range(RESOURCES + 1):
            p.port[port] += kind * seen.ports[port, kind]
    survey(p)
    for seat in range(SEATS):
        _rebuild_pieces(seen, seat, p)
        for card in range(CARD_KINDS):
            p.played[seat, card] = seen.played[seat, card]
        if seat > 0:
            p.hand[seat, UNSEEN] = seen.hand_size[seat]
            p.cards[seat, UNSEEN] = seen.card_count[seat]
        p.road_length[seat], p.discards[seat] = seen.road_length[seat], seen.discards[seat]
        p.longest_road = seat if seen.longest_road[seat] else p.longest_road
        p.largest_army = seat if seen.largest_army[seat] else p.largest_army
        p.players += seen.seated[seat]
        p.turn += seat * seen.turn[seat]
    for resource in range(RESOURCES):
        p.hand[0, resource], p.bank[resource] = seen.hand[resource], seen.bank[resource]
    for card in range(CARD_KINDS):
        p.cards[0, card], p.new_cards[card] = seen.cards[card], seen.new_cards[card]
    for phase in range(PHASES):
        p.phase += phase * seen.phase[phase]
    p.dice[0], p.dice[1] = seen.dice[0], seen.dice[1]
    p.deck_size, p.card_played, p.free_roads = seen.deck_size, seen.card_played, seen.free_roads
    p.turns = seen.round * p.players


@kernel
def _rebuild_pieces(seen: Sight, seat: int, p: Position) -> None:
    """Gathers the pieces into sets first, which is much faster than a branch for every place."""
    corners = 0
    for corner in range(CORNERS):
        corners |= (seen.buildings[seat, corner] > 0) << corner
    while corners:
        corner, corners = pop(corners)
        for _ in range(seen.buildings[seat, corner]):
            put_building(p, seat, corner)
    for first in range(0, EDGES, EDGES // 2):  # a set has no room for all the edges
        edges = 0
        for offset in range(EDGES // 2):
            edges |= (seen.roads[seat, first + offset] > 0) << offset
        while edges:
            offset, edges = pop(edges)
            put_road(p, seat, first + offset)
