"""The plane on which particles move: a following camera, trails, discs and rings."""

from abc import abstractmethod
from collections import deque
from itertools import pairwise
from math import ceil, floor
from typing import Any

import numpy as np

from marl_envs.batch import Array
from marl_envs.drawing.canvas import BACKGROUND, INK, MUTED, Canvas, Colour, blend
from marl_envs.particles.draw.panel import SIDE, ParticleScene
from marl_envs.particles.engine import Particles
from marl_envs.particles.physics import TIME_STEP

TRAIL = 12  # steps
HOME = 1.2  # the camera always shows this far from the origin


class ArenaScene(ParticleScene):
    """A body's next position follows from its velocity alone, so it is drawn between steps too."""

    smooth = True

    def __init__(self, game: Particles[Any]) -> None:
        super().__init__(game)
        self._trail: deque[Array] = deque(maxlen=TRAIL)
        self._step, self._places = -1, np.empty(0)
        self._view = self._next_view = np.zeros((2, 2))  # [low or high, axis]

    @abstractmethod
    def colour(self, slot: int) -> Colour: ...

    @abstractmethod
    def landmark(self, canvas: Canvas, index: int, at: Array, radius: float) -> None: ...

    def flashing(self) -> Array:
        """The agents, bool `[slot]`, that are in a contact worth showing."""
        return np.zeros(len(self.game.table.agents), bool)

    def paint(self, canvas: Canvas) -> None:
        agents = len(self.game.table.agents)
        self._follow()
        phase = 0 if self.game.now.done[0] else self.phase
        low, high = self._view + phase * (self._next_view - self._view)
        self._centre, self.zoom = (low + high) / 2, SIDE / (high - low).max()
        places = self._ahead(phase)
        spots, radii = self.spot(places), self.game.radius * self.zoom

        self._grid(canvas)
        self._trails(canvas, self.spot(np.array([*self._trail, places[:agents]])), radii, phase)
        for slot, body in enumerate(self.game.bodies):
            if body.words:  # first, so that it hides nothing
                x, y = spots[slot]
                upwards = y > 90
                self.bubble(canvas, slot, (x, y + (radii[slot] + 5) * (1 - 2 * upwards)), upwards)
        marks = range(agents, len(places))
        for mark in marks:
            self.landmark(canvas, mark - agents, spots[mark], radii[mark])
        for slot, flashing in enumerate(self.flashing()):
            self._agent(canvas, slot, spots[slot], radii[slot], flashing)
        for mark in marks:  # a pin, so that a landmark still shows under a larger agent
            if not self.game.bodies[mark].solid:
                canvas.disc(INK, spots[mark], 2.5)
        if self.seat is not None:
            x, y = spots[self.seat]
            canvas.text("you", (x, y + radii[self.seat] + 16), 13, INK, "center", bold=True)

    def spot(self, places: Array) -> Array:
        """Where places `[..., axis]` lie on the canvas."""
        spots: Array = SIDE / 2 + (places - self._centre) * (self.zoom, -self.zoom)
        return spots

    def target(self, canvas: Canvas, colour: Colour, at: Array, radius: float, goal: bool) -> None:
        """A landmark. The goal has sights on it."""
        canvas.disc(blend(BACKGROUND, colour, 0.3), at, radius)
        canvas.disc(colour, at, radius, outline=2)
        if goal:
            reach = radius + 22
            canvas.disc(blend(BACKGROUND, colour, 0.7), at, reach, outline=1.5)
            for way in np.array([(1, 0), (-1, 0), (0, 1), (0, -1)]):
                canvas.line(colour, at + way * (reach - 6), at + way * (reach + 8), 2)

    def _ahead(self, steps: float) -> Array:
        """`[body, axis]` after coasting for `steps`."""
        table = self.game.table
        places = table.position[..., 0].copy()
        places[: len(table.agents)] += table.velocity[..., 0] * TIME_STEP * steps
        return places

    def _bounds(self, steps: float, margin: float) -> Array:
        places, reach = self._ahead(steps), self.game.radius[:, None] + margin
        low, high = (places - reach).min(axis=0), (places + reach).max(axis=0)
        return np.array([np.minimum(low, -HOME), np.maximum(high, HOME)])

    def _follow(self) -> None:
        """Extends the trails and moves the camera, once for each step that is drawn."""
        table, step = self.game.table, int(self.game.clock[0])
        places, agents = table.position[..., 0], len(table.agents)
        if step == self._step and np.array_equal(places, self._places):
            return
        same_landmarks = np.array_equal(places[agents:], self._places[agents:])
        if step <= self._step or not same_landmarks:  # another episode
            self._trail.clear()
            self._next_view = self._bounds(0, 0.05)
        self._step, self._places = step, places.copy()
        self._trail.append(self._places[:agents])
        self._view = _union(self._next_view, self._bounds(0, 0.02))
        eased = self._view + 0.25 * (self._bounds(4, 0.1) - self._view)
        self._next_view = _union(eased, self._bounds(1, 0.02))

    def _grid(self, canvas: Canvas) -> None:
        (left, top), (right, bottom) = self.spot(np.array([(-1, 1), (1, -1)]))
        field = left, top, right - left, bottom - top
        canvas.box(blend(BACKGROUND, MUTED, 0.05), field)
        gap = self.zoom / 4 * 2 ** max(0, ceil(np.log2(120 / self.zoom)))
        for axis, origin in enumerate(self.spot(np.zeros(2))):
            for line in range(ceil(-origin / gap), floor((SIDE - origin) / gap) + 1):
                at = origin + line * gap
                box = (0, at, SIDE, 1) if axis else (at, 0, 1, SIDE)
                canvas.box(blend(BACKGROUND, MUTED, 0.11), box)
        canvas.box(blend(BACKGROUND, MUTED, 0.28), field, outline=1)

    def _trails(self, canvas: Canvas, spots: Array, radii: Array, phase: float) -> None:
        """`spots` is `[time, slot, axis]`. Older pieces are thinner and fainter."""
        for time, (starts, ends) in enumerate(pairwise(spots)):
            fresh = max(0, 1 - (len(spots) - 2 - time + phase) / TRAIL)
            for slot, (start, end) in enumerate(zip(starts, ends, strict=True)):
                colour = blend(BACKGROUND, self.colour(slot), 0.1 + 0.45 * fresh)
                width = 1 + min(radii[slot] * 0.6, 9) * fresh
                canvas.line(colour, start, end, width)
                canvas.disc(colour, start, (width - 1) / 2)

    def _agent(self, canvas: Canvas, slot: int, at: Array, radius: float, flashing: bool) -> None:
        colour = self.colour(slot)
        if flashing:
            canvas.disc(INK, at, radius + 6, outline=2)
        canvas.disc(colour, at, radius)
        canvas.disc(blend(colour, BACKGROUND, 0.45), at, radius - max(2, radius * 0.1))
        velocity = self.game.table.velocity[slot, :, 0] * (1, -1)
        lean = velocity / (0.5 + np.hypot(*velocity))  # the core leans the way that it is going
        canvas.disc(colour, at + 0.5 * radius * lean, radius * 0.36)


def _union(view: Array, other: Array) -> Array:
    return np.array([np.minimum(view[0], other[0]), np.maximum(view[1], other[1])])
