"""Scores lineups of runs, bots and random play in one environment."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from math import isfinite
from typing import Any

import numpy as np
from pydantic import BaseModel

from marl._utils.runtime import torch_threads
from marl.adapters.batches import open_batch
from marl.adapters.spec import EnvSpec
from marl.evaluation.episodes import Episodes, play, seed_for
from marl.evaluation.loaded import LoadedRun
from marl.policies.factory import PlayerFactory, is_run
from marl.policies.lineup import Lineup, Source, trained_seats
from marl.policies.saved import SavedPolicy
from marl.storage.folder import Folder
from marl_envs.batch import Batch

MOST_WORLDS, MOST_SEPARATE_WORLDS = 512, 4  # the latter where each is stepped by itself
Scores = dict[str, float]


class Side(BaseModel):
    """Teams that play the same role."""

    name: str
    teams: list[int]
    agents: list[str]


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


def worlds_for(batch: Batch, episodes: int, turns: int) -> int:
    """Enough worlds like `batch`'s to play quickly, and the same number for each of `turns`."""
    most = MOST_WORLDS if batch.vectorized else MOST_SEPARATE_WORLDS
    return min(episodes, max(min(episodes, most) // turns, 1) * turns)


class Arena(ExitStack):
    """Its `batch` is one world, to seat players at. Each lineup plays in as many as suit it."""

    def __init__(
        self, env_spec: EnvSpec, limit: int | None, episodes: int, folder: Folder | None = None
    ) -> None:
        super().__init__()
        self.limit, self.episodes = limit, episodes
        self._open = cache(lambda worlds: self.enter_context(open_batch(env_spec, worlds)))
        self.batch: Batch = self._open(1)
        self.factory, self.sides = PlayerFactory(self.batch, folder), sides_of(self.batch)
        self.enter_context(torch_threads(1))

    def enter(self, loaded: LoadedRun) -> SavedPolicy:
        """A run's policy, with its own copies of the runs that play its fixed groups."""
        for name in filter(is_run, loaded.snapshot.fixed.values()):
            self.factory.snapshots[name] = PlayerFactory(self.batch, loaded.folder).snapshot(name)
        return loaded.snapshot

    def play(self, lineup: Lineup, seed: int, **options: Any) -> Episodes:
        batch = self._open(worlds_for(self.batch, self.episodes, len(lineup.turns)))
        return play(self.factory.at(batch), lineup, self.episodes, seed, self.limit, **options)

    def final_scores(self, player: Source, opponent: str | None, seed: int = 0) -> Scores:
        """Among its own kind and, with an `opponent`, as each side that it was trained for."""
        batch, seed = self.batch, seed_for("final", seed)
        trained = set(np.compress(trained_seats(batch.groups, player), batch.agents))
        own = self.play(Lineup.of(batch, player), seed).means()
        versus = {
            side.name: self.play(Lineup.of(batch, player, opponent, teams=side.teams), seed).means()
            for side in self.sides
            if opponent and trained & set(side.agents)
        }
        scores = {"score": np.mean([score_of(result) for result in versus.values() or [own]])}
        scores |= {"mean_return": own["mean_return"]} | _under("return", own["returns"])
        scores |= _under("stats", own["stats"])
        for side, result in versus.items():
            found = {"score": score_of(result), "return": result["mean_return"]}
            found |= {"win_rate": result["win_rate"]} | _under("stats", result["stats"])
            scores |= _under(f"versus/{side}", found)
        finite = {name: float(value) for name, value in scores.items() if isfinite(value)}
        return finite | incomplete([own, *versus.values()])


def _under(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}/{name}": value for name, value in values.items()}


def score_of(result: dict[str, Any]) -> float:
    """The win rate in a contest where the environment says who won, and else the return."""
    by_wins = "win_rate" in result and "won" in result["stats"]
    return float(result["win_rate" if by_wins else "mean_return"])


def incomplete(results: Sequence[dict[str, Any]]) -> Scores:
    """How many episodes were cut, at which step, and how many failed. Zeros are left out."""
    found = {key: sum(r[key] for r in results) for key in ("cut_episodes", "failed_episodes")}
    found["horizon"] = max(result["horizon"] or 0 for result in results)
    return {key: value for key, value in found.items() if value}


def caveats(results: Mapping[str, Sequence[Mapping[str, Any]]]) -> list[str]:
    """A sentence wherever episodes were cut or failed, from the results of each thing scored."""
    cut: dict[float, list[str]] = {}
    failed = []
    for name, found in results.items():
        if horizon := max((result.get("horizon") or 0 for result in found), default=0):
            cut.setdefault(horizon, []).append(name)
        if count := sum(result.get("failed_episodes", 0) for result in found):
            failed.append(f"{count:,.0f} for {name}")
    lines = [f"Episodes were cut at {n:,.0f} steps for {', '.join(who)}." for n, who in cut.items()]
    if failed:
        lines.append(f"Episodes failed, and count as the worst: {', '.join(failed)}.")
    return lines
