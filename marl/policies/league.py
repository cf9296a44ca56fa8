"""A league: the players that the learners meet in some worlds, drawn anew for each episode."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np
import torch

from marl._utils.errors import MarlError
from marl.policies.controller import Controller, GroupController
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
        self.factory, self.learners, self.rng, self.device = factory, learners, rng, device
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
        self.named = [self._member(name) for name in named]
        self.snapshots = deque[Member](maxlen=size)
        self.drawn: dict[int, Member] = {}  # by world; one that has left finishes its episode
        self.due = 0  # the step of the next snapshot
        self.playing: list[GroupController] = []

    def begin(self, step: Step, steps: int) -> None:
        """Draws a member for each world that begins an episode, after `steps` of training."""
        if not len(worlds := np.flatnonzero(step.first[: len(self.side)])):
            return
        if self.snapshots.maxlen and steps >= self.due:
            self.due = ceil(steps * GROWTH) + 1
            self.snapshots.append(self._snapshot({}))
        members = [*self.named, *self.snapshots]
        for side in np.unique(self.side[worlds]):
            ours, weights = worlds[self.side[worlds] == side], self._weights(members, side)
            draws = self.rng.choice(len(members), len(ours), p=weights / weights.sum())
            self.drawn |= {int(w): members[draw] for w, draw in zip(ours, draws, strict=True)}
        self._seat()

    def record(self, ended: Array, returns: Array, stats: Mapping[str, Array]) -> None:
        """Counts the episodes that have `ended`: by wins where there is a stat, else by return."""
        wins = winners(returns, stats, self.sides) if "won" in stats else None
        for world in np.flatnonzero(ended[: len(self.side)]):
            member, side = self.drawn[int(world)], self.side[world]
            score = returns[world, self.sides[side]].mean() if wins is None else wins[world, side]
            member.episodes[side] += 1
            rate = 1 / min(member.episodes[side], MEMORY)
            member.scores[side] += rate * (score - member.scores[side])

    def state_dict(self) -> dict[str, Any]:
        def state(member: Member) -> dict[str, Any]:
            nets = member.source.nets if isinstance(member.source, SavedPolicy) else {}
            return {
                "weights": {name: net.state_dict() for name, net in nets.items()},
                "controllers": Controller(member.controllers).state_dict(),
                "record": {"scores": member.scores, "episodes": member.episodes},
            }

        # Those that have left the league come last.
        members = list(dict.fromkeys([*self.named, *self.snapshots, *self.drawn.values()]))
        return {
            "members": {str(index): state(member) for index, member in enumerate(members)},
            "counts": [len(self.named), len(self.snapshots)],
            "drawn": [members.index(self.drawn[world]) for world in sorted(self.drawn)],
            "due": self.due,
        }

    def load_state_dict(self, state: dict[str, Any], same_episodes: bool = True) -> None:
        """Without `same_episodes` it takes only the snapshots, and the next step begins anew."""
        saved, (named, snapshots) = list(state["members"].values()), state["counts"]
        if named != len(self.named):
            raise ValueError("the setting league has changed")
        members = self.named + [self._snapshot(each["weights"]) for each in saved[named:]]
        self.snapshots.extend(members[named : named + snapshots])
        self.due = state["due"]
        if same_episodes:
            self.drawn = dict(enumerate(members[i] for i in state["drawn"][: len(self.side)]))
            for member, each in zip(members, saved, strict=True):
                vars(member).update(each["record"])
                Controller(member.controllers).load_state_dict(each["controllers"])
            self._seat()

    def _weights(self, members: Sequence[Member], side: int) -> Array:
        """The harder an opponent is to beat, the likelier. Partners are equal."""
        scores = np.array([member.scores[side] for member in members])
        met = np.array([member.episodes[side] > 0 for member in members])
        if not (self.contest and met.any() and (spread := np.ptp(scores[met]))):
            return np.ones(len(members))
        ease = (scores - scores[met].min()) / spread
        return np.where(met, 1 - (1 - LEAST_WEIGHT) * ease, 1)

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
        held = defaultdict[Member, Array](lambda: np.zeros(len(self.seats), bool))
        for world in sorted(self.drawn):
            held[self.drawn[world]][world] = True
        self.playing = [controller for member in held for controller in member.controllers]
        for member, worlds in held.items():
            for controller, home in zip(member.controllers, member.homes, strict=True):
                controller.seats = home & worlds
