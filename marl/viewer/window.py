"""A match in a window, to watch or to play in."""

import time
from collections.abc import Callable

import pygame

from marl._utils.errors import RunError
from marl.viewer import display
from marl.viewer.match import HOLD, Match
from marl.viewer.screen import Prompt, Screen
from marl_envs.drawing.canvas import Canvas
from marl_envs.drawing.scene import KeptScene, is_click

REFRESH = 60  # pictures a second, at most
SLOWEST, FASTEST = 1 / 8, 64
FASTER = pygame.K_PLUS, pygame.K_EQUALS, pygame.K_KP_PLUS
SLOWER = pygame.K_MINUS, pygame.K_KP_MINUS
KEYS = {"P": "pause", "N": "step", "+": "faster", "−": "slower", "R": "restart", "Q": "quit"}
# The keys that the footer names, which can be clicked. Each letter is one too.
NAMED = {chr(key).upper(): key for key in range(pygame.K_a, pygame.K_z + 1)} | {
    "+": pygame.K_PLUS,
    "−": pygame.K_MINUS,
    "Esc": pygame.K_ESCAPE,
    "Space": pygame.K_SPACE,
    "Enter": pygame.K_RETURN,
}


class Window:
    def __init__(self, match: Match, save: Callable[[KeptScene], None] | None = None) -> None:
        """`save` keeps the game after every move."""
        self.match, self.save = match, save
        self.screen = Screen(match)
        self.open, self.paused, self.speed = True, False, 1.0
        self.back_to_start = False
        self.question: Prompt | None = None
        self._unsaved = ""  # why the game could not be saved
        self._drawn: tuple[int, int, float] | None = None
        self._held: set[int] = set()
        self._begin()

    def run(self) -> None:
        pygame.display.quit()  # so that the window opens at its own size, in the middle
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
        if self.open and not (self.question or self.waiting or self.paused):
            self._play(seconds)
        match, surface = self.match, self._surface()
        match.scene.phase = min(self._due, 1) if match.scene.smooth and not match.over else 0
        moment = match.episode, match.steps, match.scene.phase
        if events or moment != self._drawn:  # a still picture costs nothing
            self.screen.draw(surface, self._status(), self.prompt())
            pygame.display.flip()
            self._drawn = moment

    def prompt(self) -> Prompt | None:
        """What the window is asking or telling the human."""
        match = self.match
        if self.question or match.seat is None:
            return self.question
        if match.outcome:
            choices = {"Enter": ("Play again", self._restart), "Esc": ("Quit", self._quit)}
            choices |= {"S": ("Start screen", self._leave)} if self.save else {}
            return Prompt(match.outcome.words, match.tally(), choices)
        if self.waiting:
            return Prompt(f"You are {match.name(match.seat)}", "Press a key to start.", {})
        return None

    def _begin(self) -> None:
        self.waiting = self.match.seat is not None and not self.match.batch.turn_based
        self._due = 0.0  # steps that the time gone by has earned
        self._tapped: set[int] = set()  # pressed since the last step, though maybe let go

    def _surface(self) -> pygame.Surface:
        keys = [KEYS] if self.match.seat is None else [self.match.scene.keys(), KEYS]
        if (prompt := self.prompt()) and prompt.choices:
            keys = [{key: label for key, (label, _) in prompt.choices.items()}]
        self.screen.keys = keys
        return display.surface(self.screen.size, self.match.title)

    def _handle(self, event: pygame.event.Event) -> None:
        canvas, prompt = Canvas(self._surface(), self.screen.size), self.prompt()
        key = event.key if event.type == pygame.KEYDOWN else None
        choices = {NAMED[name]: do for name, (_, do) in prompt.choices.items()} if prompt else {}
        if event.type == pygame.KEYUP:
            self._held.discard(event.key)
        if event.type == pygame.QUIT and self.question:  # asked twice
            self._quit()
        elif event.type == pygame.QUIT:
            self._confirm("Quit", self._quit)
        elif is_click(event) and (name := self.screen.key_at(canvas.unit(event.pos))) in NAMED:
            for kind in pygame.KEYDOWN, pygame.KEYUP:
                self._handle(pygame.event.Event(kind, key=NAMED[name]))
        elif key == pygame.K_ESCAPE and not self.question and self.match.scene.cancel():
            return
        elif key in choices:
            self.question = None
            choices[key]()
        elif not (self.question or (key and self._command(key))):
            self._pass_on(event)

    def _pass_on(self, event: pygame.event.Event) -> None:
        """Gives the scene an event that the window has no use for."""
        if event.type == pygame.KEYDOWN:
            self._held.add(event.key)
            self._tapped.add(event.key)
        self.waiting &= event.type != pygame.KEYDOWN and not is_click(event)
        if self.match.seat is not None or event.type == pygame.MOUSEWHEEL:
            self.match.scene.handle(event, self.screen.scene_canvas(self._surface()))

    def _command(self, key: int) -> bool:
        """Obeys `key` if it is one of the window's own."""
        if key in (pygame.K_ESCAPE, pygame.K_q):
            self._confirm("Quit", self._quit)
        elif key == pygame.K_p or (key == pygame.K_SPACE and self.match.seat is None):
            self.paused = not self.paused
        elif key == pygame.K_n:
            self.paused, self.waiting, self._due = True, False, 0
            self._step()
        elif key in FASTER:
            self.speed = min(self.speed * 2, FASTEST)
        elif key in SLOWER:
            self.speed = max(self.speed / 2, SLOWEST)
        elif key == pygame.K_r:
            self._confirm("Restart", self._restart)
        elif key == pygame.K_u and isinstance(self.match.scene, KeptScene):
            self.match.steps = self.match.scene.undo()
            self._keep()
        else:
            return False
        return True

    def _confirm(self, verb: str, do: Callable[[], None]) -> None:
        """Does something that ends the game, asking first if a human is in the middle of it."""
        if self.match.begun and not self.match.over:
            self._keep()
            kept = self.save and not self._unsaved
            text = "This game is saved." if kept else f"This game will be lost. {self._unsaved}"
            choices = {"Enter": (verb, do), "Esc": ("Keep playing", lambda: None)}
            self.question = Prompt(f"{verb} in mid-game?", text, choices)
        else:
            do()

    def _quit(self) -> None:
        self.open = False

    def _leave(self) -> None:
        self.open, self.back_to_start = False, True

    def _restart(self) -> None:
        self.match.restart(self.match.seed + 1)
        self._begin()

    def _keep(self) -> None:
        try:
            if self.save and self.match.begun and isinstance(self.match.scene, KeptScene):
                self.save(self.match.scene)
            self._unsaved = ""
        except RunError as error:  # a full disk is no reason to stop the game
            self._unsaved = str(error)

    def _play(self, seconds: float) -> None:
        match = self.match
        fps = match.seat is not None and match.scene.real_time
        self._due += seconds * (fps or match.batch.fps) * self.speed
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
        match = self.match
        if match.over:
            return max(1, HOLD * match.batch.fps)
        return 0 if match.humans_turn and match.batch.turn_based else match.scene.duration()

    def _step(self) -> bool:
        """Plays a step, unless the game must wait for the human."""
        match, tapped, self._tapped = self.match, self._tapped, set()
        move = match.scene.action(self._held | tapped) if match.humans_turn else None
        if (match.humans_turn and move is None) or (match.over and match.seat is not None):
            return False
        match.advance(move)
        self._keep()
        return True

    def _status(self) -> str:
        match, watching = self.match, self.match.seat is None
        notes = {
            "not saved": bool(self._unsaved),
            "paused": self.paused,
            f"{self.speed:g}×": self.speed != 1,
            "your move": match.humans_turn and match.batch.turn_based,
        }
        if watching and match.outcome:
            notes[match.outcome.words] = True
        elif watching and match.outcomes and match.players:
            notes[match.tally()] = True
        return "  ·  ".join(note for note, holds in notes.items() if holds)
