"""A floodlit court, seen from the side."""

from collections.abc import Set
from itertools import pairwise
from math import cos, sin, tau

import numpy as np
import pygame

from marl_envs.batch import Array
from marl_envs.drawing.canvas import INK, MUTED, PALETTE, Canvas, Colour, blend
from marl_envs.drawing.scene import Result, Scene
from marl_envs.tennis import rules
from marl_envs.tennis.env import Tennis
from marl_envs.tennis.rules import BALL_RADIUS, BASELINE, FACE_X, FACE_Y, GRAVITY, NET_HEIGHT

WIDTH, HEIGHT = 960, 480
METRE = 60
FLOOR = 400  # where y = 0 is drawn; the court reaches `DEPTH` either side of it
DEPTH = 34

NIGHT, DUSK = (14, 19, 38), (62, 68, 116)
STANDS, APRON, COURT = (27, 33, 60), (30, 84, 76), (48, 104, 168)
SHADOW, BALL = (30, 70, 120), (222, 244, 84)


def _at(x: float, y: float) -> tuple[float, float]:
    return WIDTH / 2 + x * METRE, FLOOR - y * METRE


def _on_floor(x: float, across: float) -> tuple[float, float]:
    """A point of the court in perspective, with `across` from -1 (far) to 1 (near)."""
    return WIDTH / 2 + x * METRE * (1 + 0.06 * across), FLOOR + DEPTH * across


def _shadow(canvas: Canvas, x: float, radius: float) -> None:
    left = _at(x, 0)[0]
    turns = np.linspace(0, tau, 16)
    canvas.polygon(SHADOW, [(left + radius * cos(t), FLOOR + radius * sin(t) / 4) for t in turns])


