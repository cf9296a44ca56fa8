"""A human's keys as actions, in an environment that has no controls of its own."""

from collections.abc import Set

import numpy as np
import pygame
from gymnasium import spaces

from marl_envs.batch import Array, Batch, Group

DIGITS = range(pygame.K_0, pygame.K_9 + 1)
ARROWS = (pygame.K_LEFT, pygame.K_RIGHT), (pygame.K_DOWN, pygame.K_UP)  # lower, raise
CONFIRM = {pygame.K_RETURN, pygame.K_KP_ENTER, pygame.K_SPACE}


class Picker:
    """A cursor over the legal Discrete actions. The game waits until one is played."""

    def __init__(self, batch: Batch, group: Group, slot: int, count: int) -> None:
        self.batch, self.group, self.slot, self.count = batch, group, slot, count
        self.direct = count <= len(DIGITS)  # whether one digit names any action
        self._cursor, self._typed = 0, ""
        self._chosen: int | None = None

    def legal(self) -> list[int]:
        now = self.batch.now
        if not now.acting[0, self.slot]:
            return []
        if (masks := now.masks.get(self.group.name)) is None:
            return list(range(self.count))
        return [int(a) for a in np.flatnonzero(masks[0, self.slot - self.group.slots.start])]

    def keys(self) -> dict[str, str]:
        digits = f"0–{min(self.count, len(DIGITS)) - 1}"
        return {"Click": "an action", digits: "its number", "Arrows": "choose", "Enter": "play"}

    def press(self, key: int) -> None:
        legal = self.legal()
        if not legal:
            return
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
            self._chosen = self.cursor()
        for stride, (back, forth) in zip((1, 1 if self.direct else 10), ARROWS, strict=True):
            if key in (back, forth):
                self.move(stride if key == forth else -stride)

    def choose(self, action: int) -> None:
        self._cursor = self._chosen = action

    def move(self, stride: int) -> None:
        legal = self.legal()
        self._cursor = legal[(self._place(legal) + stride) % len(legal)]

    def action(self, held: Set[int]) -> int | None:
        chosen, self._chosen, legal = self._chosen, None, self.legal()
        if chosen is None and legal and not self.batch.turn_based:  # a held key keeps playing
            digits = [action for action in legal if self.direct and DIGITS[action] in held]
            chosen = digits[0] if digits else self.cursor() if CONFIRM & held else None
        return chosen if chosen in legal else None

    def cursor(self) -> int:
        legal = self.legal()
        return legal[self._place(legal)]

    def around_cursor(self, room: int) -> list[int]:
        """As many legal actions as there is `room` for."""
        legal = self.legal()
        first = max(0, min(self._place(legal) - room // 2, len(legal) - room)) if legal else 0
        return legal[first : first + room]

    def _place(self, legal: list[int]) -> int:
        """Where in `legal` the cursor is, or the nearest that it can be."""
        return int(np.abs(np.array(legal) - self._cursor).argmin())


def pushed(box: spaces.Box, held: Set[int]) -> Array:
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
