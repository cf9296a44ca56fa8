"""A cook that chooses the next job for both cooks, and plans their steps so that they never jam.

It has no memory. It assumes that its partner plans in the same way, and plans anew in each step.
"""

import heapq

import numpy as np

from marl_envs.batch import Array
from marl_envs.compiled import kernel
from marl_envs.kitchen import rules
from marl_envs.kitchen.layouts import COUNTER, FLOOR, HATCH, ONIONS, PLATES, POT
from marl_envs.kitchen.rules import FULL, INTERACT, NOTHING, ONION, PLATE, READY, SOUP, STAY

FAR = 10_000  # steps to a cell that cannot be reached
LAST_RESORT = 100  # the rank of putting an item on a counter
SOON = 10  # steps of cooking left, from which a plate comes before more onions


@kernel
def _read_item(channels: Array) -> int:
    return int(channels[0] * PLATE + channels[1] * rules.COOKED + channels[2] * ONION)


@kernel
def _read(seen: Array, seat: int) -> tuple[Array, Array]:
    """The cooks, in the order of their seats, and the item in each cell."""
    cooks, items = np.zeros(2, rules.COOK), np.zeros(len(seen), np.int64)
    for cell in range(len(seen)):
        items[cell] = _read_item(seen[cell, rules.ITEM :])
        for index, first in (seat, rules.OWN), (1 - seat, rules.PARTNER):
            if seen[cell, first]:
                cook = cooks[index]
                cook.cell, cook.held = cell, _read_item(seen[cell, first + rules.HELD :])
                for way in range(STAY):
                    if seen[cell, first + rules.FACING + rules.FACING_CHANNEL[way]]:
                        cook.facing = way
    return cooks, items


@kernel
def _survey(
    seat: int, partner_holds: int, seen: Array, items: Array, tiles: Array, reach: Array
) -> tuple[Array, Array, int]:
    """By item: whether this cook can use it, and how many the kitchen lacks.

    Also returns how many of the plates are needed soon.
    """
    usable, lacking, later = np.zeros(SOUP + 1, np.bool_), np.zeros(SOUP + 1, np.int64), 0
    for cell in range(len(tiles)):
        if tiles[cell] == HATCH and reach[seat, cell]:
            usable[SOUP] = True
        if tiles[cell] == POT and reach[seat, cell]:
            usable[ONION] = usable[PLATE] = True
        if tiles[cell] == POT and (reach[0, cell] or reach[1, cell]):
            lacking[ONION] += rules.RECIPE - items[cell] // ONION
            lacking[PLATE] += items[cell] >= FULL
            later += seen[cell, rules.TIMER] > SOON
    lacking[partner_holds] -= 1
    for cell in range(len(tiles)):
        if tiles[cell] == COUNTER and reach[1 - seat, cell] and not usable[items[cell]]:
            lacking[items[cell]] -= 1  # it has been passed over already
    return usable, lacking, lacking[PLATE] - later


@kernel
def _rank_to_take(offer: int, lacking: Array, urgent_plates: int, partner_holds: int) -> int:
    if offer == SOUP:
        return 0
    if offer == PLATE and lacking[PLATE] > 0:
        return 1 if urgent_plates > 0 else 3
    if offer == ONION and lacking[ONION] > 0:
        return 2
    return 4 if offer == ONION and partner_holds == PLATE else FAR  # a pot will soon be empty


@kernel
def _rank_to_give(held: int, tile: int, item: int, timer: int, partner_holds: int) -> int:
    if tile == HATCH and held == SOUP:
        return 0
    if tile == POT and held == ONION and item < FULL:
        return FULL - item
    if tile == POT and item >= FULL and (held == PLATE or (held, partner_holds) == (ONION, PLATE)):
        return FULL + timer
    return LAST_RESORT if tile == COUNTER and item == NOTHING else FAR


