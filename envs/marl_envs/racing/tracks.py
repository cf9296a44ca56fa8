"""Tracks, in metres: polygons with rounded corners, cut across by gates.

A straight runs from one gate to the next, and a bend has a gate every few degrees. Gate 0 is the
start line, and the last gate is the same line one lap later.
"""

from functools import cache

import numpy as np

from marl_envs.batch import Array

HALF_WIDTH = 7.0  # of the asphalt
BARRIER = 11.0  # from the centre line; grass lies between
TIGHTEST = 18.0  # radius of the centre line
GRID_STRAIGHT = 160.0  # the start line halves a straight at least this long
GATE_TURN = np.radians(5)

# A gate's centre, the unit vector of the way ahead, and its distance from the start line.
GATE = np.dtype([("x", "f8"), ("y", "f8"), ("dx", "f8"), ("dy", "f8"), ("along", "f8")])

MOST_CORNERS = 14  # of a generated track
MOST_GATES = MOST_CORNERS * (round(np.pi / GATE_TURN) + 1) + 2

# Each corner's x, y and radius. The start line lies between the last corner and the first.
LAYOUTS = {
    "oval": [(410, 0, 125), (410, 290, 125), (-410, 290, 125), (-410, 0, 125)],
    "park": [
        (460, 0, 70),
        (550, 260, 110),
        (340, 570, 45),
        (120, 330, 80),
        (-120, 420, 120),
        (-280, 700, 50),
        (-570, 530, 90),
        (-400, 250, 60),
        (-510, 0, 30),
    ],
    "alpine": [
        (520, 0, 30),
        (520, 170, 45),
        (740, 300, 60),
        (640, 610, 22),
        (440, 380, 28),
        (300, 440, 35),
        (380, 770, 24),
        (60, 830, 90),
        (-40, 640, 30),
        (130, 470, 22),
        (60, 240, 26),
        (-170, 330, 50),
        (-260, 750, 28),
        (-400, 770, 24),
        (-420, 560, 40),
        (-720, 620, 20),
        (-640, 330, 70),
        (-400, 260, 20),
        (-430, 150, 22),
        (-640, 130, 26),
        (-620, 0, 30),
    ],
}


@cache
def named(name: str) -> Array:
    layout = np.array(LAYOUTS[name], float)
    return lay(layout[:, 0] + 1j * layout[:, 1], layout[:, 2])


def generate(rng: np.random.Generator) -> Array:
    """A new track. Its corners go once around a centre, so it cannot cross itself."""
    while True:
        count = rng.integers(8, MOST_CORNERS + 1)
        bearings = (np.arange(count) + rng.uniform(0, 0.5, count)) * 2 * np.pi / count
        corners = rng.uniform(220, 620, count) * np.exp(1j * bearings * rng.choice((-1, 1)))
        sides, turns = _sides_and_turns(corners)
        reach = np.tan(np.abs(turns) / 2)  # how much of each side a bend takes, by its radius
        largest = 0.45 * np.minimum(np.abs(sides), np.abs(np.roll(sides, -1))) / reach
        radii = np.minimum(20 * 8 ** rng.random(count), largest)
        straights = np.abs(sides) - radii * reach - np.roll(radii * reach, 1)
        if radii.min() >= TIGHTEST and straights.max() >= GRID_STRAIGHT:
            first = straights.argmax()
            return lay(np.roll(corners, -first), np.roll(radii, -first))


def lay(corners: Array, radii: Array) -> Array:
    """The gates of the track that rounds `corners` (complex numbers) with these radii."""
    sides, turns = _sides_and_turns(corners)
    ways = sides / np.abs(sides)
    entries = corners - ways * radii * np.tan(np.abs(turns) / 2)

    # Each bend swings its entry point around its centre, in equal steps.
    steps = np.ceil(np.abs(turns) / GATE_TURN).astype(int)
    bend = np.repeat(np.arange(len(corners)), steps + 1)
    step = np.arange(len(bend)) - np.searchsorted(bend, bend)
    swing = np.exp(1j * turns[bend] * step / steps[bend])
    inwards = 1j * ways * radii * np.sign(turns)
    points, headings = entries[bend] + inwards[bend] * (1 - swing), ways[bend] * swing

    line = (points[0] + points[-1]) / 2
    points = np.concatenate([[line], points, [line]])
    headings = np.concatenate([ways[:1], headings, ways[:1]])
    gates = np.zeros(len(points), GATE)
    gates["x"], gates["y"] = points.real, points.imag
    gates["dx"], gates["dy"] = headings.real, headings.imag
    gates["along"][1:] = np.abs(np.diff(points)).cumsum()
    return gates


def _sides_and_turns(corners: Array) -> tuple[Array, Array]:
    """The side that leads into each corner, and the angle turned there, positive to the left."""
    sides = corners - np.roll(corners, 1)
    return sides, np.angle(np.roll(sides, -1) / sides)
