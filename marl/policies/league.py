"""A league: the players that the learners meet in some worlds, drawn anew for each episode."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np
import torch

from marl._utils.errors import MarlError
from marl.policies.controller import GroupController
from marl.policies.factory import PlayerFactory, Source
from marl.policies.lineup import sides_of, trained_seats, winners
from marl.policies.saved import SavedPolicy
from marl_envs.batch import Array, Step

GROWTH = 1.15  # a snapshot joins each time that the run's steps have grown by this factor
MEMORY = 100  # about how many episodes against a member its score remembers
LEAST_WEIGHT = 0.2  # of the member that is best beaten; the hardest has 1


@dataclass(eq=False)
class Member:
    source: Source
    controllers: list[GroupController]
    homes: list[Array]  # for each controller, its seats if every world drew this member
    scores: Array  # [side]: the learners' recent score against it
    episodes: Array  # [side]
    retired: bool = False  # it only finishes the episodes that it has begun


class League:
    """Its members are the `named` players, and the latest `size` snapshots of `learners`.

    In each of its worlds the learners hold one side, and a member holds the other seats. A side
    is a team or, where there is only one, a single agent, whose members are then partners.
    """

    def __init__(
        self,
        factory: PlayerFactory,
        learners: SavedPolicy,
        named: Sequence[str],
        size: int,
        share: float,
        rng: np.random.Generator,
        device: torch.device,
    ) -> None:
        self.factory, self.learners, self.size = factory, learners, size
        self.rng, self.device = rng, device
        batch, self.contest = factory.batch, len(factory.batch.teams) > 1
        trained, sides = trained_seats(batch.groups, learners), sides_of(batch)
        self.sides = sides[sides @ trained]
        if batch.worlds < len(self.sides):
            raise MarlError(f"a league needs num_envs={len(self.sides)} or more, one for each side")
        worlds = max(ceil(batch.worlds * share), len(self.sides))
        self.side = np.arange(worlds) % len(self.sides)  # of each of its worlds, which come first
        # Fixed players keep their seats, unless there are no others for a member to take.
        self.seats = np.zeros((batch.worlds, len(trained)), bool)
        self.seats[:worlds] = ~self.sides[self.side] & (trained | (len(self.sides) == 1))
        self.drawn = np.zeros(worlds, np.int64)  # each world's member
        self.named = [self._member(name) for name in named]
        self.snapshots: list[Member] = []
        self.due = 0  # the step of the next snapshot
        self.playing: list[GroupController] = []

    @property
    def members(self) -> list[Member]:
        return self.named + self.snapshots

    def begin(self, step: Step, steps: int) -> None:
        """Draws a member for each world that begins an episode, after `steps` of training."""
        if not len(worlds := np.flatnonzero(step.first[: len(self.drawn)])):
            return
        if self.size and steps >= self.due:
            self.due = ceil(steps * GROWTH) + 1
            self.snapshots.append(self._snapshot({}))
            for old in self.snapshots[: -self.size]:
                old.retired = True
        ladders = self.probabilities().cumsum(0)[:-1, self.side[worlds]]
        self.drawn[worlds] = (self.rng.random(len(worlds)) >= ladders).sum(0)
        for index, member in reversed(list(enumerate(self.members))):
            if member.retired and index not in self.drawn:
                self.snapshots.remove(member)
                self.drawn -= self.drawn > index
        self._seat()

    def probabilities(self) -> Array:
        """`[member, side]`. The harder an opponent is to beat, the likelier. Partners are equal."""
        active = np.array([not member.retired for member in self.members])[:, None]
        scores = np.array([member.scores for member in self.members])
        met = active & (np.array([member.episodes for member in self.members]) > 0)
        weights = np.ones_like(scores)
        for side, known in enumerate(met.T if self.contest else ()):
            if known.any() and (spread := np.ptp(scores[known, side])):
                ease = (scores[known, side] - scores[known, side].min()) / spread
                weights[known, side] -= (1 - LEAST_WEIGHT) * ease
        return np.asarray(weights * active / (weights * active).sum(0))

    def record(self, ended: Array, returns: Array, stats: Mapping[str, Array]) -> None:
        """Counts the episodes that have `ended`: by wins where there is a stat, else by return."""
        members = self.members
        wins = winners(returns, stats, self.sides) if "won" in stats else None
        for world in np.flatnonzero(ended[: len(self.drawn)]):
            member, side = members[self.drawn[world]], self.side[world]
            score = returns[world, self.sides[side]].mean() if wins is None else wins[world, side]
            member.episodes[side] += 1
            rate = 1 / min(member.episodes[side], MEMORY)
            member.scores[side] += rate * (score - member.scores[side])

    def state_dict(self) -> dict[str, Any]:
        def state(member: Member) -> dict[str, Any]:
            nets = member.source.nets if isinstance(member.source, SavedPolicy) else {}
            return {
                "weights": {name: net.state_dict() for name, net in nets.items()},
                "controllers": {str(i): c.state_dict() for i, c in enumerate(member.controllers)},
                "record": {name: getattr(member, name) for name in ("scores", "episodes")},
                "retired": member.retired,
            }

        members = {str(index): state(member) for index, member in enumerate(self.members)}
        return {"members": members, "named": len(self.named), "drawn": self.drawn, "due": self.due}

    def load_state_dict(self, state: dict[str, Any], same_episodes: bool = True) -> None:
        """Without `same_episodes` it takes only the snapshots, and the next step begins anew."""
        saved = list(state["members"].values())
        self.snapshots = [self._snapshot(each["weights"]) for each in saved[state["named"] :]]
        for member, each in zip(self.snapshots, saved[state["named"] :], strict=True):
            member.retired = each["retired"]
        self.due = state["due"]
        if not same_episodes:
            return
        if state["named"] != len(self.named):
            raise ValueError("the setting league has changed")
        self.drawn[:] = state["drawn"]
        for member, each in zip(self.members, saved, strict=True):
            vars(member).update({name: np.array(x) for name, x in each["record"].items()})
            for index, arrays in each["controllers"].items():
                member.controllers[int(index)].load_state_dict(arrays)
        self._seat()

    def _snapshot(self, weights: Mapping[str, Any]) -> Member:
        """A copy of the learners' networks, with any stored `weights`."""
        nets = {name: net.copy() for name, net in self.learners.nets.items()}
        for name, saved in weights.items():
            nets[name].load_state_dict({key: torch.as_tensor(x) for key, x in saved.items()})
        return self._member(replace(self.learners, nets=nets))

    def _member(self, source: Source) -> Member:
        controllers = self.factory.controllers(source, self.seats, self.rng, self.device)
        for controller in controllers:
            controller.sparse = True
        homes, sides = [controller.seats for controller in controllers], len(self.sides)
        return Member(source, controllers, homes, np.zeros(sides), np.zeros(sides, np.int64))

    def _seat(self) -> None:
        self.playing, members = [], self.members
        for index in np.unique(self.drawn) if members else ():
            worlds = np.zeros(len(self.seats), bool)
            worlds[: len(self.drawn)] = self.drawn == index
            member = members[index]
            for controller, home in zip(member.controllers, member.homes, strict=True):
                controller.seats = home & worlds
                self.playing.append(controller)
