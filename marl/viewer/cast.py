"""Whoever plays a match, episode by episode. It needs no display."""

from collections.abc import Callable, Sequence

import torch

from marl._utils.errors import MarlError
from marl.policies.controller import Controller
from marl.policies.factory import PlayerFactory, Source
from marl.policies.lineup import Lineup, team_seats
from marl.policies.saved import SavedPolicy
from marl_envs.batch import Actions, Array, Step


class Cast:
    """`player` takes every seat, or else it plays each team in turn against an `opponent`.

    If a `human` has a slot, the opponent takes all the others, and `player` only gives advice.
    """

    def __init__(
        self,
        factory: PlayerFactory,
        player: Source,
        title: str,
        opponent: Source | None = None,
        human: int | None = None,
    ) -> None:
        self.factory, self.batch, self.title = factory, factory.batch, title
        self.player, self.opponent, self.human = player, opponent, human
        self.env = ""  # its name
        self.names = "", ""  # what to call the player and the opponent
        self.latest: Callable[[], SavedPolicy] | None = None  # of a run in training
        self.judge: Controller | None = None  # a policy whose values are chances of winning
        self._teams = self._playable_teams() if opponent and human is None else None
        self._controller = self._lineup(self._teams).controller(factory, 0)

    def seat(self, episode: int, seed: int) -> tuple[str, Sequence[str]]:
        """Takes the seats for an episode, from 1. Gives a title, and any names by slot."""
        title = self.title
        if self.latest:
            self.player = policy = self.latest()
            title += f" after {policy.steps:,} steps"
        lineup = self._lineup(self._teams)
        turn = (episode - 1) % len(lineup.turns)
        self._controller = lineup.controller(self.factory, seed + episode, turn)
        players = [self.names[0 if own else 1] for own in lineup.held[turn]] if self._teams else []
        return title, players

    def act(self, step: Step) -> Actions:
        return self._controller(step).real

    @torch.no_grad()
    def advice(self, step: Step, slot: int) -> Array | None:
        """How much the policy likes each action."""
        return self._controller.ask(step, slot, lambda net, inputs: net.scores(inputs))

    @torch.no_grad()
    def odds(self, step: Step, slot: int) -> Array | None:
        """The chance of winning after each action."""
        if self.judge is None:
            return None
        return self.judge.ask(step, slot, lambda net, inputs: net.values(inputs))

    def _lineup(self, teams: list[int] | None) -> Lineup:
        if self.opponent and self.human is not None:
            seats = team_seats(self.batch, [[self.batch.agents[self.human]]])
            return Lineup.seating(self.batch, self.player, seats, self.opponent)
        return Lineup.of(self.batch, self.player, self.opponent, teams=teams)

    def _playable_teams(self) -> list[int]:
        teams, refusal = [], MarlError("that run has no network for any team")
        for team in range(len(self.batch.teams)):
            try:
                if (lineup := self._lineup([team])).scored.any():
                    lineup.controller(self.factory, 0)
                    teams.append(team)
            except MarlError as error:  # the opponent may be able to play only some of the teams
                refusal = error
        if not teams:
            raise refusal
        return teams
