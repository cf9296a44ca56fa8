"""A race of one lap: where each car is on the track, what it earns, and when it leaves."""

from math import atan2, sqrt
from typing import Any

from marl_envs.batch import Array
from marl_envs.compiled import kernel
from marl_envs.racing import sensors
from marl_envs.racing.car import (
    DECISIONS_PER_SECOND,
    DT,
    HARMLESS,
    SUBSTEPS,
    collide,
    drive,
    hit_barrier,
)
from marl_envs.racing.tracks import HALF_WIDTH

RACING, FINISHED, WRECKED, STUCK, OUT_OF_TIME = range(5)
METRE_REWARD, WRECK_COST = 0.1, 20.0
# A car is stuck when it takes longer than this to be that much further on, and on the asphalt.
STUCK_STEPS, STUCK_METRES = 5 * DECISIONS_PER_SECOND, 5.0
GRID_ROW, GRID_OFFSET = 8.0, 3.0

STATS = (
    "distance",
    "lap_completed",
    "track_covered",
    "mean_speed",
    "hits",
    "hits_per_km",
    "position",
    "lap_time",
)


@kernel
def _past(car: Any, gate: Any) -> float:
    return float((car.x - gate.x) * gate.dx + (car.y - gate.y) * gate.dy)


@kernel
def locate(car: Any, gates: Array) -> None:
    """Finds a car's place on the track, starting from the cell where it last was."""
    cells = len(gates) - 1
    while _past(car, gates[car.cell + 1]) >= 0:
        car.cell += 1
        if car.cell == cells:
            car.cell, car.lap = 0, car.lap + 1
    while _past(car, gates[car.cell]) < 0:
        car.cell -= 1
        if car.cell < 0:
            car.cell, car.lap = cells - 1, car.lap - 1
    back, front = gates[car.cell], gates[car.cell + 1]
    share = _past(car, back) / (_past(car, back) - _past(car, front))
    car.progress = car.lap * gates[cells].along + back.along + share * (front.along - back.along)
    dx, dy = back.dx + share * (front.dx - back.dx), back.dy + share * (front.dy - back.dy)
    norm = sqrt(dx * dx + dy * dy)
    car.road_dx, car.road_dy = dx / norm, dy / norm
    # Measured along the gate, as the edges are, so that the two agree exactly in a bend.
    x, y = front.x - back.x, front.y - back.y
    car.offset = (x * (car.y - back.y) - y * (car.x - back.x)) / (x * back.dx + y * back.dy)


@kernel
def _move(cars: Array, gates: Array, earned: Array) -> None:
    """One substep for the cars that are racing. Only new ground, gained on asphalt, is paid."""
    for seat in range(len(cars)):
        car = cars[seat]
        if car.status == RACING:
            drive(car)
            for other in range(seat):
                if cars[other].status == RACING:
                    collide(cars[other], car)
    length = gates[-1].along
    for seat in range(len(cars)):
        car = cars[seat]
        if car.status != RACING:
            continue
        locate(car, gates)
        hit_barrier(car)
        gain = max(0.0, car.progress - car.furthest)
        new = min(gain, length - car.furthest)
        if car.furthest < length:
            car.time += DT * (new / gain if new < gain else 1.0)
        car.furthest = min(max(car.furthest, car.progress), length)
        if abs(car.offset) <= HALF_WIDTH:
            earned[seat] += METRE_REWARD * new


@kernel
def _judge(car: Any, length: float, tick: int, max_cycles: int) -> int:
    if car.furthest >= car.milestone and abs(car.offset) <= HALF_WIDTH:
        car.milestone, car.deadline = car.furthest + STUCK_METRES, tick + STUCK_STEPS
    if car.furthest >= length:
        return FINISHED
    if car.damage >= 1:
        return WRECKED
    if tick >= car.deadline:
        return STUCK
    return OUT_OF_TIME if tick >= max_cycles else RACING


