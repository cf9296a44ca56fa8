"""What units observe, which actions they may take, and the global state, all as SMAX has them.

An observation lists a unit's teammates, then its opponents, and then the unit itself. Enemies list
both armies backwards. A unit that is dead or out of sight is all zeros.
"""

import numpy as np

from marl_envs.batch import Array
from marl_envs.battle.rules import opponents, within
from marl_envs.battle.units import ATTACK, DX, DY, HEALTH, KINDS, RANGE, RELOAD, SIDE, SIGHT, STOP
from marl_envs.compiled import kernel

# The columns for another unit, and for the unit itself. The first three are in both.
LIFE, X, Y, MOVE_X, MOVE_Y, AIM, COOLDOWN, KIND = range(8)
OWN_COOLDOWN, OWN_KIND = 3, 4
OTHER_SIZE, OWN_SIZE = KIND + len(KINDS), OWN_KIND + len(KINDS)


@kernel
def _describe(units: Array, allies: int, looks: Array) -> None:
    """How each unit looks to any other, but for its position."""
    for index in range(len(units)):
        unit, way = units[index], min(units[index].order, STOP)
        last_action = STOP + len(opponents(units, allies, index))
        looks[index, LIFE] = unit.health / HEALTH[unit.kind]
        looks[index, MOVE_X], looks[index, MOVE_Y] = DX[way], DY[way]
        looks[index, AIM] = unit.order / last_action if unit.order >= ATTACK else 0.0
        looks[index, COOLDOWN] = min(max(unit.cooldown / RELOAD[unit.kind], 0.0), 1.0)
        for kind in range(len(KINDS)):
            looks[index, KIND + kind] = kind == unit.kind


@kernel
def _look(units: Array, allies: int, index: int, looks: Array, seen: Array) -> None:
    unit, sight, at = units[index], SIGHT[units[index].kind], 0
    for rank in range(len(units)):
        other = rank if index < allies else len(units) - 1 - rank
        if other == index:
            continue
        if within(units, index, other, sight):
            for column in range(OTHER_SIZE):
                seen[at + column] = looks[other, column]
            seen[at + X] = (units[other].x - unit.x) / sight
            seen[at + Y] = (units[other].y - unit.y) / sight
        at += OTHER_SIZE
    seen[at + LIFE], seen[at + X], seen[at + Y] = looks[index, LIFE], unit.x / SIDE, unit.y / SIDE
    seen[at + OWN_COOLDOWN], seen[at + OWN_KIND + unit.kind] = looks[index, COOLDOWN], 1


@kernel
def observe(
    worlds: Array, all_units: Array, allies: int, first: int, seen: Array, masks: Array
) -> None:
    """Writes the observations and masks of the army that begins with the unit `first`."""
    looks = np.zeros((all_units.shape[1], OTHER_SIZE), np.float32)
    for world in worlds:
        units = all_units[world]
        _describe(units, allies, looks)
        seen[world].fill(0)
        for seat in range(seen.shape[1]):
            index = first + seat
            alive, reach = units[index].health > 0, RANGE[units[index].kind]
            if alive:
                _look(units, allies, index, looks, seen[world, seat])
            for action in range(ATTACK):
                masks[world, seat, action] = alive or action == STOP
            for rank, other in enumerate(opponents(units, allies, index)):
                masks[world, seat, ATTACK + rank] = alive and within(units, index, other, reach)


@kernel
def state(all_units: Array, allies: int) -> Array:
    """Each unit's own columns, with unscaled position and cooldown. Armies and kinds follow."""
    worlds, count = all_units.shape
    found = np.zeros((worlds, count * (OWN_SIZE + 2)), np.float32)
    for world in range(worlds):
        for index in range(count):
            unit, row, at = all_units[world, index], found[world], index * OWN_SIZE
            if unit.health > 0:
                row[at + LIFE] = unit.health / HEALTH[unit.kind]
                row[at + X], row[at + Y] = unit.x, unit.y
                row[at + OWN_COOLDOWN], row[at + OWN_KIND + unit.kind] = unit.cooldown, 1
            row[count * OWN_SIZE + index] = index >= allies
            row[count * (OWN_SIZE + 1) + index] = unit.kind
    return found
