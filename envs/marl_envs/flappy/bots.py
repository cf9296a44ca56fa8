"""A bird that keeps just above the lower lip of the next gap."""

import numpy as np

from marl_envs.batch import Array
from marl_envs.flappy.frames import BIRD_COLUMN, PIPE_COLUMNS, PIPE_SHADE, SIZE
from marl_envs.flappy.rules import FASTEST_FALL, GRAVITY, OFFSET_UNIT, RADIUS, TICKS_PER_PIPE

MARGIN = 0.005


def _must_flap(above_middle: Array, vy: Array | float, gap: float) -> Array:
    """Whether another tick of falling would take a bird below the lip."""
    fall = np.minimum(GRAVITY / 2 - vy, FASTEST_FALL)
    return above_middle - fall < RADIUS + MARGIN - gap / 2


def from_vectors(seen: Array, gap: float) -> Array:
    leaving = seen[:, 2] * TICKS_PER_PIPE < 1.5  # too late for this pipe to touch it
    to_gap = np.where(leaving, seen[:, 4], seen[:, 3]) * OFFSET_UNIT
    return _must_flap(-to_gap, seen[:, 1] * FASTEST_FALL, gap)


def from_frames(frames: Array, gap: float) -> Array:
    """One frame shows no speed, so this assumes the fastest fall."""
    return _must_flap(read_height(frames), -FASTEST_FALL, gap)


def read_height(frames: Array) -> Array:
    """How far each frame's bird is above the middle of the next gap."""
    pictures = frames[..., 0].astype(np.float32)  # [frame, row, column]
    each, heights = np.arange(len(frames)), 1 - (np.arange(SIZE) + 0.5) / SIZE

    # Only a pipe reaches both the top and the bottom of a column.
    piped = np.minimum(pictures[:, 0], pictures[:, -1]) > 0
    nearest = BIRD_COLUMN - 2  # a pipe that ends left of this column has been passed
    far_sides = piped[:, nearest:-1] & ~piped[:, nearest + 1 :]
    far_side = nearest + far_sides.argmax(axis=1)
    # The bird is narrower than a pipe, so it never brightens both sides at once.
    pipe = np.minimum(pictures[each, :, far_side], pictures[each, :, far_side - PIPE_COLUMNS + 1])
    opening = PIPE_SHADE - pipe

    bird = pictures[:, :, BIRD_COLUMN] - pipe * piped[:, BIRD_COLUMN, None]
    height: Array = bird @ heights / np.maximum(bird.sum(axis=1), 1)
    middle: Array = opening @ heights / np.maximum(opening.sum(axis=1), 1)
    return height - middle
