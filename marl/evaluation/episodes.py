"""Plays whole episodes for any score, and sums them up."""

import time
import zlib
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from marl._utils.errors import MarlError
from marl.evaluation.intervals import mean_interval, rate_interval
from marl.policies.controller import Moves
from marl.policies.factory import PlayerFactory
from marl.policies.lineup import Lineup, team_seats, winners
from marl_envs.batch import Array, Batch, Step


def seed_for(purpose: str, seed: int) -> int:
    """A seed whose episodes are not those of any other purpose. Every simulator takes 31 bits."""
    return int(np.random.default_rng([zlib.crc32(purpose.encode()), seed]).integers(2**31))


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
    """Arrays are `[episode, ...]`, in the order of the worlds, so one seed lists the same deals.

    An episode that crashed may have been going badly, so it cannot be left out. It counts as the
    worse of what it had earned and the worst finished episode, and as not won.
    """

    lineup: Lineup
    agents: list[str]
    teams: Array  # bool [team, slot]
    limit: int | None  # on an episode's steps
    steps: int  # in all, with those of episodes that were not counted
    stats: dict[str, Array]  # [episode, slot]; NaN where not reported
    worlds: Array  # where each was played
    returns: Array  # [episode, slot]
    lengths: Array  # in steps
    cut: Array  # bool: it reached the limit
    failed: Array  # bool: it crashed
    fingerprints: Array  # equal where one game was played again

    def __post_init__(self) -> None:
        self.turn = self.worlds % len(self.lineup.turns)
        self.held, self.scored = self.lineup.held[self.turn], self.lineup.scored[self.turn]
        self.team = (self.held @ self.teams.T).argmax(1)  # the one that the player held
        worst = self.returns.min(0, where=~self.failed[:, None], initial=np.inf)
        self.returns[self.failed] = np.minimum(self.returns[self.failed], worst)
        self.own_returns: Array = self.returns.mean(1, where=self.scored)
        top = winners(self.returns, self.stats, self.teams) & ~self.failed[:, None]
        self.won: Array = top[np.arange(len(top)), self.team]
        self.lost: Array = top.any(1) & ~self.won

    def means(self) -> dict[str, Any]:
        found = {
            "episodes": len(self.worlds),
            "returns": {agent: float(np.nanmean(v)) for agent, v in self.by_agent().items()},
            "mean_return": float(self.returns[self.scored].mean()),
            "stats": {
                name: float(values[counted].mean())
                for name, values in self.stats.items()
                if (counted := self.scored & np.isfinite(values)).any()
            },
            "episode_steps": float(self.lengths.mean()),
            "horizon": self.limit if self.cut.any() else None,
            "cut_episodes": int(self.cut.sum()),
            "failed_episodes": int(self.failed.sum()),
        }
        if self.failed.any() and not self.failed.all():
            found["finished_return"] = float(self.own_returns[~self.failed].mean())
        return found | {name: float(values.mean()) for name, values in self._rates().items()}

    def summary(self) -> dict[str, Any]:
        """The means, with their intervals."""
        rates, games = self._rates(), len(set(zip(self.turn, self.fingerprints, strict=True)))
        intervals = {
            "returns": {agent: mean_interval(v) for agent, v in self.by_agent().items()},
            "mean_return": mean_interval(self.own_returns),
        } | {name: rate_interval(float(v.mean()), games) for name, v in rates.items()}
        evidence = {"distinct_games": games} if rates else {}
        return self.means() | evidence | {"intervals": intervals}

    def _rates(self) -> dict[str, Array]:
        return {"win_rate": self.won, "loss_rate": self.lost} if self.lineup.contest else {}

    def by_agent(self) -> dict[str, Array]:
        """The return of each episode; NaN where another player had the seat."""
        columns = np.where(self.held, self.returns, np.nan).T
        pairs = zip(self.agents, columns, self.held.T, strict=True)
        return {agent: column for agent, column, seated in pairs if seated.any()}


def play(
    factory: PlayerFactory,
    lineup: Lineup,
    episodes: int,
    seed: int,
    limit: int | None,
    allowance: int | None = None,
    distinct: bool = False,
    seconds: float | None = None,
) -> Episodes:
    """Each world plays a fixed number, so that short episodes are not counted more often.

    After `allowance` steps or `seconds`, the episodes under way are the last. With `distinct`, a
    game that is played again, as greedy players do unless the deal differs, is evidence only once.
    """
    batch, controller = factory.batch, lineup.controller(factory, seed)
    left = np.bincount(np.arange(episodes) % batch.worlds, minlength=batch.worlds)
    running, fingerprints = EpisodeStats(batch, limit), Fingerprints(batch)
    distinct = distinct and lineup.contest and not lineup.has_random_player
    deadline = time.perf_counter() + (inf if seconds is None else seconds)
    rows, acted = list[dict[str, Any]](), np.zeros_like(running.returns, bool)
    step, steps = running.add(batch.reset(seed)), 0
    while left.any():
        moves, begun = controller(step), ~step.done
        acted = (acted & ~step.first[:, None]) | step.acting
        if distinct:
            fingerprints.add(step, moves)
        step, steps = running.add(batch.step(moves.real)), steps + batch.worlds
        if steps > (allowance or inf) or time.perf_counter() > deadline:
            left = left.clip(max=1)
        # A world that fails as it is reset has lost no episode.
        for world in np.flatnonzero(step.done & begun & (left > 0)):
            left[world] -= 1
            stats = {name: values[world].copy() for name, values in running.stats.items()}
            scored = lineup.scored[world % len(lineup.turns)]
            took_part = acted[world] | (running.returns[world] != 0) | step.failed[world]
            if "won" in stats and not (took_part | np.isfinite(stats["won"]))[scored].any():
                continue  # this game left the player's seat empty
            rows.append(
                {
                    "worlds": world,
                    "returns": running.returns[world].copy(),
                    "stats": stats,
                    "lengths": running.lengths[world],
                    "cut": running.cut[world],
                    "failed": step.failed[world],
                    "fingerprints": fingerprints.values[world] if distinct else len(rows),
                }
            )
    if not rows:
        raise MarlError(f"the player's seat was empty in all {episodes} episodes: play more")
    rows.sort(key=lambda row: row["worlds"])
    reports, unreported = [row.pop("stats") for row in rows], np.full(len(batch.agents), np.nan)
    stats = {name: np.array([r.get(name, unreported) for r in reports]) for name in running.stats}
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return Episodes(lineup, batch.agents, team_seats(batch), limit, steps, stats, **columns)
