"""Who sits in which seat, and who has won."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from marl._utils.errors import MarlError
from marl.policies.controller import Controller
from marl.policies.factory import PlayerFactory
from marl.policies.factory import Source as Source
from marl.policies.saved import SavedPolicy
from marl_envs.batch import Array, Batch, Group


@dataclass(frozen=True)
class Lineup:
    """A player for every seat, in each of some turns. The worlds take the turns in rotation."""

    turns: list[tuple[Source, ...]]  # by slot
    held: Array  # bool [turn, slot]: the seats of the player that is being scored
    scored: Array  # those of them that it was trained for
    contest: bool = False  # whether another player holds the other teams

    @classmethod
    def of(
        cls,
        batch: Batch,
        player: Source,
        against: Source | None = None,
        partner: Source | None = None,
        teams: Sequence[int] | None = None,
        replacement: Source | None = None,
    ) -> Self:
        """`player` holds every seat, unless it is given company.

        With `against`, it holds each of `teams` in turn, which by default are those that it was
        trained for. With a `partner`, it holds each agent in turn, and the partner its teammates.
        A `replacement` plays in the seats that it would be scored for.
        """
        trained, sides = trained_seats(batch.groups, player), team_seats(batch)
        if against and len(sides) < 2:
            raise MarlError("there is nobody to play against: this environment has one team")
        sides = sides[sides @ trained if teams is None else list(teams)]
        held = sides if against else np.ones((1, len(trained)), bool)
        team = held
        if partner:
            sides = sides[sides.sum(1) > 1]
            side, slot = np.nonzero(sides & trained)
            held, team = np.eye(len(trained), dtype=bool)[slot], sides[side]
            if not len(held):
                raise MarlError("there is no seat for a partner: no agent has a teammate")
        scored = player if replacement is None else replacement
        players = np.array([against or player, partner, player, scored], object)
        choice = np.select([held & trained, held, team], [3, 2, 1], 0)
        return cls([tuple(turn) for turn in players[choice]], held, held & trained, bool(against))

    @classmethod
    def seating(cls, batch: Batch, player: Source, seats: Array, other: Source) -> Self:
        """`player` holds `seats`, which are bool `[turn, slot]`, and `other` holds the rest."""
        turns = [tuple(player if own else other for own in turn) for turn in seats]
        return cls(turns, seats, scored=seats, contest=True)

    @property
    def has_random_player(self) -> bool:
        return any("random" in turn for turn in self.turns)

    def controller(self, factory: PlayerFactory, seed: int, turn: int = 0) -> Controller:
        """World 0 takes `turn`."""
        rng = np.random.default_rng([seed, 1])  # apart from the worlds' own draws
        taken = (turn + np.arange(factory.batch.worlds)) % len(self.turns)
        everyone = np.array(self.turns, object)[taken]
        controllers = []
        for seats in self.held[taken], ~self.held[taken]:
            for player in dict.fromkeys(everyone[seats]):
                controllers += factory.controllers(player, seats & (everyone == player), rng)
        return Controller(controllers)


def trained_seats(groups: Sequence[Group], player: Source) -> Array:
    """Bool `[slot]`: all but those that fixed players held while `player` was trained."""
    seats = [(group, agent) for group in groups for agent in group.agents]
    if not isinstance(player, SavedPolicy):
        return np.ones(len(seats), bool)
    return np.array([player.fixed.keys().isdisjoint({g.name, player.key(g, a)}) for g, a in seats])


def team_seats(batch: Batch, teams: Sequence[Sequence[str]] | None = None) -> Array:
    """Bool `[team, slot]`."""
    return np.array([[agent in team for agent in batch.agents] for team in teams or batch.teams])


def sides_of(batch: Batch) -> Array:
    """Bool `[side, slot]`: the teams or, where there is only one, the single agents."""
    return team_seats(batch, None if len(batch.teams) > 1 else [[agent] for agent in batch.agents])


def winners(returns: Array, stats: Mapping[str, Array], teams: Array) -> Array:
    """Bool `[episode, team]`: by the stat `won`, or else the one team with the highest return."""
    if "won" in stats:
        return np.asarray((stats["won"] > 0) @ teams.T)
    means = returns @ teams.T / teams.sum(1)
    top = means == means.max(1, keepdims=True)
    return np.asarray(top & (top.sum(1, keepdims=True) == 1))
