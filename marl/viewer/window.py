"""A match in a window, to watch or to play in."""

import os
import sys
import time
from collections.abc import Callable

import pygame

from marl.errors import MarlError
from marl.viewer.match import HOLD, Act, Match
from marl.viewer.screen import Screen
from marl_envs.batch import Array, Batch, Step

Advice = Callable[[Step, int], Array | None]

REFRESH = 60  # pictures a second, at most
SLOWEST, FASTEST = 1 / 8, 64
FASTER = pygame.K_PLUS, pygame.K_EQUALS, pygame.K_KP_PLUS
SLOWER = pygame.K_MINUS, pygame.K_KP_MINUS
KEYS = {"P": "pause", "N": "step", "+ −": "speed", "R": "restart", "Esc": "quit"}


def show(
    batch: Batch,
    act: Act,
    *,
    title: str,
    seed: int = 0,
    human: str | None = None,
    advice: Advice | None = None,
) -> None:
    """Plays a batch of one world until the window is closed. `human` names the user's agent."""
    seat = None if human is None else batch.agents.index(human)
    try:
        if not _has_display():
            raise MarlError(
                "there is no display for a window; use marl watch with --video FILE.mp4"
            )
        Window(Match(batch, act, seed, seat), title, seed, advice).run()
    finally:
        pygame.display.quit()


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


class Window:
    def __init__(self, match: Match, title: str, seed: int, advice: Advice | None) -> None:
        self.match, self.seed, self.advice = match, seed, advice
        self.screen = Screen(match, title)
        self.open, self.paused, self.speed = True, False, 1.0
        self._due = 0.0  # steps that the time gone by has earned
        self._single_steps = 0
        self._drawn: tuple[int, int, float] | None = None
        self._held: set[int] = set()
        self._tapped: set[int] = set()  # pressed since the last step, though maybe let go
        self._seat_advice()

    def run(self) -> None:
        clock, seconds = pygame.time.Clock(), 0.0
        while self.open:
            self.tick(seconds)
            seconds = min(clock.tick(REFRESH) / 1000, 0.25)  # no rushing to make up for a stall

    def tick(self, seconds: float) -> None:
        """Takes the input, plays the steps that `seconds` earn, and draws."""
        self._surface()
        events = pygame.event.get()
        for event in events:
            self._handle(event)
        self._play(seconds)
        match, surface = self.match, self._surface()
        match.scene.phase = min(self._due, 1) if match.scene.smooth else 0
        moment = match.episode, match.steps, match.scene.phase
        if events or moment != self._drawn:  # a still picture costs nothing
            self.screen.draw(surface, self._status())
            pygame.display.flip()
            self._drawn = moment

    def _surface(self) -> pygame.Surface:
        """The window, opened anew if need be: an environment may quit pygame at any time."""
        playing = self.match.seat is not None
        self.screen.keys = [self.match.scene.keys(), KEYS] if playing else [KEYS]
        pygame.display.init()
        if surface := pygame.display.get_surface():
            return surface
        size, (wide, high) = self.screen.size, pygame.display.get_desktop_sizes()[0]
        self._drawn = None
        scale = min(1, 0.9 * wide / size[0], 0.9 * high / size[1])
        pygame.display.set_caption(self.screen.title.encode(errors="replace").decode())
        return pygame.display.set_mode([round(side * scale) for side in size], pygame.RESIZABLE)

    def _handle(self, event: pygame.event.Event) -> None:
        if event.type == pygame.QUIT:
            self.open = False
        elif event.type == pygame.KEYUP:
            self._held.discard(event.key)
        elif event.type == pygame.KEYDOWN:
            if self._command(event.key):
                return
            self._held.add(event.key)
            self._tapped.add(event.key)
        if self.match.seat is not None:
            self.match.scene.handle(event, self.screen.scene_canvas(self._surface()))

    def _command(self, key: int) -> bool:
        """Obeys `key` if it is one of the window's own."""
        if key in (pygame.K_ESCAPE, pygame.K_q):
            self.open = False
        elif key == pygame.K_p or (key == pygame.K_SPACE and self.match.seat is None):
            self.paused, self._single_steps = not self.paused, 0
        elif key == pygame.K_n:
            self.paused, self._due = True, 0
            self._single_steps += 1
        elif key in FASTER:
            self.speed = min(self.speed * 2, FASTEST)
        elif key in SLOWER:
            self.speed = max(self.speed / 2, SLOWEST)
        elif key == pygame.K_r:
            self.match.restart(self.seed + self.match.episode)
            self._due, self._single_steps, self._tapped = 0, 0, set()
            self._seat_advice()
        else:
            return False
        return True

    def _seat_advice(self) -> None:
        match, advice, seat = self.match, self.advice, self.match.seat
        if advice and seat is not None:
            match.scene.advice = lambda: advice(match.batch.now, seat)

    def _play(self, seconds: float) -> None:
        if self.paused:
            while self._single_steps and self._step():
                self._single_steps -= 1
            self._single_steps = min(self._single_steps, 1)
            return
        self._due += seconds * self.match.batch.fps * self.speed
        deadline = time.perf_counter() + 1 / REFRESH  # a slow game must not freeze the window
        while self._due >= (cost := self._cost()):
            if not self._step():
                self._due = cost
                break
            self._due -= cost
            if time.perf_counter() > deadline:
                self._due = min(self._due, 1)
                break

    def _cost(self) -> float:
        """For how many steps' time the present picture stays."""
        if self.match.over:
            return max(1, HOLD * self.match.batch.fps)
        return 0 if self.match.humans_turn and self.match.batch.turn_based else 1

    def _step(self) -> bool:
        """Plays a step, unless the game must wait for the human."""
        match, tapped, self._tapped = self.match, self._tapped, set()
        move = match.scene.action(self._held | tapped) if match.humans_turn else None
        if (match.humans_turn and move is None) or self._awaits_restart():
            return False
        match.advance(move)
        return True

    def _awaits_restart(self) -> bool:
        match = self.match
        return match.over and match.batch.turn_based and match.seat is not None

    def _status(self) -> str:
        notes = {
            "paused": self.paused,
            f"{self.speed:g}×": self.speed != 1,
            "your move": self.match.humans_turn and self.match.batch.turn_based,
            "R plays again": self._awaits_restart(),
        }
        return "  ·  ".join(note for note, holds in notes.items() if holds)
