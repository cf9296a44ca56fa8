"""The result screen: the points, each player's chance through the game, and the human's slips."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from marl_envs.batch import Array
from marl_envs.drawing.canvas import BACKGROUND, INK, MUTED, PANEL, Box, Canvas, blend
from marl_envs.settlers.board import VICTORY_POINT
from marl_envs.settlers.draw import art, hints, panels
from marl_envs.settlers.draw.layout import BOXES, RESULT, Target
from marl_envs.settlers.history import Slip
from marl_envs.settlers.log import SEAT_NAMES
from marl_envs.settlers.position import OVER, Position, points

LEFT, TOP, WIDTH, HEIGHT = RESULT


def draw_result(
    canvas: Canvas, p: Position, viewer: int | None, chances: Array | None, slips: Sequence[Slip]
) -> None:
    """Without `chances`, only the points are shown."""
    reviewed = chances is not None and viewer is not None
    height = HEIGHT if reviewed else 450 if chances is not None else 230
    canvas.box(PANEL, (LEFT, TOP, WIDTH, height), 16)
    canvas.box(art.GOLD, (LEFT, TOP, WIDTH, height), 16, 2)
    title = "Out of turns: nobody wins"
    if p["phase"] == OVER:
        title = "You win!" if p["turn"] == viewer else f"{SEAT_NAMES[p['turn']]} wins"
    canvas.text(title, (LEFT + WIDTH / 2, TOP + 34), 28, art.GOLD, "center", bold=True)
    _draw_points(canvas, p, viewer)
    if chances is not None:
        _heading(canvas, "Chance of winning, turn by turn", TOP + 226)
        _draw_chances(canvas, chances, (LEFT + 66, TOP + 246, WIDTH - 110, 184))
    if reviewed:
        advice = "Your costliest moves: click one to see it" if slips else "No move cost you much"
        _heading(canvas, advice, TOP + 462)
        _draw_slips(canvas, slips)


def _heading(canvas: Canvas, words: str, y: float) -> None:
    canvas.text(words.upper(), (LEFT + 24, y), 11, MUTED, bold=True)


def _draw_points(canvas: Canvas, p: Position, viewer: int | None) -> None:
    headings = "Settlements", "Cities", "Road", "Army", "Dev. cards", "Points"
    for column, heading in enumerate(headings):
        canvas.text(heading, (LEFT + 280 + 88 * column, TOP + 72), 12, MUTED, "center")
    for row, seat in enumerate(sorted(range(p["players"]), key=lambda seat: -points(p, seat))):
        y = TOP + 100 + 30 * row
        art.badge(canvas, seat, (LEFT + 36, y), 11)
        canvas.text(panels.name(seat, viewer), (LEFT + 56, y), 16, bold=True)
        awards = 2 * (p["longest_road"] == seat), 2 * (p["largest_army"] == seat)
        cards = p["cards"][seat, VICTORY_POINT]
        for column, part in enumerate(
            (p["settlements"][seat], 2 * p["cities"][seat], *awards, cards)
        ):
            canvas.text(str(part or "–"), (LEFT + 280 + 88 * column, y), 16, INK, "center")
        canvas.text(str(points(p, seat)), (LEFT + 720, y), 20, art.GOLD, "center", bold=True)


def _draw_chances(canvas: Canvas, chances: Array, box: Box) -> None:
    left, top, width, height = box
    canvas.box(BACKGROUND, box)
    for share in (0, 0.25, 0.5, 0.75, 1):
        y = top + height * (1 - share)
        canvas.line(blend(BACKGROUND, MUTED, 0.3), (left, y), (left + width, y))
        canvas.text(f"{share:.0%}", (left - 6, y), 11, MUTED, "midright")
    xs = np.linspace(left, left + width, len(chances))
    for seat, shares in enumerate(chances.T):
        curve = np.stack([xs, top + height * (1 - shares)], axis=1)
        for start, end in pairwise(curve):
            art.stroke(canvas, art.SEAT_COLOURS[seat], start, end, 2.5)
        for point in curve[len(curve) * (seat + 1) // 14 :: max(1, len(curve) // 3)]:
            art.badge(canvas, seat, point, 6)  # so that no line is known by colour alone


def _draw_slips(canvas: Canvas, slips: Sequence[Slip]) -> None:
    for which, (loss, p, played, best) in enumerate(slips):
        left, top, width, height = box = BOXES[Target("slip", which)]
        y, chosen, better = top + height / 2, hints.describe(p, played), hints.describe(p, best)
        canvas.box(panels.RAISED, box, 7)
        stage = f"Round {p['turns'] // p['players'] + 1}" if p["rolls"].any() else "Set-up"
        canvas.text(stage, (left + 12, y), 13, MUTED)
        canvas.text(chosen, (left + 96, y), 13)
        canvas.text(f"better: {'elsewhere' if better == chosen else better}", (left + 360, y), 13)
        canvas.text(f"−{loss:.1%}", (left + width - 12, y), 13, art.GOLD, "midright", bold=True)
