"""Scenes for an environment that can only hand over images, with all-purpose controls."""

import re
from collections.abc import Set
from typing import NamedTuple

import numpy as np
import pygame
from gymnasium import spaces

from marl._utils.errors import MarlError
from marl_envs.batch import Array, Batch
from marl_envs.drawing.canvas import BACKGROUND, INK, PALETTE, PANEL, Box, Canvas, Colour, inside
from marl_envs.drawing.picture import as_surface, draw_picture
from marl_envs.drawing.scene import Scene, is_click

ROOM = 800, 600  # what an image is scaled to fit
BAR, BUTTON = 48, 52  # the height of the row of actions below it, and the width of one
DIGITS = range(pygame.K_0, pygame.K_9 + 1)
ARROWS = (pygame.K_LEFT, pygame.K_RIGHT), (pygame.K_DOWN, pygame.K_UP)  # lower, raise
CONFIRM = {pygame.K_RETURN, pygame.K_KP_ENTER, pygame.K_SPACE}


class Board(NamedTuple):
    """A grid whose squares are the actions, numbered down each column, from the left."""

    columns: int
    rows: int
    margin: float  # at each side, as a fraction of the image's width
    names: tuple[str, str]
    colours: tuple[Colour, Colour]


BOARDS = {
    "tictactoe": Board(3, 3, 0.0, ("X", "O"), ((96, 128, 224), (240, 56, 56))),
    "connect_four": Board(7, 1, 4 / 99, ("Red", "Black"), ((220, 50, 47), (88, 98, 128))),
}


def board_of(env: str) -> Board | None:
    """The board of the environment with that id or import path."""
    named = re.match(rf"(?:pettingzoo\.)?classic[./]({'|'.join(BOARDS)})", env)
    return BOARDS[named[1]] if named else None


def frame_scene(batch: Batch, seat: int | None, env: str) -> Scene:
    if seat is None:
        return FrameScene(batch, env)
    space = next(group for group in batch.groups if seat < group.slots.stop).action_space
    if isinstance(space, spaces.Discrete):
        return DiscreteScene(batch, env, seat, int(space.n))
    if isinstance(space, spaces.Box) and space.low.size <= len(DIGITS):
        return BoxScene(batch, env, space)
    raise MarlError(
        f"{batch.agents[seat]} has {type(space).__name__} actions of shape {space.shape}, and the "
        f"keyboard can play only Discrete ones or a Box of up to {len(DIGITS)} numbers"
    )


class FrameScene(Scene):
    def __init__(self, batch: Batch, env: str) -> None:
        self.batch, self.board = batch, board_of(env)
        self._image: pygame.Surface | None = as_surface(batch.frame())
        self.width, self.height = self._image.get_rect().fit((0, 0), ROOM).size
        self.size = max(self.width, 640), max(self.height, 1)

    def name(self, slot: int) -> str | None:
        return self.board and self.board.names[slot]

    def colour(self, slot: int) -> Colour | None:
        return self.board and self.board.colours[slot]

    def stepped(self) -> None:
        self._image = None  # asking for one may be slow, so that is done once a step

    def draw(self, canvas: Canvas) -> None:
        self._image = self._image or as_surface(self.batch.frame())
        canvas.fill(BACKGROUND)
        draw_picture(canvas, self._image, (self.size[0], max(self.height, 1)))


class BoxScene(FrameScene):
    """Each value is at the bound towards which a key pushes it, or as near zero as it can be."""

    def __init__(self, batch: Batch, env: str, box: spaces.Box) -> None:
        super().__init__(batch, env)
        self.low, self.high = box.low.ravel(), box.high.ravel()

    def keys(self) -> dict[str, str]:
        count = len(self.low)
        keys = dict([("← →", "push value 0"), ("↓ ↑", "push value 1")][:count])
        return keys | ({f"0–{count - 1}": "raise that value; Shift lowers"} if count > 2 else {})

    def action(self, held: Set[int]) -> Array:
        sign = -1 if {pygame.K_LSHIFT, pygame.K_RSHIFT} & held else 1
        push = np.array([sign if digit in held else 0 for digit in DIGITS[: len(self.low)]])
        for index, (lower, higher) in enumerate(ARROWS[: len(push)]):
            push[index] += (higher in held) - (lower in held)
        bound, rest = np.where(push > 0, self.high, self.low), np.clip(0.0, self.low, self.high)
        return np.where((push != 0) & np.isfinite(bound), bound, rest + np.sign(push))


