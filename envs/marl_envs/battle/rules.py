"""The rules of SMAX in jaxmarl 0.2.0, and its scripted enemy.

A world's units are the allies and then the enemies. All chance in a step comes from `luck`, which
holds two numbers in [0, 1) for each unit.
"""

from math import sqrt

import numpy as np

from marl_envs.batch import Array
from marl_envs.battle.units import (
    ATTACK,
    DAMAGE,
    DX,
    DY,
    HEALTH,
    NOBODY,
    RADIUS,
    RANGE,
    RELOAD,
    SIDE,
    SIGHT,
    SPEED,
    STOP,
)
from marl_envs.compiled import kernel, uniform

TICKS, TICK = 8, 1 / 16  # a step has 8 ticks of so many seconds; no unit fires twice in a step
WIN_REWARD = 1.0
GAP = 1e-6  # added to distances, so that units in one place do not divide by zero
RELOAD_LUCK, CHASE_LUCK = range(2)
WON, KILLS, SURVIVORS = range(3)  # the stats


@kernel
def opponents(units: Array, allies: int, index: int) -> range:
    """A unit's opponents, in the order of its attacks. Enemies count the allies backwards."""
    return range(allies, len(units)) if index < allies else range(allies - 1, -1, -1)


@kernel
def target(allies: int, index: int, order: int) -> int:
    """The unit at which an attack is aimed."""
    return allies + order - ATTACK if index < allies else allies - 1 - (order - ATTACK)


@kernel
def within(units: Array, index: int, other: int, distance: float) -> bool:
    """Whether another unit is alive, and nearer than `distance`."""
    dx, dy = units[other].x - units[index].x, units[other].y - units[index].y
    return bool(units[other].health > 0 and dx * dx + dy * dy < distance * distance)


@kernel
def heading(dx: float, dy: float) -> int:
    """The move that goes furthest along a vector."""
    best = 0
    for way in range(1, STOP):
        if DX[way] * dx + DY[way] * dy > DX[best] * dx + DY[best] * dy:
            best = way
    return best


@kernel
def _command(units: Array, allies: int, index: int, luck: float) -> int:
    """The scripted enemy's order: attack, else chase any ally in sight, else march."""
    unit, in_sight, nearest, least = units[index], 0, NOBODY, np.inf
    for rank, other in enumerate(opponents(units, allies, index)):
        in_sight += within(units, index, other, SIGHT[unit.kind])
        if within(units, index, other, RANGE[unit.kind]):
            if rank == unit.quarry:
                return ATTACK + rank
            distance = (units[other].x - unit.x) ** 2 + (units[other].y - unit.y) ** 2
            if distance < least:
                nearest, least = rank, distance
    unit.quarry = nearest
    if nearest != NOBODY:
        return ATTACK + nearest
    skip = int(luck * in_sight)
    for other in opponents(units, allies, index):
        if within(units, index, other, SIGHT[unit.kind]):
            if skip == 0:
                return heading(units[other].x - unit.x, units[other].y - unit.y)
            skip -= 1
    return heading(unit.goal_x - unit.x, unit.goal_y - unit.y)


@kernel
def _fire(units: Array, allies: int, luck: Array, wounds: Array) -> None:
    """Adds up the damage to each unit. All fire at once, so two can kill each other."""
    for index in range(len(units)):
        unit = units[index]
        if unit.health > 0 and unit.order >= ATTACK and unit.cooldown <= 0:
            victim = target(allies, index, unit.order)
            if within(units, index, victim, RANGE[unit.kind]):
                wounds[victim] += DAMAGE[unit.kind]
                unit.cooldown = RELOAD[unit.kind] + (3 * luck[index, RELOAD_LUCK] - 1) * TICK
                continue
        unit.cooldown -= TICK


