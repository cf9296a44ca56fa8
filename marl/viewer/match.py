"""One world being played for an audience: who plays it, and its running scores."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from marl.policies.controller import Controller
from marl.policies.factory import PlayerFactory, Source
from marl.policies.lineup import Lineup, team_seats, winners
from marl.policies.saved import SavedPolicy
from marl.viewer.frames import frame_scene
from marl_envs.batch import Actions, Array, Batch, Step
from marl_envs.drawing.scene import KeptScene, Scene

HOLD = 0.7  # seconds for which an episode's last picture stays


@dataclass
class Cast:
    """`player` takes every seat, or else it plays each team in turn against an `opponent`.

    If a `human` has a slot, the opponent takes all the others, and `player` only gives advice.
    """

    factory: PlayerFactory
    player: Source
    title: str
    opponent: Source | None = None
    human: int | None = None
    env: str = ""  # its name
    names: tuple[str, str] = "", ""  # what to call the player and the opponent
    latest: Callable[[], SavedPolicy] | None = None  # of a run in training
    judge: Controller | None = None  # a policy whose values are probabilities of winning

    @property
    def batch(self) -> Batch:
        return self.factory.batch

    def seat(self, episode: int, seed: int) -> tuple[str, Sequence[str]]:
        """Takes the seats for an episode, from 1. Gives a title, and any names by slot."""
        batch, title = self.batch, self.title
        if self.latest:
            self.player = policy = self.latest()
            title += f" after {policy.steps:,} steps"
        if self.opponent and self.human is not None:
            seats = team_seats(batch, [[batch.agents[self.human]]])
            lineup = Lineup.seating(batch, self.player, seats, self.opponent)
        else:
            lineup = Lineup.of(batch, self.player, self.opponent)
        turn = (episode - 1) % len(lineup.turns)
        self._controller = lineup.controller(self.factory, seed + episode, turn)
        names = [self.names[0 if own else 1] for own in lineup.held[turn]]
        return title, names if self.opponent and self.human is None else []

    def act(self, step: Step) -> Actions:
        return self._controller(step).real

    def advice(self, step: Step, slot: int) -> Array | None:
        """How much the policy likes each action."""
        return self._controller.ask(step, slot, lambda net, inputs: net.scores(inputs))

    def odds(self, step: Step, slot: int) -> Array | None:
        """The probability of winning after each action."""
        if self.judge is None:
            return None
        return self.judge.ask(step, slot, lambda net, inputs: net.values(inputs))


class Outcome(NamedTuple):
    words: str
    merit: float = 0
    winner: str | None = None  # None where there was no contest


class Match:
    def __init__(self, cast: Cast, seed: int) -> None:
        self.cast, self.batch, self.seat = cast, cast.batch, cast.human
        self.episode = 0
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
        batch, seat, cast, self.seed = self.batch, self.seat, self.cast, seed
        batch.reset(seed)
        self.scene: Scene = batch.scene() or frame_scene(batch, seat, cast.env)
        self.scene.seat = seat
        if seat is not None:
            self.scene.advice = lambda: cast.advice(batch.now, seat)
        if isinstance(self.scene, KeptScene):
            self.scene.odds = lambda: cast.odds(batch.now, int(batch.now.acting[0].argmax()))
        self._take_stock()

    def advance(self, move: Array | int | None = None) -> None:
        """Plays one step, with the human's `move` if there is one, or begins the next episode."""
        actions = dict(self.cast.act(self.batch.now))
        if move is not None and self.seat is not None:
            group = next(group for group in self.batch.groups if self.seat < group.slots.stop)
            # A copy, since the player may remember the array that it returned.
            chosen = actions[group.name] = np.array(actions[group.name])
            chosen[0, self.seat - group.slots.start] = np.reshape(move, chosen.shape[2:])
        self.begun |= self.humans_turn
        self.steps += 1
        self.batch.step(actions)
        self._take_stock()

    def tally(self) -> str:
        """Each winner's count, or else the best result."""
        games = f"{len(self.outcomes)} game{'' if len(self.outcomes) == 1 else 's'}"
        if self.outcomes[0].winner is None:
            return f"Best of {games}: {max(self.outcomes, key=lambda outcome: outcome.merit).words}"
        wins = Counter(outcome.winner for outcome in self.outcomes)
        return f"Wins in {games}: " + ", ".join(f"{who} ×{n}" for who, n in wins.most_common(4))

    def _take_stock(self) -> None:
        if self.batch.now.first[0]:
            self.episode += 1
            self.steps, self.scores = 0, np.zeros(len(self.batch.agents))
            self.begun = False  # whether the human has moved
            self.title, self.players = self.cast.seat(self.episode, self.seed)
        self.scores += self.batch.now.rewards[0]
        self.scene.stepped()
        self.outcome = self._outcome()
        if self.outcome:
            self.outcomes.append(self.outcome)

    def _outcome(self) -> Outcome | None:
        if self.seat is not None and (result := self.scene.result()):
            return Outcome(*result)
        if not self.batch.now.done[0]:
            return None
        if len(teams := team_seats(self.batch)) < 2:
            score = self.scores.mean() if self.seat is None else self.scores[self.seat]
            return Outcome(f"A return of {figure(score)}", score)
        won = teams[winners(self.scores[None], self.batch.now.stats, teams)[0]]
        if len(won) != 1:
            return Outcome("A draw", winner="nobody")
        team = np.flatnonzero(won[0]).tolist()
        if self.seat in team:
            return Outcome("You win", winner="you")
        name = self.name(team[0]) + ("'s team" if len(team) > 1 else "")
        if self.players:
            return Outcome(f"{name} ({self.players[team[0]]}) wins", winner=self.players[team[0]])
        return Outcome(f"{name} wins", winner=name)


def figure(score: float) -> str:
    decimals = 2 if abs(score) < 100 else 1 if abs(score) < 1000 else 0
    text = f"{np.round(score, decimals) + 0:.{decimals}f}" if abs(score) < 1e6 else f"{score:.1e}"
    return text.replace("-", "−")
