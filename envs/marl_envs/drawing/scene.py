"""What an environment gives the viewer: its picture, and a human's controls."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Set
from typing import Any, NamedTuple

import numpy as np
import pygame

from marl_envs.drawing.canvas import Array, Canvas, Colour
from marl_envs.drawing.start import StartScreen


def is_click(event: pygame.event.Event) -> bool:
    return bool(event.type == pygame.MOUSEBUTTONDOWN and event.button == pygame.BUTTON_LEFT)


class Result(NamedTuple):
    """How a human's game went."""

    words: str
    merit: float  # the higher, the better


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
    real_time: float | None = None
    """Steps a second while a human plays, if that is not the batch's `fps`."""

    @abstractmethod
    def draw(self, canvas: Canvas) -> None:
        """Paints all of `size`."""

    def name(self, slot: int) -> str | None:
        """What the picture calls an agent, if not by its own name."""
        return None

    def colour(self, slot: int) -> Colour | None:
        """The colour in which the picture shows an agent."""
        return None

    def stepped(self) -> None:  # noqa: B027
        """Hears of each new position in a match, the first included, whether drawn or not."""

    def duration(self) -> float:
        """For how many steps' time the present position should stay."""
        return 1.0

    def result(self) -> Result | None:
        """The end of the human's game, once it has come. Without one, the returns decide."""
        return None

    def cancel(self) -> bool:
        """Backs out of whatever the human has begun, and says whether there was anything."""
        return False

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


class KeptScene(Scene):
    """The scene of a long game of turns, which is saved as it goes and shows its own scores."""

    odds: Callable[[], Array | None] | None = None
    """Gives the mover's chance of winning after each Discrete action."""

    @abstractmethod
    def start_screen(
        self, opponents: str, level: str | None, given: Mapping[str, Any]
    ) -> StartScreen:
        """One that begins with this game's choices. `given` are the user's own arguments."""

    @abstractmethod
    def undo(self) -> int:
        """Takes back the human's last move, if it may be. Gives the number of moves that stand."""

    @abstractmethod
    def saved(self) -> dict[str, Any]:
        """The game as JSON: its `moves`, a `summary`, `won` once it is over, and anything else."""

    @abstractmethod
    def replay(self, saved: Mapping[str, Any]) -> None:
        """Plays a saved game from its start, or raises a ValueError that says why it cannot."""
