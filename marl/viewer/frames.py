"""A scene for any environment that can only hand over pictures, with all-purpose controls."""

from collections.abc import Set

import numpy as np
import pygame
from gymnasium import spaces

from marl.errors import MarlError
from marl_envs.batch import Array, Batch
from marl_envs.drawing.canvas import BACKGROUND, INK, MUTED, PALETTE, PANEL, Canvas
from marl_envs.drawing.scene import Scene

ROOM = 800, 600  # what a picture is scaled to fit
PICKER = 48  # the height of the row of actions below it
CHIP = 52  # the width of one action there
DIGITS = range(pygame.K_0, pygame.K_9 + 1)
ARROWS = (pygame.K_LEFT, pygame.K_RIGHT), (pygame.K_DOWN, pygame.K_UP)  # lower, raise
CONFIRM = {pygame.K_RETURN, pygame.K_KP_ENTER, pygame.K_SPACE}


class FrameScene(Scene):
    def __init__(self, batch: Batch, seat: int | None) -> None:
        self.batch, self.seat = batch, seat
        self._picture: pygame.Surface | None = None
        self._picker: Picker | None = None
        self._box: spaces.Box | None = None
        if seat is not None:
            self._take_seat(seat)
        width, height = self._fetch().get_rect().fit((0, 0), ROOM).size
        self._height = max(height, 1)
        self.size = max(width, 640), self._height + (PICKER if self._picker else 0)

    def stepped(self) -> None:
        self._picture = None

    def draw(self, canvas: Canvas) -> None:
        canvas.fill(BACKGROUND)
        picture = self._fetch()
        area = picture.get_rect().fit((0, 0), canvas.pixel((self.size[0], self._height)))
        blocky = area.width >= 3 * picture.get_width()  # a grid world, which smoothing would smear
        scale = pygame.transform.scale if blocky else pygame.transform.smoothscale
        canvas.surface.blit(scale(picture, area.size), area)
        if self._picker:
            self._picker.draw(canvas, self.size[0], self._height + PICKER / 2)

    def keys(self) -> dict[str, str]:
        if self._picker:
            return self._picker.keys()
        parts = self._box.low.size if self._box else 0
        keys = dict([("← →", "push part 0"), ("↓ ↑", "push part 1")][:parts])
        return keys | (
            {f"0–{parts - 1}": "raise that part, or lower it with Shift"} if parts > 2 else {}
        )

    def handle(self, event: pygame.event.Event, canvas: Canvas) -> None:
        if self._picker and event.type == pygame.KEYDOWN:
            self._picker.press(event.key)

    def action(self, held: Set[int]) -> Array | int | None:
        if self._picker:
            return self._picker.action(held)
        assert self._box
        return _pushed(self._box, held)

    def _take_seat(self, seat: int) -> None:
        group = next(group for group in self.batch.groups if seat < group.slots.stop)
        space = group.action_space
        if isinstance(space, spaces.Discrete):
            self._picker = Picker(
                self.batch, seat, group.name, seat - group.slots.start, int(space.n)
            )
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
            self._picture = pygame.surfarray.make_surface(self.batch.frame().swapaxes(0, 1))
        return self._picture


def _pushed(box: spaces.Box, held: Set[int]) -> Array:
    """Each part at the bound towards which a key pushes it, or else as near zero as it can be."""
    push = np.zeros(box.low.size)
    sign = -1 if {pygame.K_LSHIFT, pygame.K_RSHIFT} & held else 1
    for part in range(len(push)):
        push[part] = sign * (DIGITS[part] in held)
    for part, (lower, higher) in enumerate(ARROWS[: len(push)]):
        push[part] += (higher in held) - (lower in held)
    low, high = box.low.ravel(), box.high.ravel()
    rest = np.clip(0.0, low, high)
    bound = np.where(push > 0, high, low)
    return np.where((push != 0) & np.isfinite(bound), bound, rest + np.sign(push))


class Picker:
    """A cursor over the legal Discrete actions. The game waits until one is played."""

    def __init__(self, batch: Batch, slot: int, group: str, seat: int, count: int) -> None:
        self.batch, self.slot, self.group, self.seat, self.count = batch, slot, group, seat, count
        self.direct = count <= len(DIGITS)  # whether one digit names any action
        self._cursor, self._typed = 0, ""
        self._chosen: int | None = None

    def legal(self) -> list[int]:
        now = self.batch.now
        if not now.acting[0, self.slot]:
            return []
        if self.group not in now.masks:
            return list(range(self.count))
        return [int(action) for action in np.flatnonzero(now.masks[self.group][0, self.seat])]

    def keys(self) -> dict[str, str]:
        digits = (
            {f"0–{self.count - 1}": "play that action"}
            if self.direct
            else {"0–9": "type an action"}
        )
        return digits | {"Arrows": "choose", "Enter": "play"}

    def press(self, key: int) -> None:
        legal = self.legal()
        if not legal:
            return
        place = self._place(legal)
        if key in DIGITS:
            digit = str(key - pygame.K_0)
            begun = any(str(action).startswith(self._typed + digit) for action in legal)
            self._typed = self._typed + digit if begun else digit
            if int(self._typed) in legal:
                self._cursor = int(self._typed)
                self._chosen = self._cursor if self.direct else None
            return
        self._typed = ""
        if key in CONFIRM:
            self._chosen = legal[place]
        for stride, (back, forth) in zip((1, 1 if self.direct else 10), ARROWS, strict=True):
            if key in (back, forth):
                self._cursor = legal[(place + (stride if key == forth else -stride)) % len(legal)]

    def action(self, held: Set[int]) -> int | None:
        chosen, self._chosen, legal = self._chosen, None, self.legal()
        if chosen is None and legal and not self.batch.turn_based:  # a held key keeps playing
            digits = [action for action in legal if self.direct and DIGITS[action] in held]
            chosen = digits[0] if digits else legal[self._place(legal)] if CONFIRM & held else None
        return chosen if chosen in legal else None

    def draw(self, canvas: Canvas, width: int, y: float) -> None:
        legal = self.legal()
        if not legal:
            return
        place, room = self._place(legal), width // CHIP - 1
        first = max(0, min(place - room // 2, len(legal) - room))
        shown = legal[first : first + room]
        for index, action in enumerate(shown):
            x, lit = width / 2 + (index - (len(shown) - 1) / 2) * CHIP, action == legal[place]
            canvas.box(PALETTE[0] if lit else PANEL, (x - CHIP / 2 + 3, y - 15, CHIP - 6, 30), 8)
            canvas.text(str(action), (x, y), 15, BACKGROUND if lit else INK, "center", bold=lit)
        if first:
            canvas.text("…", (4, y), 15, MUTED)
        if first + room < len(legal):
            canvas.text("…", (width - 4, y), 15, MUTED, "midright")

    def _place(self, legal: list[int]) -> int:
        """Where in `legal` the cursor is, or the nearest that it can be."""
        return int(np.abs(np.array(legal) - self._cursor).argmin())