class DiscreteScene(FrameScene):
    """A cursor over the legal actions. The game waits until one is played."""

    def __init__(self, batch: Batch, env: str, seat: int, count: int) -> None:
        super().__init__(batch, env)
        self.size, self.slot, self.count = (self.size[0], self.size[1] + BAR), seat, count
        self.direct = count <= len(DIGITS)  # whether one digit names any action
        self.cursor, self._typed, self._chosen = 0, "", False

    def keys(self) -> dict[str, str]:
        digits = f"0–{min(self.count, len(DIGITS)) - 1}"
        return {"Click": "an action", digits: "its number", "Arrows": "choose", "Enter": "play"}

    def stepped(self) -> None:
        super().stepped()
        now, self.legal = self.batch.now, list[int]()
        if now.acting[0, self.slot]:
            group = next(group for group in self.batch.groups if self.slot < group.slots.stop)
            masks = now.masks.get(group.name, np.ones((1, group.size, self.count)))
            self.legal = np.flatnonzero(masks[0, self.slot - group.slots.start]).tolist()
        self.cursor = min(self.legal, key=lambda a: abs(a - self.cursor), default=self.cursor)

    def handle(self, event: pygame.event.Event, canvas: Canvas) -> None:
        if self.legal and event.type == pygame.KEYDOWN:
            self._press(event.key)
        for _, box, action, plays in self.buttons() if is_click(event) else ():
            if inside(canvas.unit(event.pos), box):
                self.cursor, self._chosen = action, plays

    def action(self, held: Set[int]) -> int | None:
        chosen, self._chosen = self._chosen, False
        if not self.batch.turn_based:  # a held key keeps playing
            chosen |= bool(CONFIRM & held) or (self.direct and DIGITS[self.cursor] in held)
        return self.cursor if chosen and self.legal else None

    def draw(self, canvas: Canvas) -> None:
        super().draw(canvas)
        mouse = canvas.unit(pygame.mouse.get_pos())
        for label, (left, top, width, height), action, plays in self.buttons():
            box, hovered = (left, top, width, height), inside(mouse, (left, top, width, height))
            if height > BAR:  # a square of the board, which gets a small label
                if hovered:
                    canvas.box(PALETTE[0], (left + 4, top + 4, width - 8, height - 8), 12, 4)
                box = left + width / 2 - 16, top + 12, 32, 30
            lit = hovered or (plays and action == self.cursor)
            canvas.box(PALETTE[0] if lit else PANEL, box, 8)
            middle = box[0] + box[2] / 2, box[1] + box[3] / 2
            canvas.text(label, middle, 15, BACKGROUND if lit else INK, "center", bold=lit)

    def buttons(self) -> list[tuple[str, Box, int, bool]]:
        """Each has a label, a place, the action that it moves to, and whether it plays that."""
        if not (legal := self.legal):
            return []
        room, width, top = self.size[0] // BUTTON - 2, self.size[0], self.size[1] - BAR / 2 - 15
        first = max(0, min(legal.index(self.cursor) - room // 2, len(legal) - room))
        left = (width - min(len(legal), room) * BUTTON) / 2 + 3
        found: list[tuple[str, Box, int, bool]] = [
            (str(action), (left + place * BUTTON, top, BUTTON - 6, 30), action, True)
            for place, action in enumerate(legal[first : first + room])
        ]
        if len(legal) > room:
            found.append(("←", (6, top, 36, 30), self._beside(-room), False))
            found.append(("→", (width - 42, top, 36, 30), self._beside(room), False))
        if board := self.board:
            wide, high = (
                self.width * (1 - 2 * board.margin) / board.columns,
                self.height / board.rows,
            )
            left = (width - wide * board.columns) / 2
            for action in legal:
                column, row = divmod(action, board.rows)
                found.append(
                    (str(action), (left + column * wide, row * high, wide, high), action, True)
                )
        return found

    def _press(self, key: int) -> None:
        typed, self._typed = self._typed, ""
        if key in DIGITS:
            digit = str(key - pygame.K_0)
            begun = any(str(action).startswith(typed + digit) for action in self.legal)
            self._typed = typed + digit if begun else digit
            if int(self._typed) in self.legal:
                self.cursor, self._chosen = int(self._typed), self.direct
        self._chosen |= key in CONFIRM
        for stride, (back, forth) in zip((1, 1 if self.direct else 10), ARROWS, strict=True):
            if key in (back, forth):
                self.cursor = self._beside(stride if key == forth else -stride)

    def _beside(self, stride: int) -> int:
        return self.legal[(self.legal.index(self.cursor) + stride) % len(self.legal)]
