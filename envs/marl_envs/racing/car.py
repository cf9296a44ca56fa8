"""How a car moves and collides, in metres, seconds and radians. Left is positive."""

from math import cos, sin, sqrt
from typing import Any

import numpy as np

from marl_envs.compiled import kernel
from marl_envs.racing.tracks import BARRIER, HALF_WIDTH

DECISIONS_PER_SECOND = 8
SUBSTEPS = 4
DT = 1 / (DECISIONS_PER_SECOND * SUBSTEPS)

LENGTH, WIDTH = 4.4, 2.0
TOP_SPEED = 70.0  # a limit that only a shunt can reach
# Forces are given as the accelerations that they cause.
GRIP, GRASS_GRIP = 13.0, 7.0
ENGINE, BRAKES = 9.0, 13.0
POWER = 280.0  # the engine's pull times the speed, at most
BRAKE_WEIGHT = 0.8  # against the throttle; below 1, so that equal pedals creep
AIR_DRAG, ROLLING_DRAG, GRASS_DRAG = 0.0008, 0.03, 0.25

FULL_LOCK = 1 / 6  # curvature
OVERSTEER = 1.25  # at speed, full lock asks for this many times the grip
YAW_LAG, SLIDE_LAG = 0.1, 0.08  # seconds
STRAIGHTEN = 3.0  # yaw rate for each radian that the car slides sideways

BOUNCE = 0.2
SCRAPE = 0.4  # speed lost along a barrier, for each unit lost into it
HARMLESS, FATAL = 1.0, 25.0  # speeds of impact

CAR = np.dtype(
    [
        *((name, "f8") for name in ("x", "y", "heading", "vx", "vy", "yaw_rate")),
        *((name, "f8") for name in ("steering", "throttle", "brake")),
        ("slip", "f8"),  # share of the force asked of the tyres that they could not give
        ("damage", "f8"),  # 1 is a wreck
        ("impact", "f8"),  # the hardest of this step
        ("last_damage", "f8"),  # the same two, a step ago
        ("last_impact", "f8"),
        ("hits", "i8"),
        ("cell", "i8"),  # the gate behind it
        ("lap", "i8"),  # -1 on the grid
        ("progress", "f8"),  # along the centre line, from the start line
        ("offset", "f8"),  # from the centre line
        ("road_dx", "f8"),  # the way that the road runs here
        ("road_dy", "f8"),
        ("start", "f8"),  # its progress on the grid
        ("furthest", "f8"),
        ("milestone", "f8"),  # the progress that it must make next, or be stuck
        ("deadline", "i8"),
        ("status", "i8"),
        ("time", "f8"),  # that it has raced for
        ("position", "i8"),
    ]
)


@kernel
def sharpest_turn(speed: float) -> float:
    """The curvature that full lock asks for. Steering gets finer with speed."""
    return min(FULL_LOCK, OVERSTEER * GRIP / max(speed * speed, 1.0))


@kernel
def pedal(car: Any) -> float:
    """Throttle and brake as one, from -1 to 1."""
    net = float(car.throttle - BRAKE_WEIGHT * car.brake)
    return net if net > 0 else net / BRAKE_WEIGHT


@kernel
def drive(car: Any) -> None:
    """Moves a car for one substep."""
    dx, dy = cos(car.heading), sin(car.heading)
    forward, sideways = car.vx * dx + car.vy * dy, car.vy * dx - car.vx * dy
    speed = sqrt(forward * forward + sideways * sideways)
    on_grass = abs(car.offset) > HALF_WIDTH

    pressed = pedal(car)
    if pressed > 0:
        push = pressed * min(ENGINE, POWER / max(speed, 1.0))
    else:  # brakes stop a car, and never reverse it
        push = -min(max(forward / DT, pressed * BRAKES), -pressed * BRAKES)
    hold = -sideways / SLIDE_LAG
    # Pushing and cornering share one budget of grip.
    given = min(1.0, (GRASS_GRIP if on_grass else GRIP) / sqrt(push * push + hold * hold + 1e-9))
    car.slip = 1 - given
    drag = AIR_DRAG * speed + (GRASS_DRAG if on_grass else ROLLING_DRAG)
    kept = min(1 - drag * DT, TOP_SPEED / max(speed, 1.0))
    car.vx = car.vx * kept + given * (push * dx - hold * dy) * DT
    car.vy = car.vy * kept + given * (push * dy + hold * dx) * DT

    turn = forward * car.steering * sharpest_turn(speed) + STRAIGHTEN * sideways / max(speed, 5.0)
    car.yaw_rate += (turn - car.yaw_rate) * DT / YAW_LAG
    car.heading += car.yaw_rate * DT
    car.x += car.vx * DT
    car.y += car.vy * DT


@kernel
def _suffer(car: Any, impact: float) -> None:
    car.impact = max(car.impact, impact)
    car.damage = min(1.0, car.damage + max(0.0, impact - HARMLESS) / (FATAL - HARMLESS))


@kernel
def hit_barrier(car: Any) -> None:
    """Keeps a car inside the barriers."""
    depth = abs(car.offset) + WIDTH / 2 - BARRIER
    if depth <= 0:
        return
    side = 1.0 if car.offset > 0 else -1.0
    out_x, out_y = -side * car.road_dy, side * car.road_dx
    car.x -= depth * out_x
    car.y -= depth * out_y
    car.offset -= depth * side
    impact = car.vx * out_x + car.vy * out_y
    if impact > 0:
        along = car.vx * car.road_dx + car.vy * car.road_dy
        along -= min(max(along, -SCRAPE * impact), SCRAPE * impact)
        car.vx = along * car.road_dx - BOUNCE * impact * out_x
        car.vy = along * car.road_dy - BOUNCE * impact * out_y
        _suffer(car, impact)


@kernel
def collide(a: Any, b: Any) -> None:
    """Parts two cars that overlap. Each is a rod with round ends."""
    x, y = b.x - a.x, b.y - a.y
    if x * x + y * y >= LENGTH * LENGTH:
        return
    # Close in on the nearest points of the two rods, each from the other in turn.
    ax, ay, bx, by = cos(a.heading), sin(a.heading), cos(b.heading), sin(b.heading)
    half, on_a, on_b = (LENGTH - WIDTH) / 2, 0.0, 0.0
    for _ in range(2):
        on_a = min(max((x + on_b * bx) * ax + (y + on_b * by) * ay, -half), half)
        on_b = min(max((on_a * ax - x) * bx + (on_a * ay - y) * by, -half), half)
    x, y = x + on_b * bx - on_a * ax, y + on_b * by - on_a * ay
    distance = sqrt(x * x + y * y)
    if distance >= WIDTH:
        return
    x, y = (x / distance, y / distance) if distance > 1e-9 else (-ay, ax)
    impact = max(0.0, (a.vx - b.vx) * x + (a.vy - b.vy) * y)
    for car, away in ((a, -0.5), (b, 0.5)):
        car.x += away * (WIDTH - distance) * x
        car.y += away * (WIDTH - distance) * y
        car.vx += away * (1 + BOUNCE) * impact * x
        car.vy += away * (1 + BOUNCE) * impact * y
        _suffer(car, impact / 2)  # the other car gives way, as a barrier does not
