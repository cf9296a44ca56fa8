"""The display, and what it shows before a match: a question, or that kernels are compiling."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import pygame

from marl._utils.errors import MarlError
from marl._utils.runtime import before_compiling
from marl.viewer.prompts import Choice, Prompt
from marl_envs.drawing.canvas import BACKGROUND, Canvas

LOBBY = 720, 420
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
        with before_compiling(_show_notice):
            yield
    finally:
        pygame.display.quit()


def ask(prompt: Prompt) -> Choice:
    """Waits for a choice. Closing the window is the last one."""
    clock = pygame.time.Clock()
    while True:
        canvas = _show(prompt)
        for happening in pygame.event.get():
            if happening.type == pygame.QUIT:
                return prompt.choices[-1]
            if choice := prompt.chosen(happening, canvas, LOBBY):
                return choice
        clock.tick(30)


def _show(prompt: Prompt) -> Canvas:
    pygame.display.init()
    if not (surface := pygame.display.get_surface()):
        pygame.display.set_caption("marl")
        surface = pygame.display.set_mode(LOBBY, pygame.RESIZABLE)
    surface.fill(BACKGROUND)
    prompt.draw(canvas := Canvas(surface, LOBBY), LOBBY)
    pygame.display.flip()
    return canvas


def _show_notice() -> None:
    """Drawing it again for each kernel also tells the desktop that all is well."""
    _show(COMPILING)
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
