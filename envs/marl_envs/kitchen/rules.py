"""The rules and default observations of `overcooked_v2` in jaxmarl 0.2.0, for onion soup.

Maps are flat, with a cell at `y * width + x`. No floor lies at the edge, so a step or a look from
the floor stays on the map. Nothing is left to chance.
"""

import numpy as np

from marl_envs.batch import Array
from marl_envs.compiled import kernel
from marl_envs.kitchen.layouts import COUNTER, FLOOR, HATCH, ONIONS, PLATES, POT

RIGHT, DOWN, LEFT, UP, STAY, INTERACT = ACTIONS = range(6)  # a cook faces one of the first four

# An item is a set of bits: a plate, whether it is cooked, and above those a count of onions.
NOTHING, PLATE, COOKED, ONION = 0, 1, 2, 4
RECIPE = 3  # onions in a soup
FULL = RECIPE * ONION
READY = FULL + COOKED
SOUP = READY + PLATE

COOKING_STEPS = 20
SOUP_REWARD = 20
ONION_SHAPING, PLATE_SHAPING, SOUP_SHAPING = 3, 3, 5

COOK = np.dtype([("cell", "i8"), ("facing", "i8"), ("held", "i8")])
EPISODE = np.dtype([("tick", "i8"), ("soups", "i8")])

# The channels of an observation. A cook has eight: itself, its direction, and what it holds.
OWN, PARTNER, FACING, HELD = 0, 8, 1, 5
FACING_CHANNEL = np.array([2, 1, 3, 0])  # by direction: the original lists up, down, right, left
TILE_CHANNEL = {COUNTER: 16, HATCH: 17, POT: 18, PLATES: 21, ONIONS: 22}
ITEM, TIMER, CHANNELS = 23, 29, 30  # the five that are not named here show other recipes


def empty_view(tiles: Array) -> Array:
    """The observation of a kitchen with no cooks and no items, as `[cell, channel]`."""
    view = np.zeros((tiles.size, CHANNELS), np.uint8)
    for tile, channel in TILE_CHANNEL.items():
        view[tiles.ravel() == tile, channel] = 1
    return view


@kernel
def ahead(cell: int, way: int, width: int) -> int:
    """The next cell in a direction, or the same cell for any other action."""
    return cell + (1, width, -1, -width, 0, 0)[way]


@kernel
def collide(first: int, second: int, first_goal: int, second_goal: int) -> bool:
    """Whether two cooks would meet in a cell, or pass through each other."""
    return first_goal == second_goal or (first_goal == second and second_goal == first)


@kernel
def destination(cell: int, action: int, tiles: Array, width: int) -> int:
    goal = ahead(cell, action, width)
    return goal if tiles[goal] == FLOOR else cell


@kernel
def _move(cooks: Array, actions: Array, tiles: Array, width: int) -> None:
    first, second = cooks[0], cooks[1]
    first_goal = destination(first.cell, actions[0], tiles, width)
    second_goal = destination(second.cell, actions[1], tiles, width)
    if not collide(first.cell, second.cell, first_goal, second_goal):
        first.cell, second.cell = first_goal, second_goal
    for seat in range(2):
        if actions[seat] < STAY:
            cooks[seat].facing = actions[seat]


@kernel
def _plate_is_needed(items: Array, tiles: Array, plates_held: int) -> bool:
    """Whether more pots are in use than plates are held, and no plate lies on a counter."""
    pots = 0
    for cell in range(len(items)):
        if items[cell] == PLATE:
            return False
        pots += tiles[cell] == POT and items[cell] != NOTHING
    return plates_held < pots