class TennisScene(Scene):
    size = WIDTH, HEIGHT
    smooth = True

    def __init__(self, game: Tennis) -> None:
        self.game = game
        self._backdrop: pygame.Surface | None = None

    def draw(self, canvas: Canvas) -> None:
        if self._backdrop and self._backdrop.get_size() == canvas.surface.get_size():
            canvas.surface.blit(self._backdrop)
        else:
            self._draw_stands(canvas)
            self._draw_court(canvas)
            self._backdrop = canvas.surface.copy()
        ahead = 0 if self.game.now.done[0] else self.phase / rules.DECISIONS_PER_SECOND
        hits = self.game.arrays["rallies"][0]["hits"]
        canvas.text(str(hits), (WIDTH / 2, 52), 54, INK, "center", bold=True)
        canvas.text("hit" if hits == 1 else "hits", (WIDTH / 2, 94), 16, MUTED, "center")
        for player in range(2):
            self._draw_player(canvas, player, ahead)
        self._draw_ball(canvas, ahead)

    def colour(self, slot: int) -> Colour:
        return PALETTE[slot]

    def result(self) -> Result | None:
        if self.game.arguments.competitive or not self.game.now.done[0]:
            return None
        hits = self.game.arrays["rallies"][0]["hits"]
        return Result(f"A rally of {hits} hit{'s' * int(hits != 1)}", hits)

    def keys(self) -> dict[str, str]:
        return {"← →": "run", "Space": "jump"}

    def action(self, held: Set[int]) -> Array:
        seat = self.seat or 0
        way = ((pygame.K_RIGHT in held) - (pygame.K_LEFT in held)) * rules.facing(seat)
        jump = pygame.K_SPACE in held or pygame.K_UP in held
        # A held key gathers speed, so that a short press is a gentle swing.
        pace = max(0.0, way * self.game.arrays["rackets"][0, seat]["vx"] / rules.RUN_SPEED)
        return np.array([way * min(1.0, pace + 0.25), 0.7 * jump], np.float32)

    def _draw_stands(self, canvas: Canvas) -> None:
        for top in range(0, 280, 4):
            canvas.box(blend(NIGHT, DUSK, (top / 280) ** 1.5), (0, top, WIDTH, 6))
        for x in (110, WIDTH - 110):
            canvas.line(STANDS, (x, 84), (x, 270), 5)
            canvas.box(STANDS, (x - 30, 54, 60, 34), 6)
            for lamp in range(8):
                canvas.disc((255, 246, 214), (x - 19.5 + lamp % 4 * 13, 64 + lamp // 4 * 14), 4.5)
        rng = np.random.default_rng(0)
        for row, top in enumerate(range(256, 336, 20)):
            canvas.box(blend(STANDS, NIGHT, 0.1 * row), (0, top, WIDTH, 22))
            for x in range(8 * (row % 2), WIDTH, 16):
                if rng.random() < 0.75:
                    shirt = blend(STANDS, PALETTE[rng.integers(len(PALETTE))], 0.2)
                    canvas.box(shirt, (x - 5, top + 11, 10, 10), 3)
                    canvas.disc(blend(STANDS, INK, 0.18), (x, top + 7), 3.4)
        canvas.box(blend(APRON, NIGHT, 0.55), (0, 335, WIDTH, 22))

    def _draw_court(self, canvas: Canvas) -> None:
        canvas.box(APRON, (0, 354, WIDTH, HEIGHT - 354))
        corners = [(-BASELINE, -1), (BASELINE, -1), (BASELINE, 1), (-BASELINE, 1)]
        canvas.polygon(COURT, [_on_floor(*corner) for corner in corners])
        chalk = blend(COURT, INK, 0.75)
        for across in (-1, -0.75, 0.75, 1):
            canvas.line(chalk, _on_floor(-BASELINE, across), _on_floor(BASELINE, across), 2)
        for x, reach in ((-BASELINE, 1), (-3.2, 0.75), (3.2, 0.75), (BASELINE, 1)):
            canvas.line(chalk, _on_floor(x, -reach), _on_floor(x, reach), 2)

        far, near = (WIDTH / 2 - 7, FLOOR - DEPTH), (WIDTH / 2 + 7, FLOOR + DEPTH)
        tall = NET_HEIGHT * METRE
        mesh = blend(NIGHT, INK, 0.55)
        for rise in np.linspace(0, tall, 12):
            canvas.line(mesh, (far[0], far[1] - rise), (near[0], near[1] - rise))
        canvas.line(INK, (far[0], far[1] - tall), (near[0], near[1] - tall), 4)
        for x, y in (far, near):
            canvas.line(blend(NIGHT, INK, 0.8), (x, y), (x, y - tall - 2), 3)

    def _draw_player(self, canvas: Canvas, player: int, ahead: float) -> None:
        racket = self.game.arrays["rackets"][0, player]
        x = racket["x"] + racket["vx"] * ahead
        y = max(racket["y"] + racket["vy"] * ahead, rules.RACKET_HEIGHT)
        side, colour = rules.facing(player), self.colour(player)

        def place(along: float, out: float) -> tuple[float, float]:
            """`along` the racket towards its handle, and `out` of its strings."""
            return _at(
                side * (x - along * FACE_Y + out * FACE_X), y + along * FACE_X + out * FACE_Y
            )

        _shadow(canvas, side * (x - 0.15), 38 - 12 * (y - rules.RACKET_HEIGHT))
        long, wide = rules.RACKET_LENGTH / 2, 0.2
        for share in np.linspace(-0.8, 0.8, 9):
            chord = (1 - share**2) ** 0.5
            canvas.line(INK, place(long * share, -wide * chord), place(long * share, wide * chord))
        for share, chord in ((-0.5, 0.86), (0, 1), (0.5, 0.86)):
            canvas.line(INK, place(-long * chord, wide * share), place(long * chord, wide * share))
        rim = [place(long * cos(t), wide * sin(t)) for t in np.linspace(0, tau, 33)]
        _stroke(canvas, colour, rim, 4.5)
        _stroke(canvas, colour, [place(0.5, 0.11), place(0.85, 0), place(0.5, -0.11)], 4)
        _stroke(canvas, INK, [place(0.87, 0), place(1.25, 0)], 7)
        if player == self.seat:
            canvas.text("you", (_at(side * x, 0)[0], HEIGHT - 24), 15, colour, "center", bold=True)

    def _draw_ball(self, canvas: Canvas, ahead: float) -> None:
        ball = self.game.arrays["balls"][0]
        flown = self.game.arrays["rallies"][0]["flight_time"] + ahead

        def ago(seconds: float) -> tuple[float, float]:
            t = ahead - seconds
            y = ball["y"] + (ball["vy"] - GRAVITY * t / 2) * t
            return _at(ball["x"] + ball["vx"] * t, max(y, BALL_RADIUS))

        _shadow(canvas, ball["x"] + ball["vx"] * ahead, 9)
        for seconds in np.arange(0.03, min(flown, 0.4), 0.03):
            canvas.disc(blend(BALL, DUSK, 0.35 + 1.5 * seconds), ago(seconds), 4.5 - 8 * seconds)
        x, y = ago(0)
        canvas.disc(BALL, (x, max(y, 8)), BALL_RADIUS * METRE + 1, outline=2 if y < 8 else 0)
        if y >= 8:
            canvas.disc(blend(BALL, INK, 0.8), (x - 2, y - 2.5), 2.5)


def _stroke(
    canvas: Canvas, colour: Colour, points: list[tuple[float, float]], width: float
) -> None:
    for start, end in pairwise(points):
        canvas.line(colour, start, end, width)
    for point in points:
        canvas.disc(colour, point, width / 2)
