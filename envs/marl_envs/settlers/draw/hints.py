"""Points at moves on the board, and names them in a few words."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from marl_envs.drawing.canvas import INK, Canvas, Colour, Point
from marl_envs.settlers import actions as act
from marl_envs.settlers import board
from marl_envs.settlers.board import BUILD_NAMES, RESOURCE_NAMES
from marl_envs.settlers.draw import art
from marl_envs.settlers.draw.controls import paths_to
from marl_envs.settlers.draw.layout import BOXES, CORNER_AT, Target, centre
from marl_envs.settlers.log import SEAT_NAMES
from marl_envs.settlers.position import Position, network

HINT: Colour = (150, 255, 90)  # like no player's pieces
DASHES = (0.2, 0.28), (0.72, 0.8)  # along an edge, either side of its sign


class Hint(NamedTuple):
    action: int
    sign: str
    colour: Colour = HINT
    words: str = "{}"


def describe(p: Position, action: int) -> str:
    """A move in words, with no coordinates."""
    kind = act.KIND[action]
    which = action - kind
    if kind == act.BUILD_ROAD:
        start, end = board.EDGE_CORNERS[which]
        if not network(p, p["mover"]) >> start & 1:
            start, end = end, start
        across, down = board.CORNER_XY[end] - board.CORNER_XY[start]
        way = ("south" if down > 0 else "north") + ("-west", "", "-east")[across + 1]
        return f"road {way} to {_numbers(p, end)}"
    if kind in (act.BUILD_SETTLEMENT, act.BUILD_CITY):
        return f"{BUILD_NAMES[act.BUYS[action]]} at {_numbers(p, which)}"
    if kind == act.MOVE_ROBBER:
        number, terrain = p["number"][which], (*RESOURCE_NAMES, "desert")[p["terrain"][which]]
        return f"robber to the {terrain} {number or ''}".strip()
    if kind in (act.STEAL, act.DEAL):
        name = SEAT_NAMES[(p["mover"] + 1 + which) % p["players"]]
        return f"rob {name}" if kind == act.STEAL else f"trade with {name}"
    if kind == act.PLAY_YEAR_OF_PLENTY:
        return "plenty of {} and {}".format(*(RESOURCE_NAMES[r] for r in act.PAIRS[which]))
    return act.NAMES[action]


def _numbers(p: Position, corner: int) -> str:
    """A corner, as players name it: by the numbers around it."""
    numbers = p["number"][np.equal(board.TILE_CORNERS, corner).any(1)]
    return "·".join(str(number) for number in numbers if number) or "the desert"


def draw_places(canvas: Canvas, hints: Sequence[Hint]) -> None:
    """Outlines where each move would build. The pieces are drawn over these."""
    for hint in hints:
        kind = act.KIND[hint.action]
        which = hint.action - kind
        if kind == act.BUILD_ROAD:
            start, end = CORNER_AT[board.EDGE_CORNERS[which]]
            for colour, width in (art.DARK, 8), (hint.colour, 4):
                for dash in DASHES:
                    first, last = (start + part * (end - start) for part in dash)
                    art.stroke(canvas, colour, first, last, width)
        elif kind in (act.BUILD_SETTLEMENT, act.BUILD_CITY):
            radius = 28 if kind == act.BUILD_CITY else 18
            canvas.disc(art.DARK, CORNER_AT[which], radius + 1.5, 6)
            canvas.disc(hint.colour, CORNER_AT[which], radius, 3)


def draw_hints(canvas: Canvas, p: Position, hints: Sequence[Hint]) -> None:
    """Lists moves beside the island, and marks the place or the first click of each."""
    taken = Counter[Target]()
    for row, hint in enumerate(hints):
        target = paths_to(hint.action, int(p["mover"]), int(p["players"]))[0][0]
        x, y = centre(target)
        if target in BOXES:
            x, y = (
                BOXES[target][0] + BOXES[target][2] - 10 - 20 * taken[target],
                BOXES[target][1] + 2,
            )
        elif target.kind == "tile":  # clear of its number
            x, y = x - 30, y + 2
        elif act.KIND[hint.action] == act.BUILD_CITY:
            x, y = x + 22, y - 22
        taken[target] += 1
        _sign(canvas, hint, (x, y))
        _sign(canvas, hint, (36, 68 + 26 * row))
        canvas.text(hint.words.format(describe(p, hint.action)), (54, 68 + 26 * row), 13, INK)


def _sign(canvas: Canvas, hint: Hint, at: Point) -> None:
    canvas.disc(hint.colour, at, 11)
    canvas.disc(art.DARK, at, 9.5)
    canvas.text(hint.sign, at, 12, hint.colour, "center", bold=True)
