"""The race from above one car, with its sensors, its pedals, the standings and a map."""

from collections.abc import Set
from typing import Any

import numpy as np
import pygame

from marl_envs.batch import Array
from marl_envs.drawing.canvas import BACKGROUND, INK, MUTED, PALETTE, PANEL, Canvas, Colour, blend
from marl_envs.drawing.scene import Result, Scene
from marl_envs.racing import rules, sensors
from marl_envs.racing.car import DECISIONS_PER_SECOND
from marl_envs.racing.env import Racing
from marl_envs.racing.scenery import ASPHALT, KERB, Camera, Scenery

WIDTH, HEIGHT = 960, 640
ANCHOR, ZOOM = complex(WIDTH / 2, 510), 5.6
RAY, THROTTLE = (120, 226, 232), (84, 204, 132)
OUTCOMES = {rules.WRECKED: "wrecked", rules.STUCK: "stuck"}
ORDINALS = "1st", "2nd", "3rd", *(f"{place}th" for place in range(4, 9))
PATIENCE = 60 * DECISIONS_PER_SECOND  # steps without progress, before a human counts as stuck

# A car's parts, in metres forwards (real) and to the left (imaginary).
_FLANK = np.array([2.2 + 0.25j, 0.7 + 0.45j, 0.3 + 0.85j, -0.8 + 0.85j, -1.9 + 0.35j])
BODY = np.concatenate([_FLANK, _FLANK[::-1].conj()])
_SQUARE = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j])
WING = 0.2 * _SQUARE.real + 0.95j * _SQUARE.imag
TYRE = 0.42 * _SQUARE.real + 0.2j * _SQUARE.imag


def _place(car: Any, ahead: float = 0.0) -> complex:
    return complex(car["x"] + car["vx"] * ahead, car["y"] + car["vy"] * ahead)


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes}:{tenths / 10:04.1f}"


