"""A driver who steers for open road, no faster than they could stop in it."""

from math import sin, sqrt

from marl_envs.batch import Array
from marl_envs.compiled import kernel
from marl_envs.racing.car import sharpest_turn
from marl_envs.racing.sensors import (
    ANGLE,
    OFFSET,
    OPPONENTS,
    RANGE_UNIT,
    RANGES,
    RAY_ANGLES,
    RAYS,
    SECTOR_RANGE,
    SECTORS,
    SPEED_UNIT,
    SPEEDS,
)

BRAKING = 8.5  # the deceleration that it counts on
STOP_SHORT = 26.0  # metres before the end of the longest ray
CRAWL = 11.0
# Without a speedometer it holds a throttle that settles at a speed slow enough for any bend.
BLIND_THROTTLE, BLIND_SPEED = 0.075, 15.0
AHEAD = OPPONENTS + SECTORS // 2  # the first sector on the left


@kernel
def _open_road(seen: Array) -> tuple[float, float]:
    """The bearing around which the rays are longest, and the longest."""
    longest = total = bearing = 0.0
    for ray in range(RAYS):
        distance = seen[RANGES + ray] * RANGE_UNIT
        longest = max(longest, distance)
        total += distance**4
        bearing += distance**4 * RAY_ANGLES[ray]
    return (bearing / total, longest) if total > 0 else (-seen[ANGLE] - 0.3 * seen[OFFSET], 0.0)


@kernel
def _traffic(seen: Array) -> tuple[float, float]:
    """How much more crowded the left is than the right, and the distance to a car in the way."""
    crowding, gap = 0.0, SECTOR_RANGE
    for out, reach in enumerate((SECTOR_RANGE, 18.0, 8.0, 5.0, 4.0)):
        for sector, side in ((AHEAD + out, 1), (AHEAD - 1 - out, -1)):
            distance = (1 - seen[sector]) * SECTOR_RANGE
            crowding += side * max(0.0, 1 - distance / min(reach + 2, 20.0))
            if out < 3 and distance < reach:
                gap = min(gap, distance)
    return crowding, gap


@kernel
def drive(observations: Array, actions: Array) -> None:
    for row in range(len(observations)):
        seen = observations[row]
        blind = len(seen) == SPEEDS
        speed = BLIND_SPEED if blind else seen[SPEEDS] * SPEED_UNIT
        bearing, longest = _open_road(seen)
        crowding, gap = _traffic(seen)

        look = 5 + 0.35 * abs(speed)
        shift = -3.0 * seen[OFFSET] ** 3 - 2.0 * crowding
        curvature = 2 * (0.8 * sin(bearing) - 0.2 * seen[ANGLE] + shift / look) / look
        actions[row, 0] = min(max(curvature / sharpest_turn(speed), -1.0), 1.0)

        wanted = max(CRAWL, sqrt(2 * BRAKING * max(0.0, longest - STOP_SHORT)))
        wanted = min(wanted, speed + gap - 6 - 0.4 * speed)
        press = BLIND_THROTTLE if blind else 0.4 * (wanted - speed)
        actions[row, 1] = min(max(press, 0.0), 1.0)
        actions[row, 2] = min(max(-press, 0.0), 1.0)
