"""A unit that focuses its fire, and steps back from close fighters while it reloads."""

from math import hypot

import numpy as np

from marl_envs.batch import Array
from marl_envs.battle.rules import TICK, TICKS, heading
from marl_envs.battle.sight import (
    COOLDOWN,
    KIND,
    LIFE,
    OTHER_SIZE,
    OWN_COOLDOWN,
    OWN_KIND,
    OWN_SIZE,
    X,
    Y,
)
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
PATROL, LOOSENESS = 5.0, 3.0  # the radius of its search, and how far it may stray from that
DOOMED = 1000.0  # added to the cost of a victim that teammates can kill without help


@kernel
def _ready(cooldown: float, kind: int) -> bool:
    """Whether a unit can fire in this step."""
    return bool(cooldown * RELOAD[kind] <= STEP - TICK)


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
def _fire_from_nearer(mates: Array, dx: float, dy: float, scale: float) -> float:
    """The damage that teammates who are nearer to a place can do there in this step."""
    damage = 0.0
    for mate in mates:
        if mate[LIFE] > 0:
            kind = int(mate[KIND:].argmax())
            distance = hypot(mate[X] * scale - dx, mate[Y] * scale - dy)
            if distance < min(hypot(dx, dy), RANGE[kind]) and _ready(mate[COOLDOWN], kind):
                damage += DAMAGE[kind]
    return damage


@kernel
def _decide(seen: Array, legal: Array) -> int:
    own, others = seen[-OWN_SIZE:], seen[:-OWN_SIZE].reshape(-1, OTHER_SIZE)
    if own[LIFE] <= 0:
        return STOP
    kind, x, y = int(own[OWN_KIND:].argmax()), own[X] * SIDE, own[Y] * SIDE
    mates, stride = len(others) - (len(legal) - ATTACK), SPEED[kind] * STEP

    # With no opponent in sight, it goes to the centre and circles it.
    in_x, in_y = SIDE / 2 - x, SIDE / 2 - y
    pull = (hypot(in_x, in_y) - PATROL) / LOOSENESS
    go_x, go_y = pull * in_x + in_y, pull * in_y - in_x
    victim, cheapest, nearest, flee_x, flee_y = NOBODY, np.inf, np.inf, 0.0, 0.0
    for rank, other in enumerate(others[mates:]):
        if other[LIFE] <= 0:
            continue
        theirs, dx, dy = other[KIND:].argmax(), other[X] * SIGHT[kind], other[Y] * SIGHT[kind]
        distance = hypot(dx, dy)
        # Teammates agree on a victim without talking: the one with least health for its firepower.
        health = other[LIFE] * HEALTH[theirs]
        cost = health * RELOAD[theirs] / DAMAGE[theirs]
        if legal[ATTACK + rank] and cost < cheapest:
            if _fire_from_nearer(others[:mates], dx, dy, SIGHT[kind]) >= health:
                cost = DOOMED + distance
            if cost < cheapest:
                victim, cheapest = rank, cost
        if distance < nearest:
            nearest, go_x, go_y = distance, dx, dy
        if RANGE[theirs] < RANGE[kind] and distance < RANGE[theirs] + SPEED[theirs] * STEP:
            flee_x, flee_y = flee_x - dx, flee_y - dy

    if (flee_x or flee_y) and not _ready(own[OWN_COOLDOWN], kind):
        return _safe_heading(x, y, flee_x, flee_y, stride)
    if victim != NOBODY:
        return ATTACK + victim
    return _safe_heading(x, y, go_x, go_y, stride)


@kernel
def play(seen: Array, masks: Array) -> Array:
    return np.array([_decide(seen[row], masks[row]) for row in range(len(seen))])
