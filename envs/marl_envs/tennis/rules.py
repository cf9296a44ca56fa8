"""Tennis seen from the side, in metres and seconds.

The net stands at x = 0, with player 0 on its left. A racket is kept in its player's own frame,
in which that player is always the one on the left, so each rule is written once.
"""

from math import cos, hypot, radians, sin
from typing import Any

import numpy as np

from marl_envs.batch import Array
from marl_envs.compiled import kernel

DECISIONS_PER_SECOND = 20
SUBSTEPS = 4
DT = 1 / (DECISIONS_PER_SECOND * SUBSTEPS)
GRAVITY = 12.0

BASELINE = 6.0
FENCE = 7.5
NET_HEIGHT = 1.1
BALL_RADIUS = 0.12
FASTEST_SHOT = 14.0

RACKET_LENGTH = 1.2
RACKET_HEIGHT = 0.6  # of its centre, when its player stands
FACE_X, FACE_Y = cos(radians(48)), sin(radians(48))  # the way the strings face
FRONT, BACK = -0.7, -6.8  # how far a racket can go
RUN_SPEED = 6.0
RUN_LAG = 0.08  # seconds to get most of the way to a new speed
JUMP_SPEED = 5.0
BOUNCE = 0.8  # share of its speed into the strings that the ball gets back
SKID = 0.4  # share of its speed along the strings that it keeps

HIT_REWARD, FAULT_REWARD, POINT_REWARD = 0.1, -0.01, 1.0
NOBODY = -1

BODY = np.dtype([("x", "f8"), ("y", "f8"), ("vx", "f8"), ("vy", "f8")])
RALLY = np.dtype([("tick", "i8"), ("hits", "i8"), ("striker", "i8"), ("flight_time", "f8")])

SERVE_DRAWS = 6
LENGTH_UNIT, HEIGHT_UNIT, SPEED_UNIT = 4.0, 2.0, 6.0  # of observations


@kernel
def facing(player: int) -> float:
    """The factor that takes x between the court's frame and a player's own."""
    return 1.0 - 2.0 * player


@kernel
def time_to_fall(y: float, vy: float, level: float) -> float:
    """Seconds until a ball comes down to `level`, or reaches its peak if that is lower."""
    return float(vy + np.sqrt(max(0.0, vy * vy + 2 * GRAVITY * (y - level)))) / GRAVITY


@kernel
def rebound(vx: float, vy: float, racket_vx: float, racket_vy: float) -> tuple[float, float]:
    """The velocity with which a ball leaves the strings, in the striker's frame."""
    vx, vy = vx - racket_vx, vy - racket_vy
    away = -BOUNCE * (vx * FACE_X + vy * FACE_Y)
    along = SKID * (vx * FACE_Y - vy * FACE_X)
    vx = racket_vx + away * FACE_X + along * FACE_Y
    vy = racket_vy + away * FACE_Y - along * FACE_X
    excess = max(1.0, hypot(vx, vy) / FASTEST_SHOT)
    return vx / excess, vy / excess


@kernel
def _fly(body: Any) -> None:
    body.x += body.vx * DT
    body.y += (body.vy - GRAVITY * DT / 2) * DT
    body.vy -= GRAVITY * DT


@kernel
def _run(racket: Any, move: float, jump: float) -> None:
    racket.vx += (move * RUN_SPEED - racket.vx) * DT / RUN_LAG
    if racket.y <= RACKET_HEIGHT and jump > 0:
        racket.vy = jump * JUMP_SPEED
    _fly(racket)
    if racket.y <= RACKET_HEIGHT:
        racket.y, racket.vy = RACKET_HEIGHT, 0.0
    if not BACK <= racket.x <= FRONT:
        racket.x, racket.vx = min(max(racket.x, BACK), FRONT), 0.0


@kernel
def _strike(ball: Any, racket: Any, side: float) -> bool:
    """Bounces the ball off the racket, if it has met the strings in this substep."""
    x, y = side * ball.x - racket.x, ball.y - racket.y
    depth = BALL_RADIUS - (x * FACE_X + y * FACE_Y)
    closing = (racket.vx - side * ball.vx) * FACE_X + (racket.vy - ball.vy) * FACE_Y
    if closing <= 0 or not 0 <= depth <= closing * DT + BALL_RADIUS:
        return False
    if abs(x * FACE_Y - y * FACE_X) > RACKET_LENGTH / 2 + BALL_RADIUS:
        return False
    vx, ball.vy = rebound(side * ball.vx, ball.vy, racket.vx, racket.vy)
    ball.vx = side * vx
    ball.x += side * depth * FACE_X
    ball.y += depth * FACE_Y
    return True


