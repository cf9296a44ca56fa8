"""Plays saved policies, the bot and random play against each other."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from math import isfinite, lcm
from typing import NamedTuple

import numpy as np

from marl._utils.runtime import torch_threads
from marl.adapters.batches import open_batch
from marl.evaluation.episodes import play
from marl.evaluation.loaded import LoadedRun
from marl.evaluation.scores import worlds_for
from marl.policies.factory import is_run
from marl.policies.lineup import Lineup, Source
from marl.policies.saved import SavedPolicy
from marl.studies.study import Scores, Side
from marl_envs.batch import Array, Batch

FINAL_SEED = 1 << 61  # far from the seeds of training, and of the evaluations that pick the best


def sides_of(batch: Batch) -> list[Side]:
    """Teams that are made of the same groups are one side, so a symmetric game has one."""
    group_of = {agent: group.name for group in batch.groups for agent in group.agents}
    alike: dict[str, list[int]] = {}
    for index, team in enumerate(batch.teams):
        name = " + ".join(dict.fromkeys(group_of[agent] for agent in team))
        alike.setdefault(name, []).append(index)
    return [
        Side(name=name, teams=teams, agents=[agent for t in teams for agent in batch.teams[t]])
        for name, teams in alike.items()
    ]


class Duel(NamedTuple):
    """How one player fared, as `[episode]`. Duels with one seed list the same deals in order."""

    team: Array  # the one that it held
    returns: Array  # the mean over that team's agents
    won: Array
    rival_won: Array
    fingerprints: Array  # equal where one game was played again
    stats: dict[str, float]  # means over its agents and the episodes

    @property
    def score(self) -> float:
        """The win rate where the environment says who won, and else the return."""
        return float((self.won if "won" in self.stats else self.returns).mean())


class Arena:
    def __init__(self, loaded: LoadedRun, batch: Batch, episodes: int) -> None:
        self.batch, self.episodes, self.limit = batch, episodes, loaded.limit
        self.player_factory, self.sides = loaded.player_factory(batch), sides_of(batch)

    def enter(self, loaded: LoadedRun) -> SavedPolicy:
        """Another run's policy, with its own copies of the runs that play its fixed groups."""
        for name in filter(is_run, loaded.snapshot.fixed.values()):
            self.player_factory.snapshots[name] = loaded.player_factory(self.batch).snapshot(name)
        return loaded.snapshot

    def duel(self, source: Source, rival: Source, teams: Sequence[int], seed: int) -> Duel:
        """`source` holds one of `teams` in each world, in turn, and `rival` holds the rest."""
        lineup = Lineup.of(self.batch, source, rival, teams=teams)
        p = play(self.player_factory, lineup, self.episodes, seed, self.limit, distinct=True)
        return Duel(p.team, p.own_returns, p.won, p.lost, p.fingerprints, p.means()["stats"])

    def trained_sides(self, source: Source) -> Iterable[Side]:
        fixed = source.fixed if isinstance(source, SavedPolicy) else {}
        trained = {
            a for group in self.batch.groups if group.name not in fixed for a in group.agents
        }
        return (side for side in self.sides if trained.intersection(side.agents))

    def final_scores(self, source: Source, reference: str | None, seed: int = 0) -> Scores:
        """Among its own kind and, on a competitive task, side by side against `reference`."""
        seed += FINAL_SEED
        lineup = Lineup.of(self.batch, source)
        own = play(self.player_factory, lineup, self.episodes, seed, self.limit).means()
        scores = {"score": own["mean_return"], "mean_return": own["mean_return"]}
        scores |= {f"return/{agent}": value for agent, value in own["returns"].items()}
        scores |= {f"stats/{name}": value for name, value in own["stats"].items()}
        if reference:
            duels = {
                side.name: self.duel(source, reference, side.teams, seed)
                for side in self.trained_sides(source)
            }
            scores["score"] = np.mean([duel.score for duel in duels.values()])
            for side, duel in duels.items():
                found = {"return": duel.returns.mean(), "win_rate": duel.won.mean()}
                found |= {f"stats/{name}": value for name, value in duel.stats.items()}
                scores[f"versus/{side}/score"] = duel.score
                scores |= {f"versus/{side}/{name}": value for name, value in found.items()}
        return {name: float(value) for name, value in scores.items() if isfinite(value)}


@contextmanager
def open_arena(loaded: LoadedRun, episodes: int) -> Iterator[Arena]:
    """`loaded`'s environment, in enough worlds to give every team its turn equally."""
    with open_batch(loaded.env_spec, 1) as one:
        turns = lcm(len(one.teams), *(len(side.teams) for side in sides_of(one)))
    worlds = worlds_for(one, episodes, turns)
    with open_batch(loaded.env_spec, worlds) as batch, torch_threads(1):
        yield Arena(loaded, batch, episodes)
