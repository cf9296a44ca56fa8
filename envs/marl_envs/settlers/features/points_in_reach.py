"""The points that the mover's hand could buy in one turn."""

from marl_envs.batch import Array
from marl_envs.compiled import kernel
from marl_envs.settlers import board
from marl_envs.settlers.board import CITY, COSTS, KNIGHT, RESOURCES, ROAD, SETTLEMENT
from marl_envs.settlers.features.building_plans import FAR, PLANNED, Plans
from marl_envs.settlers.features.measures import ME
from marl_envs.settlers.position import SETUP_ROAD, Position


@kernel
def points_in_reach(p: Position, hands: Array, plans: Plans) -> int:
    """The most points that the mover's hand buys in one turn, with one development card."""
    if p.phase <= SETUP_ROAD:
        return 0
    best = _points_for_sale(p, hands, plans, p.free_roads, 0)
    if p.turn == ME and p.card_played:
        return best
    plain = best
    for card in range(board.MONOPOLY):
        if p.cards[ME, card] <= p.new_cards[card]:
            continue
        if card == KNIGHT:
            holder = p.largest_army
            record = board.MIN_LARGEST_ARMY - 1 if holder < 0 else p.played[holder, KNIGHT]
            best = max(best, plain + 2 * (holder != ME and p.played[ME, KNIGHT] >= record))
        else:
            roads, cards = 2 * (card == board.ROAD_BUILDING), 2 * (card == board.YEAR_OF_PLENTY)
            best = max(best, _points_for_sale(p, hands, plans, roads, cards))
    return best


@kernel
def _points_for_sale(
    p: Position, hands: Array, plans: Plans, free_roads: int, free_cards: int
) -> int:
    """Tries each mix of the longest road, the planned settlements and cities."""
    best = 0
    for award in range(1 + (plans.award_roads < FAR)):
        roads = award * plans.award_roads
        for settlements in range(min(PLANNED, board.MAX_SETTLEMENTS - p.settlements[ME]) + 1):
            if settlements:
                roads += plans.spot_roads[settlements - 1]
                if plans.spot[settlements - 1] == board.NOBODY:
                    break
            most = min(board.MAX_CITIES - p.cities[ME], p.settlements[ME] + settlements)
            paid, cities = max(0, roads - free_roads), 0
            while cities <= most and _lacks(p, hands, paid, settlements, cities) <= free_cards:
                cities += 1
            if cities == 0 or p.roads[ME] + roads > board.MAX_ROADS:
                break
            best = max(best, 2 * award + settlements + cities - 1)
    return best


@kernel
def _lacks(p: Position, hands: Array, roads: int, settlements: int, cities: int) -> int:
    """The cards that the mover lacks for some pieces, after trading all that is spare."""
    lacking = 0
    for resource in range(RESOURCES):
        cost = roads * COSTS[ROAD, resource] + settlements * COSTS[SETTLEMENT, resource]
        spare = int(hands[ME, resource] + 0.01) - cost - cities * COSTS[CITY, resource]
        lacking -= spare // p.rate[ME, resource] if spare >= p.rate[ME, resource] else min(spare, 0)
    return lacking
