"""A scene for a game that only gives pictures."""

from collections.abc import Callable

import pygame

from marl_envs.drawing.canvas import Array, Canvas
from marl_envs.drawing.scene import Scene


class PictureScene(Scene):
    def __init__(self, frame: Callable[[], Array]) -> None:
        self._frame = frame
        height, width, _ = frame().shape
        self.size = width, height

    def draw(self, canvas: Canvas) -> None:
        draw_picture(canvas, as_surface(self._frame()), self.size)


def as_surface(frame: Array) -> pygame.Surface:
    return pygame.surfarray.make_surface(frame.swapaxes(0, 1))


def draw_picture(canvas: Canvas, picture: pygame.Surface, room: tuple[int, int]) -> None:
    """As large as fits the `room` at the top of the canvas."""
    area = picture.get_rect().fit((0, 0), canvas.pixel(room))
    blocky = area.width >= 3 * picture.get_width()  # a grid world, which smoothing would smear
    scale = pygame.transform.scale if blocky else pygame.transform.smoothscale
    canvas.surface.blit(scale(picture, area.size), area)
