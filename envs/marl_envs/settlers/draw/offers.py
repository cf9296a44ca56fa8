"""The panels for trade between players: a draft, an offer to answer, and the choice of partner."""

from collections.abc import Set

from marl_envs.batch import Array
from marl_envs.drawing.canvas import INK, MUTED, PANEL, Box, Canvas
from marl_envs.settlers.board import MAX_OFFERS
from marl_envs.settlers.draw import art, panels
from marl_envs.settlers.draw.layout import BOXES, CLEAR, CLOSE, LOG, SEND, Target, centre
from marl_envs.settlers.log import SEAT_NAMES, as_cards
from marl_envs.settlers.position import Position
from marl_envs.settlers.trading import Talks

LEFT, TOP, WIDTH, _ = LOG


def draw_draft(canvas: Canvas, terms: Array, talks: Talks, lit: Set[Target]) -> None:
    title = f"Your offer ({talks['made'] + 1} of {MAX_OFFERS} this turn)"
    _frame(canvas, LOG, "Your counter-offer" if talks["open"] else title)
    for kind, words, side in (("give", "Give", -1), ("ask", "Get", 1)):
        canvas.text(words, (LEFT + 14, centre(Target(kind))[1]), 14, bold=True)
        for resource, count in enumerate((side * terms).clip(0)):
            box = BOXES[Target(kind, resource)]
            panels.draw_stack(canvas, box, resource, str(count), count > 0)
    for target, words in ((SEND, "Send"), (CLEAR, "Clear"), (CLOSE, "Cancel")):
        panels.draw_button(canvas, target, words, target in lit)


def draw_question(
    canvas: Canvas, p: Position, talks: Talks, lit: Set[Target], counters: bool
) -> None:
    """An offer that the human must answer, in a game with or without `counters`."""
    _frame(canvas, (LEFT, TOP, WIDTH, 146), f"{SEAT_NAMES[p['turn']]} offers a trade")
    _draw_terms(canvas, -talks["terms"])
    for which, words in enumerate(("Accept", "Refuse", "Counter")[: 3 if counters else 2]):
        panels.draw_button(canvas, Target("answer", which), words, Target("answer", which) in lit)


def draw_answers(
    canvas: Canvas, p: Position, talks: Talks, counters: Array, lit: Set[Target]
) -> None:
    """The human's own offer, and what each opponent has said so far."""
    _frame(canvas, LOG, "Your offer")
    _draw_terms(canvas, talks["terms"])
    answered = (p["mover"] - p["turn"] - 1) % p["players"]
    for which in range(p["players"] - 1):
        seat, target = (p["turn"] + 1 + which) % p["players"], Target("partner", which)
        name, accepted = SEAT_NAMES[seat], bool(talks["accepted"][seat])
        words = f"Trade with {name}" if accepted else f"{name} refuses"
        if counters[seat].any():
            panels.draw_button(canvas, target, "", target in lit)
            _draw_counter(canvas, counters[seat], centre(target)[1])
        else:
            panels.draw_button(canvas, target, words if which < answered else f"{name}…", accepted)
        art.badge(canvas, seat, (LEFT + 32, centre(target)[1]), 9)
    panels.draw_button(canvas, Target("withdraw"), "Withdraw", p["mover"] == p["turn"])


def _draw_counter(canvas: Canvas, terms: Array, y: float) -> None:
    x = LEFT + 50.0
    for words, side in (("Counter: you give", 1), ("and get", -1)):
        x += 6 + canvas.text(words, (x, y), 12)
        x += 6 + panels.draw_cards(canvas, as_cards(side * terms), (x, y), 40)


def _frame(canvas: Canvas, box: Box, title: str) -> None:
    canvas.box(PANEL, box, 10)
    canvas.box(MUTED, box, 10, 1)
    canvas.text(title, (LEFT + 14, TOP + 19), 14, INK, bold=True)


def _draw_terms(canvas: Canvas, terms: Array) -> None:
    for left, words, side in ((LEFT + 14, "You give", -1), (LEFT + 176, "You get", 1)):
        canvas.text(words, (left, TOP + 43), 12, MUTED)
        panels.draw_cards(canvas, as_cards(side * terms), (left, TOP + 69), 130, 13)
