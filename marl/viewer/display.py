"""The display, and the start screen that some games show on it before a match."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import pygame

from marl._utils.errors import MarlError
from marl.viewer.match import Cast, Match
from marl_envs.drawing.canvas import BACKGROUND, Canvas
from marl_envs.drawing.start import Delete, NewGame, Resume, StartScreen


@contextmanager
def opened() -> Iterator[None]:
    """Makes sure of a display, and closes the window afterwards."""
    # SDL would turn a signal to stop into a request to close, which only asks the player.
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    if not _has_display():
        raise MarlError("there is no display for a window; use marl watch with --video FILE.mp4")
    try:
        yield
    finally:
        pygame.display.quit()


def prepared(cast: Cast, seed: int) -> Match:
    """A match whose kernels are compiled, so that no window freezes for that."""
    if cast.batch.snapshot() is not None:  # a built-in game, in which a trial step is harmless
        Match(cast, seed).advance()
    return Match(cast, seed)


def ask(screen: StartScreen) -> NewGame | Resume | Delete | None:
    """Waits for a choice, or for the window to be closed."""
    while True:
        surface(screen.size).fill(BACKGROUND)
        screen.draw(canvas := Canvas(surface(screen.size), screen.size))
        pygame.display.flip()
        event = pygame.event.wait(500)  # not for ever, so that Ctrl-C is heard
        if event.type == pygame.QUIT:
            return None
        if choice := screen.handle(event, canvas):
            return choice


def surface(size: tuple[int, int], title: str = "marl") -> pygame.Surface:
    """The window, opened anew if need be: an environment may quit pygame at any time."""
    pygame.display.init()
    if window := pygame.display.get_surface():
        return window
    wide, high = pygame.display.get_desktop_sizes()[0]
    scale = min(1, 0.9 * wide / size[0], 0.9 * high / size[1])
    pygame.display.set_caption(title.encode(errors="replace").decode())
    return pygame.display.set_mode([round(side * scale) for side in size], pygame.RESIZABLE)


def _has_display() -> bool:
    asked_for = os.getenv("SDL_VIDEODRIVER")
    desktop = os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")
    if sys.platform == "linux" and not (asked_for or desktop):
        return False  # SDL's own search would print errors
    try:
        pygame.display.init()
    except pygame.error:
        return False
    # With no display SDL quietly draws to nowhere, which will do only if it was asked to.
    return pygame.display.get_driver() not in {"offscreen", "dummy", "evdev"} - {asked_for}
