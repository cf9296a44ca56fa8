"""The track and its surroundings, as a camera above a car sees them.

Places are complex numbers, in metres, so that turning one is a product.
"""

from dataclasses import dataclass

import numpy as np

from marl_envs.batch import Array
from marl_envs.drawing.canvas import INK, Canvas, Colour, blend
from marl_envs.racing.tracks import BARRIER, HALF_WIDTH

FIELD, VERGE, ASPHALT = (44, 96, 62), (74, 132, 78), (66, 71, 82)
RAIL, KERB, LEAVES = (176, 186, 198), (214, 68, 62), (30, 78, 54)
STRIDE = 3.0  # between the points that the road is drawn through
VIEW = 135.0  # nothing further from the camera is on the screen


@dataclass(frozen=True)
class Camera:
    centre: complex
    up: complex  # a unit vector
    anchor: complex  # where `centre` is drawn
    zoom: float

    def project(self, places: Array) -> list[list[float]]:
        seen = self.anchor + ((places - self.centre) * 1j / self.up).conj() * self.zoom
        points: list[list[float]] = np.stack([seen.real, seen.imag], axis=-1).tolist()
        return points


class Scenery:
    def __init__(self, gates: Array) -> None:
        self.gates = gates.copy()
        self.length = float(gates["along"][-1])
        along = np.linspace(0, self.length, 2 * round(self.length / STRIDE / 2), endpoint=False)
        self.points = np.interp(along, gates["along"], gates["x"] + 1j * gates["y"])
        self.lefts = 1j * self.way(along)
        self.bends = np.abs(np.roll(self.lefts, -1) - self.lefts) > STRIDE / 200

        rng = np.random.default_rng(0)
        beside = rng.uniform(16, 90, len(along)) * rng.choice((-1, 1), len(along))
        trees = self.points + self.lefts * beside
        self.trees = trees[np.abs(trees[:, None] - self.points[::2]).min(axis=1) > BARRIER + 6]
        self.crowns = rng.uniform(2.0, 4.2, len(self.trees))

    def way(self, along: Array) -> Array:
        """Unit vectors along the track, at distances from the start line."""
        gates = self.gates
        ways: Array = np.interp(along % self.length, gates["along"], gates["dx"] + 1j * gates["dy"])
        return ways / np.abs(ways)

    def draw(self, canvas: Canvas, camera: Camera) -> None:
        canvas.fill(FIELD)
        near = np.flatnonzero(np.abs(self.points - camera.centre) < VIEW)

        def band(colour: Colour, stretch: Array, left: float, right: float) -> None:
            """Paints between two offsets from the centre line, along a stretch of points."""
            points, lefts = (
                self.points.take(stretch, mode="wrap"),
                self.lefts.take(stretch, mode="wrap"),
            )
            outline = np.concatenate([points + left * lefts, (points + right * lefts)[::-1]])
            canvas.polygon(colour, camera.project(outline))

        stretches = [
            np.append(run, run[-1] + 1)
            for run in np.split(near, np.flatnonzero(np.diff(near) > 1) + 1)
        ]
        layers = (
            (RAIL, BARRIER + 0.6),
            (VERGE, BARRIER),
            (blend(ASPHALT, INK, 0.8), HALF_WIDTH + 0.3),
            (ASPHALT, HALF_WIDTH),
        )
        for colour, half in layers:
            for stretch in stretches:
                band(colour, stretch, half, -half)
        for index in near:
            stride = np.array([index, index + 1])
            if self.bends[index]:
                for side in (-1, 1):
                    colour = KERB if index % 2 else INK
                    band(colour, stride, side * HALF_WIDTH, side * (HALF_WIDTH + 1))
            if index % 4 == 2:
                band(blend(ASPHALT, INK, 0.3), stride, 0.08, -0.08)
        if near[0] == 0:
            self._draw_start_line(canvas, camera)
        self._draw_trees(canvas, camera)

    def _draw_start_line(self, canvas: Canvas, camera: Camera) -> None:
        square = np.array([0, 1, 1 + 1j, 1j])
        for row in range(3):
            for column in range(row % 2, round(2 * HALF_WIDTH), 2):
                corners = square + column - HALF_WIDTH - 1j * row
                canvas.polygon(INK, camera.project(self.points[0] + corners * self.lefts[0]))

    def _draw_trees(self, canvas: Canvas, camera: Camera) -> None:
        near = np.abs(self.trees - camera.centre) < VIEW
        crowns = self.crowns[near] * camera.zoom
        for (x, y), crown in zip(camera.project(self.trees[near]), crowns, strict=True):
            canvas.disc(blend(FIELD, (0, 0, 0), 0.25), (x + 0.25 * crown, y + 0.3 * crown), crown)
            canvas.disc(blend(LEAVES, VERGE, 0.4), (x, y), crown)
            canvas.disc(blend(LEAVES, VERGE, 0.8), (x - 0.2 * crown, y - 0.2 * crown), 0.62 * crown)