@kernel
def _interact(
    held: int, cell: int, items: Array, timers: Array, tiles: Array, plates_held: int
) -> tuple[int, int, int]:
    """Uses a cell. Returns what the cook then holds, the soups served, and its shaping reward."""
    tile, item = tiles[cell], np.int64(items[cell])
    if tile == COUNTER and (held == NOTHING or item == NOTHING):
        items[cell] = held
        return int(item), 0, 0
    if tile == ONIONS and held == NOTHING:
        return ONION, 0, 0
    if tile == PLATES and held == NOTHING:
        return PLATE, 0, PLATE_SHAPING if _plate_is_needed(items, tiles, plates_held) else 0
    if tile == POT and held == ONION and item < FULL:
        items[cell] += ONION
        if items[cell] == FULL:
            timers[cell] = COOKING_STEPS
        return NOTHING, 0, ONION_SHAPING
    if tile == POT and held == PLATE and item == READY:
        items[cell] = NOTHING
        return SOUP, 0, SOUP_SHAPING
    if tile == HATCH and held == SOUP:
        return NOTHING, 1, 0
    return held, 0, 0


@kernel
def _show_item(view: Array, first: int, item: int) -> None:
    view[first], view[first + 1], view[first + 2] = item & PLATE, item & COOKED > 0, item // ONION


@kernel
def observe(
    worlds: Array, cooks: Array, items: Array, timers: Array, empty: Array, seen: Array
) -> None:
    """`empty` and each cook's row of `seen` are flat."""
    for world in worlds:
        for seat in range(2):
            view = seen[world, seat]
            for index in range(len(empty)):
                view[index] = empty[index]
            for cell in range(items.shape[1]):
                if items[world, cell] != NOTHING:
                    _show_item(view, cell * CHANNELS + ITEM, items[world, cell])
                    view[cell * CHANNELS + TIMER] = timers[world, cell]
            for index in range(2):
                cook = cooks[world, index]
                first = cook.cell * CHANNELS + (OWN if index == seat else PARTNER)
                view[first] = view[first + FACING + FACING_CHANNEL[cook.facing]] = 1
                _show_item(view, first + HELD, cook.held)


@kernel
def summarize(
    cooks: Array, items: Array, timers: Array, floor: Array, counters: Array, pots: Array
) -> Array:
    """Each world's state: only what can change, which is a tenth of an observation."""
    per_cook = len(floor) + STAY + 3
    state = np.zeros((len(cooks), 2 * per_cook + 3 * (len(counters) + len(pots))), np.float32)
    for world in range(len(cooks)):
        row, at = state[world], 0
        for cook in cooks[world]:
            row[at + np.searchsorted(floor, cook.cell)] = row[at + len(floor) + cook.facing] = 1
            at += per_cook
            row[at - 3 : at] = cook.held == ONION, cook.held == PLATE, cook.held == SOUP
        for cell in counters:
            item = items[world, cell]
            row[at], row[at + 1], row[at + 2] = item == ONION, item == PLATE, item == SOUP
            at += 3
        for cell in pots:
            row[at] = items[world, cell] // ONION / RECIPE
            row[at + 1] = timers[world, cell] / COOKING_STEPS
            row[at + 2] = items[world, cell] == READY
            at += 3
    return state


@kernel
def advance(
    worlds: Array,
    actions: Array,
    episodes: Array,
    cooks: Array,
    items: Array,
    timers: Array,
    tiles: Array,
    width: int,
    pots: Array,
    max_cycles: int,
    rewards: Array,
    shaping: Array,
    acting: Array,
    truncated: Array,
    stats: Array,
) -> None:
    for world in worlds:
        episode, pair, served = episodes[world], cooks[world], 0
        _move(pair, actions[world], tiles, width)
        plates_held = (pair[0].held == PLATE) + (pair[1].held == PLATE)  # before either acts
        for seat in range(2):
            if actions[world, seat] == INTERACT:
                cook = pair[seat]
                cell = ahead(cook.cell, cook.facing, width)
                cook.held, soups, shaping[world, seat] = _interact(
                    cook.held, cell, items[world], timers[world], tiles, plates_held
                )
                served += soups
        for cell in pots:
            if timers[world, cell]:
                timers[world, cell] -= 1
                if not timers[world, cell]:
                    items[world, cell] = READY
        rewards[world, 0] = rewards[world, 1] = SOUP_REWARD * served
        episode.soups += served
        episode.tick += 1
        if episode.tick >= max_cycles:
            acting[world], truncated[world], stats[world] = False, True, episode.soups
