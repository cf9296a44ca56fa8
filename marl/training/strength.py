"""The progress of self-play, which the returns that a policy earns against itself cannot show."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import log, sqrt

import numpy as np

from marl._utils.errors import MarlError
from marl.evaluation.episodes import Episodes
from marl.evaluation.intervals import Z
from marl.policies.lineup import winners
from marl.policies.saved import SavedPolicy
from marl.storage.folder import Row
from marl.training.evaluator import Evaluator

ELO = 400 / log(10)  # rating points for one unit of log-odds


@dataclass
class Strength:
    columns: Row  # for the metrics
    rating: float
    margin: float  # of the rating's 95% interval


def measure(evaluator: Evaluator, snapshot: SavedPolicy, past: Sequence[SavedPolicy]) -> Strength:
    """Against random play, the bot, and `past` snapshots, whose ratings stand. The first has 0."""
    columns: Row = {}
    bot = {"bot": "scripted"} if evaluator.factory.batch.has_bot else {}
    for name, player in ({"random": "random"} | bot).items():
        result = evaluator.match(snapshot, player).means()
        columns[f"win_rate_against/{name}"] = result["win_rate"]
        columns[f"return_against/{name}"] = result["mean_return"]
    ratings, weights = [], []
    for other in past:
        with suppress(MarlError):  # it was trained for other agents, at an earlier stage
            played = evaluator.match(snapshot, other)
            games = played.summary()["distinct_games"]
            # Half a game each way keeps the rating of a clean sweep finite.
            score = (expected_score(played) * games + 0.5) / (games + 1)
            ratings.append(other.rank[0] + ELO * log(score / (1 - score)))
            weights.append(games * score * (1 - score))  # the information in that match
    rating = float(np.average(ratings, weights=weights)) if ratings else 0.0
    margin = Z * ELO / sqrt(sum(weights)) if ratings else 0.0
    return Strength(columns | {"rating": rating}, rating, margin)


def expected_score(played: Episodes) -> float:
    """From 0 to 1: the win rate, where two players win or lose a game.

    Where roles or stakes differ, winning says little. So each team's results are compared between
    the two players, in units of their deviation, and the teams are averaged.
    """
    teams, scores = played.teams, []
    outcomes = played.returns @ teams.T
    if "won" in played.stats:
        outcomes = winners(played.returns, played.stats, teams).astype(float)
    for team in np.unique(played.team):
        ours, theirs = outcomes[played.team == team, team], outcomes[played.team != team, team]
        if len(theirs):
            lead = ours.mean() - theirs.mean()
            deviation = sqrt((ours.var() + theirs.var()) / 2 + lead**2 / 4)
            scores.append(0.5 + lead / deviation / 4 if lead else 0.5)
    return float(np.mean(scores)) if scores else 0.5
