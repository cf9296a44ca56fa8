"""Puts the picture together, and takes a human's mouse and keys."""

from collections.abc import Set
from typing import TYPE_CHECKING

import numpy as np
import pygame

from marl_envs.batch import Array
from marl_envs.drawing.canvas import BACKGROUND, INK, PANEL, Canvas, Point
from marl_envs.drawing.scene import Scene
from marl_envs.settlers import actions as act
from marl_envs.settlers import log
from marl_envs.settlers.board import MONOPOLY, RESOURCE_NAMES, YEAR_OF_PLENTY
from marl_envs.settlers.draw import art, island, panels
from marl_envs.settlers.draw.controls import Controls, paths_to
from marl_envs.settlers.draw.layout import BOXES, LOG, SEA, SIZE, Target, centre, covers
from marl_envs.settlers.position import Position

if TYPE_CHECKING:
    from marl_envs.settlers.env import Settlers

PROMPTS = (  # by phase
    "Place a settlement",
    "Place its road",
    "Roll the dice",
    "Discard {owed} more",
    "Move the robber",
    "Pick whom to rob",
    "Place a free road",
    "Build or trade",
)
FAVOURITES = 3


class SettlersScene(Scene):
    size = SIZE

    def __init__(self, game: "Settlers") -> None:
        self.game = game
        self._mouse: Point = (0, 0)
        self._advising = False
        self._decision: tuple[object, Controls] | None = None
        self._land: tuple[object, pygame.Surface] | None = None

    def keys(self) -> dict[str, str]:
        return {"Click": "what is lit", "Space": "roll, end turn", "H": "favourite moves"}

    def handle(self, event: pygame.event.Event, canvas: Canvas) -> None:
        if event.type == pygame.MOUSEMOTION:
            self._mouse = canvas.unit(event.pos)
        elif event.type == pygame.MOUSEBUTTONDOWN and event.button == pygame.BUTTON_LEFT:
            self._controls().click(canvas.unit(event.pos))
        elif event.type == pygame.MOUSEBUTTONDOWN and event.button == pygame.BUTTON_RIGHT:
            self._controls().clicked = ()
        elif event.type == pygame.KEYDOWN and event.key == pygame.K_SPACE:
            self._controls().press(Target("go"))
        elif event.type == pygame.KEYDOWN and event.key == pygame.K_h:
            self._advising = not self._advising

    def action(self, held: Set[int]) -> int | None:
        controls = self._controls()
        chosen, controls.chosen = controls.chosen, None
        return chosen

    def draw(self, canvas: Canvas) -> None:
        p, controls = self.game.positions[0], self._controls()
        self._draw_land(canvas, p)
        if not p["players"]:  # before the first reset
            return
        lit = controls.lit()
        hovered = {target for target in lit if covers(target, self._mouse)}
        island.draw_pieces(canvas, p)
        island.draw_choices(canvas, p, lit, hovered)
        for seat in range(p["players"]):
            panels.draw_player(canvas, p, seat, self.seat)
        panels.draw_bank(canvas, p, self.seat)
        tray = p["mover"] if self.seat is None else self.seat
        panels.draw_tray(canvas, p, tray, lit | set(controls.clicked))
        panels.draw_log(canvas, log.lines(self.game.arrays["log"], p["players"], self.seat))
        for target in (lit | set(controls.clicked)) & BOXES.keys():
            left, top, width, height = BOXES[target]
            colour = art.WHITE if target in hovered or target in controls.clicked else art.GOLD
            canvas.box(colour, (left - 2, top - 2, width + 4, height + 4), 9, 3)
        self._draw_dice(canvas)
        if self.game.now.done[0]:
            panels.draw_result(canvas, p, self.seat)
            return
        art.badge(canvas, p["mover"], (36, 36), 11)
        canvas.text(self._prompt(p, controls), (55, 36), 16, bold=True)
        if self._advising and controls.paths:
            self._draw_advice(canvas, p)

    def _legal(self) -> Array:
        """The human's legal actions: none, unless it is their move."""
        now = self.game.now
        if self.seat is None or not now.acting[0, self.seat]:
            return np.empty(0, np.int64)
        return np.flatnonzero(now.masks[self.game.groups[0].name][0, self.seat])

    def _controls(self) -> Controls:
        """The decision under way, which begins afresh whenever the position changes."""
        key = self.seat, self.game.now.done[0], self.game.arrays["positions"][0].tobytes()
        if self._decision is None or self._decision[0] != key:
            players = self.game.arguments.players
            self._decision = key, Controls(self._legal(), self.seat or 0, players)
        return self._decision[1]

    def _draw_land(self, canvas: Canvas, p: Position) -> None:
        """The land is half of the drawing, so it is kept from one frame to the next."""
        key = canvas.surface.get_size(), *(p[n].tobytes() for n in ("terrain", "number", "port"))
        if self._land is None or self._land[0] != key:
            canvas.fill(BACKGROUND)
            island.draw_land(canvas, p)
            self._land = key, canvas.surface.copy()
        canvas.surface.blit(self._land[1], (0, 0))

    def _draw_dice(self, canvas: Canvas) -> None:
        dice = self.game.positions[0]["dice"]
        for index, value in enumerate(dice[dice > 0]):
            art.die(canvas, value, (SEA[0] + SEA[2] - 92 + 52 * index, SEA[1] + SEA[3] - 40))

    def _prompt(self, p: Position, controls: Controls) -> str:
        if p["mover"] != self.seat:
            return f"{log.SEAT_NAMES[p['mover']]} to move"
        if not controls.clicked:
            return str(PROMPTS[p["phase"]]).format(owed=p["discards"][self.seat])
        first = controls.clicked[0]
        if first.kind == "hand":
            given = f"{p['rate'][self.seat, first.which]} {RESOURCE_NAMES[first.which]}"
            return f"Give {given} for…"
        if first == Target("card", YEAR_OF_PLENTY):
            return f"Pick {3 - len(controls.clicked)} at the bank"
        return "Pick at the bank" if first == Target("card", MONOPOLY) else "Choose where"

    def _draw_advice(self, canvas: Canvas, p: Position) -> None:
        """Lists the favourite moves, and numbers the first click of each."""
        scores, legal = self.advice() if self.advice else None, self._legal()
        if scores is None:
            group = self.game.groups[0].name
            seen, mask = self.game.now.observations[group][0], self.game.now.masks[group][0]
            title = "THE BOT'S MOVE"
            best = [int(self.game.bot(group, np.arange(len(seen)), seen, mask)[p["mover"]])]
        else:
            title = "FAVOURITE MOVES"
            best = legal[np.argsort(-scores[legal], kind="stable")[:FAVOURITES]].tolist()
        left, top, width, _ = LOG
        canvas.box(PANEL, (left, top, width, 106), 10)
        canvas.box(art.GOLD, (left, top, width, 106), 10, 2)
        canvas.text(title, (left + 14, top + 18), 11, art.GOLD, bold=True)
        for rank, action in reversed(list(enumerate(best))):
            y, words = top + 40 + 24 * rank, act.NAMES[action]
            target = paths_to(action, int(p["mover"]), int(p["players"]))[0][0]
            if target.kind == "player":
                words = f"rob {log.SEAT_NAMES[target.which]}"
            canvas.text(words, (left + 40, y), 13, INK)
            mark = centre(target)
            if target in BOXES:
                mark = BOXES[target][0] + BOXES[target][2] - 10, BOXES[target][1] + 4
            elif target.kind == "tile":  # clear of its number
                mark = mark[0] + 28, mark[1] - 14
            for at in ((left + 22, y), mark):
                canvas.disc(art.WHITE, at, 11)
                canvas.disc(art.DARK, at, 9.5)
                canvas.text(str(rank + 1), at, 12, art.WHITE, "center", bold=True)
