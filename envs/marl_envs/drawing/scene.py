"""What an environment gives the viewer: its picture, and a human's controls."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Set

import numpy as np
import pygame

from marl_envs.batch import Array
from marl_envs.drawing.canvas import Canvas


class Scene(ABC):
    """Draws world 0 of a batch. It may be drawn many times a step, or skip steps."""

    size: tuple[int, int] = (800, 600)
    seat: int | None = None
    """The slot that a human plays, if any. Hide from them what that agent cannot see."""
    advice: Callable[[], Array | None] | None = None
    """Gives the policy's score for each Discrete action in the human's present position."""
    smooth: bool = False
    """Whether it can draw the moments between steps, and so is worth drawing more often."""
    phase: float = 0.0
    """The moment that a smooth scene is to draw, from 0 (this step) to 1 (the next)."""

    @abstractmethod
    def draw(self, canvas: Canvas) -> None:
        """Paints all of `size`."""

    def keys(self) -> dict[str, str]:
        """The human's controls, as `{key: what it does}`, for the viewer to show."""
        return {}

    def handle(self, event: pygame.event.Event, canvas: Canvas) -> None:  # noqa: B027
        """Sees each of the window's events while a human plays."""

    def action(self, held: Set[int]) -> Array | int | None:
        """The human's move, given the keys held down. None makes the game wait for them."""
        return None

    def frame(self) -> Array:
        """The scene at its own size, as uint8 `[height, width, 3]`."""
        surface = pygame.Surface(self.size)
        self.draw(Canvas(surface, self.size))
        return np.ascontiguousarray(pygame.surfarray.pixels3d(surface).swapaxes(0, 1))
