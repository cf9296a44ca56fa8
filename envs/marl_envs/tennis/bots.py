"""A player who works out where the ball will come down, and swings through it."""

import numpy as np

from marl_envs.batch import Array
from marl_envs.compiled import kernel
from marl_envs.tennis.rules import (
    BALL_RADIUS,
    GRAVITY,
    HEIGHT_UNIT,
    LENGTH_UNIT,
    NET_HEIGHT,
    RACKET_HEIGHT,
    RUN_SPEED,
    SPEED_UNIT,
    rebound,
    time_to_fall,
)

HOME = -4.0  # where it waits
TARGET = 3.3  # where it wants its shots to come down
CONTACT_HEIGHT = RACKET_HEIGHT + BALL_RADIUS
RUN_UP = 0.25  # seconds
URGENCY = 9.0  # metres a second for each metre out of place


@kernel
def _best_swing(x: float, vx: float, vy: float) -> float:
    """The racket speed that returns a ball, met at `x`, over the net and nearest the target."""
    best, least_miss = 0.0, np.inf
    for trial in range(-10, 21):
        swing = RUN_SPEED * trial / 20
        out_x, out_y = rebound(vx, vy, swing, 0.0)
        if out_x <= 0:
            continue
        to_net = -x / out_x
        clearance = CONTACT_HEIGHT + (out_y - GRAVITY * to_net / 2) * to_net - NET_HEIGHT
        miss = abs(x + out_x * 2 * out_y / GRAVITY - TARGET) + 10 * max(0.0, 0.4 - clearance)
        if miss < least_miss:
            best, least_miss = swing, miss
    return best


@kernel
def play(seen: Array, actions: Array) -> None:
    for row in range(len(seen)):
        racket = seen[row, 0] * LENGTH_UNIT
        x, y = seen[row, 4] * LENGTH_UNIT, seen[row, 5] * HEIGHT_UNIT
        vx, vy = seen[row, 6] * SPEED_UNIT, seen[row, 7] * SPEED_UNIT
        place, speed = HOME, 0.0
        if vx < 0:
            wait = time_to_fall(y, vy, CONTACT_HEIGHT)
            contact = x + vx * wait
            swing = _best_swing(contact, vx, vy - GRAVITY * wait)
            place = contact - swing * min(wait, RUN_UP)
            speed = swing if wait < RUN_UP else 0.0
        actions[row, 0] = min(max((speed + URGENCY * (place - racket)) / RUN_SPEED, -1.0), 1.0)
        actions[row, 1] = 0.0