@kernel
def _merit(car: Any) -> tuple[int, float, float]:
    """Finishers by their time, then runners by their progress, then the last to retire."""
    if car.status == FINISHED:
        return 2, -car.time, car.progress
    if car.status in (WRECKED, STUCK):
        return 0, car.time, car.progress
    return 1, 0.0, car.progress


@kernel
def _show(cars: Array, seat: int, gates: Array, seen: Array) -> None:
    """Updates a car's position in the race, and its observation."""
    car = cars[seat]
    car.position = 1
    for sector in range(sensors.SECTORS):
        seen[sensors.OPPONENTS + sector] = 0
    for other in range(len(cars)):
        if other != seat:
            car.position += _merit(cars[other]) > _merit(car)
            if cars[other].status == RACING:
                sensors.sense_opponent(car, cars[other], seen)
    sensors.sense_road(car, gates, seen)
    if len(seen) > sensors.SPEEDS:
        sensors.sense_speeds(car, seen)


@kernel
def _report(car: Any, length: float, stats: Array) -> None:
    distance = car.furthest - car.start
    stats[0] = distance
    stats[1] = car.status == FINISHED
    stats[2] = max(0.0, car.furthest) / length
    stats[3] = distance / car.time
    stats[4] = car.hits
    stats[5] = 1000 * car.hits / max(distance, 100.0)
    stats[6] = car.position
    stats[7] = car.time if car.status == FINISHED else float("nan")


@kernel
def line_up(
    worlds: Array,
    rows: Array,
    nudges: Array,
    fields: Array,
    tracks: Array,
    sizes: Array,
    seen: Array,
) -> None:
    """Puts blank cars on the grid, each in its row and nudged by up to a metre to one side."""
    for index in range(len(worlds)):
        world = worlds[index]
        cars, gates = fields[world], tracks[world % len(tracks)][: sizes[world % len(tracks)]]
        line = gates[0]
        for seat in range(len(cars)):
            car, row = cars[seat], rows[index, seat]
            behind = GRID_ROW * (row + 0.5)
            offset = GRID_OFFSET * (1 - 2 * (row % 2)) + nudges[index, seat]
            car.x = line.x - behind * line.dx - offset * line.dy
            car.y = line.y - behind * line.dy + offset * line.dx
            car.heading = atan2(line.dy, line.dx)
            locate(car, gates)
            car.start = car.furthest = car.progress
            car.milestone, car.deadline = car.progress + STUCK_METRES, STUCK_STEPS
        for seat in range(len(cars)):
            _show(cars, seat, gates, seen[world, seat])


@kernel
def advance(
    worlds: Array,
    actions: Array,
    ticks: Array,
    fields: Array,
    tracks: Array,
    sizes: Array,
    max_cycles: int,
    seen: Array,
    rewards: Array,
    acting: Array,
    terminated: Array,
    truncated: Array,
    stats: Array,
) -> None:
    for world in worlds:
        cars, gates = fields[world], tracks[world % len(tracks)][: sizes[world % len(tracks)]]
        length = gates[-1].along
        ticks[world] += 1
        for seat in range(len(cars)):
            car, action = cars[seat], actions[world, seat]
            if car.status == RACING:
                car.steering, car.throttle, car.brake = action[0], action[1], action[2]
                car.last_impact, car.impact, car.last_damage = car.impact, 0.0, car.damage
        for _ in range(SUBSTEPS):
            _move(cars, gates, rewards[world])
        for seat in range(len(cars)):
            car = cars[seat]
            if car.status == RACING:
                rewards[world, seat] -= WRECK_COST * (car.damage - car.last_damage)
                car.hits += car.impact > HARMLESS >= car.last_impact
                car.status = _judge(car, length, ticks[world], max_cycles)
                terminated[world, seat] = car.status in (WRECKED, STUCK)
                truncated[world, seat] = car.status in (FINISHED, OUT_OF_TIME)
        for seat in range(len(cars)):
            if acting[world, seat]:
                _show(cars, seat, gates, seen[world, seat])
                _report(cars[seat], length, stats[world, seat])
                acting[world, seat] = cars[seat].status == RACING
