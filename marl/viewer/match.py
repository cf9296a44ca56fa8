"""One world being played for an audience, with its running scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from marl._utils.errors import unknown
from marl.viewer.boards import board_of
from marl.viewer.frames import FrameScene
from marl.viewer.results import Outcome, figure, winning_team
from marl_envs.batch import Actions, Array, Batch, Step
from marl_envs.drawing.scene import KeptScene, Scene

Advice = Callable[[Step, int], Array | None]  # a figure for each action of the agent in a slot

HOLD = 0.7  # seconds for which an episode's last picture stays


class Seating(NamedTuple):
    title: str
    players: Sequence[str] = ()  # who plays each slot, where they are not all the same


@dataclass(frozen=True)
class Cast:
    """Whoever plays a match, as the viewer needs them."""

    act: Callable[[Step], Actions]
    seat: Callable[[int], Seating]  # takes the seats for the episode with this number, from 1
    env: str = ""
    advice: Advice | None = None  # how much a policy likes it
    odds: Advice | None = None  # the chance of winning after it


class Moment(NamedTuple):
    """A position in which the human was to move."""

    steps: int
    scores: Array
    snapshot: Any


def slot_of(batch: Batch, env: str, name: str) -> int:
    """The slot of the agent that has this name, in the environment or in its picture."""
    scene, board = batch.scene(), board_of(env)
    shown = [scene.name(slot) for slot in range(len(batch.agents))] if scene else []
    shown = list(board.names) if board else shown
    if name in batch.agents:
        return batch.agents.index(name)
    for slot, known in enumerate(shown):
        if known and known.casefold() == name.casefold():
            return slot
    raise unknown("agent", name, [*filter(None, shown), *batch.agents])


class Match:
    def __init__(self, batch: Batch, cast: Cast, seed: int, seat: int | None = None) -> None:
        """`seat` is the slot that a human plays, if any."""
        self.batch, self.cast, self.seat = batch, cast, seat
        self.episode = self.steps = 0
        self.scores: Array = np.zeros(len(batch.agents))
        self._moments: list[Moment] = []  # those that an undo may return to
        self.outcomes: list[Outcome] = []
        self.restart(seed)

    @property
    def over(self) -> bool:
        return self.outcome is not None

    @property
    def humans_turn(self) -> bool:
        return self.seat is not None and not self.over and bool(self.batch.now.acting[0, self.seat])

    def name(self, slot: int) -> str:
        return self.scene.name(slot) or self.batch.agents[slot]

    def restart(self, seed: int) -> None:
        batch, seat, advice, odds = self.batch, self.seat, self.cast.advice, self.cast.odds
        self.seed = seed
        batch.reset(seed)
        self.scene: Scene = batch.scene() or FrameScene(batch, seat, board_of(self.cast.env))
        self.scene.seat = seat
        if advice and seat is not None:
            self.scene.advice = lambda: advice(batch.now, seat)
        if odds and isinstance(self.scene, KeptScene):
            self.scene.odds = lambda: odds(batch.now, int(batch.now.acting[0].argmax()))
        self._count_in()

    def advance(self, move: Array | int | None = None) -> None:
        """Plays one step, with the human's `move` if there is one, or begins the next episode."""
        actions = dict(self.cast.act(self.batch.now))
        if move is not None and self.seat is not None:
            group = next(group for group in self.batch.groups if self.seat < group.slots.stop)
            # A copy, since the player may remember the array that it returned.
            chosen = actions[group.name] = np.array(actions[group.name])
            chosen[0, self.seat - group.slots.start] = np.reshape(move, chosen.shape[2:])
        self._play(actions)

    def undo(self) -> None:
        """Takes back the human's last move, with all that followed it."""
        if isinstance(self.scene, KeptScene) and self.scene.can_undo:
            self._moments = [moment for moment in self._moments if moment.steps < self.steps]
            self.steps, scores, snapshot = self._moments[-1]
            self.scores = scores.copy()
            self.batch.restore(snapshot)
            self.scene.rewound(self.steps)
            self.scene.can_undo = len(self._moments) > 1

    def replay(self, saved: Mapping[str, Any]) -> None:
        """Plays a saved game from its start, or raises a ValueError that says why it cannot."""
        assert isinstance(self.scene, KeptScene)
        for number, move in enumerate(saved["moves"], 1):
            try:
                if self.over:
                    raise ValueError("the game was already over")
                action = self.scene.replayed(move)
            except ValueError as error:
                raise ValueError(f"move {number}: {error}") from None
            self._play({g.name: np.full((1, g.size), action) for g in self.batch.groups})
        if self.scene.saved() | {"summary": saved["summary"]} != saved:
            raise ValueError("its moves do not lead to its position")

    def _play(self, actions: Actions) -> None:
        self.begun |= self.humans_turn
        step = self.batch.step(actions)
        if step.first[0]:
            self._count_in()
        else:
            self.steps += 1
            self.scores = self.scores + step.rewards[0]
            self._take_stock()

    def _count_in(self) -> None:
        self.episode += 1
        self.steps = 0
        self.begun = False  # whether the human has moved
        self.scores = self.batch.now.rewards[0].astype(float)
        self.seating = self.cast.seat(self.episode)
        self._moments = []
        self._take_stock()

    def _take_stock(self) -> None:
        scene = self.scene
        scene.stepped()
        self.outcome: Outcome | None = self._outcome()
        if self.outcome:
            self.outcomes.append(self.outcome)
        if isinstance(scene, KeptScene):
            if scene.revealed() or self.over:
                self._moments = []
            scene.can_undo = bool(self._moments)
            if self.humans_turn and scene.asks():
                self._moments.append(Moment(self.steps, self.scores, self.batch.snapshot()))

    def _outcome(self) -> Outcome | None:
        if self.seat is not None and (result := self.scene.result()):
            return Outcome(result.words, result.merit, None)
        if not self.batch.now.done[0]:
            return None
        if len(self.batch.teams) < 2:
            score = self.scores.mean() if self.seat is None else self.scores[self.seat]
            return Outcome(f"A return of {figure(score)}", score, None)
        team, players = winning_team(self.batch, self.scores), self.seating.players
        if not team:
            return Outcome("A draw", 0, "")
        if self.seat in team:
            return Outcome("You win", 0, "you")
        name = self.name(team[0]) + "'s team" * (len(team) > 1)
        if players and self.seat is None:
            return Outcome(f"{name} ({players[team[0]]}) wins", 0, players[team[0]])
        return Outcome(f"{name} wins", 0, name)
