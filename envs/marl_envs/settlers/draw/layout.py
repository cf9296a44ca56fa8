"""Where everything is in the scene, and what lies under the mouse."""

from math import dist, sqrt
from typing import NamedTuple

import numpy as np

from marl_envs.drawing.canvas import Box, Point, inside
from marl_envs.settlers import board

SIZE = 1180, 750
SEA: Box = (10, 10, 810, 616)
LOG: Box = (830, 370, 340, 256)
RESULT: Box = (20, 20, 790, 596)
TOOLS = "undo", "hints", "trade", "offers"
CENTRE, RADIUS = np.array([432, 318]), 61  # of the island, and of a tile

_STEP = np.array([sqrt(3) / 2, 1 / 2]) * RADIUS
TILE_AT = CENTRE + board.TILE_XY * _STEP
CORNER_AT = CENTRE + board.CORNER_XY * _STEP
EDGE_AT = CORNER_AT[board.EDGE_CORNERS].mean(axis=1)


class Target(NamedTuple):
    """Something to click."""

    kind: str
    which: int = 0


def _column(kind: str, count: int, box: Box, step: float) -> dict[Target, Box]:
    return {Target(kind, i): (box[0], box[1] + i * step, *box[2:]) for i in range(count)}


def _row(kind: str, count: int, box: Box, step: float) -> dict[Target, Box]:
    return {Target(kind, i): (box[0] + i * step, *box[1:]) for i in range(count)}


BOXES = {
    **_column("player", board.SEATS, (830, 10, 340, 82), 90),
    **_column("mute", board.SEATS, (950, 19, 56, 20), 90),
    **_column("bank", board.RESOURCES, (26, 316, 46, 52), 60),
    **_row("hand", board.RESOURCES, (10, 660, 56, 80), 61),
    **_row("card", board.CARD_KINDS, (327, 660, 68, 80), 73),
    **_row("build", len(board.COSTS), (704, 660, 88, 80), 93),
    Target("go"): (1080, 660, 90, 80),
    **{Target(tool): (706, 22 + 38 * i, 102, 30) for i, tool in enumerate(TOOLS)},
    # Trade between players takes the place of the log.
    **_row("give", board.RESOURCES, (896, 408, 48, 66), 53),
    **_row("ask", board.RESOURCES, (896, 488, 48, 66), 53),
    **_row("draft", 3, (842, 576, 100, 38), 108),
    **_row("answer", 3, (842, 466, 100, 38), 108),
    **_column("partner", board.SEATS - 1, (842, 460, 316, 34), 38),
    Target("withdraw"): (842, 580, 316, 34),
    # The result screen
    **_column("slip", 3, (44, 502, 742, 30), 33),
}
SEND, CLEAR, CLOSE = (Target("draft", which) for which in range(3))
ACCEPT, REFUSE, COUNTER = (Target("answer", which) for which in range(3))
# Places on the island, and how near a click must be.
SPOTS = {"corner": (CORNER_AT, 16), "edge": (EDGE_AT, 16), "tile": (TILE_AT, 40)}


def centre(target: Target) -> tuple[float, float]:
    if target in BOXES:
        left, top, width, height = BOXES[target]
        return left + width / 2, top + height / 2
    x, y = SPOTS[target.kind][0][target.which]
    return x, y


def covers(target: Target, point: Point) -> bool:
    if target in BOXES:
        return inside(point, BOXES[target])
    return dist(centre(target), point) <= SPOTS[target.kind][1]
