"""A kitchen seen from above."""

from collections import deque
from collections.abc import Set

import pygame

from marl_envs.drawing.canvas import BACKGROUND, INK, Canvas, blend
from marl_envs.drawing.grid import HEADING, MARGIN, SIDE, GridScene
from marl_envs.drawing.scene import Result
from marl_envs.kitchen import rules
from marl_envs.kitchen.env import Kitchen
from marl_envs.kitchen.layouts import FLOOR, HATCH, ONIONS, PLATES, POT

TILE, OTHER_TILE, WOOD, WORKTOP = (45, 52, 68), (51, 59, 77), (104, 78, 56), (150, 116, 84)
STEEL, IRON, GREEN, FLAME = (150, 158, 174), (36, 39, 48), (40, 150, 110), (240, 110, 50)
PEEL, BROTH, CHINA, RIM = (240, 200, 96), (226, 132, 40), (244, 246, 250), (190, 197, 212)
KEYS = {
    pygame.K_RIGHT: rules.RIGHT,
    pygame.K_DOWN: rules.DOWN,
    pygame.K_LEFT: rules.LEFT,
    pygame.K_UP: rules.UP,
    pygame.K_SPACE: rules.INTERACT,
}
WAYS = (1, 0), (0, 1), (-1, 0), (0, -1)
TRIANGLE = (0, -1), (-0.87, 0.5), (0.87, 0.5)  # where three onions lie
PRESSES_KEPT = 2  # a quick turn and Space both count, but a cook never lags far behind the keys


