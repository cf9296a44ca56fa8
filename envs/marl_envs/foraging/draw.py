"""An orchard seen from above."""

from collections.abc import Set

import pygame

from marl_envs.batch import Array
from marl_envs.drawing.canvas import BACKGROUND, INK, Canvas, blend
from marl_envs.drawing.grid import GridScene
from marl_envs.drawing.scene import Result
from marl_envs.foraging import rules
from marl_envs.foraging.env import Foraging

GRASS = (38, 74, 56), (43, 82, 61)
APPLE, LEAF, STALK = (214, 58, 62), (126, 196, 92), (150, 108, 70)
KEYS = {
    pygame.K_SPACE: rules.LOAD,
    pygame.K_UP: rules.UP,
    pygame.K_DOWN: rules.DOWN,
    pygame.K_LEFT: rules.LEFT,
    pygame.K_RIGHT: rules.RIGHT,
}


class ForagingScene(GridScene):
    def __init__(self, game: Foraging) -> None:
        super().__init__(game.arguments.size, game.arguments.size)
        self.game = game

    def draw(self, canvas: Canvas) -> None:
        game = self.game
        episode, agents = game.arrays["episodes"][0], game.arrays["agents"][0]
        words = f"{self._collected():.0%} collected"
        self.heading(canvas, words, episode["tick"], game.arguments.max_cycles)
        watchers = agents if self.seat is None else agents[[self.seat]]
        for y, x in self.cells():
            lit = (abs(watchers[:, : rules.LEVEL] - (y, x)) <= game.sight).all(axis=1).any()
            canvas.box(blend(GRASS[(x + y) % 2], BACKGROUND, 0 if lit else 0.6), self.square(x, y))
        items, shown = self._in_view()
        for y, x, level in items[items[:, rules.LEVEL] > 0].tolist():
            self._draw_item(canvas, x, y, level)
        for seat in sorted(shown, key=lambda seat: seat == self.seat):
            self._draw_agent(canvas, seat)

    def keys(self) -> dict[str, str]:
        return {"← ↑ → ↓": "move", "Space": "load"}

    def action(self, held: Set[int]) -> int:
        return next((action for key, action in KEYS.items() if key in held), rules.WAIT)

    def result(self) -> Result | None:
        if not self.game.now.done[0]:
            return None
        return Result(f"{self._collected():.0%} of the food collected", self._collected())

    def _collected(self) -> float:
        episode = self.game.arrays["episodes"][0]
        return float(episode["collected"] / max(episode["supply"], 1))

    def _in_view(self) -> tuple[Array, list[int]]:
        """The items, and the agents by seat, that the human's agent observes, or else all."""
        game, food = self.game, self.game.arguments.food
        items, agents = game.arrays["items"][0], game.arrays["agents"][0]
        if self.seat is None:
            return items, list(range(len(agents)))
        seen = game.now.observations["agent"][0, self.seat].reshape(-1, 3).astype(int)
        seen += agents[self.seat] - seen[food]  # from the view's corner to the field's
        others = seen[food:].tolist()
        return seen[:food], [seat for seat, agent in enumerate(agents.tolist()) if agent in others]

    def _draw_item(self, canvas: Canvas, x: int, y: int, level: int) -> None:
        cell = self.cell
        canvas.line(STALK, self.at(x, y - 0.15), self.at(x - 0.04, y - 0.4), 0.05 * cell)
        leaf = (0, -0.29), (0.08, -0.41), (0.25, -0.42), (0.17, -0.3)
        canvas.polygon(LEAF, [self.at(x + across, y + down) for across, down in leaf])
        for side in -0.08, 0.08:
            canvas.disc(APPLE, self.at(x + side, y + 0.02), 0.28 * cell)
            canvas.disc(APPLE, self.at(x + side, y + 0.15), 0.22 * cell)
        canvas.disc(blend(APPLE, INK, 0.45), self.at(x - 0.21, y - 0.08), 0.05 * cell)
        canvas.text(str(level), self.at(x, y + 0.06), 0.38 * cell, INK, "center", bold=True)

    def _draw_agent(self, canvas: Canvas, seat: int) -> None:
        game, cell, colour = self.game, self.cell, self.colour(seat)
        y, x, level = game.arrays["agents"][0, seat].tolist()
        if game.actions["agent"][0, seat] == rules.LOAD and not game.now.first[0]:
            for row, column, _ in game.arrays["items"][0].tolist():
                if abs(row - y) + abs(column - x) == 1 and row >= 0:
                    hand = x + 0.64 * (column - x), y + 0.64 * (row - y)
                    canvas.line(colour, self.at(x, y), self.at(*hand), 0.14 * cell)
                    canvas.disc(colour, self.at(*hand), 0.11 * cell)
        canvas.disc(colour, self.at(x, y), 0.38 * cell)
        for side in -0.13, 0.13:
            canvas.disc(INK, self.at(x + side, y - 0.17), 0.085 * cell)
            canvas.disc(BACKGROUND, self.at(x + side, y - 0.16), 0.045 * cell)
        canvas.text(str(level), self.at(x, y + 0.13), 0.34 * cell, BACKGROUND, "center", bold=True)
        if seat == self.seat:
            self.mark(canvas, x, y)
