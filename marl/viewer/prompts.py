"""Questions and notices, drawn over the picture and answered with a key or a click."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from textwrap import wrap
from typing import NamedTuple

import pygame

from marl_envs.drawing.canvas import (
    BACKGROUND,
    INK,
    MUTED,
    PALETTE,
    PANEL,
    Box,
    Canvas,
    blend,
    inside,
)
from marl_envs.drawing.scene import is_click

KEYS = {
    "Enter": (pygame.K_RETURN, pygame.K_KP_ENTER),
    "Esc": (pygame.K_ESCAPE,),
    "N": (pygame.K_n,),
}
WIDTH, LINE, LETTERS = 580, 22, 68  # of a panel, and of a line of its text
BUTTON = 170, 40


class Choice(NamedTuple):
    label: str
    key: str  # one of `KEYS`
    do: Callable[[], object]


@dataclass
class Prompt:
    title: str
    text: str = ""
    choices: Sequence[Choice] = ()
    strip: Box | None = None  # where it lies, to leave the picture clear; else in the middle

    def draw(self, canvas: Canvas, size: tuple[int, int]) -> None:
        left, top, width, height = panel = self._panel(size)
        if self.strip:
            canvas.box(PANEL, panel)
            at, anchor = (left + 24, top + height / 2 - 5 - 11 * len(self._lines())), "midleft"
        else:
            canvas.shade(0.35)
            canvas.box(PANEL, panel, 14)
            canvas.box(blend(PANEL, MUTED, 0.5), panel, 14, 1)
            at, anchor = (left + width / 2, top + 38), "center"
        canvas.text(self.title, at, 22, INK, anchor, bold=True)
        for row, line in enumerate(self._lines()):
            canvas.text(line, (at[0], at[1] + 32 + LINE * row), 14, blend(INK, MUTED, 0.5), anchor)
        for choice, (x, y, wide, high) in self.buttons(size):
            first = choice is self.choices[0]
            canvas.box(PALETTE[0] if first else blend(PANEL, INK, 0.14), (x, y, wide, high), 8)
            ink = BACKGROUND if first else INK
            canvas.text(choice.label, (x + 14, y + high / 2), 14, ink, bold=True)
            canvas.text(choice.key, (x + wide - 12, y + high / 2), 11, ink, "midright")

    def buttons(self, size: tuple[int, int]) -> list[tuple[Choice, Box]]:
        left, top, width, height = self._panel(size)
        step = BUTTON[0] + 12
        row = step * len(self.choices) - 12
        x, y = left + (width - row) / 2, top + height - BUTTON[1] - 20
        if self.strip:
            x, y = left + width - row - 20, top + (height - BUTTON[1]) / 2
        return [(choice, (x + i * step, y, *BUTTON)) for i, choice in enumerate(self.choices)]

    def chosen(
        self, event: pygame.event.Event, canvas: Canvas, size: tuple[int, int]
    ) -> Choice | None:
        for choice, box in self.buttons(size):
            if event.type == pygame.KEYDOWN and event.key in KEYS[choice.key]:
                return choice
            if is_click(event) and inside(canvas.unit(event.pos), box):
                return choice
        return None

    def _lines(self) -> list[str]:
        return [part for line in self.text.splitlines() for part in wrap(line, LETTERS)][:10]

    def _panel(self, size: tuple[int, int]) -> Box:
        height = 80 + LINE * len(self._lines()) + (BUTTON[1] + 18) * bool(self.choices)
        return self.strip or ((size[0] - WIDTH) / 2, (size[1] - height) * 0.3, WIDTH, height)
