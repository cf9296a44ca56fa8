"""The screen before a game that is saved as it goes: a new game, or one of the saved ones."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import pygame

from marl_envs.drawing.canvas import Canvas


class NewGame(NamedTuple):
    level: str | None  # None where the opponents are not one of the game's levels
    seat: str
    arguments: dict[str, Any]


class Resume(NamedTuple):
    name: str


class Delete(NamedTuple):
    name: str


class Listed(NamedTuple):
    """A saved game."""

    name: str  # of its file
    opponents: str | None  # None if it cannot be read
    summary: str  # or why it cannot be read
    won: bool | None = None  # None until it is over


class StartScreen(ABC):
    size: tuple[int, int]
    saved: Sequence[Listed] = ()
    """The newest first."""
    notice: str = ""
    """Why the last choice could not be played."""

    @abstractmethod
    def draw(self, canvas: Canvas) -> None:
        """Paints all of `size`."""

    @abstractmethod
    def handle(self, event: pygame.event.Event, canvas: Canvas) -> NewGame | Resume | Delete | None:
        """Sees each of the window's events, and gives the human's choice once it is made."""
