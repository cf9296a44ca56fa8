"""What a driver is shown. Angles and offsets are positive to the left."""

from math import atan2, cos, pi, sin, sqrt
from typing import Any

import numpy as np

from marl_envs.batch import Array
from marl_envs.compiled import kernel
from marl_envs.racing.car import WIDTH, pedal
from marl_envs.racing.tracks import HALF_WIDTH

_FAN = np.array([1.5, 4, 7.5, 12, 18, 27, 40, 60, 90])
RAY_ANGLES = np.radians([*-_FAN[::-1], 0, *_FAN])
RAY_COS, RAY_SIN = np.cos(RAY_ANGLES), np.sin(RAY_ANGLES)
RAYS = len(RAY_ANGLES)
RAY_RANGE = 200.0

# Sectors are narrow in front, where it matters on which side a car is.
SECTOR_EDGES = np.radians([-180, -120, -70, -35, -15, -5, 0, 5, 15, 35, 70, 120, 180])
SECTORS = len(SECTOR_EDGES) - 1
SECTOR_RANGE = 50.0

GEAR_TOPS = np.array([14.0, 23.0, 33.0, 44.0, 56.0, 72.0])  # the speed at each gear's red line
IDLE = 0.1

# Columns of an observation. Those that tell of speed come last, so that they can be left off.
ANGLE, OFFSET, DAMAGE, RANGES = 0, 1, 2, 3
OPPONENTS = RANGES + RAYS
SPEEDS = OPPONENTS + SECTORS  # forward, sideways and yaw
WHEELS = SPEEDS + 3  # front left, front right, rear left, rear right
REVS = WHEELS + 4
RANGE_UNIT, SPEED_UNIT, SLIDE_UNIT, YAW_UNIT = 100.0, 50.0, 10.0, 2.0


@kernel
def _to_line(x: float, y: float, dx: float, dy: float, a: Any, b: Any, offset: float) -> float:
    """How far a ray goes to the line that joins gates `a` and `b`, `offset` from their centres."""
    ax, ay = a.x - offset * a.dy - x, a.y + offset * a.dx - y
    bx, by = b.x - offset * b.dy - x, b.y + offset * b.dx - y
    distance = float((ax * by - ay * bx) / (dx * (by - ay) - dy * (bx - ax)))
    return min(distance, RAY_RANGE) if distance > 0 else 0.0


@kernel
def _ends(x: float, y: float, dx: float, dy: float, gate: Any) -> tuple[bool, bool]:
    """Whether a gate's left end, and its right end, lie to the left of a ray."""
    centre = dx * (gate.y - y) - dy * (gate.x - x)
    half = HALF_WIDTH * (dx * gate.dx + dy * gate.dy)
    return centre + half > 0, centre - half > 0


@kernel
def find_range(gates: Array, cell: int, x: float, y: float, dx: float, dy: float) -> float:
    """The distance to the asphalt's edge from a point in `cell`, along a unit vector.

    The ray walks from cell to cell, through the gates between them, until it leaves by a side.
    """
    cells = len(gates) - 1
    while True:
        back, front = gates[cell], gates[cell + 1]
        back_left, back_right = _ends(x, y, dx, dy, back)
        front_left, front_right = _ends(x, y, dx, dy, front)
        # Going anticlockwise round the cell, the way out is where the corners change sides.
        if front_left and not front_right:
            cell, passed = (cell + 1 if cell + 1 < cells else 0), front
        elif back_right and not back_left:
            cell, passed = (cell if cell else cells) - 1, back
        else:
            edge = -HALF_WIDTH if front_right and not back_right else HALF_WIDTH
            return _to_line(x, y, dx, dy, back, front, edge)
        if (passed.x - x) * dx + (passed.y - y) * dy > RAY_RANGE + HALF_WIDTH:
            return RAY_RANGE


@kernel
def sense_road(car: Any, gates: Array, seen: Array) -> None:
    dx, dy = cos(car.heading), sin(car.heading)
    seen[ANGLE] = atan2(car.road_dx * dy - car.road_dy * dx, car.road_dx * dx + car.road_dy * dy)
    seen[OFFSET] = car.offset / HALF_WIDTH
    seen[DAMAGE] = car.damage
    for ray in range(RAYS):
        distance = 0.0
        if abs(car.offset) < HALF_WIDTH:
            x, y = dx * RAY_COS[ray] - dy * RAY_SIN[ray], dy * RAY_COS[ray] + dx * RAY_SIN[ray]
            distance = find_range(gates, car.cell, car.x, car.y, x, y)
        seen[RANGES + ray] = distance / RANGE_UNIT


@kernel
def sense_opponent(car: Any, other: Any, seen: Array) -> None:
    """Marks how near `other` is in its sector, unless a nearer car is marked there."""
    x, y = other.x - car.x, other.y - car.y
    nearness = 1 - sqrt(x * x + y * y) / SECTOR_RANGE
    if nearness <= 0:
        return
    bearing = (atan2(y, x) - car.heading + pi) % (2 * pi) - pi
    sector = 0
    while sector < SECTORS - 1 and bearing >= SECTOR_EDGES[sector + 1]:
        sector += 1
    seen[OPPONENTS + sector] = max(seen[OPPONENTS + sector], nearness)


@kernel
def sense_speeds(car: Any, seen: Array) -> None:
    dx, dy = cos(car.heading), sin(car.heading)
    forward = car.vx * dx + car.vy * dy
    seen[SPEEDS] = forward / SPEED_UNIT
    seen[SPEEDS + 1] = (car.vy * dx - car.vx * dy) / SLIDE_UNIT
    seen[SPEEDS + 2] = car.yaw_rate / YAW_UNIT
    # Past the limit of grip, the brakes slow all four wheels and the engine spins the rear two.
    spin = 0.5 * car.slip * pedal(car)
    for wheel in range(4):
        rolling = forward + car.yaw_rate * WIDTH * (wheel % 2 - 0.5)
        seen[WHEELS + wheel] = rolling * (1 + spin if wheel >= 2 or spin < 0 else 1) / SPEED_UNIT
    gear = 0
    while gear < len(GEAR_TOPS) - 1 and forward > GEAR_TOPS[gear]:
        gear += 1
    seen[REVS] = min(max(forward * (1 + spin) / GEAR_TOPS[gear], IDLE), 1.0)
