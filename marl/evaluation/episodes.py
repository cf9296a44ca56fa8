"""Keeps the books of the episodes under way, and plays whole ones for evaluation."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from marl.policies.controller import Controller, Moves
from marl_envs.batch import Array, Batch, Step


class EpisodeStats:
    """Returns, lengths and stats by world. A finished world's stay until its next step."""

    def __init__(self, batch: Batch, limit: int | None) -> None:
        self.limit = limit
        self.returns = np.zeros((batch.worlds, len(batch.agents)))
        self.lengths = np.zeros(batch.worlds, np.int64)
        self.stats: dict[str, Array] = {}
        self.cut = np.zeros(batch.worlds, bool)  # by the limit, on the latest step

    def add(self, step: Step) -> Step:
        """Counts a step, and cuts the episodes that have reached the limit."""
        self.lengths += step.acting.any(1) | step.done  # a world may wait while others reset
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
        if self.limit:
            self.cut = (self.lengths >= self.limit) & ~step.done
            if self.cut.any():
                step.cut(self.cut)
        return step

    def state_dict(self) -> dict[str, Any]:
        return {"returns": self.returns, "lengths": self.lengths, "stats": self.stats}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.returns, self.lengths, self.stats = state["returns"], state["lengths"], state["stats"]


class Fingerprints:
    """A hash of each world's episode so far: its first observations, its moves and its rewards."""

    def __init__(self, batch: Batch) -> None:
        self.groups, self.values = batch.groups, np.zeros(batch.worlds, np.int64)

    def add(self, step: Step, moves: Moves) -> None:
        for world in np.flatnonzero(step.first):
            seen = b"".join(part[world].tobytes() for part in step.observations.values())
            self.values[world] = zlib.crc32(seen)
        parts = [step.rewards]
        for group in self.groups:
            made = moves.unit[group.name] * step.acting[:, group.slots, None]
            parts.append(made.reshape(len(made), -1))
        # Rounding hides the last bits, in which a network's outputs differ from row to row.
        for column in np.rint(np.concatenate(parts, axis=1) * 1000).astype(np.int64).T:
            self.values = self.values * 1_000_003 + column


@dataclass
class Episodes:
    worlds: Array  # [episode]: where each was played
    returns: Array  # [episode, slot]
    stats: dict[str, Array]  # [episode, slot]; NaN where not reported
    cut: int  # how many reached the limit on their steps
    steps: int  # in all, with those of episodes that were not counted
    fingerprints: Array  # [episode]: equal where one game was played again; all 0 unless asked for

    def mean_stats(self, seats: Array) -> dict[str, float]:
        """Over the agents in `seats`, bool `[episode, slot]`, that reported each."""
        return {
            name: float(values[counted].mean())
            for name, values in self.stats.items()
            if (counted := seats & np.isfinite(values)).any()
        }

    def outcomes(self, teams: Array, held: Array) -> tuple[Array, Array]:
        """Whether the team `held[episode]` won, and whether any other did."""
        winners = self.winners(teams)
        won = winners[np.arange(len(held)), held]
        return won, winners.sum(1) > won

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


def play(
    batch: Batch,
    controller: Controller,
    episodes: int,
    seed: int,
    limit: int | None,
    allowance: int | None = None,
    identify: bool = False,
) -> Episodes:
    """Each world plays a fixed share, so that short episodes are not counted more often.

    After `allowance` steps, the episodes under way are the last. `identify` takes fingerprints.
    """
    owed = np.bincount(np.arange(episodes) % batch.worlds, minlength=batch.worlds)
    episode_stats = EpisodeStats(batch, limit)
    fingerprints = Fingerprints(batch)
    worlds, returns, stats, games, cut = [], [], [], [], 0
    step, steps = episode_stats.add(batch.reset(seed)), 0
    while owed.any():
        moves = controller(step)
        if identify:
            fingerprints.add(step, moves)
        step, steps = episode_stats.add(batch.step(moves.real)), steps + batch.worlds
        if allowance and steps > allowance:
            owed = owed.clip(max=1)
        if len(ended := np.flatnonzero(step.done & ~step.failed & (owed > 0))):
            owed[ended] -= 1
            cut += int(episode_stats.cut[ended].sum())
            worlds.append(ended)
            games.append(fingerprints.values[ended])
            returns.append(episode_stats.returns[ended])
            stats.append({name: values[ended] for name, values in episode_stats.stats.items()})
    reported = {
        name: np.concatenate([s.get(name, r * np.nan) for s, r in zip(stats, returns, strict=True)])
        for name in episode_stats.stats
    }
    where, earned, played = np.concatenate(worlds), np.concatenate(returns), np.concatenate(games)
    return Episodes(where, earned, reported, cut, steps, played)