@kernel
def _job(
    seat: int, cooks: Array, seen: Array, items: Array, tiles: Array, reach: Array
) -> tuple[list[int], bool]:
    """The cells of the lowest rank, of which a cook should use one, and whether it must wait."""
    held, partner_holds = cooks[seat].held, cooks[1 - seat].held
    usable, lacking, urgent = _survey(seat, partner_holds, seen, items, tiles, reach)
    targets: list[int] = []
    best, waits = FAR - 1, True
    for cell in range(len(tiles)):
        tile, item, timer, rank = tiles[cell], items[cell], seen[cell, rules.TIMER], FAR
        if held != NOTHING and (usable[held] or reach[1 - seat, cell]):
            rank = _rank_to_give(held, tile, item, timer, partner_holds)
        elif held == NOTHING and tile in (ONIONS, PLATES):
            offer = ONION if tile == ONIONS else PLATE
            rank = _rank_to_take(offer, lacking, urgent, partner_holds)
        elif held == NOTHING and tile == COUNTER and usable[item]:
            rank = _rank_to_take(item, lacking, urgent, partner_holds)
        if reach[seat, cell] and rank <= best:
            if rank < best:
                targets.clear()
            targets.append(cell)
            best, waits = rank, timer > 0 or (item == READY and held == ONION)
    return targets, waits


@kernel
def _distances(targets: list[int], tiles: Array, width: int) -> Array:
    """The steps from each cell of the floor to a cell next to a target. A target has -1."""
    steps, queue = np.full(len(tiles), FAR), targets.copy()
    for cell in targets:
        steps[cell] = -1
    for cell in queue:
        for way in range(STAY):
            near = rules.ahead(cell, way, width)
            if 0 <= near < len(tiles) and tiles[near] == FLOOR and steps[near] == FAR:
                steps[near] = steps[cell] + 1
                queue.append(near)
    return steps


@kernel
def _plan(
    leader: int, follower: int, to_lead: Array, to_follow: Array, tiles: Array, width: int
) -> tuple[int, int, int]:
    """The fewest steps in which the leader arrives if the follower makes way, by A* search.

    Also returns the first cell of each. Of equal plans, it takes the best for the follower.
    """
    visited = {(-1, -1)}
    # The least length, the follower's first loss, the steps left, both cells, both first cells.
    heap = [(to_lead[leader], 0, to_lead[leader], leader, follower, -1, -1)]
    while heap:
        length, loss, left, one, other, first, second = heapq.heappop(heap)
        if left == 0 and first >= 0:
            return length, first, second
        if (one, other) in visited:
            continue
        visited.add((one, other))
        for way in range(STAY if left == 0 else 0, STAY + 1):  # one who has arrived stays
            one_next = rules.destination(one, way, tiles, width)
            for other_way in range(STAY + 1):
                other_next = rules.destination(other, other_way, tiles, width)
                if rules.collide(one, other, one_next, other_next):
                    continue
                still, start = to_lead[one_next], (first, second)
                if first < 0:
                    loss = 2 * to_follow[other_next] + (other_next != other)
                    start = one_next, other_next
                entry = length - left + 1 + still, loss, still, one_next, other_next
                heapq.heappush(heap, (*entry, *start))
    return FAR, leader, follower


@kernel
def _decide(seat: int, seen: Array, tiles: Array, width: int, reach: Array) -> int:
    cooks, items = _read(seen, seat)
    jobs = [_job(index, cooks, seen, items, tiles, reach) for index in range(2)]
    steps = [_distances(targets, tiles, width) for targets, _ in jobs]
    cook, (targets, waits) = cooks[seat], jobs[seat]

    # The cook who can finish a job first leads, so every step brings some job closer.
    goal, best = cook.cell, 2 * FAR
    for index in range(2):
        here, there = cooks[index].cell, cooks[1 - index].cell
        if steps[index][here] < FAR:
            length, first, second = _plan(here, there, steps[index], steps[1 - index], tiles, width)
            rank = length + (FAR if jobs[index][1] else 0) - (steps[index][here] == 0)
            if length < FAR and rank < best:
                goal, best = first if index == seat else second, rank

    if goal == cook.cell and rules.ahead(cook.cell, cook.facing, width) in targets:
        return STAY if waits else INTERACT
    for way in range(STAY):
        near = rules.ahead(cook.cell, way, width)
        if near == goal or (goal == cook.cell and near in targets):
            return way
    return STAY


@kernel
def play(seats: Array, seen: Array, tiles: Array, width: int, reach: Array) -> Array:
    """`seen` is `[row, cell, channel]`."""
    return np.array(
        [_decide(seats[row], seen[row], tiles, width, reach) for row in range(len(seen))]
    )
