"""Ratings from a round robin of runs, the bot and random play."""

from collections.abc import Mapping, Sequence
from itertools import permutations
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from marl._utils.errors import MarlError
from marl.evaluation.arena import Arena, caveats, incomplete
from marl.evaluation.intervals import Z
from marl.evaluation.loaded import LoadedRun
from marl.evaluation.scores import check_episodes
from marl.policies.lineup import Lineup, Source
from marl.policies.saved import PLAIN
from marl_envs.batch import Array

ELO = 400 / np.log(10)  # points for one unit of log odds
MOST_RUNS = 64
COLUMNS = 10  # of win rates, that fit across a terminal


def rate(
    runs: Sequence[str | PathLike[str]],
    episodes: int = 100,
    seed: int = 0,
    greedy: bool | None = None,
    **opening: Any,
) -> dict[str, Any]:
    """What `marl eval --ratings --json` prints. `opening` are arguments of `LoadedRun.open`.

    Each player holds one team against each other player for `episodes`, with seats rotated.
    """
    check_episodes(episodes, seed)
    entrants = _open_all(runs, opening)
    for loaded in entrants.values():
        loaded.snapshot.play_greedily(greedy)
        loaded.changes()
    first = next(iter(entrants.values()))
    first.meet(list(entrants))
    with Arena(first.env_spec, first.limit, episodes) as arena:
        if (teams := len(arena.batch.teams)) < 2:
            raise MarlError("ratings need two teams, and this environment has one")
        if episodes < teams:
            raise MarlError(f"episodes={episodes} cannot give each of {teams} teams its turn")
        players: dict[str, Source] = {"random": "random"}
        players |= {"scripted": "scripted"} if arena.batch.has_bot else {}
        players |= {name: arena.enter(loaded) for name, loaded in entrants.items()}
        names, matches = list(players), {}
        for a, b in permutations(names, 2):
            lineup = Lineup.of(arena.batch, players[a], players[b], teams=range(teams))
            matches[a, b] = arena.play(lineup, seed, distinct=True)

    # A predator always earns more than its prey, whoever plays them. So where the sides differ
    # and the environment names no winner, two players are compared in the same seat and deal.
    paired = len(arena.sides) > 1 and not any("won" in match.stats for match in matches.values())
    counts, win_rates, distinct = np.zeros((len(names), len(names), 3)), {}, {}
    for (a, b), match in matches.items():
        other = matches[b, a] if paired else match
        lead = match.own_returns - other.own_returns if paired else 1 * match.won - match.lost
        games = np.unique([match.team, match.fingerprints, other.fingerprints], axis=1)
        # A game that was played again is no new evidence.
        weights = np.bincount(games[0])[match.team] / np.bincount(match.team)[match.team]
        counts[names.index(a), names.index(b)] = [lead > 0, lead == 0, lead < 0] @ weights
        win_rates[a, b], distinct[a, b] = float(np.mean(lead > 0)), games.shape[1]
    fitted = fit(counts / 2) if paired else fit(counts, teams)  # a paired deal was counted twice
    rows = sorted(zip(names, np.transpose(fitted).tolist(), strict=True), key=lambda r: -r[1][0])
    ratings = {name: dict(zip(("rating", "low", "high"), row, strict=True)) for name, row in rows}
    return {
        "episodes": episodes,
        "teams": teams,
        "paired": paired,
        **{"cut_episodes": 0, "horizon": None, "failed_episodes": 0},
        **incomplete([match.means() for match in matches.values()]),
        "ratings": ratings,
        "win_rates": {a: {b: win_rates[a, b] for b in ratings if b != a} for a in ratings},
        "distinct_games": {a: {b: distinct[a, b] for b in ratings if b != a} for a in ratings},
    }


def fit(counts: Array, teams: int = 2) -> tuple[Array, Array, Array]:
    """Ratings on the Elo scale, with player 0 at 0, and the two ends of their 95% intervals.

    `counts` is the wins, draws and losses `[player, opponent, 3]` of a player that held one of
    `teams` while the opponent held the rest. `docs/studies.md` gives the model.
    """
    wins, draws, losses = np.moveaxis(counts, -1, 0)
    draws = draws + (1 - np.eye(len(counts))) / 2
    points, games, strengths = wins + draws / teams, wins + draws + losses, np.zeros(len(counts))
    for _ in range(200):  # Newton's method; the likelihood is concave
        expected = expit(strengths[:, None] - strengths - np.log(teams - 1))
        surplus, weights = points - games * expected, games * expected * (1 - expected)
        weights = weights + weights.T
        information = (np.diag(weights.sum(1)) - weights)[1:, 1:]
        step = np.linalg.solve(information, (surplus - surplus.T).sum(1)[1:])
        strengths[1:] += step / max(np.abs(step).max(), 1)
        if np.abs(step).max() < 1e-8:
            break
    reach = Z * np.sqrt([0, *np.linalg.inv(information).diagonal()])
    return strengths * ELO, (strengths - reach) * ELO, (strengths + reach) * ELO


def describe_ratings(result: Mapping[str, Any]) -> str:
    """The result of `rate` as two tables: the ratings, and the win rates."""
    names = list(result["ratings"])
    lines = [f"{'':3}{'Rating':>6}{'95% interval':>17}  Player"]
    for number, (name, row) in enumerate(result["ratings"].items(), 1):
        span = "fixed" if name == "random" else f"{round(row['low'])} to {round(row['high'])}"
        lines.append(f"{number:<3}{round(row['rating']):6}{span:>17}  {name}")
    for start in range(0, len(names), COLUMNS):
        opponents = names[start : start + COLUMNS]
        lines += ["", "   " + "".join(f"{f'v {start + n + 1}':>7}" for n in range(len(opponents)))]
        for number, name in enumerate(names, 1):
            rates = result["win_rates"][name]
            cells = (
                f"{rates[other]:7.1%}" if other in rates else f"{'-':>7}" for other in opponents
            )
            lines.append(f"{number:<3}{''.join(cells)}")
    if result["paired"]:
        meaning = "starts from which the row earned more than the column did as the same agent"
    else:
        meaning = (
            "games won by the row as one team, with the column as the rest; "
            f"an even share is {1 / result['teams']:.0%}"
        )
    lines += ["", f"Each cell is the fraction of {result['episodes']:,} {meaning}."]
    lines += [
        f"{name} against {opponent}: only {games} games were distinct, and only those count."
        for name, opponents in result["distinct_games"].items()
        for opponent, games in opponents.items()
        if games < result["episodes"]
    ]
    return "\n".join(lines + caveats({"the table": [result]}))


def _open_all(runs: Sequence[str | PathLike[str]], opening: dict[str, Any]) -> dict[str, LoadedRun]:
    if not 1 <= len(runs) <= MOST_RUNS:
        raise MarlError(f"ratings take from 1 to {MOST_RUNS} runs, not {len(runs):,}")
    found: dict[str, LoadedRun] = {}
    for run in [fspath(run) for run in runs]:
        if any(Path(run).resolve() == Path(other).resolve() for other in found):
            raise MarlError(f"{run} is given twice")
        found[f"./{run}" if run in PLAIN else run] = LoadedRun.open(run, **opening)
    if len(envs := {loaded.env_spec.name for loaded in found.values()}) > 1:
        raise MarlError(f"the runs play {' and '.join(sorted(envs))}: choose one with --env")
    return found