@kernel
def _play(rally: Any, ball: Any, rackets: Array, actions: Array, sent: Array) -> int:
    """Plays one decision, adding to each player's count in `sent`. Returns who is at fault."""
    for _ in range(SUBSTEPS):
        was_right = ball.x > 0
        _fly(ball)
        rally.flight_time += DT
        for player in range(2):
            _run(rackets[player], actions[player, 0], actions[player, 1])
            if _strike(ball, rackets[player], facing(player)):
                if rally.striker == player:
                    return player
                rally.striker, rally.flight_time = player, 0.0
        if (ball.x > 0) != was_right and rally.striker != NOBODY:
            if ball.y < NET_HEIGHT + BALL_RADIUS:
                return int(rally.striker)
            rally.hits += 1
            sent[rally.striker] += 1
        if ball.y <= BALL_RADIUS or abs(ball.x) > FENCE:
            return int(rally.striker) if abs(ball.x) > BASELINE else int(ball.x > 0)
    return NOBODY


@kernel
def _observe(ball: Any, rackets: Array, seen: Array) -> None:
    for player in range(2):
        racket, side = rackets[player], facing(player)
        seen[player, 0] = racket.x / LENGTH_UNIT
        seen[player, 1] = racket.y / HEIGHT_UNIT
        seen[player, 2] = racket.vx / SPEED_UNIT
        seen[player, 3] = racket.vy / SPEED_UNIT
        seen[player, 4] = side * ball.x / LENGTH_UNIT
        seen[player, 5] = ball.y / HEIGHT_UNIT
        seen[player, 6] = side * ball.vx / SPEED_UNIT
        seen[player, 7] = ball.vy / SPEED_UNIT


@kernel
def serve(
    worlds: Array, draws: Array, rallies: Array, balls: Array, rackets: Array, seen: Array
) -> None:
    """Throws a ball from above the net, so that it would land in one player's court."""
    for row in range(len(worlds)):
        world, draw = worlds[row], draws[row]
        rally, ball = rallies[world], balls[world]
        rally.tick, rally.hits, rally.striker, rally.flight_time = 0, 0, NOBODY, 0.0
        ball.x, ball.y, ball.vy = 0.0, 2.2 + draw[0], 1.0 + 2.0 * draw[1]
        landing = (2.5 + 3.0 * draw[2]) * (1 if draw[3] < 0.5 else -1)
        ball.vx = landing / time_to_fall(ball.y, ball.vy, BALL_RADIUS)
        for player in range(2):
            racket = rackets[world, player]
            racket.x, racket.y = -2.5 - 2.5 * draw[4 + player], RACKET_HEIGHT
            racket.vx = racket.vy = 0.0
        _observe(ball, rackets[world], seen[world])


@kernel
def advance(
    worlds: Array,
    actions: Array,
    rallies: Array,
    balls: Array,
    rackets: Array,
    competitive: bool,
    max_cycles: int,
    seen: Array,
    rewards: Array,
    acting: Array,
    terminated: Array,
    truncated: Array,
    stats: Array,
) -> None:
    sent = np.zeros(2, np.int64)
    for world in worlds:
        rally = rallies[world]
        sent[0] = sent[1] = 0
        loser = _play(rally, balls[world], rackets[world], actions[world], sent)
        rally.tick += 1
        _observe(balls[world], rackets[world], seen[world])
        for player in range(2):
            lost, won = loser == player, loser == 1 - player
            stats[world, player, 0] = rally.hits
            if competitive:
                rewards[world, player] = POINT_REWARD * (int(won) - int(lost))
                stats[world, player, 1] = won
            else:
                rewards[world, player] = HIT_REWARD * sent[player] + FAULT_REWARD * lost
            terminated[world, player] = loser != NOBODY
            truncated[world, player] = loser == NOBODY and rally.tick >= max_cycles
            acting[world, player] = loser == NOBODY and rally.tick < max_cycles
