"""The start screen: the choices for a new game, the saved games, and the record of wins."""

from collections import Counter
from collections.abc import Mapping
from textwrap import shorten, wrap
from typing import Any

import pygame

from marl_envs.drawing.canvas import BACKGROUND, INK, MUTED, PANEL, Box, Canvas, inside
from marl_envs.drawing.scene import is_click
from marl_envs.drawing.start import Delete, Listed, NewGame, Resume, StartScreen
from marl_envs.settlers.board import RESOURCES, SEATS
from marl_envs.settlers.draw import art
from marl_envs.settlers.draw.layout import Target
from marl_envs.settlers.draw.panels import RAISED
from marl_envs.settlers.env import Settlers
from marl_envs.settlers.log import SEAT_NAMES

NEW: Box = (20, 84, 460, 396)
SAVED: Box = (500, 84, 460, 396)
RECORD: Box = (20, 496, 940, 74)
START, OLDER, NEWER = Target("start"), Target("page", 1), Target("page", -1)
PAGE = 5  # saved games
ALARM = 255, 130, 120
TRADING = "Bank only", "Offers", "Counter-offers"
OPTIONS = {
    "level": [level.title() for level in Settlers.levels],
    "players": [str(count) for count in range(2, SEATS + 1)],
    "colour": SEAT_NAMES,
    "trading": TRADING,
}
HEADINGS = {"level": "Opponents", "players": "Players", "colour": "Your colour", "trading": "Trade"}


