"""Birds among pipes at sunset."""

from collections.abc import Set
from math import cos, sin

import numpy as np
import pygame

from marl_envs.drawing.canvas import BACKGROUND, INK, PALETTE, Canvas, Colour, blend
from marl_envs.drawing.scene import Result, Scene
from marl_envs.flappy import frames, rules
from marl_envs.flappy.env import Flappy

WIDTH, HEIGHT = 800, 600
SKY = 560  # the height of the sky, and so the scale
BIRD_X = 190

ZENITH, HORIZON, SUN = (44, 62, 118), (250, 182, 142), (255, 232, 184)
HILLS, GROUND, TURF = (58, 56, 108), (36, 34, 62), (86, 160, 128)
PIPE, BEAK = (38, 132, 128), (255, 150, 60)
PLUMAGE = (PALETTE[4], *PALETTE[:4], *PALETTE[5:])


def _sky(y: float) -> Colour:
    return blend(ZENITH, HORIZON, min(1.0, y / 470) ** 1.4)


class FlappyScene(Scene):
    size = WIDTH, HEIGHT
    smooth = True

    def __init__(self, game: Flappy) -> None:
        self.game = game
        self._tapped = False

    def draw(self, canvas: Canvas) -> None:
        course, birds = self.game.arrays["courses"][0], self.game.arrays["birds"][0]
        phase = 0.0 if self.game.now.done[0] else self.phase
        tick = course["tick"] + phase
        flown = tick * rules.SCROLL * SKY
        self._draw_landscape(canvas, flown)
        for index in range(0 if course["pipes"] else rules.NEXT, rules.GAPS):
            left = rules.pipe_left(course["wait"], index) - phase * rules.SCROLL
            self._draw_pipe(canvas, BIRD_X + left * SKY, self.game.arrays["gaps"][0, index])
        self._draw_ground(canvas, flown)
        for seat in sorted(range(len(birds)), key=lambda seat: seat == self.seat):
            self._draw_bird(canvas, seat, tick)
        for shift, colour in ((3, GROUND), (0, INK)):
            canvas.text(str(course["pipes"]), (WIDTH / 2, 60 + shift), 60, colour, "center", True)
        if self.game.arguments.pixels:
            self._draw_view(canvas)

    def colour(self, slot: int) -> Colour:
        return PLUMAGE[slot % len(PLUMAGE)]

    def result(self) -> Result | None:
        if self.game.now.acting[0, self.seat or 0]:
            return None
        pipes = int(self.game.now.stats["pipes"][0, self.seat or 0])
        return Result(f"{pipes} pipe{'' if pipes == 1 else 's'}", pipes)

    def keys(self) -> dict[str, str]:
        return {"Space": "flap"}

    def handle(self, event: pygame.event.Event, canvas: Canvas) -> None:
        # A press is one flap, however long it is held, and even if it falls between two ticks.
        key = event.type == pygame.KEYDOWN and event.key in (pygame.K_SPACE, pygame.K_UP)
        self._tapped |= key or (event.type == pygame.MOUSEBUTTONDOWN and event.button == 1)

    def action(self, held: Set[int]) -> int:
        tapped, self._tapped = self._tapped, False
        return int(tapped)

    def _draw_landscape(self, canvas: Canvas, flown: float) -> None:
        for top in range(0, SKY, 4):
            canvas.box(_sky(top), (0, top, WIDTH, 6))
        canvas.disc(blend(_sky(380), SUN, 0.25), (590, 380), 76)
        canvas.disc(SUN, (590, 380), 56)
        for start, y, size in ((80, 120, 1.0), (400, 215, 0.7), (690, 90, 0.8), (900, 270, 1.1)):
            x = (start - 0.06 * flown) % (WIDTH + 300) - 150
            cloud = blend(_sky(y), INK, 0.22)
            canvas.box(cloud, (x - 66 * size, y, 132 * size, 26 * size), 13 * size)
            canvas.disc(cloud, (x - 20 * size, y + 2 * size), 22 * size)
            canvas.disc(cloud, (x + 18 * size, y - 5 * size), 29 * size)
        xs = np.arange(0, WIDTH + 1, 10)
        for layer, (level, pace) in enumerate(((420, 0.1), (465, 0.2), (510, 0.4))):
            along = (xs + pace * flown) / 130 + 5 * layer
            ys = level + 24 * np.sin(along) + 11 * np.sin(2.3 * along + 1)
            ridge = [*np.stack([xs, ys], axis=1).tolist(), (WIDTH, SKY), (0, SKY)]
            canvas.polygon(blend(HORIZON, HILLS, 0.4 + 0.27 * layer), ridge)

    def _draw_pipe(self, canvas: Canvas, left: float, middle: float) -> None:
        width, half = rules.PIPE_WIDTH * SKY, self.game.gap / 2
        upper, lower = (1 - middle - half) * SKY, (1 - middle + half) * SKY

        def tube(inset: float, top: float, height: float, colour: Colour) -> None:
            x, across = left + inset, width - 2 * inset
            canvas.box(blend(colour, BACKGROUND, 0.4), (x, top, across, height), 3)
            canvas.box(colour, (x + 2, top + 2, across * 0.72, height - 4), 2)
            canvas.box(blend(colour, INK, 0.35), (x + 9, top + 2, 7, height - 4))

        tube(3, -6, upper, PIPE)
        tube(3, lower + 6, SKY - lower, PIPE)
        for top in (upper - 22, lower):
            tube(0, top, 22, (214, 140, 84))

    def _draw_ground(self, canvas: Canvas, flown: float) -> None:
        canvas.box(GROUND, (0, SKY, WIDTH, HEIGHT - SKY))
        canvas.box(TURF, (0, SKY, WIDTH, 7))
        for x in np.arange(-(flown % 70), WIDTH, 70):
            canvas.box(HILLS, (x, SKY + 16, 26, 5), 2)
            canvas.box(HILLS, (x + 38, SKY + 28, 14, 5), 2)

    def _draw_bird(self, canvas: Canvas, seat: int, tick: float) -> None:
        bird = self.game.arrays["birds"][0, seat]
        flying = bird["left_at"] == rules.FLYING
        # A crashed bird stays where it fell, and so drifts off with the pipes.
        x = BIRD_X - (0 if flying else (tick - bird["left_at"]) * rules.SCROLL * SKY)
        y = (1 - bird["y"] - flying * bird["vy"] * (tick % 1)) * SKY
        radius, tilt = rules.RADIUS * SKY, -9 * bird["vy"]
        if x < -2 * radius:
            return

        def at(ahead: float, down: float) -> tuple[float, float]:
            """A point given in radii from the bird's centre."""
            c, s = radius * cos(tilt), radius * sin(tilt)
            return x + c * ahead - s * down, y + s * ahead + c * down

        colour = self.colour(seat)
        dark = blend(colour, BACKGROUND, 0.35)
        tail = [at(-0.7, -0.3), at(-1.6, -0.6), at(-1.35, -0.1), at(-1.55, 0.3), at(0, 0.4)]
        canvas.polygon(dark, tail)
        canvas.polygon(BEAK, [at(0.8, -0.25), at(1.55, 0.08), at(0.8, 0.38)])
        canvas.disc(dark, (x, y), radius + 1)
        canvas.disc(colour, (x, y), radius - 0.5)
        canvas.disc(blend(colour, INK, 0.65), at(0.22, 0.42), 0.48 * radius)
        wing_tip = at(-1.05, 0.1 + 20 * bird["vy"])  # down just after a flap, and up in a dive
        canvas.polygon(dark, [at(0.1, 0.05), at(-0.3, -0.15), wing_tip, at(-0.3, 0.4)])
        canvas.disc(INK, at(0.42, -0.36), 0.32 * radius)
        if flying:
            canvas.disc(BACKGROUND, at(0.52, -0.36), 0.16 * radius)
        else:
            canvas.line(BACKGROUND, at(0.22, -0.56), at(0.62, -0.16), 2)
            canvas.line(BACKGROUND, at(0.22, -0.16), at(0.62, -0.56), 2)
        if seat == self.seat and self.game.arguments.birds > 1:
            canvas.text("you", (x, y - 2 * radius), 15, INK, "center", bold=True)

    def _draw_view(self, canvas: Canvas) -> None:
        """The frame that the human's bird, or else the first one flying, is shown."""
        seat = self.game.now.acting[0].argmax() if self.seat is None else self.seat
        grey = self.game.now.observations["bird"][0, seat].swapaxes(0, 1)
        side = 3 * frames.SIZE
        canvas.box(INK, (WIDTH - side - 19, 13, side + 6, side + 6), 3)
        picture = pygame.surfarray.make_surface(grey.repeat(3, axis=2))
        picture = pygame.transform.scale(picture, canvas.pixel((side, side)))
        canvas.surface.blit(picture, canvas.pixel((WIDTH - side - 16, 16)))
