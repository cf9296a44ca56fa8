"""Plays saved policies, the bot and random play against each other."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import isfinite, lcm
from typing import Any

import numpy as np
from pydantic import BaseModel

from marl._utils.runtime import torch_threads
from marl.adapters.batches import open_batch
from marl.adapters.spec import EnvSpec
from marl.evaluation.episodes import play, seed_for
from marl.evaluation.loaded import LoadedRun
from marl.evaluation.results import Episodes
from marl.evaluation.scores import worlds_for
from marl.policies.factory import PlayerFactory, is_run
from marl.policies.lineup import Lineup, Source, trained_seats
from marl.policies.saved import SavedPolicy
from marl_envs.batch import Batch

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


class Arena:
    def __init__(self, batch: Batch, limit: int | None, episodes: int) -> None:
        self.batch, self.limit, self.episodes = batch, limit, episodes
        self.factory, self.sides = PlayerFactory(batch), sides_of(batch)

    def enter(self, loaded: LoadedRun) -> SavedPolicy:
        """A run's policy, with its own copies of the runs that play its fixed groups."""
        for name in filter(is_run, loaded.snapshot.fixed.values()):
            self.factory.snapshots[name] = loaded.player_factory(self.batch).snapshot(name)
        return loaded.snapshot

    def play(self, player: Source, seed: int, distinct: bool = False, **others: Any) -> Episodes:
        """`others` are the further arguments of `Lineup.of`."""
        lineup = Lineup.of(self.batch, player, **others)
        return play(self.factory, lineup, self.episodes, seed, self.limit, distinct=distinct)

    def final_scores(self, player: Source, reference: str | None, seed: int = 0) -> Scores:
        """Among its own kind and, on a competitive task, side by side against `reference`."""
        seed, trained = seed_for("final", seed), trained_seats(self.batch.groups, player)
        results = [own := self.play(player, seed).means()]
        scores = {"score": own["mean_return"], "mean_return": own["mean_return"]}
        scores |= {f"return/{agent}": value for agent, value in own["returns"].items()}
        scores |= {f"stats/{name}": value for name, value in own["stats"].items()}
        side_scores = []
        for side in self.sides if reference else ():
            if any(trained[self.batch.agents.index(agent)] for agent in side.agents):
                result = self.play(player, seed, against=reference, teams=side.teams).means()
                found = {"score": score_of(result), "return": result["mean_return"]}
                found["win_rate"] = result["win_rate"]
                found |= {f"stats/{name}": value for name, value in result["stats"].items()}
                scores |= {f"versus/{side.name}/{name}": value for name, value in found.items()}
                side_scores.append(found["score"])
                results.append(result)
        if side_scores:
            scores["score"] = np.mean(side_scores)
        return {name: float(x) for name, x in scores.items() if isfinite(x)} | mishaps(results)


def score_of(result: dict[str, Any]) -> float:
    """The win rate in a contest where the environment says who won, and else the return."""
    by_wins = "win_rate" in result and "won" in result["stats"]
    return float(result["win_rate" if by_wins else "mean_return"])


def mishaps(results: Sequence[dict[str, Any]]) -> Scores:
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


@contextmanager
def open_arena(
    env_spec: EnvSpec, limit: int | None, episodes: int, turns: int = 1
) -> Iterator[Arena]:
    """In enough worlds to give every team, and each of `turns`, its turn equally."""
    with open_batch(env_spec, 1) as one:
        turns = lcm(turns, len(one.teams), *(len(side.teams) for side in sides_of(one)))
        worlds = worlds_for(one, episodes, turns)
    with open_batch(env_spec, worlds) as batch, torch_threads(1):
        yield Arena(batch, limit, episodes)
