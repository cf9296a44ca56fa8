"""Keeps the books of the episodes under way, and plays whole ones for evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from marl.learners.lineup import Lineup
from marl_envs.batch import Array, Batch, Step


class Tally:
    """Returns, lengths and stats by world. A finished world's stay until its next step."""

    def __init__(self, batch: Batch, limit: int | None) -> None:
        self.limit = limit
        self.returns = np.zeros((batch.worlds, len(batch.agents)))
        self.lengths = np.zeros(batch.worlds, np.int64)
        self.stats: dict[str, Array] = {}

    def add(self, step: Step) -> Step:
        """Counts a step, and cuts the episodes that have reached the limit."""
        self.lengths += 1
        if step.first.any():
            self.returns[step.first] = self.lengths[step.first] = 0
            for values in self.stats.values():
                values[step.first] = np.nan
        self.returns += step.rewards
        if (ended := step.terminated | step.truncated).any():
            for name, values in step.stats.items():
                if name not in self.stats:
                    self.stats[name] = np.full_like(self.returns, np.nan)
                np.copyto(self.stats[name], values, where=ended)
        if self.limit and (over := self.lengths >= self.limit).any():
            step.cut(over)
        return step

    def state(self) -> dict[str, Any]:
        return {"returns": self.returns, "lengths": self.lengths, "stats": self.stats}

    def restore(self, state: dict[str, Any]) -> None:
        self.returns, self.lengths, self.stats = state["returns"], state["lengths"], state["stats"]


@dataclass
class Episodes:
    worlds: Array  # [episode]: where each was played
    returns: Array  # [episode, slot]
    stats: dict[str, Array]  # [episode, slot]; NaN where not reported

    def winners(self, teams: Array) -> Array:
        """Bool `[episode, team]` from `[team, slot]`: by `won`, else the one highest return."""
        if "won" in self.stats:
            return np.asarray((self.stats["won"] > 0) @ teams.T)
        means = self.returns @ teams.T / teams.sum(1)
        top = means == means.max(1, keepdims=True)
        return np.asarray(top & (top.sum(1, keepdims=True) == 1))


def team_seats(batch: Batch, teams: Sequence[Sequence[str]] | None = None) -> Array:
    """Bool `[team, slot]`."""
    return np.array([[agent in team for agent in batch.agents] for team in teams or batch.teams])


def play(batch: Batch, lineup: Lineup, episodes: int, seed: int, limit: int | None) -> Episodes:
    """Each world plays a fixed share, so that short episodes are not counted more often."""
    owed = np.bincount(np.arange(episodes) % batch.worlds, minlength=batch.worlds)
    tally = Tally(batch, limit)
    found = Episodes(np.zeros(episodes, np.int64), np.zeros((episodes, len(batch.agents))), {})
    step, count = tally.add(batch.reset(seed)), 0
    while count < episodes:
        step = tally.add(batch.step(lineup(step).real))
        if len(worlds := np.flatnonzero(step.done & (owed > 0))):
            rows = slice(count, count := count + len(worlds))
            owed[worlds] -= 1
            found.worlds[rows], found.returns[rows] = worlds, tally.returns[worlds]
            for name, values in tally.stats.items():
                found.stats.setdefault(name, np.full_like(found.returns, np.nan))[rows] = values[
                    worlds
                ]
    return found