class SettlersStart(StartScreen):
    size = 980, 620

    def __init__(
        self, game: Settlers, seat: int, opponents: str, level: str | None, given: Mapping[str, Any]
    ) -> None:
        """The choices begin as `game` has them. The arguments that were `given` are kept."""
        arguments, self._opponents, self._given = game.arguments, opponents, given
        self._fixed_position = arguments.position is not None
        # Only the levels are known to play with counter-offers.
        counters = given.get("counter_offers", arguments.counter_offers or level is not None)
        self.chosen = {
            "players": arguments.players - 2,
            "colour": seat,
            "trading": (2 if counters else 1) if arguments.trading else 0,
        }
        if level:
            self.chosen["level"] = Settlers.levels.index(level)
        self._first = 0  # of the saved games that are shown
        self._doomed: str | None = None  # the one that another click will delete

    def boxes(self) -> dict[Target, Box]:
        """All that can be clicked."""
        boxes, (left, top, width, height) = self._option_boxes(), SAVED
        boxes = {target: box for target, box in boxes.items() if self._allowed(target)}
        boxes[START] = NEW[0] + 20, NEW[1] + NEW[3] - 62, NEW[2] - 40, 44
        for row in range(len(self._shown())):
            boxes[Target("resume", row)] = left + 20, top + 48 + 60 * row, width - 112, 52
            boxes[Target("delete", row)] = left + width - 86, top + 48 + 60 * row, 66, 52
        if self._first:
            boxes[NEWER] = left + 20, top + height - 42, 90, 28
        if self._first + PAGE < len(self._unfinished()):
            boxes[OLDER] = left + width - 110, top + height - 42, 90, 28
        return boxes

    def handle(self, event: pygame.event.Event, canvas: Canvas) -> NewGame | Resume | Delete | None:
        if event.type == pygame.KEYDOWN and event.key in (pygame.K_RETURN, pygame.K_KP_ENTER):
            return self._new_game()
        if event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE:
            pygame.event.post(pygame.event.Event(pygame.QUIT))
        if not is_click(event):
            return None
        point, doomed, self._doomed = canvas.unit(event.pos), self._doomed, None
        kind, which = next((t for t, box in self.boxes().items() if inside(point, box)), ("", 0))
        if kind == "start":
            return self._new_game()
        if kind == "resume":
            return Resume(self._shown()[which].name)
        if kind == "delete" and self._shown()[which].name == doomed:
            self._first = 0
            return Delete(doomed)
        if kind == "delete":
            self._doomed = self._shown()[which].name
        elif kind == "page":
            self._first += PAGE * which
        elif kind:
            self.chosen[kind] = which
            self.chosen["colour"] = min(self.chosen["colour"], self._players() - 1)
        return None

    def draw(self, canvas: Canvas) -> None:
        canvas.fill(BACKGROUND)
        canvas.text("Settlers", (24, 44), 34, art.GOLD, bold=True)
        for resource in range(RESOURCES):
            art.chip(canvas, resource, (780 + 40 * resource, 44), 16)
        for box, heading in (NEW, "New game"), (SAVED, "Saved games"), (RECORD, "Your record"):
            canvas.box(PANEL, box, 12)
            canvas.text(heading, (box[0] + 20, box[1] + 24), 17, bold=True)
        self._draw_options(canvas)
        self._draw_saved(canvas)
        canvas.text(self._record(), (RECORD[0] + 20, RECORD[1] + 52), 14)
        for row, line in enumerate(wrap(self.notice, 125)[:2]):
            canvas.text(line, (24, 586 + 18 * row), 13, ALARM)

    def _players(self) -> int:
        return self.chosen["players"] + 2

    def _new_game(self) -> NewGame:
        chosen = self.chosen
        arguments = {"random_first_player": not self._fixed_position, **self._given} | {
            "players": self._players(),
            "trading": chosen["trading"] > 0,
            "counter_offers": chosen["trading"] > 1,
        }
        level = Settlers.levels[chosen["level"]] if "level" in chosen else None
        return NewGame(level, SEAT_NAMES[chosen["colour"]], arguments)

    def _allowed(self, target: Target) -> bool:
        if target.kind == "players":
            return not self._fixed_position
        return target.kind != "colour" or target.which < self._players()

    def _option_boxes(self) -> dict[Target, Box]:
        boxes: dict[Target, Box] = {}
        for row, (kind, labels) in enumerate(OPTIONS.items()):
            step, top = (NEW[2] - 34) / len(labels), NEW[1] + 68 + 70 * row
            for which in range(len(labels) if kind in self.chosen else 0):
                boxes[Target(kind, which)] = NEW[0] + 20 + step * which, top, step - 6, 36
        return boxes

    def _draw_options(self, canvas: Canvas) -> None:
        for row, heading in enumerate(HEADINGS.values()):
            canvas.text(
                heading.upper(), (NEW[0] + 20, NEW[1] + 56 + 70 * row), 11, MUTED, bold=True
            )
        if "level" not in self.chosen:
            canvas.text(self._opponents[-44:], (NEW[0] + 20, NEW[1] + 86), 15)
        for target, box in self._option_boxes().items():
            words, usable = OPTIONS[target.kind][target.which], self._allowed(target)
            if target.kind == "colour":
                words = f"     {words}"
            _button(canvas, box, words, usable)
            if target.kind == "colour":
                art.badge(canvas, target.which, (box[0] + 17, box[1] + 18), 8)
            if self.chosen[target.kind] == target.which:
                canvas.box(art.GOLD, box, 7, 2)
        left, top, width, height = box = self.boxes()[START]
        canvas.box(art.GOLD, box, 7)
        canvas.text(
            "Start", (left + width / 2, top + height / 2), 17, art.DARK, "center", bold=True
        )
        canvas.text("Enter", (left + width - 12, top + height / 2), 11, art.DARK, "midright")

    def _unfinished(self) -> list[Listed]:
        return [game for game in self.saved if game.won is None]

    def _shown(self) -> list[Listed]:
        return self._unfinished()[self._first : self._first + PAGE]

    def _draw_saved(self, canvas: Canvas) -> None:
        boxes = self.boxes()
        if not self._shown():
            canvas.text(
                "Each game is saved as you play.", (SAVED[0] + 20, SAVED[1] + 60), 14, MUTED
            )
        for row, game in enumerate(self._shown()):
            left, top, _, _ = box = boxes[Target("resume", row)]
            canvas.box(RAISED, box, 7)
            title = f"Go on against {game.opponents}" if game.opponents else "Cannot be read"
            ink = INK if game.opponents else ALARM
            canvas.text(title[:40], (left + 12, top + 17), 14, ink, bold=True)
            canvas.text(
                shorten(game.summary, 52, placeholder="…"), (left + 12, top + 37), 12, MUTED
            )
            words = "Sure?" if game.name == self._doomed else "Delete"
            _button(canvas, boxes[Target("delete", row)], words, game.name == self._doomed)
        for target, words in (NEWER, "Newer"), (OLDER, "Older"):
            if target in boxes:
                _button(canvas, boxes[target], words, True)

    def _record(self) -> str:
        finished = [game for game in self.saved if game.won is not None]
        games = Counter(game.opponents for game in finished)
        wins = Counter(game.opponents for game in finished if game.won)
        parts = [f"{wins[name]} of {count} against {name}" for name, count in games.most_common(4)]
        return "Won " + ",   ".join(parts) if parts else "You have not finished a game yet."


def _button(canvas: Canvas, box: Box, words: str, bright: bool) -> None:
    left, top, width, height = box
    canvas.box(RAISED if bright else BACKGROUND, box, 7)
    middle = left + width / 2, top + height / 2
    canvas.text(words, middle, 12, INK if bright else MUTED, "center", bold=True)
