"""The display, and what it shows before a match: a start screen, or that kernels are compiling."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import pygame

from marl._utils.errors import MarlError
from marl._utils.runtime import before_compiling
from marl.viewer.cast import Cast
from marl.viewer.match import Match
from marl.viewer.prompts import Prompt
from marl_envs.drawing.canvas import BACKGROUND, Canvas
from marl_envs.drawing.start import Delete, NewGame, Resume, StartScreen

LOBBY = 980, 620
COMPILING = Prompt(
    "Compiling the game",
    "This happens once on each machine, and can take a minute.\nLater launches start at once.",
)


@contextmanager
def opened() -> Iterator[None]:
    """Makes sure of a display, and closes the window afterwards."""
    # SDL would turn a signal to stop into a request to close, which only asks the player.
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    try:
        if not _has_display():
            raise MarlError(
                "there is no display for a window; use marl watch with --video FILE.mp4"
            )
        yield
    finally:
        pygame.display.quit()


def prepared(cast: Cast, seed: int) -> Match:
    """A match whose kernels are compiled. The notice of that never interrupts a game."""
    with before_compiling(_show_notice):
        if cast.batch.snapshot() is not None:  # a built-in game, in which a trial step is harmless
            cast.batch.step(cast.act(cast.batch.reset(seed)))
        return Match(cast, seed)


def ask(screen: StartScreen) -> NewGame | Resume | Delete | None:
    """Waits for a choice, or for the window to be closed."""
    while True:
        screen.draw(canvas := _blank(screen.size))
        pygame.display.flip()
        event = pygame.event.wait(500)  # not for ever, so that Ctrl-C is heard
        if event.type == pygame.QUIT or (
            event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE
        ):
            return None
        if choice := screen.handle(event, canvas):
            return choice


def _blank(size: tuple[int, int]) -> Canvas:
    pygame.display.init()
    if not (surface := pygame.display.get_surface()):
        pygame.display.set_caption("marl")
        surface = pygame.display.set_mode(LOBBY, pygame.RESIZABLE)
    surface.fill(BACKGROUND)
    return Canvas(surface, size)


def _show_notice() -> None:
    """Drawing it again for each kernel also tells the desktop that all is well."""
    COMPILING.draw(_blank(LOBBY), LOBBY)
    pygame.display.flip()
    pygame.event.pump()


def _has_display() -> bool:
    asked_for = os.getenv("SDL_VIDEODRIVER")
    if sys.platform == "linux" and not (
        asked_for or {"DISPLAY", "WAYLAND_DISPLAY"} & {*os.environ}
    ):
        return False  # SDL's own search would print errors
    try:
        pygame.display.init()
    except pygame.error:
        return False
    # With no display SDL quietly draws to nowhere, which will do only if it was asked to.
    return pygame.display.get_driver() not in {"offscreen", "dummy", "evdev"} - {asked_for}
