"""The plain window behind `render_mode="human"`."""

import pygame

from marl_envs.drawing.canvas import BACKGROUND, Canvas
from marl_envs.drawing.scene import Scene


class Window:
    def __init__(self, scene: Scene, title: str) -> None:
        self.scene, self.title, self.clock = scene, title, pygame.time.Clock()

    def show(self, fps: int) -> None:
        pygame.display.init()  # again each time, since another environment may have quit pygame
        surface = pygame.display.get_surface()
        if surface is None:
            surface = pygame.display.set_mode(self.scene.size, pygame.RESIZABLE)
            pygame.display.set_caption(self.title)
        pygame.event.pump()
        surface.fill(BACKGROUND)
        self.scene.draw(Canvas(surface, self.scene.size))
        pygame.display.flip()
        self.clock.tick(fps)

    def close(self) -> None:
        pygame.display.quit()
