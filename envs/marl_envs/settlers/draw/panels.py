"""Everything around the island: players, bank, cards, buttons, the log and the result."""

from collections.abc import Sequence, Set

import numpy as np

from marl_envs.drawing.canvas import BACKGROUND, INK, MUTED, PANEL, Box, Canvas, Point, blend
from marl_envs.settlers import board
from marl_envs.settlers.board import CARD_KINDS, KNIGHT, RESOURCES
from marl_envs.settlers.draw import art
from marl_envs.settlers.draw.layout import BOXES, LOG, Target, centre
from marl_envs.settlers.log import SEAT_NAMES, Cards, Line
from marl_envs.settlers.position import OVER, Position, points, public_points
from marl_envs.settlers.sight import BANK_IN_SIGHT

CARD_LABELS = "Knight", "Road building", "Year of plenty", "Monopoly", "Victory point"
VIOLET = (92, 76, 148)
RAISED = blend(PANEL, INK, 0.1)
LOG_ROWS = 12


def draw_player(canvas: Canvas, p: Position, seat: int, viewer: int | None) -> None:
    """A seat's public figures, and its cards unless an opponent is looking during the game."""
    left, top, width, height = box = BOXES[Target("player", seat)]
    hand, cards = p["hand"][seat], p["cards"][seat]
    hidden = viewer not in (None, seat) and p["phase"] != OVER
    canvas.box(RAISED if seat == p["turn"] else PANEL, box, 10)
    if seat == p["turn"]:
        canvas.box(art.SEAT_COLOURS[seat], (left, top + 10, 4, height - 20), 2)
    art.badge(canvas, seat, (left + 24, top + 19), 10)
    canvas.text(name(seat, viewer), (left + 42, top + 19), 16, bold=True)
    score = public_points(p, seat) if hidden else points(p, seat)
    canvas.text(str(score), (left + width - 32, top + 34), 30, INK, "center", bold=True)
    canvas.text(
        "point" if score == 1 else "points", (left + width - 32, top + 61), 11, MUTED, "center"
    )
    if hidden:
        art.card_backs(canvas, min(hand.sum(), 20), (left + 22, top + 44))
    else:
        for resource in range(RESOURCES):
            x = left + 23 + 48 * resource
            art.chip(canvas, resource, (x, top + 44), 8)
            canvas.text(
                str(hand[resource]), (x + 13, top + 44), 13, INK if hand[resource] else MUTED
            )
    resources = f"{hand.sum()} resource{'' if hand.sum() == 1 else 's'}"
    canvas.text(resources, (left + 274, top + 20), 12, MUTED, "midright")
    x = left + 14
    for words, held in (
        (f"Dev. cards {cards.sum()}", False),
        (f"Knights {p['played'][seat, KNIGHT]}", p["largest_army"] == seat),
        (f"Road {p['road_length'][seat]}", p["longest_road"] == seat),
    ):
        colour = art.GOLD if held else MUTED
        words += " ★" if held else ""
        x += 12 + canvas.text(words, (x, top + 68), 12, colour, bold=bool(held))


def name(seat: int, viewer: int | None) -> str:
    return SEAT_NAMES[seat] + (" (you)" if seat == viewer else "")


def draw_bank(canvas: Canvas, p: Position, viewer: int | None) -> None:
    x, y = centre(Target("bank"))
    canvas.text("BANK", (x, y - 40), 12, INK, "center", bold=True)
    for resource, count in enumerate(p["bank"]):
        tall = viewer is not None and count >= BANK_IN_SIGHT
        words = f"{BANK_IN_SIGHT}+" if tall else str(count)
        draw_stack(canvas, BOXES[Target("bank", resource)], resource, words, count > 0)


def draw_stack(canvas: Canvas, box: Box, resource: int, words: str, stocked: bool) -> None:
    left, top, width, height = box
    colour = art.TERRAIN_COLOURS[resource]
    canvas.box(colour if stocked else blend(colour, BACKGROUND, 0.6), box, 7)
    art.icon(canvas, resource, (left + width / 2, top + height * 0.34), height * 0.22)
    label = left + 4, top + height * 0.65, width - 8, height * 0.35 - 4
    canvas.box(blend(colour, BACKGROUND, 0.8), label, 5)
    at = left + width / 2, label[1] + label[3] / 2
    canvas.text(words, at, height * 0.22, INK if stocked else MUTED, "center", bold=True)