@kernel
def _move(units: Array, wounds: Array) -> None:
    """Also takes the wounds. A unit that touches the edge dies."""
    for index in range(len(units)):
        unit = units[index]
        if unit.health > 0:
            way, stride = min(unit.order, STOP), SPEED[unit.kind] * TICK
            unit.x = min(max(unit.x + DX[way] * stride, 0.0), SIDE)
            unit.y = min(max(unit.y + DY[way] * stride, 0.0), SIDE)
            inside = 0 < unit.x < SIDE and 0 < unit.y < SIDE
            unit.health = max(unit.health - wounds[index], 0.0) if inside else 0.0
        wounds[index] = 0


@kernel
def _separate(units: Array, pushes: Array) -> None:
    """Moves each of two living units back by half of their overlap."""
    for index in range(len(units)):
        unit = units[index]
        for other in range(index if unit.health > 0 else 0):
            touching = RADIUS[unit.kind] + RADIUS[units[other].kind]
            if within(units, index, other, touching):
                dx, dy = unit.x - units[other].x, unit.y - units[other].y
                half = max(touching / (sqrt(dx * dx + dy * dy) + GAP) - 1, 0.0) / 2
                pushes[index, 0] += half * dx
                pushes[index, 1] += half * dy
                pushes[other, 0] -= half * dx
                pushes[other, 1] -= half * dy
    for index in range(len(units)):
        units[index].x += pushes[index, 0]
        units[index].y += pushes[index, 1]
        pushes[index, 0] = pushes[index, 1] = 0


@kernel
def _strength(army: Array) -> tuple[float, int]:
    """The mean fraction of their health that an army's units have left, and how many live."""
    health, alive = 0.0, 0
    for unit in army:
        health += unit.health / HEALTH[unit.kind]
        alive += unit.health > 0
    return health / len(army), alive


@kernel
def draw_luck(worlds: Array, streams: Array, luck: Array) -> None:
    for world in worlds:
        for index in range(luck.shape[1]):
            for purpose in range(luck.shape[2]):
                luck[world, index, purpose] = uniform(streams, world)


@kernel
def begin(worlds: Array, units: Array) -> None:
    """Readies units that have their kinds and places."""
    pushes = np.zeros((units.shape[1], 2))
    for world in worlds:
        for unit in units[world]:
            unit.health, unit.cooldown = HEALTH[unit.kind], 0.0
            unit.order, unit.quarry = STOP, NOBODY
        _separate(units[world], pushes)
        for unit in units[world]:
            unit.goal_x, unit.goal_y = SIDE - unit.x, SIDE - unit.y


@kernel
def advance(
    worlds: Array,
    steps: Array,
    all_units: Array,
    allies: int,
    luck: Array,
    max_cycles: int,
    rewards: Array,
    acting: Array,
    terminated: Array,
    truncated: Array,
    stats: Array,
) -> None:
    """The first units are the agents, and have their orders. The script commands the others."""
    count, agents = all_units.shape[1], rewards.shape[1]
    wounds, pushes = np.zeros(count), np.zeros((count, 2))  # each helper leaves these at zero
    for world in worlds:
        units, chances = all_units[world], luck[world]
        for index in range(agents, count):
            if units[index].health > 0:
                units[index].order = _command(units, allies, index, chances[index, CHASE_LUCK])
        before = _strength(units[:allies]), _strength(units[allies:])
        for _ in range(TICKS):
            _fire(units, allies, chances, wounds)
            _move(units, wounds)
            _separate(units, pushes)
        after = _strength(units[:allies]), _strength(units[allies:])
        steps[world] += 1

        for slot in range(agents):
            own, other = (0, 1) if slot < allies else (1, 0)
            (_, survivors), (health, opposing) = after[own], after[other]
            won = survivors > 0 and opposing == 0
            rewards[world, slot] = before[other][0] - health + (WIN_REWARD if won else 0.0)
            decided = survivors == 0 or opposing == 0
            if decided or steps[world] >= max_cycles:
                acting[world, slot] = False
                terminated[world, slot], truncated[world, slot] = decided, not decided
                stats[world, slot, WON], stats[world, slot, SURVIVORS] = won, survivors
                stats[world, slot, KILLS] = (count - allies, allies)[own] - opposing