class KitchenScene(GridScene):
    def __init__(self, game: Kitchen) -> None:
        super().__init__(game.width, game.height)
        self.game = game
        self.size = SIDE + 2 * MARGIN, HEADING + self.height * self.cell + MARGIN
        self._presses: deque[int] = deque(maxlen=PRESSES_KEPT)

    def at(self, x: float, y: float) -> tuple[float, float]:
        return super().at(x, y)[0], HEADING + (y + 0.5) * self.cell

    def draw(self, canvas: Canvas) -> None:
        game = self.game
        tick = game.arrays["episodes"][0]["tick"]
        self.heading(canvas, self._score(), tick, game.arguments.max_cycles)
        for cell, (y, x) in enumerate(self.cells()):
            self._draw_tile(canvas, x, y, game.tiles[cell])
            item, timer = int(game.arrays["items"][0, cell]), int(game.arrays["timers"][0, cell])
            if game.tiles[cell] == POT:
                self._draw_pot(canvas, x, y, item, timer)
            else:
                self._draw_item(canvas, x, y, item)
        for seat in range(2):
            self._draw_cook(canvas, seat)

    def keys(self) -> dict[str, str]:
        return {"← ↑ → ↓": "walk, or turn to a counter", "Space": "take, put down or serve"}

    def handle(self, event: pygame.event.Event, canvas: Canvas) -> None:
        if event.type == pygame.KEYDOWN and event.key in KEYS:
            self._presses.append(KEYS[event.key])

    def action(self, held: Set[int]) -> int:
        if self._presses:
            return self._presses.popleft()
        # Space counts once, however long it is held, or an item would go up and down.
        ways = (way for key, way in KEYS.items() if key in held and way != rules.INTERACT)
        return next(ways, rules.STAY)

    def result(self) -> Result | None:
        soups = int(self.game.arrays["episodes"][0]["soups"])
        return Result(self._score(), soups) if self.game.now.done[0] else None

    def _score(self) -> str:
        soups = self.game.arrays["episodes"][0]["soups"]
        return f"{soups} {'soup' if soups == 1 else 'soups'} served"

    def _draw_tile(self, canvas: Canvas, x: int, y: int, tile: int) -> None:
        cell = self.cell
        if tile == FLOOR:
            canvas.box(TILE if (x + y) % 2 else OTHER_TILE, self.square(x, y, -0.005))
            return
        canvas.box(WOOD, self.square(x, y, -0.005))
        top = {HATCH: GREEN, POT: IRON}.get(tile, WORKTOP)
        canvas.box(top, self.square(x, y, 0.04), 0.07 * cell)
        if tile == ONIONS:
            canvas.box(blend(WOOD, BACKGROUND, 0.4), self.square(x, y, 0.12), 0.07 * cell)
            for dx, dy in TRIANGLE:
                self._draw_onion(canvas, x + 0.18 * dx, y + 0.05 + 0.18 * dy, 0.14)
        elif tile == PLATES:
            for lift in 0.1, 0, -0.1:
                self._draw_item(canvas, x + lift / 2, y + lift, rules.PLATE, 1.15)
        elif tile == HATCH:
            canvas.text("SERVE", self.at(x, y), 0.2 * cell, INK, "center", bold=True)

    def _draw_pot(self, canvas: Canvas, x: int, y: int, item: int, timer: int) -> None:
        cell, centre = self.cell, self.at(x, y)
        if item >= rules.FULL:
            canvas.disc(FLAME if timer else GREEN, centre, 0.41 * cell)
        canvas.line(STEEL, self.at(x - 0.43, y), self.at(x + 0.43, y), 0.12 * cell)
        canvas.disc(STEEL, centre, 0.35 * cell)
        canvas.disc(BROTH if item >= rules.FULL else blend(IRON, STEEL, 0.2), centre, 0.3 * cell)
        if item >= rules.FULL:
            words, size = (str(timer), 0.28) if timer else ("ready", 0.16)
            canvas.text(words, centre, size * cell, BACKGROUND, "center", bold=True)
        else:
            for dx, dy in TRIANGLE[: item // rules.ONION]:
                self._draw_onion(canvas, x + 0.14 * dx, y + 0.02 + 0.14 * dy, 0.1)

    def _draw_item(self, canvas: Canvas, x: float, y: float, item: int, scale: float = 1) -> None:
        centre, radius = self.at(x, y), 0.24 * scale * self.cell
        if item == rules.ONION:
            self._draw_onion(canvas, x, y, 0.17 * scale)
        elif item != rules.NOTHING:
            canvas.disc(RIM, centre, radius)
            canvas.disc(CHINA, centre, 0.92 * radius)
            canvas.disc(
                BROTH if item == rules.SOUP else blend(CHINA, RIM, 0.4), centre, 0.66 * radius
            )

    def _draw_onion(self, canvas: Canvas, x: float, y: float, radius: float) -> None:
        skin = blend(PEEL, WOOD, 0.55)
        tip = (-0.5, -0.7), (0, -1.5), (0.5, -0.7)
        canvas.polygon(skin, [self.at(x + dx * radius, y + dy * radius) for dx, dy in tip])
        canvas.disc(skin, self.at(x, y), radius * self.cell)
        canvas.disc(PEEL, self.at(x, y), 0.86 * radius * self.cell)

    def _draw_cook(self, canvas: Canvas, seat: int) -> None:
        """A round body under a white hat, with two hands in front."""
        place, facing, held = self.game.arrays["cooks"][0, seat].tolist()
        (y, x), (dx, dy), cell = divmod(place, self.width), WAYS[facing], self.cell
        colour = self.colour(seat)
        if seat == self.seat:
            self.mark(canvas, x, y)
        for side in -0.2, 0.2:
            hand = self.at(x + 0.27 * dx - side * dy, y + 0.27 * dy + side * dx)
            canvas.disc(blend(colour, INK, 0.4), hand, 0.08 * cell)
        canvas.disc(colour, self.at(x - 0.04 * dx, y - 0.04 * dy), 0.3 * cell)
        for side in -0.1, 0.1:
            eye = self.at(x + 0.13 * dx - side * dy, y + 0.13 * dy + side * dx)
            canvas.disc(BACKGROUND, eye, 0.035 * cell)
        for back, side in (0.1, 0), (0.2, -0.11), (0.25, 0), (0.2, 0.11):
            puff = self.at(x - back * dx - side * dy, y - back * dy + side * dx)
            canvas.disc(CHINA, puff, 0.11 * cell)
        self._draw_item(canvas, x + 0.36 * dx, y + 0.36 * dy, held, 0.75)
