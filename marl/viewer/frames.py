"""A scene for any environment that can only hand over pictures, with all-purpose controls."""

from collections.abc import Set

import pygame
from gymnasium import spaces

from marl._utils.errors import MarlError
from marl.viewer.boards import Board
from marl.viewer.controls import DIGITS, Picker, pushed
from marl_envs.batch import Array, Batch
from marl_envs.drawing.canvas import BACKGROUND, INK, PALETTE, PANEL, Box, Canvas, Colour, inside
from marl_envs.drawing.picture import as_surface, draw_picture
from marl_envs.drawing.scene import Scene, is_click

ROOM = 800, 600  # what a picture is scaled to fit
PICKER = 48  # the height of the row of actions below it
CHIP = 52  # the width of one action there


class FrameScene(Scene):
    def __init__(self, batch: Batch, seat: int | None, board: Board | None = None) -> None:
        self.batch, self.seat, self._board = batch, seat, board
        self._picture: pygame.Surface | None = None
        self._picker: Picker | None = None
        self._box: spaces.Box | None = None
        if seat is not None:
            self._take_seat(seat)
        width, height = self._fetch().get_rect().fit((0, 0), ROOM).size
        self._height, self._width = max(height, 1), width
        self.size = max(width, 640), self._height + (PICKER if self._picker else 0)

    def name(self, slot: int) -> str | None:
        return self._board and self._board.names[slot]

    def colour(self, slot: int) -> Colour | None:
        return self._board and self._board.colours[slot]

    def stepped(self) -> None:
        self._picture = None

    def draw(self, canvas: Canvas) -> None:
        canvas.fill(BACKGROUND)
        draw_picture(canvas, self._fetch(), (self.size[0], self._height))
        if self._picker:
            self._draw_choices(canvas, self._picker)

    def keys(self) -> dict[str, str]:
        if self._picker:
            return self._picker.keys()
        parts = self._box.low.size if self._box else 0
        keys = dict([("← →", "push part 0"), ("↓ ↑", "push part 1")][:parts])
        return keys | ({f"0–{parts - 1}": "raise that part; Shift lowers"} if parts > 2 else {})

    def handle(self, event: pygame.event.Event, canvas: Canvas) -> None:
        if self._picker and event.type == pygame.KEYDOWN:
            self._picker.press(event.key)
        elif self._picker and is_click(event):
            point = canvas.unit(event.pos)
            for action, box in (*self._chips().items(), *self._squares().items()):
                if inside(point, box):
                    self._picker.choose(action)
            for stride, box in self._pagers().items():
                if inside(point, box):
                    self._picker.move(stride)

    def action(self, held: Set[int]) -> Array | int | None:
        if self._picker:
            return self._picker.action(held)
        assert self._box
        return pushed(self._box, held)

    def _chips(self) -> dict[int, Box]:
        """The row of buttons under the picture, by action."""
        shown = self._picker.around_cursor(self.size[0] // CHIP - 2) if self._picker else []
        left, top = (self.size[0] - len(shown) * CHIP) / 2 + 3, self._height + PICKER / 2 - 15
        return {action: (left + i * CHIP, top, CHIP - 6, 30) for i, action in enumerate(shown)}

    def _pagers(self) -> dict[int, Box]:
        """The buttons that bring more actions into the row, by how far they move the cursor."""
        count, top = len(self._chips()), self._height + PICKER / 2 - 15
        if not self._picker or count == len(self._picker.legal()):
            return {}
        return {-count: (6, top, 36, 30), count: (self.size[0] - 42, top, 36, 30)}

    def _squares(self) -> dict[int, Box]:
        """Where in the picture each legal action is, if the game's board is known."""
        if not (self._board and self._picker):
            return {}
        picture = (self.size[0] - self._width) / 2, 0, self._width, self._height
        return {action: self._board.square(action, picture) for action in self._picker.legal()}

    def _draw_choices(self, canvas: Canvas, picker: Picker) -> None:
        mouse = canvas.unit(pygame.mouse.get_pos())
        labels = [(str(action), box) for action, box in self._chips().items()]
        for action, (left, top, width, height) in self._squares().items():
            if inside(mouse, (left, top, width, height)):
                canvas.box(PALETTE[0], (left + 4, top + 4, width - 8, height - 8), 12, 4)
            labels.append((str(action), (left + width / 2 - 16, top + 12, 32, 30)))
        labels += [("←" if stride < 0 else "→", box) for stride, box in self._pagers().items()]
        for label, box in labels:
            lit = label == str(picker.cursor()) or inside(mouse, box)
            canvas.box(PALETTE[0] if lit else PANEL, box, 8)
            middle = box[0] + box[2] / 2, box[1] + box[3] / 2
            canvas.text(label, middle, 15, BACKGROUND if lit else INK, "center", bold=lit)

    def _take_seat(self, seat: int) -> None:
        group = next(group for group in self.batch.groups if seat < group.slots.stop)
        space = group.action_space
        if isinstance(space, spaces.Discrete):
            self._picker = Picker(self.batch, group, seat, int(space.n))
        elif isinstance(space, spaces.Box) and space.low.size <= len(DIGITS):
            self._box = space
        else:
            what = f"{type(space).__name__} actions of shape {space.shape}"
            raise MarlError(
                f"{self.batch.agents[seat]} has {what}, and the keyboard can play only Discrete "
                f"ones or a Box of up to {len(DIGITS)} numbers"
            )

    def _fetch(self) -> pygame.Surface:
        """The present picture. Asking for one may be slow, so that is done once a step."""
        if self._picture is None:
            self._picture = as_surface(self.batch.frame())
        return self._picture
