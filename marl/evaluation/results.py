"""What `play` returns: the episodes that were played, and the figures that sum them up."""

from dataclasses import dataclass
from math import isnan
from typing import Any

import numpy as np

from marl.evaluation.intervals import mean_interval, rate_interval
from marl.policies.lineup import Lineup, winners
from marl_envs.batch import Array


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
            "returns": {agent: float(np.nanmean(v)) for agent, v in self._returns().items()},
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
            "returns": {agent: mean_interval(v) for agent, v in self._returns().items()},
            "mean_return": mean_interval(self.own_returns),
        } | {name: rate_interval(float(v.mean()), games) for name, v in rates.items()}
        evidence = {"distinct_games": games} if rates else {}
        return self.means() | evidence | {"intervals": intervals}

    def report(self) -> dict[str, Any]:
        """What `marl eval --json` prints."""
        table = {
            agent: [None if isnan(value) else value for value in values.tolist()]
            for agent, values in self._returns().items()
        }
        return self.summary() | {"episode_returns": table}

    def _rates(self) -> dict[str, Array]:
        return {"win_rate": self.won, "loss_rate": self.lost} if self.lineup.contest else {}

    def _returns(self) -> dict[str, Array]:
        """By agent, for each episode; NaN where another player had the seat."""
        columns = np.where(self.held, self.returns, np.nan).T
        pairs = zip(self.agents, columns, self.held.T, strict=True)
        return {agent: column for agent, column, seated in pairs if seated.any()}
