"""Lays out a new game."""

from marl_envs.batch import Array
from marl_envs.compiled import kernel, uniform
from marl_envs.settlers.board import (
    DECK,
    DESERT,
    FIXED_NUMBERS,
    FIXED_PORTS,
    FIXED_TERRAIN,
    PIPS,
    PORTS,
    TILE_SET,
    TILES,
)
from marl_envs.settlers.position import Position, clear, survey


@kernel
def deal(p: Position, players: int, fixed_board: bool, streams: Array, world: int) -> None:
    clear(p)
    p.players, p.deck_size = players, len(DECK)
    for index in range(len(DECK)):
        p.deck[index] = DECK[index]
    for tile in range(TILES):
        p.terrain[tile], p.number[tile] = FIXED_TERRAIN[tile], FIXED_NUMBERS[tile]
    for port in range(PORTS):
        p.port[port] = FIXED_PORTS[port]
    _shuffle(p.deck[:], streams, world)
    if not fixed_board:
        _shuffle(p.port[:], streams, world)
        _shuffle(p.terrain[:], streams, world)
        _deal_numbers(p, streams, world)
    for tile in range(TILES):
        if p.terrain[tile] == DESERT:
            p.robber = tile
    survey(p)


@kernel
def _deal_numbers(p: Position, streams: Array, world: int) -> None:
    """Shuffles until no 6 or 8 is beside another, so every such board is equally likely."""
    clash = True
    while clash:
        _shuffle(p.number[:], streams, world)
        blank = desert = 0
        for tile in range(TILES):
            blank = tile if p.number[tile] == 0 else blank
            desert = tile if p.terrain[tile] == DESERT else desert
        p.number[blank], p.number[desert] = p.number[desert], 0
        clash, hot_corners = False, 0
        for tile in range(TILES):
            if PIPS[p.number[tile]] == 5:
                clash |= hot_corners & TILE_SET[tile] != 0
                hot_corners |= TILE_SET[tile]


@kernel
def _shuffle(items: Array, streams: Array, world: int) -> None:
    for last in range(len(items) - 1, 0, -1):
        other = int(uniform(streams, world) * (last + 1))
        items[last], items[other] = items[other], items[last]
