"""Antialiased shapes and text in a scene's own units, at whatever size the window has."""

from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from math import hypot
from pathlib import Path
from typing import Any

import pygame
from numpy.typing import NDArray

Array = NDArray[Any]
Colour = tuple[int, int, int]
Point = Sequence[float] | Array
Box = tuple[float, float, float, float]  # left, top, width, height

BACKGROUND: Colour = (18, 22, 31)
PANEL: Colour = (31, 37, 51)
INK: Colour = (234, 238, 245)
MUTED: Colour = (143, 153, 173)
# Okabe and Ito's colours, which colour-blind viewers can tell apart, and white.
PALETTE: tuple[Colour, ...] = (
    (86, 180, 233),
    (230, 159, 0),
    (0, 158, 115),
    (204, 121, 167),
    (240, 228, 66),
    (213, 94, 0),
    (0, 114, 178),
    (240, 240, 240),
)


def blend(a: Colour, b: Colour, share: float) -> Colour:
    """`a` moved `share` of the way to `b`."""
    red, green, blue = (round(x + (y - x) * share) for x, y in zip(a, b, strict=True))
    return red, green, blue


def inside(point: Point, box: Box) -> bool:
    return bool(0 <= point[0] - box[0] <= box[2] and 0 <= point[1] - box[1] <= box[3])


@cache
def _font(pixels: int, bold: bool) -> pygame.font.Font:
    pygame.font.init()
    # Other environments call pygame.quit() as they close, and a font must not outlive that.
    pygame.register_quit(_font.cache_clear)
    matplotlib = find_spec("matplotlib")
    assert matplotlib and matplotlib.origin
    name = "DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf"
    path = Path(matplotlib.origin).parent / "mpl-data" / "fonts" / "ttf" / name
    return pygame.font.Font(path if path.exists() else None, pixels)


def _printable(words: str) -> str:
    """`words` without what the font engine refuses: NUL, and a file name's undecodable bytes."""
    return words.replace("\0", "").encode(errors="replace").decode()


def text_width(words: str, size: int, bold: bool = False) -> int:
    """How wide `Canvas.text` would write `words`, in units."""
    return _font(size, bold).size(_printable(words))[0]


class Canvas:
    """Fits `size` units into the middle of a surface. `y` grows downwards."""

    def __init__(self, surface: pygame.Surface, size: tuple[int, int]) -> None:
        width, height = (max(side, 1) for side in surface.get_size())  # a window can be squashed
        self.scale = min(width / size[0], height / size[1])
        area = pygame.Rect(0, 0, round(size[0] * self.scale), round(size[1] * self.scale))
        area.center = surface.get_rect().center
        self.surface = surface.subsurface(area.clip(surface.get_rect()))

    def pixel(self, point: Point) -> tuple[float, float]:
        return float(point[0]) * self.scale, float(point[1]) * self.scale

    def unit(self, pixel: Point) -> tuple[float, float]:
        """Where a pixel of the window, such as the mouse's, lies in the scene."""
        left, top = self.surface.get_abs_offset()
        return (pixel[0] - left) / self.scale, (pixel[1] - top) / self.scale

    def fill(self, colour: Colour) -> None:
        self.surface.fill(colour)

    def disc(self, colour: Colour, centre: Point, radius: float, outline: float = 0) -> None:
        """A filled circle, or a ring `outline` thick."""
        width = max(1, round(outline * self.scale)) if outline else 0
        circle = getattr(pygame.draw, "aacircle", pygame.draw.circle)  # only pygame-ce smooths it
        circle(self.surface, colour, self.pixel(centre), radius * self.scale, width)

    def polygon(self, colour: Colour, points: Sequence[Point]) -> None:
        pixels = [self.pixel(point) for point in points]
        pygame.draw.polygon(self.surface, colour, pixels)
        pygame.draw.aalines(self.surface, colour, True, pixels)

    def line(self, colour: Colour, start: Point, end: Point, width: float = 1) -> None:
        length = hypot(end[0] - start[0], end[1] - start[1])
        if width * self.scale <= 1.5 or length == 0:
            pygame.draw.aaline(self.surface, colour, self.pixel(start), self.pixel(end))
            return
        half = (width - 1 / self.scale) / 2 / length  # the soft edge adds a pixel
        x, y = (start[1] - end[1]) * half, (end[0] - start[0]) * half
        sides = ((start, 1), (end, 1), (end, -1), (start, -1))
        self.polygon(colour, [(p[0] + side * x, p[1] + side * y) for p, side in sides])

    def box(self, colour: Colour, box: Box, radius: float = 0, outline: float = 0) -> None:
        width = max(1, round(outline * self.scale)) if outline else 0
        rect = [round(value * self.scale) for value in box]
        pygame.draw.rect(self.surface, colour, rect, width, round(radius * self.scale))

    def text(
        self,
        words: str,
        at: Point,
        size: float = 16,
        colour: Colour = INK,
        anchor: str = "midleft",
        bold: bool = False,
    ) -> float:
        """Writes `words` with the `pygame.Rect` point `anchor` at `at`. Returns their width."""
        font = _font(max(1, round(size * self.scale)), bold)
        picture = font.render(_printable(words), True, colour)
        self.surface.blit(picture, picture.get_rect(**{anchor: self.pixel(at)}))
        return picture.get_width() / self.scale
