"""Which actions the mover may take."""

from marl_envs.batch import Array
from marl_envs.compiled import kernel
from marl_envs.settlers import actions as act
from marl_envs.settlers.board import (
    CARD,
    CITY,
    CORNERS,
    COSTS,
    EDGE_SET,
    EDGES,
    KNIGHT,
    MAX_CITIES,
    MAX_ROADS,
    MAX_SETTLEMENTS,
    MONOPOLY,
    NOBODY,
    RESOURCES,
    ROAD,
    ROAD_BUILDING,
    SETTLEMENT,
    TILES,
    YEAR_OF_PLENTY,
)
from marl_envs.settlers.position import (
    DISCARDING,
    MAIN,
    PAVING,
    ROBBING,
    ROLLING,
    SETUP_ROAD,
    SETUP_SETTLEMENT,
    STEALING,
    Position,
    can_be_robbed,
    network,
)


@kernel
def mark_legal(p: Position, mask: Array) -> None:
    """Sets the legal actions in a mask that is all False."""
    seat = p.mover
    if p.phase == SETUP_SETTLEMENT:
        _mark_settlements(~p.crowded, mask)
    elif p.phase == SETUP_ROAD:
        _mark_roads(p, p.built[seat] & ~p.linked[seat], mask)
    elif p.phase == PAVING:
        _mark_roads(p, network(p, seat), mask)
    elif p.phase == DISCARDING:
        for resource in range(RESOURCES):
            mask[act.DISCARD + resource] = p.hand[seat, resource] > 0
    elif p.phase == ROBBING:
        for tile in range(TILES):
            mask[act.MOVE_ROBBER + tile] = tile != p.robber
    elif p.phase == STEALING:
        for offset in range(1, p.players):
            mask[act.STEAL + offset - 1] = can_be_robbed(p, (seat + offset) % p.players)
    elif p.phase == ROLLING:
        mask[act.ROLL] = True
    elif p.phase == MAIN:
        mask[act.END_TURN] = True
        _mark_purchases(p, mask)
    if (p.phase == ROLLING or p.phase == MAIN) and not p.card_played:
        _mark_cards(p, mask)


@kernel
def can_pave(p: Position, seat: int) -> bool:
    """Whether a seat has a road left, and somewhere to put it."""
    corners, free = network(p, seat), 0
    for edge in range(EDGES):
        free |= EDGE_SET[edge] if p.road[edge] == NOBODY else 0
    return bool(p.roads[seat] < MAX_ROADS and corners & free != 0)


@kernel
def _mark_purchases(p: Position, mask: Array) -> None:
    seat = p.mover
    for build in range(len(COSTS)):
        affordable = True
        for resource in range(RESOURCES):
            affordable &= p.hand[seat, resource] >= COSTS[build, resource]
        if not affordable:
            continue
        if build == ROAD and p.roads[seat] < MAX_ROADS:
            _mark_roads(p, network(p, seat), mask)
        elif build == SETTLEMENT and p.settlements[seat] < MAX_SETTLEMENTS:
            _mark_settlements(p.linked[seat] & ~p.crowded, mask)
        elif build == CITY and p.cities[seat] < MAX_CITIES:
            for corner in range(CORNERS):
                mine = p.owner[corner] == seat
                mask[act.BUILD_CITY + corner] = mine & (p.building[corner] == SETTLEMENT)
        elif build == CARD:
            mask[act.BUY_CARD] = p.deck_size > 0
    for swap in range(len(act.SWAPS)):
        given, taken = act.SWAPS[swap, 0], act.SWAPS[swap, 1]
        mask[act.TRADE + swap] = (p.hand[seat, given] >= p.rate[seat, given]) & (p.bank[taken] > 0)


@kernel
def _mark_cards(p: Position, mask: Array) -> None:
    seat = p.mover
    mask[act.PLAY_KNIGHT] = p.cards[seat, KNIGHT] > p.new_cards[KNIGHT]
    if p.cards[seat, ROAD_BUILDING] > p.new_cards[ROAD_BUILDING]:
        mask[act.PLAY_ROAD_BUILDING] = can_pave(p, seat)
    if p.cards[seat, YEAR_OF_PLENTY] > p.new_cards[YEAR_OF_PLENTY]:
        for pair in range(len(act.PAIRS)):
            a, b = act.PAIRS[pair, 0], act.PAIRS[pair, 1]
            mask[act.PLAY_YEAR_OF_PLENTY + pair] = p.bank[a] > 0 and p.bank[b] > (a == b)
    if p.cards[seat, MONOPOLY] > p.new_cards[MONOPOLY]:
        for resource in range(RESOURCES):
            mask[act.PLAY_MONOPOLY + resource] = True


@kernel
def _mark_roads(p: Position, corners: int, mask: Array) -> None:
    for edge in range(EDGES):
        mask[act.BUILD_ROAD + edge] = (p.road[edge] == NOBODY) & (EDGE_SET[edge] & corners != 0)


@kernel
def _mark_settlements(corners: int, mask: Array) -> None:
    for corner in range(CORNERS):
        mask[act.BUILD_SETTLEMENT + corner] = corners >> corner & 1
