"""Puts the picture together, and takes a human's mouse and keys."""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import pygame

from marl_envs.batch import Array
from marl_envs.drawing.canvas import BACKGROUND, Canvas, Colour, Point
from marl_envs.drawing.scene import KeptScene, is_click
from marl_envs.settlers import actions as act
from marl_envs.settlers import log, notation
from marl_envs.settlers.board import MAX_OFFERS, MONOPOLY, RESOURCE_NAMES, YEAR_OF_PLENTY
from marl_envs.settlers.draw import art, hints, island, offers, panels, result
from marl_envs.settlers.draw.controls import Controls, Draft
from marl_envs.settlers.draw.hints import Hint
from marl_envs.settlers.draw.layout import BOXES, CLOSE, COUNTER, SEA, SIZE, Target, covers
from marl_envs.settlers.draw.start import SettlersStart
from marl_envs.settlers.env import Settlers
from marl_envs.settlers.history import History, Slip
from marl_envs.settlers.position import MAIN, OVER, Position, points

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
FAVOURITES = SLIPS = 3
TOOL_KEYS = {
    pygame.K_h: Target("hints"),
    pygame.K_t: Target("trade"),
    pygame.K_o: Target("offers"),
    pygame.K_c: COUNTER,
}


class SettlersScene(KeptScene):
    size = SIZE

    def __init__(self, game: Settlers) -> None:
        self.game = game
        self.history = History(game, None)  # empty, unless a match tells of each step
        self._mouse: Point = (0, 0)
        self._scroll = 0  # lines of the log below those shown
        self.muted: set[int] = set()  # the seats whose proposals are turned down unseen
        self._advising = False
        self._draft: Draft | None = None
        self._review: Slip | None = None  # on the result screen, the slip being looked at
        self._result_hidden = False
        self._decision: tuple[object, Controls] | None = None
        self._land: tuple[object, pygame.Surface] | None = None

    def name(self, slot: int) -> str:
        return log.SEAT_NAMES[slot]

    def colour(self, slot: int) -> Colour:
        return art.SEAT_COLOURS[slot]

    def stepped(self) -> None:
        now = self.game.now
        if now.first[0]:
            self.history, self._scroll = History(self.game, self.seat), 0
        lines = len(self.history.lines)
        self.history.note(self.odds() if self.odds and not now.done[0] else None, self.asks())
        if self._scroll:  # what is being read stays where it is
            self._scroll += len(self.history.lines) - lines
        self._draft = None

    def duration(self) -> float:
        return 0.25 if self.game.talks[0]["open"] else 1.0

    def asks(self) -> bool:
        """Whether the human has a choice to make. Muted and impossible deals are declined."""
        legal, p = self._legal(), self.game.positions[0]
        if act.REFUSE in legal:
            return len(legal) > 1 and p["turn"] not in self.muted
        if act.WITHDRAW in legal:
            countered = np.flatnonzero(self.game.bargains[0]["counters"].any(1))
            return bool(self.game.talks[0]["accepted"].any() or set(countered) - self.muted)
        return len(legal) > 0

    def start_screen(
        self, opponents: str, level: str | None, given: Mapping[str, Any]
    ) -> SettlersStart:
        return SettlersStart(self.game, self.seat or 0, opponents, level, given)

    def undo(self) -> int:
        self.history.undo()
        self._draft, self._scroll = None, 0
        return len(self.history.entries)

    def saved(self) -> dict[str, Any]:
        p, seat = self.game.positions[0], self.seat or 0
        won = bool(p["phase"] == OVER and p["turn"] == seat)
        return {
            "summary": f"Round {p['turns'] // p['players'] + 1}. "
            f"You are {self.name(seat)}, and have {points(p, seat)} of 10 points.",
            "moves": list(self.history.moves()),
            "position": self.game.dump_position(),
            "muted": sorted(self.muted),
            "won": won if self.game.now.done[0] else None,
        }

    def replay(self, saved: Mapping[str, Any]) -> None:
        self.history.replay(saved["moves"], self.stepped)
        if self.game.dump_position() != saved.get("position"):
            raise ValueError("its moves do not lead to its position")
        if not isinstance(muted := saved.get("muted", []), list):
            raise ValueError("muted should be a list of seats")
        self.muted = {seat for seat in self._opponents() if seat in muted}

    def keys(self) -> dict[str, str]:
        keys = {"Click": "what is lit", "Space": "roll, end turn", "Esc": "back out"}
        trade = {"T": "trade", "O": "mute all"} if self.game.arguments.trading else {}
        trade |= {"C": "counter"} if self.game.arguments.counter_offers else {}
        return keys | {"U": "undo", "H": "hints"} | trade | {"Wheel": "scroll the log"}

    def handle(self, event: pygame.event.Event, canvas: Canvas) -> None:
        if event.type == pygame.MOUSEMOTION:
            self._mouse = canvas.unit(event.pos)
        elif event.type == pygame.MOUSEWHEEL:
            hidden = max(0, len(self.history.lines) - panels.LOG_ROWS)
            self._scroll = min(max(0, self._scroll + 3 * event.y), hidden)
        elif is_click(event):
            self._click(canvas.unit(event.pos))
        elif event.type == pygame.MOUSEBUTTONDOWN and event.button == pygame.BUTTON_RIGHT:
            self.cancel()
        elif event.type == pygame.KEYDOWN and event.key == pygame.K_SPACE and not self._draft:
            self._controls().press(Target("go"))
        elif event.type == pygame.KEYDOWN and event.key in TOOL_KEYS:
            self._use(TOOL_KEYS[event.key])

    def cancel(self) -> bool:
        controls = self._controls()
        begun = bool(controls.clicked or self._draft or self._review or self._result_hidden)
        controls.clicked, self._draft, self._review, self._result_hidden = (), None, None, False
        return begun

    def action(self, held: Set[int]) -> int | None:
        if not self.asks():
            return act.REFUSE if act.REFUSE in self._legal() else act.WITHDRAW
        controls = self._controls()
        chosen, controls.chosen = controls.chosen, None
        if self._draft and self._draft.sent:
            chosen = self.history.action_for(notation.write_terms(self._draft.terms))
        self._scroll = self._scroll if chosen is None else 0
        return chosen

    def draw(self, canvas: Canvas) -> None:
        p = self._review.position if self._review else self.game.positions[0]
        self._draw_land(canvas, p)
        if not p["players"]:  # before the first reset
            return
        over, lit, advised = self.game.now.done[0], self._lit(), self._hints()
        hints.draw_places(canvas, advised)
        island.draw_pieces(
            canvas, p, self.history.new_pieces() if self._told() and not over else ()
        )
        self._draw_panels(canvas, p, lit)
        self._draw_lights(canvas, p, lit)
        for index, value in enumerate(p["dice"][p["dice"] > 0]):
            art.die(canvas, value, (SEA[0] + SEA[2] - 92 + 52 * index, SEA[1] + SEA[3] - 40))
        if over and not (self._review or self._result_hidden):
            chances = self.history.chances() if self._told() else None
            result.draw_result(canvas, p, self.seat, chances, self.history.slips(SLIPS))
            return
        art.badge(canvas, p["mover"], (36, 36), 11)
        canvas.text(self._prompt(p), (55, 36), 16, bold=True)
        hints.draw_hints(canvas, p, advised)

    def _told(self) -> bool:
        return bool(self.history.stops)

    def _legal(self) -> Array:
        """The human's legal actions: none, unless it is their move."""
        now = self.game.now
        if self.seat is None or not now.acting[0, self.seat]:
            return np.empty(0, np.int64)
        return np.flatnonzero(now.masks[self.game.groups[0].name][0, self.seat])

    def _controls(self) -> Controls:
        """The decision under way, which begins afresh whenever the position changes."""
        legal = self._legal()
        key = self.seat, legal.tobytes(), self.game.arrays["positions"][0].tobytes()
        if self._decision is None or self._decision[0] != key:
            players = self.game.positions[0]["players"]
            self._decision = key, Controls(legal, self.seat or 0, players)
        return self._decision[1]

    def _opponents(self) -> set[int]:
        return {seat for seat in range(self.game.positions[0]["players"]) if seat != self.seat}

    def _tools(self) -> dict[Target, bool]:
        """The buttons that make no move by themselves, and whether each can be used now."""
        if self.seat is None or self.game.now.done[0]:
            return {}
        tools = {Target("undo"): self.history.can_undo, Target("hints"): True}
        if self.game.arguments.trading:
            legal, has_cards = self._legal(), self.game.positions[0]["hand"][self.seat].any()
            free = act.END_TURN in legal and self.game.talks[0]["made"] < MAX_OFFERS
            tools |= {Target("trade"): bool(free and has_cards), Target("offers"): True}
            tools |= {Target("mute", seat): True for seat in self._opponents()}
            tools[COUNTER] = bool((legal >= act.COUNTER).any())
        return tools

    def _lit(self) -> set[Target]:
        if self._draft:
            return self._draft.lit()
        drafts = {tool for tool in (Target("trade"), COUNTER) if self._tools().get(tool)}
        return self._controls().lit() | drafts

    def _click(self, point: Point) -> None:
        tool = next(
            (tool for tool, on in self._tools().items() if on and covers(tool, point)), None
        )
        if self.game.now.done[0]:
            if not self.cancel():
                slips = enumerate(self.history.slips(SLIPS))
                self._review = next((s for i, s in slips if covers(Target("slip", i), point)), None)
                self._result_hidden = self._review is None
        elif tool and not (self._draft and tool == COUNTER):  # a draft covers that button
            self._use(tool)
        elif not self._draft:
            self._controls().click(point)
        elif target := next((t for t in self._draft.lit() if covers(t, point)), None):
            self._draft.press(target)
            self._draft = None if target == CLOSE else self._draft

    def _use(self, tool: Target) -> None:
        if not self._tools().get(tool):
            return
        if tool.kind == "undo":  # through the window, which saves the game
            pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=pygame.K_u))
        elif tool.kind == "hints":
            self._advising = not self._advising
        elif tool.kind == "offers":
            self.muted = set() if self.muted == self._opponents() else self._opponents()
        elif tool.kind == "mute":
            self.muted ^= {tool.which}
        elif not (self._draft and self.cancel()):
            self._controls().clicked = ()
            hand, talks = self.game.positions[0]["hand"][self.seat], self.game.talks[0]
            self._draft = Draft(hand, -talks["terms"])

    def _draw_land(self, canvas: Canvas, p: Position) -> None:
        """The land is half of the drawing, so it is kept from one frame to the next."""
        key = canvas.surface.get_size(), *(p[n].tobytes() for n in ("terrain", "number", "port"))
        if self._land is None or self._land[0] != key:
            canvas.fill(BACKGROUND)
            island.draw_land(canvas, p)
            self._land = key, canvas.surface.copy()
        canvas.surface.blit(self._land[1], (0, 0))

    def _draw_panels(self, canvas: Canvas, p: Position, lit: set[Target]) -> None:
        for seat in range(p["players"]):
            panels.draw_player(canvas, p, seat, self.seat)
        panels.draw_bank(canvas, p, self.seat)
        tray = p["turn"] if self.seat is None and p["phase"] == MAIN else p["mover"]
        usable = lit | set(self._controls().clicked)
        panels.draw_tray(canvas, p, tray if self.seat is None else self.seat, usable)
        labels = {
            "undo": "Undo",
            "hints": "Hide hints" if self._advising else "Hints",
            "trade": "Trade",
            "offers": "Unmute all" if self.muted == self._opponents() else "Mute all",
        }
        for tool, ready in self._tools().items():
            if tool.kind == "mute":
                panels.draw_mute(canvas, tool.which, tool.which in self.muted)
            elif tool.kind in labels:
                panels.draw_button(canvas, tool, labels[tool.kind], ready)

        if self._told():
            news = None if self.game.now.done[0] else self.history.news()
            panels.draw_log(canvas, self.history.lines, self._scroll, news)
        else:
            panels.draw_log(
                canvas, log.lines(self.game.arrays["log"], p["players"], self.seat), 0, None
            )
        talks = self.game.talks[0]
        if self._draft:
            offers.draw_draft(canvas, self._draft.terms, talks, lit)
        elif talks["open"] and p["turn"] == self.seat:
            offers.draw_answers(canvas, p, talks, self.game.bargains[0]["counters"], lit)
        elif talks["open"] and p["mover"] == self.seat:
            offers.draw_question(canvas, p, talks, lit, self.game.arguments.counter_offers)

    def _draw_lights(self, canvas: Canvas, p: Position, lit: set[Target]) -> None:
        hovered = {target for target in lit if covers(target, self._mouse)}
        clicked = set(self._controls().clicked)
        island.draw_choices(canvas, p, lit - BOXES.keys(), hovered)
        for target in (lit | clicked) & BOXES.keys():
            left, top, width, height = BOXES[target]
            colour = art.WHITE if target in hovered | clicked else art.GOLD
            canvas.box(colour, (left - 2, top - 2, width + 4, height + 4), 9, 3)

    def _prompt(self, p: Position) -> str:
        clicked = self._controls().clicked
        if self.game.now.done[0]:
            return "Click to go back"
        if p["mover"] != self.seat:
            return f"{self.name(p['mover'])} to move"
        if self._draft:
            return "Make your offer"
        if self.game.talks[0]["open"]:
            return "Pick a partner" if p["turn"] == self.seat else "Answer the offer"
        if not clicked:
            return str(PROMPTS[p["phase"]]).format(owed=p["discards"][self.seat])
        first = clicked[0]
        if first.kind == "hand":
            return f"Give {p['rate'][self.seat, first.which]} {RESOURCE_NAMES[first.which]} for…"
        if first == Target("card", YEAR_OF_PLENTY):
            return f"Pick {3 - len(clicked)} at the bank"
        return "Pick at the bank" if first == Target("card", MONOPOLY) else "Choose where"

    def _hints(self) -> list[Hint]:
        """A slip under review; or the policy's favourite moves, or else the bot's."""
        if self._review:
            played = Hint(self._review.played, "×", (255, 120, 110), "you: {}")
            return [played, Hint(self._review.best, "✓", art.NEWS, "better: {}")]
        if not (self._advising and len(legal := self._legal())):
            return []
        scores = self.advice() if self.advice else None
        if scores is None:
            group = self.game.groups[0].name
            seen, mask = self.game.now.observations[group][0], self.game.now.masks[group][0]
            move = self.game.bot(group, np.arange(len(seen)), seen, mask)[self.seat]
            return [Hint(int(move), "1", words="the bot: {}")]
        ranked = legal[np.argsort(-scores[legal], kind="stable")]
        spare = np.flatnonzero(act.PROPOSES[ranked])[1:]  # they would fill the list
        best = np.delete(ranked, spare)[:FAVOURITES].tolist()
        return [Hint(action, str(rank)) for rank, action in enumerate(best, 1)]
