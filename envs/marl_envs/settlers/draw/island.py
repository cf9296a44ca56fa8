"""The sea, the tiles and the pieces on them."""

from collections.abc import Sequence, Set

import numpy as np

from marl_envs.drawing.canvas import Canvas, Colour, blend
from marl_envs.settlers import actions as act
from marl_envs.settlers import board
from marl_envs.settlers.draw import art
from marl_envs.settlers.draw.layout import (
    CORNER_AT,
    EDGE_AT,
    RADIUS,
    SEA,
    TILE_AT,
    Target,
    centre,
)
from marl_envs.settlers.position import Position

WATER: Colour = (24, 66, 100)
SAND: Colour = (232, 214, 170)
PIER: Colour = (168, 132, 88)
HEXAGON = art.regular(6)


def draw_land(canvas: Canvas, p: Position) -> None:
    """What never changes during a game."""
    canvas.box(WATER, SEA, 14)
    for margin, share in ((40, 0.04), (24, 0.1)):
        for at in TILE_AT:
            canvas.disc(blend(WATER, (120, 220, 240), share), at, RADIUS + margin)
    for edge, kind in zip(board.PORT_EDGES, p["port"], strict=True):
        _draw_port(canvas, edge, kind)
    for at in TILE_AT:
        art.outlined(canvas, SAND, art.placed(HEXAGON, at, RADIUS), SAND, 7)
    for at, terrain, number in zip(TILE_AT, p["terrain"], p["number"], strict=True):
        colour = art.TERRAIN_COLOURS[terrain]
        canvas.polygon(blend(colour, art.DARK, 0.16), art.placed(HEXAGON, at, RADIUS - 3.5))
        canvas.polygon(colour, art.placed(HEXAGON, at, RADIUS - 8))
        art.icon(canvas, terrain, (at[0], at[1] - 25), 15)
        if number:
            _draw_token(canvas, number, at[0], at[1] + 14)


def _draw_port(canvas: Canvas, edge: int, kind: int) -> None:
    inland = TILE_AT[np.argwhere(edge == board.TILE_EDGES)[0, 0]]
    x, y = EDGE_AT[edge] + (EDGE_AT[edge] - inland) * 0.8
    for corner in board.EDGE_CORNERS[edge]:
        canvas.line(PIER, CORNER_AT[corner], (x, y), 6)
    canvas.disc(art.CREAM, (x, y), 21)
    if kind == board.ANY:
        canvas.text("3:1", (x, y), 14, art.DARK, "center", bold=True)
    else:
        canvas.disc(art.TERRAIN_COLOURS[kind], (x, y), 19)
        art.icon(canvas, kind, (x, y - 6), 9)
        ink = art.DARK if kind in (board.WOOL, board.GRAIN) else art.WHITE
        canvas.text("2:1", (x, y + 10), 11, ink, "center", bold=True)


def _draw_token(canvas: Canvas, number: int, x: float, y: float) -> None:
    pips = board.PIPS[number]
    ink = art.RED if pips == 5 else art.DARK
    canvas.disc((92, 84, 70), (x, y + 1.5), 19.5)
    canvas.disc(art.CREAM, (x, y), 19)
    canvas.text(str(number), (x, y - 3), 14 + pips, ink, "center", bold=True)
    for pip in range(pips):
        canvas.disc(ink, (x + (pip - (pips - 1) / 2) * 5, y + 10), 1.7)


def draw_pieces(canvas: Canvas, p: Position, news: Sequence[int] = ()) -> None:
    """`news` are actions whose pieces should stand out."""
    for x, y in TILE_AT[(p["number"] == p["dice"].sum()) & (p["number"] > 0)]:
        canvas.disc(art.WHITE, (x, y + 14), 24, 3)
    for action in news:
        _glow(canvas, p, action, art.NEWS)
    for edge in np.flatnonzero(p["road"] != board.NOBODY):
        start, end = CORNER_AT[board.EDGE_CORNERS[edge]]
        art.road(canvas, p["road"][edge], start, end)
    for corner in np.flatnonzero(p["building"]):
        art.building(canvas, p["owner"][corner], p["building"][corner], CORNER_AT[corner])
    art.robber(canvas, _robbers_place(p, p["robber"]))


def _glow(canvas: Canvas, p: Position, action: int, colour: Colour) -> None:
    """A halo where an action puts a piece, if it does."""
    kind = act.KIND[action]
    which = action - kind
    for paint, rim in ((art.DARK, 2), (colour, 0)):
        if kind == act.BUILD_ROAD:
            start, end = CORNER_AT[board.EDGE_CORNERS[which]]
            inset = 0.14 * (end - start)
            art.stroke(canvas, paint, start + inset, end - inset, 21 + 2 * rim)
        elif kind in (act.BUILD_SETTLEMENT, act.BUILD_CITY):
            canvas.disc(paint, CORNER_AT[which], rim + (25 if kind == act.BUILD_CITY else 21))
        elif kind == act.MOVE_ROBBER:
            canvas.disc(paint, _robbers_place(p, which), rim + 23, 4 + 2 * rim)


def _robbers_place(p: Position, tile: int) -> tuple[float, float]:
    x, y = TILE_AT[tile]
    return (x - 30, y + 2) if p["number"][tile] else (x, y + 16)


def draw_choices(canvas: Canvas, p: Position, lit: Set[Target], hovered: Set[Target]) -> None:
    """Lights the places on the island that a human may click."""
    for target in lit:
        x, y = centre(target)
        grow = 3 * (target in hovered)
        if target.kind == "tile":
            _ring(canvas, x, y + 14, 25 + grow)
        elif target.kind == "corner" and p["building"][target.which]:
            _ring(canvas, x, y, 22 + grow)
        elif target.kind in ("corner", "edge"):
            radius = grow + (9 if target.kind == "corner" else 6.5)
            canvas.disc(art.DARK, (x, y), radius + 2.5)
            canvas.disc(art.GOLD, (x, y), radius)


def _ring(canvas: Canvas, x: float, y: float, radius: float) -> None:
    canvas.disc(art.DARK, (x, y), radius + 1.5, 7)
    canvas.disc(art.GOLD, (x, y), radius, 4)