class RacingScene(Scene):
    size = WIDTH, HEIGHT
    smooth = True
    real_time = DECISIONS_PER_SECOND

    def __init__(self, game: Racing) -> None:
        self.game, self.cars = game, game.arrays["cars"][0]
        self._scenery: Scenery | None = None
        self._followed = 0
        self._deadline = -1

    def draw(self, canvas: Canvas) -> None:
        gates = self.game.gates(0)
        if not gates["along"][-1]:  # a generated track is not laid until the first reset
            canvas.fill(BACKGROUND)
            return
        if not self._scenery or not np.array_equal(self._scenery.gates, gates):
            self._scenery = Scenery(gates)
        seat = self._follow()
        car = self.cars[seat]
        ahead = self.phase / DECISIONS_PER_SECOND * (car["status"] == rules.RACING)

        # The camera turns with the road, which is steadier than any driver.
        progress = car["progress"] + ahead * (
            car["vx"] * car["road_dx"] + car["vy"] * car["road_dy"]
        )
        up = self._scenery.way(progress + np.linspace(-20, 30, 26)).sum()
        camera = Camera(_place(car, ahead), up / abs(up), ANCHOR, ZOOM)
        self._scenery.draw(canvas, camera)
        self._draw_rays(canvas, camera, seat)
        for other, status in enumerate(self.cars["status"]):
            if other == seat or status in (rules.RACING, rules.OUT_OF_TIME):
                self._draw_car(canvas, camera, other, ahead)
        self._draw_standings(canvas, seat)
        self._draw_map(canvas, self._scenery, seat)
        self._draw_dashboard(canvas, car)

    def colour(self, slot: int) -> Colour:
        return PALETTE[slot]

    def stepped(self) -> None:
        """Whenever the rules set the human's car a new deadline, this puts it off."""
        if self.seat is not None and (car := self.cars[self.seat])["deadline"] != self._deadline:
            self._deadline = car["deadline"] = car["deadline"] + PATIENCE - rules.STUCK_STEPS

    def result(self) -> Result | None:
        car = self.cars[self.seat or 0]
        if car["status"] == rules.RACING:
            return None
        if car["status"] == rules.FINISHED:
            place = ORDINALS[np.count_nonzero(self.cars["position"] < car["position"])]
            return Result(f"{place} place, in {_clock(car['time'])}", 1e9 - car["time"])
        outcome, metres = OUTCOMES.get(car["status"], "out of time"), max(0, car["progress"])
        return Result(f"{outcome.capitalize()} after {metres:,.0f} m", metres)

    def keys(self) -> dict[str, str]:
        return {"← →": "steer", "↑": "throttle", "↓": "brake"}

    def action(self, held: Set[int]) -> Array:
        # The wheel takes a few steps to reach full lock, so that a tap is a small correction.
        wanted = (pygame.K_LEFT in held) - (pygame.K_RIGHT in held)
        steering = self.cars[self.seat or 0]["steering"]
        steering = 0.0 if wanted == 0 else wanted * min(1.0, max(0.0, wanted * steering) + 0.35)
        return np.array([steering, pygame.K_UP in held, pygame.K_DOWN in held], np.float32)

    def _follow(self) -> int:
        """The human's car; or else the first, and after it has left, the best-placed runner."""
        racing = self.cars["status"] == rules.RACING
        if self.seat is not None or racing[0]:
            self._followed = self.seat or 0
        elif racing.any() and not racing[self._followed]:
            self._followed = int(np.where(racing, self.cars["position"], np.inf).argmin())
        return self._followed

    def _draw_rays(self, canvas: Canvas, camera: Camera, seat: int) -> None:
        car = self.cars[seat]
        shown = self.game.now.observations["car"][0, seat, sensors.RANGES : sensors.OPPONENTS]
        ways = np.exp(1j * (car["heading"] + sensors.RAY_ANGLES))
        ends = _place(car) + ways * shown * sensors.RANGE_UNIT
        for end in camera.project(ends[shown > 0]):
            canvas.line(blend(ASPHALT, RAY, 0.4), (ANCHOR.real, ANCHOR.imag), end)
            canvas.disc(RAY, end, 2.5)

    def _draw_car(self, canvas: Canvas, camera: Camera, seat: int, ahead: float) -> None:
        car = self.cars[seat]
        facing = np.exp(1j * (car["heading"] + car["yaw_rate"] * ahead))
        colour = blend(PALETTE[seat], BACKGROUND, 0.5 * car["damage"])

        def part(shape: Array) -> list[list[float]]:
            return camera.project(_place(car, ahead) + shape * facing)

        for side in (-0.85j, 0.85j):
            canvas.polygon(BACKGROUND, part(TYRE * np.exp(0.35j * car["steering"]) + 1.25 + side))
            canvas.polygon(BACKGROUND, part(TYRE - 1.3 + side))
        canvas.polygon(colour, part(BODY))
        canvas.polygon(blend(colour, INK, 0.5), part(WING + 2.0))
        braking = car["brake"] > car["throttle"]
        canvas.polygon(KERB if braking else blend(colour, INK, 0.5), part(WING - 2.0))
        canvas.disc(BACKGROUND, part(np.array([-0.1]))[0], 0.36 * camera.zoom)

    def _draw_standings(self, canvas: Canvas, followed: int) -> None:
        canvas.box(PANEL, (16, 16, 196, 44 + 26 * len(self.cars)), 10)
        canvas.text(self.game.arguments.track.capitalize(), (30, 36), 15, INK, bold=True)
        canvas.text(_clock(self.cars["time"].max()), (198, 36), 15, MUTED, "midright")
        for row, seat in enumerate(self.cars["position"].argsort()):
            car, y = self.cars[seat], 65 + 26 * row
            if seat == followed:
                canvas.box(blend(PANEL, INK, 0.1), (22, y - 12, 184, 24), 6)
            if car["status"] == rules.FINISHED:
                note = _clock(car["time"])
            else:
                note = OUTCOMES.get(car["status"], f"{max(0, car['progress']):,.0f} m")
            canvas.text(str(row + 1), (30, y), 14, MUTED)
            canvas.disc(PALETTE[seat], (54, y), 5)
            canvas.text("you" if seat == self.seat else self.game.agents[seat], (66, y), 14)
            canvas.text(note, (198, y), 14, MUTED, "midright")

    def _draw_map(self, canvas: Canvas, scenery: Scenery, followed: int) -> None:
        left, top, width, height = WIDTH - 216, 16, 200, 150
        canvas.box(PANEL, (left, top, width, height), 10)
        x, y = scenery.points.real, scenery.points.imag
        centre = complex(x.min() + x.max(), y.min() + y.max()) / 2
        zoom = min((width - 28) / np.ptp(x), (height - 28) / np.ptp(y))
        camera = Camera(centre, 1j, complex(left + width / 2, top + height / 2), zoom)
        route = camera.project(scenery.points[::6])
        for start, end in zip(route, route[1:] + route[:1], strict=True):
            canvas.line(MUTED, start, end, 2.5)
        line = scenery.points[0] + scenery.lefts[0] * np.array([-6, 6]) / zoom
        start, end = camera.project(line)
        canvas.line(INK, start, end, 2)
        places = camera.project(self.cars["x"] + 1j * self.cars["y"])
        for seat in np.flatnonzero(self.cars["status"] == rules.RACING):
            canvas.disc(PALETTE[seat], places[seat], 4)
        canvas.disc(INK, places[followed], 6.5)
        canvas.disc(PALETTE[followed], places[followed], 5)

    def _draw_dashboard(self, canvas: Canvas, car: Any) -> None:
        top = HEIGHT - 166
        canvas.box(PANEL, (16, top, 196, 150), 10)
        speed = 3.6 * np.hypot(car["vx"], car["vy"])
        canvas.text(f"{speed:.0f}", (134, top + 30), 34, INK, "midright", bold=True)
        canvas.text("km/h", (142, top + 37), 14, MUTED)
        gauges = (  # each is filled between two shares of its length
            ("steering", RAY, 0.5, 0.5 - car["steering"] / 2),
            ("throttle", THROTTLE, 0, car["throttle"]),
            ("brake", KERB, 0, car["brake"]),
            ("damage", PALETTE[1], 0, car["damage"]),
        )
        for row, (name, colour, start, end) in enumerate(gauges):
            y = top + 68 + 21 * row
            canvas.text(name, (30, y), 13, MUTED)
            canvas.box(BACKGROUND, (98, y - 5, 100, 10), 3)
            canvas.box(colour, (98 + 100 * min(start, end), y - 5, 100 * abs(end - start), 10), 3)
