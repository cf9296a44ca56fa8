"""A warehouse floor seen from above."""

from collections.abc import Set

import pygame

from marl_envs.drawing.canvas import BACKGROUND, INK, PANEL, Canvas, blend
from marl_envs.drawing.grid import GridScene
from marl_envs.warehouse import rules
from marl_envs.warehouse.env import Warehouse

AISLE, GOAL = (52, 60, 78), (40, 128, 98)
FRAME, CRATE, WANTED = (104, 114, 138), (120, 102, 84), (255, 214, 92)
WAYS = {
    pygame.K_UP: rules.UP,
    pygame.K_DOWN: rules.DOWN,
    pygame.K_LEFT: rules.LEFT,
    pygame.K_RIGHT: rules.RIGHT,
}


class WarehouseScene(GridScene):
    def __init__(self, game: Warehouse) -> None:
        super().__init__(*rules.extent(game.racks))
        self.game = game
        self._lift = False

    def draw(self, canvas: Canvas) -> None:
        game = self.game
        tick, deliveries = game.arrays["episodes"][0].tolist()
        self.heading(canvas, f"{deliveries} delivered", tick, game.arguments.max_cycles)
        for y, x in self.cells():
            canvas.box(PANEL if game.racks[y, x] else AISLE, self.square(x, y, 0.02))
        for x, y in rules.goals(game.racks):
            canvas.box(GOAL, self.square(x, y, 0.02))
            for radius in 0.14, 0.3:
                ring = blend(GOAL, INK, 0.6)
                canvas.disc(ring, self.at(x, y), radius * self.cell, 0.05 * self.cell)
        for y, x in self.cells():
            if shelf := game.arrays["shelves"][0, y, x]:
                self._draw_shelf(canvas, x, y, shelf == rules.REQUESTED)
        for seat in range(game.arguments.agents):
            self._draw_robot(canvas, seat)

    def keys(self) -> dict[str, str]:
        return {"← ↑ → ↓": "turn that way, then drive", "Space": "lift or put down"}

    def handle(self, event: pygame.event.Event, canvas: Canvas) -> None:
        # A press lifts once, however long it is held, or the shelf would go up and down.
        self._lift |= event.type == pygame.KEYDOWN and event.key == pygame.K_SPACE

    def action(self, held: Set[int]) -> int:
        lift, self._lift = self._lift, False
        facing = self.game.arrays["robots"][0, self.seat or 0]["facing"]
        moves = (rules.steer(facing, way) for key, way in WAYS.items() if key in held)
        return rules.LIFT if lift else next(moves, rules.WAIT)

    def _draw_shelf(self, canvas: Canvas, x: int, y: int, requested: bool) -> None:
        cell = self.cell
        canvas.box(WANTED if requested else FRAME, self.square(x, y, 0.08), 0.1 * cell, 0.05 * cell)
        for across in -0.16, 0.16:
            for down in -0.16, 0.16:
                crate = self.square(x + across, y + down, 0.365)
                canvas.box(WANTED if requested else CRATE, crate, 0.03 * cell)

    def _draw_robot(self, canvas: Canvas, seat: int) -> None:
        """A disc with an arrow, or a square tray with its load."""
        x, y, facing, loaded = self.game.arrays["robots"][0, seat].tolist()
        cell, colour = self.cell, self.colour(seat)
        if loaded:
            canvas.box(colour, self.square(x, y, 0.02), 0.16 * cell)
            requested = self.game.arrays["shelves"][0, y, x] == rules.REQUESTED
            canvas.box(BACKGROUND, self.square(x, y, 0.16), 0.08 * cell)
            canvas.box(WANTED if requested else CRATE, self.square(x, y, 0.2), 0.06 * cell)
        else:
            canvas.disc(BACKGROUND, self.at(x, y), 0.38 * cell)
            canvas.disc(colour, self.at(x, y), 0.34 * cell)
        dx, dy = rules.DX[facing], rules.DY[facing]
        arrow = (0.23, 0), (-0.17, 0.17), (-0.08, 0), (-0.17, -0.17)  # ahead, aside
        points = [self.at(x + a * dx - b * dy, y + a * dy + b * dx) for a, b in arrow]
        canvas.polygon(BACKGROUND, points)
        if seat == self.seat:
            self.mark(canvas, x, y)