def draw_tray(canvas: Canvas, p: Position, seat: int, usable: Set[Target]) -> None:
    """One seat's cards, and the buttons with their costs."""
    for kind, words in (
        ("hand", f"{SEAT_NAMES[seat]}'s hand"),
        ("card", "Development cards"),
        ("build", "Build"),
    ):
        left, top, _, _ = BOXES[Target(kind)]
        canvas.text(words.upper(), (left + 2, top - 14), 11, MUTED, bold=True)
    for resource, count in enumerate(p["hand"][seat, :RESOURCES]):
        left, top, _, _ = box = BOXES[Target("hand", resource)]
        draw_stack(canvas, box, resource, str(count), count > 0)
        if (rate := p["rate"][seat, resource]) < 4:
            canvas.box(art.CREAM, (left, top - 3, 24, 14), 5)
            canvas.text(f"{rate}:1", (left + 12, top + 4), 10, art.DARK, "center", bold=True)
    for card, count in enumerate(p["cards"][seat, :CARD_KINDS]):
        x, y = centre(Target("card", card))
        ink, new = INK if count else MUTED, p["new_cards"][card] * (seat == p["turn"])
        canvas.box(VIOLET if count else PANEL, BOXES[Target("card", card)], 7)
        rows = CARD_LABELS[card].rsplit(" ", 1)
        for row, word in enumerate(rows):
            canvas.text(word, (x, y - 9 - 7 * len(rows) + 14 * row), 11, ink, "center")
        canvas.text(str(count), (x, y + 14 if new else y + 22), 17, ink, "center", bold=True)
        if new:
            canvas.text(f"{new} new", (x, y + 30), 10, art.GOLD, "center")
    _draw_buttons(canvas, p, seat, usable)


def _draw_buttons(canvas: Canvas, p: Position, seat: int, usable: Set[Target]) -> None:
    left_over = (
        board.MAX_ROADS - p["roads"][seat],
        board.MAX_SETTLEMENTS - p["settlements"][seat],
        board.MAX_CITIES - p["cities"][seat],
        p["deck_size"],
    )
    for build, name in enumerate(board.BUILD_NAMES):
        target = Target("build", build)
        (x, y), ready = centre(target), target in usable
        canvas.box(RAISED if ready else PANEL, BOXES[target], 7)
        canvas.text(name.title(), (x, y - 24), 12, INK if ready else MUTED, "center", bold=True)
        cost = np.repeat(np.arange(RESOURCES), board.COSTS[build]).tolist()
        for index, resource in enumerate(cost):
            art.chip(canvas, resource, (x + 16 * (index - (len(cost) - 1) / 2), y + 1), 7.5)
        canvas.text(f"{left_over[build]} left", (x, y + 26), 11, MUTED, "center")
    go = Target("go")
    canvas.box(art.GOLD if go in usable else PANEL, BOXES[go], 7)
    words = "End turn" if p["dice"][0] and p["turn"] == seat else "Roll"
    canvas.text(words, centre(go), 15, art.DARK if go in usable else MUTED, "center", bold=True)


def draw_button(canvas: Canvas, target: Target, words: str, usable: bool) -> None:
    canvas.box(RAISED if usable else PANEL, BOXES[target], 7)
    canvas.text(words, centre(target), 13, INK if usable else MUTED, "center", bold=True)


def draw_mute(canvas: Canvas, seat: int, muted: bool) -> None:
    target, ink = Target("mute", seat), art.GOLD if muted else MUTED
    canvas.box(ink, BOXES[target], 6, 1)
    canvas.text("Muted" if muted else "Mute", centre(target), 11, ink, "center", bold=muted)


def draw_cards(canvas: Canvas, cards: Cards, at: Point, room: float, size: float = 7.5) -> float:
    """A row of resource cards, squeezed if need be. Gives its width."""
    step = min(2.25 * size, room / max(1, len(cards)))
    for index, resource in enumerate(cards):
        art.chip(canvas, resource, (at[0] + size + step * index, at[1]), size)
    return step * (len(cards) - 1) + 2.25 * size if cards else 0


def draw_log(canvas: Canvas, lines: Sequence[Line], scroll: int, news: int | None) -> None:
    """The lines but the last `scroll`. Those from step `news` on are marked."""
    left, top, width, height = LOG
    canvas.box(PANEL, LOG, 10)
    end = len(lines) - scroll
    for row, line in enumerate(lines[max(0, end - LOG_ROWS) : end]):
        x, y = left + 34, top + 18 + 20 * row
        fresh = news is not None and line.step >= news
        if fresh:
            canvas.box(RAISED, (left + 5, y - 10, width - 18, 20))
            canvas.box(art.NEWS, (left + 5, y - 10, 3, 20))
        art.badge(canvas, line.seat, (left + 21, y), 7)
        x += 5 + canvas.text(SEAT_NAMES[line.seat], (x, y), 13, bold=True)
        x += 5 + canvas.text(line.words, (x, y), 13, INK if fresh else blend(INK, MUTED, 0.6))
        room = left + width - 24 - x - 40 * bool(line.in_return)
        each = room / max(1, len(line.cards) + len(line.in_return))
        x += draw_cards(canvas, line.cards, (x, y), each * len(line.cards))
        if line.in_return:
            x += 8 + canvas.text("for", (x + 3, y), 13, blend(INK, MUTED, 0.6))
            draw_cards(canvas, line.in_return, (x, y), each * len(line.in_return))
    if len(lines) > LOG_ROWS:
        thumb = max(16, (height - 16) * LOG_ROWS / len(lines))
        y = top + 8 + (height - 16 - thumb) * (end - LOG_ROWS) / (len(lines) - LOG_ROWS)
        canvas.box(MUTED, (left + width - 9, y, 4, thumb), 2)
