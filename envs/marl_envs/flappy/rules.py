"""Birds and pipes. The sky is 1 high, y grows upwards, and time is counted in ticks.

The birds stay at x = 0 while the pipes come towards them.
"""

from typing import Any

import numpy as np

from marl_envs.batch import Array
from marl_envs.compiled import kernel, uniform

BIRD_HEIGHT = 0.0625
RADIUS = BIRD_HEIGHT / 2
GRAVITY = 0.009
FLAP_SPEED = 0.045
FASTEST_FALL = 0.055

SCROLL = 0.025  # a tick
PIPE_WIDTH = 0.125
TICKS_PER_PIPE = 20
SPACING = TICKS_PER_PIPE * SCROLL
FIRST_WAIT = 32  # ticks until the first pipe is passed
LOWEST_GAP, HIGHEST_GAP = 0.3, 0.7  # of its middle
PASSED = 0.05  # how far behind the birds a pipe's far side is when it counts

# A world remembers the gap just passed, the next one, and those beyond it.
GAPS, NEXT = 5, 1
BIRD = np.dtype([("y", "f8"), ("vy", "f8"), ("left_at", "i8")])
FLYING = -1  # as `left_at`, which is otherwise the tick of the crash
COURSE = np.dtype([("tick", "i8"), ("pipes", "i8"), ("wait", "i8")])

OFFSET_UNIT = 0.25  # of observed distances to gaps


@kernel
def pipe_left(wait: int, index: int) -> float:
    """The x of the near side of the pipe at `index` in a world's gaps."""
    return wait * SCROLL - PASSED - PIPE_WIDTH + (index - NEXT) * SPACING


@kernel
def fly(y: float, vy: float, flap: bool) -> tuple[float, float]:
    """A bird's height and speed one tick later."""
    start = FLAP_SPEED if flap else vy
    end = max(start - GRAVITY, -FASTEST_FALL)
    return y + (start + end) / 2, end


@kernel
def clearance(y: float, left: float, middle: float, gap: float) -> float:
    """The room between a bird and the ground, the ceiling or a pipe. A crash is below zero."""
    across = max(0.0, left, -left - PIPE_WIDTH)
    up = max(0.0, gap / 2 - abs(y - middle))
    return min(y, 1 - y, float(np.sqrt(across * across + up * up))) - RADIUS


@kernel
def _add_gap(gaps: Array, streams: Array, world: int) -> None:
    for index in range(GAPS - 1):
        gaps[world, index] = gaps[world, index + 1]
    gaps[world, -1] = LOWEST_GAP + (HIGHEST_GAP - LOWEST_GAP) * uniform(streams, world)


@kernel
def _observe(bird: Any, wait: int, gaps: Array, seen: Array) -> None:
    seen[0] = 2 * bird.y - 1
    seen[1] = bird.vy / FASTEST_FALL
    seen[2] = wait / TICKS_PER_PIPE
    seen[3] = (gaps[NEXT] - bird.y) / OFFSET_UNIT
    seen[4] = (gaps[NEXT + 1] - bird.y) / OFFSET_UNIT


@kernel
def begin(
    worlds: Array, courses: Array, gaps: Array, birds: Array, streams: Array, seen: Array
) -> None:
    for world in worlds:
        course = courses[world]
        course.tick, course.pipes, course.wait = 0, 0, FIRST_WAIT
        for _ in range(GAPS):
            _add_gap(gaps, streams, world)
        for seat in range(birds.shape[1]):
            bird = birds[world, seat]
            bird.y, bird.vy, bird.left_at = 0.4 + 0.3 * uniform(streams, world), 0.0, FLYING
            _observe(bird, course.wait, gaps[world], seen[world, seat])


@kernel
def advance(
    worlds: Array,
    actions: Array,
    courses: Array,
    gaps: Array,
    birds: Array,
    streams: Array,
    gap: float,
    pay: tuple[float, float, float],
    max_cycles: int,
    seen: Array,
    rewards: Array,
    acting: Array,
    terminated: Array,
    truncated: Array,
    stats: Array,
) -> None:
    pipe_reward, tick_reward, crash_reward = pay
    for world in worlds:
        course = courses[world]
        course.tick += 1
        course.wait -= 1
        passing = course.wait == 0
        if passing:
            course.pipes += 1
            course.wait = TICKS_PER_PIPE
            _add_gap(gaps, streams, world)
        left = pipe_left(course.wait, NEXT)
        for seat in range(birds.shape[1]):
            bird = birds[world, seat]
            if bird.left_at != FLYING:
                continue
            bird.y, bird.vy = fly(bird.y, bird.vy, actions[world, seat] == 1)
            crashed = clearance(bird.y, left, gaps[world, NEXT], gap) < 0
            if crashed:
                bird.left_at = course.tick
            rewards[world, seat] = crash_reward if crashed else tick_reward + passing * pipe_reward
            stats[world, seat, 0] = course.pipes - (crashed and passing)
            terminated[world, seat] = crashed
            truncated[world, seat] = not crashed and course.tick >= max_cycles
            acting[world, seat] = not crashed and course.tick < max_cycles
            _observe(bird, course.wait, gaps[world], seen[world, seat])
