"""A unit that focuses its fire, and steps back from close fighters while it reloads."""

from math import hypot

import numpy as np

from marl_envs.batch import Array
from marl_envs.battle import sight
from marl_envs.battle.rules import TICK, TICKS, heading
from marl_envs.battle.sight import KIND, LIFE, OTHER_SIZE, OWN_KIND, OWN_SIZE, X, Y
from marl_envs.battle.units import (
    ATTACK,
    DAMAGE,
    DX,
    DY,
    HEALTH,
    NOBODY,
    RANGE,
    RELOAD,
    SIDE,
    SIGHT,
    SPEED,
    STOP,
)
from marl_envs.compiled import kernel

STEP = TICKS * TICK  # seconds
MARGIN = 1.5  # that it keeps from the deadly edge
PATROL = 6.0  # its distance from the centre while it searches


@kernel
def _safe_heading(x: float, y: float, dx: float, dy: float, stride: float) -> int:
    """The move that goes furthest along a vector, of those that keep clear of the edge."""
    best, most = heading(SIDE / 2 - x, SIDE / 2 - y), -np.inf
    for way in range(STOP):
        room = SIDE / 2 - (DX[way] * (x - SIDE / 2) + DY[way] * (y - SIDE / 2))
        gain = DX[way] * dx + DY[way] * dy
        if room > stride + MARGIN and gain > most:
            best, most = way, gain
    return best


@kernel
def _decide(seen: Array, legal: Array) -> int:
    own, others = seen[-OWN_SIZE:], seen[:-OWN_SIZE].reshape(-1, OTHER_SIZE)
    if own[LIFE] <= 0:
        return STOP
    kind, x, y = own[OWN_KIND:].argmax(), own[X] * SIDE, own[Y] * SIDE
    mates, stride = len(others) - (len(legal) - ATTACK), SPEED[kind] * STEP

    # With no opponent in sight, it goes to the centre and circles it.
    go_x, go_y = SIDE / 2 - x, SIDE / 2 - y
    if hypot(go_x, go_y) < PATROL:
        go_x, go_y = go_y, -go_x
    victim, cheapest, nearest, flee_x, flee_y = NOBODY, np.inf, np.inf, 0.0, 0.0
    for rank, other in enumerate(others[mates:]):
        if other[LIFE] <= 0:
            continue
        theirs, dx, dy = other[KIND:].argmax(), other[X] * SIGHT[kind], other[Y] * SIGHT[kind]
        # Teammates agree on a victim without talking: the one with least health for its firepower.
        cost = other[LIFE] * HEALTH[theirs] * RELOAD[theirs] / DAMAGE[theirs]
        if legal[ATTACK + rank] and cost < cheapest:
            victim, cheapest = rank, cost
        distance = hypot(dx, dy)
        if distance < nearest:
            nearest, go_x, go_y = distance, dx, dy
        if RANGE[theirs] < RANGE[kind] and distance < RANGE[theirs] + 2 * SPEED[theirs] * STEP:
            flee_x, flee_y = flee_x - dx, flee_y - dy

    if (flee_x or flee_y) and own[sight.OWN_COOLDOWN] * RELOAD[kind] > STEP - TICK:
        return _safe_heading(x, y, flee_x, flee_y, stride)
    if victim != NOBODY:
        return ATTACK + victim
    return _safe_heading(x, y, go_x, go_y, stride)


@kernel
def play(seen: Array, masks: Array) -> Array:
    return np.array([_decide(seen[row], masks[row]) for row in range(len(seen))])
