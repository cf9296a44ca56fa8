"""A battlefield seen from above."""

from collections.abc import Set
from math import cos, sin, tau

import pygame

from marl_envs.battle import rules
from marl_envs.battle.env import Battle
from marl_envs.battle.units import (
    ATTACK,
    DX,
    DY,
    EAST,
    HEALTH,
    KINDS,
    NORTH,
    RADIUS,
    RANGE,
    SIDE,
    SOUTH,
    STOP,
    WEST,
)
from marl_envs.drawing.canvas import BACKGROUND, INK, MUTED, PALETTE, PANEL, Canvas, Colour, blend
from marl_envs.drawing.scene import Result, Scene

SCALE = 20  # scene units for one of the field's
FIELD, MARGIN, HEADING, LEGEND = round(SIDE * SCALE), 20, 60, 40
GRID_LINES = 4  # field units between them
ARMIES = PALETTE[0], PALETTE[1]
EDGE, HEALTHY, HURT = (150, 62, 62), (90, 205, 130), (235, 85, 75)
CORNERS = 0, 4, 6, 3, 5, 8  # of each kind's shape; 0 is a disc
KEYS = {pygame.K_UP: NORTH, pygame.K_RIGHT: EAST, pygame.K_DOWN: SOUTH, pygame.K_LEFT: WEST}


class BattleScene(Scene):
    size = FIELD + 2 * MARGIN, HEADING + FIELD + LEGEND
    real_time = 1 / (rules.TICKS * rules.TICK)

    def __init__(self, game: Battle) -> None:
        self.game, self.units = game, game.arrays["units"][0]

    def colour(self, slot: int) -> Colour:
        return ARMIES[slot >= self.game.allies]

    def draw(self, canvas: Canvas) -> None:
        self._draw_field(canvas)
        self._draw_words(canvas)
        alive = [index for index, unit in enumerate(self.units) if unit["health"] > 0]
        for index in range(len(self.units)):
            if index not in alive:
                self._draw_wreck(canvas, index)
        if self.seat is not None and self.seat in alive:
            reach = RANGE[self.units[self.seat]["kind"]] * SCALE
            canvas.disc(MUTED, self._place(self.seat), reach, 1)
        for draw in self._draw_order, self._draw_body, self._draw_health:
            for index in alive:
                draw(canvas, index)

    def keys(self) -> dict[str, str]:
        return {"← ↑ → ↓": "move", "Space": "attack the weakest in range"}

    def action(self, held: Set[int]) -> int:
        index, allies = self.seat or 0, self.game.allies
        if self.units[index]["health"] <= 0:
            return STOP
        army, seat = ("ally", index) if index < allies else ("enemy", index - allies)
        attacks = [
            (self.units[rules.target(allies, index, order)]["health"], order)
            for order, legal in enumerate(self.game.now.masks[army][0, seat])
            if legal and order >= ATTACK
        ]
        if attacks and pygame.K_SPACE in held:
            return int(min(attacks)[1])
        return next((way for key, way in KEYS.items() if key in held), STOP)

    def result(self) -> Result | None:
        now, seat = self.game.now, self.seat or 0
        if not now.done[0]:
            return None
        won, kills, survivors = self.game.stats[0, seat].tolist()
        lost = not survivors and self.units["health"].any()
        return Result("You win" if won else "You lose" if lost else "A draw", won + kills)

    def _place(self, index: int) -> tuple[float, float]:
        unit = self.units[index]
        return MARGIN + unit["x"] * SCALE, HEADING + (SIDE - unit["y"]) * SCALE

    def _draw_field(self, canvas: Canvas) -> None:
        canvas.fill(BACKGROUND)
        canvas.box(PANEL, (MARGIN, HEADING, FIELD, FIELD))
        faint = blend(PANEL, MUTED, 0.12)
        for offset in range(0, FIELD, GRID_LINES * SCALE):
            canvas.line(faint, (MARGIN + offset, HEADING), (MARGIN + offset, HEADING + FIELD))
            canvas.line(faint, (MARGIN, HEADING + offset), (MARGIN + FIELD, HEADING + offset))
        canvas.box(EDGE, (MARGIN - 2, HEADING - 2, FIELD + 4, FIELD + 4), 4, 3)

    def _draw_words(self, canvas: Canvas) -> None:
        game, alive, left = self.game, self.units["health"] > 0, float(MARGIN)
        counts = alive[: game.allies].sum(), alive[game.allies :].sum()
        for name, count, colour in zip(("Allies", "Enemies"), counts, ARMIES, strict=True):
            left += canvas.text(f"{name} {count}", (left, HEADING / 2), 24, colour, bold=True) + 24
        clock = f"step {game.arrays['steps'][0]} of {game.arguments.max_cycles}"
        canvas.text(clock, (MARGIN + FIELD, HEADING / 2), 16, MUTED, "midright")
        left, middle = MARGIN, HEADING + FIELD + LEGEND / 2
        for kind in sorted(set(self.units["kind"].tolist())):
            _draw_shape(canvas, MUTED, kind, (left + 8, middle), 8)
            left += canvas.text(KINDS[kind], (left + 22, middle), 14, MUTED) + 40

    def _draw_wreck(self, canvas: Canvas, index: int) -> None:
        (x, y), colour = self._place(index), blend(PANEL, self.colour(index), 0.35)
        for slope in -5, 5:
            canvas.line(colour, (x - 5, y - slope), (x + 5, y + slope), 2.5)

    def _draw_order(self, canvas: Canvas, index: int) -> None:
        """A line to the unit that it attacks, or a trail behind it."""
        (x, y), order, colour = self._place(index), self.units[index]["order"], self.colour(index)
        if order >= ATTACK:
            victim = rules.target(self.game.allies, index, order)
            canvas.line(blend(colour, PANEL, 0.25), (x, y), self._place(victim), 1.6)
        elif order != STOP:
            behind = x - DX[order] * 1.2 * SCALE, y + DY[order] * 1.2 * SCALE
            canvas.line(blend(colour, PANEL, 0.75), (x, y), behind, 6)

    def _draw_body(self, canvas: Canvas, index: int) -> None:
        kind, place = self.units[index]["kind"], self._place(index)
        radius = RADIUS[kind] * SCALE
        if index == self.seat:
            canvas.disc(INK, place, radius + 5, 2)
        _draw_shape(canvas, BACKGROUND, kind, place, radius + 1.5)
        _draw_shape(canvas, self.colour(index), kind, place, radius)

    def _draw_health(self, canvas: Canvas, index: int) -> None:
        unit, (x, y) = self.units[index], self._place(index)
        radius, life = RADIUS[unit["kind"]] * SCALE, unit["health"] / HEALTH[unit["kind"]]
        left, top = x - radius, y - radius - 7
        canvas.box(BACKGROUND, (left - 1, top - 1, 2 * radius + 2, 5))
        canvas.box(blend(HURT, HEALTHY, life), (left, top, max(2 * radius * life, 1), 3))


def _draw_shape(
    canvas: Canvas, colour: Colour, kind: int, centre: tuple[float, float], radius: float
) -> None:
    if not (corners := CORNERS[kind]):
        canvas.disc(colour, centre, radius)
        return
    (x, y), radius = centre, radius * 1.1
    angles = [tau * corner / corners for corner in range(corners)]
    canvas.polygon(colour, [(x + radius * sin(a), y - radius * cos(a)) for a in angles])
