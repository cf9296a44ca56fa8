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
        picture = pygame.surfarray.make_surface(self._frame().swapaxes(0, 1))
        area = picture.get_rect().fit(canvas.surface.get_rect())
        canvas.surface.blit(pygame.transform.scale(picture, area.size), area)
