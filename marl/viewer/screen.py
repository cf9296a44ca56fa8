"""The whole picture: the scene, and under it the title and the scores or a prompt, and the keys."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import ceil
from typing import NamedTuple

import pygame

from marl.viewer.match import Match, figure
from marl_envs.drawing.canvas import (
    BACKGROUND,
    INK,
    MUTED,
    PALETTE,
    PANEL,
    Box,
    Canvas,
    Point,
    blend,
    inside,
    text_width,
)
from marl_envs.drawing.scene import KeptScene

MARGIN = 14
HEADER, ROW = 40, 26  # heights
SCORE_ROWS = 8  # with more agents than these hold, the leaders are shown
STRIP = blend(BACKGROUND, (0, 0, 0), 0.35)
ACCENT = PALETTE[1]


class Prompt(NamedTuple):
    title: str
    text: str
    choices: Mapping[str, tuple[str, Callable[[], object]]]  # by key: a label, and what it does


class Screen:
    def __init__(self, match: Match) -> None:
        self.match = match
        self.keys: Sequence[Mapping[str, str]] = ()  # each set is shown on lines of its own
        self.width = match.scene.size[0]
        agents = len(match.batch.agents)
        widest = max(text_width(self._label(slot), 13) for slot in range(agents))
        fitting = int((self.width - 2 * MARGIN) // (min(widest, 170) + 100))
        self._columns = max(1, min(fitting, agents))
        self._rows = min(ceil(agents / self._columns), SCORE_ROWS)
        self._key_rows = 0

    @property
    def size(self) -> tuple[int, int]:
        # It never shrinks, so that the scene keeps still as its keys come and go.
        self._key_rows = max(self._key_rows, len(self._key_lines()))
        below = HEADER + ROW * (self._rows + self._key_rows) + (14 if self.keys else 8)
        return self.width, self.match.scene.size[1] + below

    def key_at(self, point: Point) -> str:
        """The key in the footer that lies under a point, if any."""
        return next((key for key, _, box in self._key_boxes() if inside(point, box)), "")

    def scene_canvas(self, surface: pygame.Surface) -> Canvas:
        whole, size = Canvas(surface, self.size), self.match.scene.size
        area = pygame.Rect((0, 0), [max(1, round(side)) for side in whole.pixel(size)])
        return Canvas(whole.surface.subsurface(area.clip(whole.surface.get_rect())), size)

    def draw(self, surface: pygame.Surface, status: str = "", prompt: Prompt | None = None) -> None:
        match, canvas = self.match, Canvas(surface, self.size)
        surface.fill(STRIP)
        match.scene.draw(self.scene_canvas(surface))
        top = match.scene.size[1]
        if prompt:
            canvas.box(PANEL, (0, top, self.width, self.size[1] - top))
            canvas.text(prompt.title, (MARGIN, top + 22), 22, ACCENT, bold=True)
            canvas.text(
                _shortened(prompt.text, self.width - 2 * MARGIN, 14), (MARGIN, top + 49), 14
            )
        else:
            self._heading(canvas, top + HEADER / 2 + 1, status)
            self._scores(canvas, top + HEADER)
        for key, does, (x, y, _, height) in self._key_boxes():
            cap = text_width(key, 11, bold=True) + 12
            canvas.box(blend(PANEL, MUTED, 0.25), (x, y, cap, height), 4)
            canvas.text(key, (x + cap / 2, y + 9), 11, INK, "center", bold=True)
            canvas.text(does, (x + cap + 6, y + 9), 12, INK if prompt else MUTED)

    def _heading(self, canvas: Canvas, y: float, status: str) -> None:
        match, right = self.match, float(self.width - MARGIN)
        # A human is shown the seed, with which the same game can be dealt again.
        game = f"episode {match.episode}" if match.seat is None else f"seed {match.seed}"
        right -= canvas.text(f"{game}  ·  step {match.steps}", (right, y), 13, MUTED, "midright")
        right -= canvas.text(status, (right - 20, y), 13, ACCENT, "midright", bold=True) + 40
        canvas.text(_shortened(match.title, right - MARGIN, 15, True), (MARGIN, y), 15, bold=True)

    def _label(self, slot: int) -> str:
        match, players = self.match, self.match.players
        who = "you" if slot == match.seat else players[slot] if players else ""
        return f"{match.name(slot)} ({who})" if who else match.name(slot)

    def _key_boxes(self) -> Iterator[tuple[str, str, Box]]:
        for row, line in enumerate(self._key_lines(), self._rows):
            x, y = float(MARGIN), self.match.scene.size[1] + HEADER - 3 + ROW * (row + 0.5)
            for key, does in line:
                yield key, does, (x, y, _key_width(key, does) - 12, 19)
                x += _key_width(key, does)

    def _scores(self, canvas: Canvas, top: float) -> None:
        scores, seat = self.match.scores, self.match.seat
        cells = self._rows * self._columns
        width = min((self.width - 2 * MARGIN + 6) / self._columns, 280)
        slots = list(range(len(scores)))
        if len(slots) > cells:
            slots = sorted(slots, key=lambda slot: (slot != seat, -scores[slot]))[: cells - 1]
        scene = self.match.scene
        kept = isinstance(scene, KeptScene)  # it shows its own scores
        chips = [
            (self._label(s), "" if kept else figure(scores[s]), scene.colour(s)) for s in slots
        ]
        if len(slots) < len(scores):
            chips.append((f"{len(scores) - len(slots)} more", "", None))
        for index, (name, score, colour) in enumerate(chips):
            row, column = divmod(index, self._columns)
            x, y = MARGIN + column * width, top + ROW * (row + 0.5) - 2
            canvas.box(PANEL, (x, y - 11, width - 6, 22), 6)
            taken = canvas.text(score, (x + width - 14, y), 13, INK, "midright", bold=True)
            indent = 24 if colour else 8
            if colour:
                canvas.disc(colour, (x + 13, y), 5.5)
            canvas.text(_shortened(name, width - taken - indent - 18, 13), (x + indent, y), 13)

    def _key_lines(self) -> list[list[tuple[str, str]]]:
        lines: list[list[tuple[str, str]]] = []
        for keys in self.keys:
            room = 0.0
            for key, does in keys.items():
                if _key_width(key, does) > room:
                    lines.append([])
                    room = self.width - MARGIN
                lines[-1].append((key, does))
                room -= _key_width(key, does)
        return lines


def _key_width(key: str, does: str) -> float:
    return text_width(key, 11, bold=True) + text_width(does, 12) + 36


def _shortened(words: str, room: float, size: int, bold: bool = False) -> str:
    """`words`, less as much of their start as does not fit: names and paths differ at the end."""
    shown, words = words, words[-200:]
    while words and text_width(shown, size, bold) > room:
        words = words[1:]
        shown = "…" + words
    return shown
