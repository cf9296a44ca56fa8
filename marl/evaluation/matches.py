"""Hands a policy to the viewer: a match to watch, to film or to play in."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from marl._utils.errors import MarlError
from marl.evaluation.scores import Source, seat
from marl.networks.policies import PolicyNet
from marl.policies.controller import Controller
from marl.policies.factory import PlayerFactory
from marl.policies.lineup import team_seats
from marl.policies.player import network_of
from marl.policies.saved import SavedPolicy
from marl.spaces.inputs import Inputs
from marl_envs.batch import Actions, Array, Step

if TYPE_CHECKING:
    from marl.viewer.match import Cast, Seating


class Rival(NamedTuple):
    """A player that a match is against, and what to call the two sides."""

    source: Source
    name: str
    own_name: str


class Match:
    """`source` takes every seat, or else a `rival` takes some.

    Against a rival, `source` plays each team in turn, an episode at a time. If a human has a slot,
    the rival takes all the others, and `source` only gives advice.
    """

    def __init__(
        self,
        player_factory: PlayerFactory,
        source: Source,
        title: str,
        seed: int = 0,
        rival: Rival | None = None,
        human: int | None = None,
    ) -> None:
        self.player_factory, self.batch = player_factory, player_factory.batch
        self.source, self.rival, self.human = source, rival, human
        self.title, self.seed = title, seed
        self.newer: Callable[[], SavedPolicy | None] = lambda: None  # of a run in training
        self.judge: Controller | None = None  # a policy whose values are chances of winning
        self._note = ""
        self._sides = self._possible_sides()
        self.controller = self._controller(self._sides[0])

    def cast(self, env: str = "") -> "Cast":
        from marl.viewer.match import Cast

        return Cast(self._act, self._seat, env, self._advice, self._odds)

    def record(self, path: Path, frames: int | None = None, env: str = "") -> int:
        from marl.viewer.video import record

        return record(self.batch, self.cast(env), path, seed=self.seed, frames=frames)

    def _possible_sides(self) -> list[Array]:
        """The seats, bool `[1, slot]`, that `source` may take."""
        agents = self.batch.agents
        if not self.rival:
            return [np.ones((1, len(agents)), bool)]
        if self.human is not None:
            return [team_seats(self.batch, [[agents[self.human]]])]
        if len(self.batch.teams) < 2:
            raise MarlError("there is nobody to play against: this environment has one team")
        fixed = self.source.fixed if isinstance(self.source, SavedPolicy) else {}
        trained = [group.name not in fixed for group in self.batch.groups for _ in group.agents]
        sides, refusal = [], MarlError("that run has no network for any team")
        for team in team_seats(self.batch):
            try:
                if team @ trained and self._controller(team[None]):
                    sides.append(team[None])
            except MarlError as error:  # the rival may be able to play only some of the teams
                refusal = error
        if not sides:
            raise refusal
        return sides

    def _controller(self, own: Array) -> Controller:
        sides = [(self.source, own), *([(self.rival.source, ~own)] if self.rival else [])]
        return seat(self.player_factory, sides, self.seed)

    def _seat(self, episode: int) -> "Seating":
        from marl.viewer.match import Seating

        own = self._sides[(episode - 1) % len(self._sides)]
        if newer := self.newer():
            self.source, self._note = newer, f" after {newer.steps:,} steps"
        if newer or len(self._sides) > 1:
            self.seed += 1  # or random players would repeat themselves
            self.controller = self._controller(own)
        rival = self.rival if self.human is None else None
        players = [rival.own_name if mine else rival.name for mine in own[0]] if rival else []
        return Seating(self.title + self._note, players)

    def _act(self, step: Step) -> Actions:
        return self.controller(step).real

    def _advice(self, step: Step, slot: int) -> Array | None:
        return _ask(self.controller, step, slot, lambda net, inputs: net.scores(inputs))

    def _odds(self, step: Step, slot: int) -> Array | None:
        if self.judge is None:
            return None
        return _ask(self.judge, step, slot, lambda net, inputs: net.values(inputs))


@torch.no_grad()
def _ask(
    controller: Controller, step: Step, slot: int, rate: Callable[[PolicyNet, Inputs], torch.Tensor]
) -> Array | None:
    """How the first network that plays a slot's group rates each of its actions."""
    for part in controller.controllers:
        slots, net = part.group.slots, network_of(part.player)
        if slots.start <= slot < slots.stop and net:
            ratings = rate(net, part.inputs(step, step.acting[:, slots].T))
            return ratings[slot - slots.start, 0].numpy()
    return None
