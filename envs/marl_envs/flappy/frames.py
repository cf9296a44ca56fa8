"""The small grey pictures that birds see. A pixel's shade is the share of it that is covered."""

import numpy as np

from marl_envs.batch import Array
from marl_envs.compiled import kernel
from marl_envs.flappy.rules import FLYING, GAPS, NEXT, PIPE_WIDTH, RADIUS, pipe_left

SIZE = 40  # pixels each way, so the pipes move by exactly one a tick
BIRD_COLUMN = 8  # the bird's centre, in pixels from the left
PIPE_COLUMNS = round(PIPE_WIDTH * SIZE)
PIPE_SHADE, BIRD_SHADE = 128, 255


@kernel
def _paint_pipe(frame: Array, left: float, middle: float, gap: float) -> None:
    start = BIRD_COLUMN + round(left * SIZE)
    first, stop = max(start, 0), min(start + PIPE_COLUMNS, SIZE)
    if first >= stop:
        return
    top, bottom = (1 - middle - gap / 2) * SIZE, (1 - middle + gap / 2) * SIZE
    for row in range(SIZE):
        opening = max(0.0, min(row + 1.0, bottom) - max(float(row), top))
        shade = int(PIPE_SHADE * (1 - opening) + 0.5)
        for column in range(first, stop):
            frame[row, column, 0] = shade


@kernel
def _paint_bird(frame: Array, y: float) -> None:
    centre, radius = (1 - y) * SIZE, RADIUS * SIZE
    for row in range(max(int(centre) - 2, 0), min(int(centre) + 3, SIZE)):
        for column in range(BIRD_COLUMN - 2, BIRD_COLUMN + 2):
            distance = np.sqrt((row + 0.5 - centre) ** 2 + (column + 0.5 - BIRD_COLUMN) ** 2)
            cover = min(max(radius + 0.5 - distance, 0.0), 1.0)
            frame[row, column, 0] = min(frame[row, column, 0] + int(BIRD_SHADE * cover + 0.5), 255)


@kernel
def paint(
    worlds: Array, courses: Array, gaps: Array, birds: Array, gap: float, frames: Array
) -> None:
    """Draws what each bird sees, if it is flying or has only just crashed."""
    for world in worlds:
        course = courses[world]
        for seat in range(birds.shape[1]):
            bird, frame = birds[world, seat], frames[world, seat]
            if bird.left_at != FLYING and bird.left_at != course.tick:
                continue
            frame.fill(0)
            for index in range(0 if course.pipes else NEXT, GAPS):
                _paint_pipe(frame, pipe_left(course.wait, index), gaps[world, index], gap)
            _paint_bird(frame, bird.y)
