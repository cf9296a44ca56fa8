"""Ratings from a round robin of runs, the bot and random play."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations, permutations
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from marl._utils.errors import MarlError
from marl.evaluation.arena import caveats, mishaps, open_arena
from marl.evaluation.intervals import Z
from marl.evaluation.loaded import LoadedRun
from marl.evaluation.results import Episodes
from marl.evaluation.scores import check_episodes
from marl.policies.lineup import Source
from marl.policies.saved import PLAIN
from marl_envs.batch import Array

ELO = 400 / np.log(10)  # points for one unit of log odds
MOST_RUNS = 64
COLUMNS = 10  # of win rates, that fit across a terminal
WIN, DRAW, LOSS = range(3)


def rate(
    runs: Sequence[str | PathLike[str]],
    episodes: int = 100,
    seed: int = 0,
    which: str = "best",
    env: str | Callable[..., Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
    greedy: bool | None = None,
) -> dict[str, Any]:
    """Each player holds one team against each other player for `episodes`, with seats rotated.

    Gives `ratings[player]` with `rating`, `low` and `high`, best first; `win_rates[player][rival]`;
    `distinct_games[player][rival]`; `episodes`; `teams`; `paired`, which says that deals were
    compared and not games; and `cut_episodes`, `horizon` and `failed_episodes`.
    """
    check_episodes(episodes, seed)
    entrants = _open_all(runs, which, env, env_args)
    for loaded in entrants.values():
        loaded.snapshot.play_greedily(greedy)
        loaded.changes()
    first = next(iter(entrants.values()))
    with open_arena(first.env_spec, first.limit, episodes) as arena:
        teams = range(len(arena.batch.teams))
        if len(teams) < 2:
            raise MarlError("ratings need two teams, and this environment has one")
        if episodes < len(teams):
            raise MarlError(f"episodes={episodes} cannot give each of {len(teams)} teams its turn")
        players: dict[str, Source] = {"random": "random"}
        players |= {"scripted": "scripted"} if arena.batch.has_bot else {}
        players |= {name: arena.enter(loaded) for name, loaded in entrants.items()}
        names, sources = list(players), list(players.values())
        duels = {
            (a, b): arena.play(sources[a], seed, distinct=True, against=sources[b], teams=teams)
            for a, b in permutations(range(len(names)), 2)
        }
    # A predator always earns more than its prey, whoever plays them. So where the sides differ
    # and the environment names no winner, two players are compared in the same seat and deal.
    paired = len(arena.sides) > 1 and not any("won" in duel.stats for duel in duels.values())
    counts, distinct = _count(duels, len(names), len(teams), paired)
    # A game that was played again is no new evidence.
    evidence = (counts * (distinct / counts.sum(-1).clip(1))[..., None]).sum(2)
    ratings, low, high = fit(evidence, 2 if paired else len(teams))

    totals, games = counts.sum(2), distinct.sum(2)
    if paired:
        games = games + games.T
        totals = totals + totals.swapaxes(0, 1)[..., ::-1]
    incomplete = {"cut_episodes": 0, "horizon": None, "failed_episodes": 0}
    order = np.argsort(-ratings, kind="stable")
    return {
        "episodes": episodes,
        "teams": len(teams),
        "paired": paired,
        **(incomplete | mishaps([duel.means() for duel in duels.values()])),
        "ratings": {
            names[a]: {"rating": float(ratings[a]), "low": float(low[a]), "high": float(high[a])}
            for a in order
        },
        "win_rates": {
            names[a]: {names[b]: float(totals[a, b, WIN] / episodes) for b in order if b != a}
            for a in order
        },
        "distinct_games": {
            names[a]: {names[b]: int(games[a, b]) for b in order if b != a} for a in order
        },
    }


def fit(counts: Array, teams: int = 2) -> tuple[Array, Array, Array]:
    """Ratings on the Elo scale, with player 0 at 0, and the two ends of their 95% intervals.

    `counts` is `[player, rival, outcome]`, for games in which the player held one of `teams` and
    the rival held the rest. Each team wins in proportion to its player's strength, which for two
    teams is the Bradley-Terry model. A draw is an even share of a win. Every pair is given one
    more draw, which keeps the rating of a player who never wins finite.
    """
    wins, draws, losses = np.moveaxis(counts, -1, 0)
    draws = draws + (1 - np.eye(len(counts))) / 2
    points, games, strengths = wins + draws / teams, wins + draws + losses, np.zeros(len(counts))
    for _ in range(200):  # Newton's method; the likelihood is concave
        chances = expit(strengths[:, None] - strengths - np.log(teams - 1))
        surplus, weights = points - games * chances, games * chances * (1 - chances)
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
        rivals = names[start : start + COLUMNS]
        lines += ["", "   " + "".join(f"{f'v {start + n + 1}':>7}" for n in range(len(rivals)))]
        for number, name in enumerate(names, 1):
            rates = result["win_rates"][name]
            cells = (f"{rates[rival]:7.1%}" if rival in rates else f"{'-':>7}" for rival in rivals)
            lines.append(f"{number:<3}{''.join(cells)}")
    if result["paired"]:
        meaning = "starts from which the row earned more than the column did as the same agent"
    else:
        meaning = (
            "games won by the row as one team, with the column as the rest; "
            f"an even share is {1 / result['teams']:.0%}"
        )
    lines += ["", f"Each cell is the share of {result['episodes']:,} {meaning}."]
    lines += [
        f"{name} against {rival}: only {games} games were distinct, and the ratings count those."
        for name, rivals in result["distinct_games"].items()
        for rival, games in rivals.items()
        if games < result["episodes"]
    ]
    return "\n".join(lines + caveats({"the table": [result]}))


def _open_all(
    runs: Sequence[str | PathLike[str]],
    which: str,
    env: str | Callable[..., Any] | None,
    env_args: Mapping[str, Any] | None,
) -> dict[str, LoadedRun]:
    if not 1 <= len(runs) <= MOST_RUNS:
        raise MarlError(f"ratings take from 1 to {MOST_RUNS} runs, not {len(runs):,}")
    found: dict[str, LoadedRun] = {}
    for run in runs:
        name = f"./{fspath(run)}" if fspath(run) in PLAIN else fspath(run)
        if any(Path(name).resolve() == Path(other).resolve() for other in found):
            raise MarlError(f"{name} is given twice")
        found[name] = LoadedRun.open(run, which, env, env_args)
    (first, home), *others = ((name, loaded.env_spec) for name, loaded in found.items())
    for name, env_spec in others:
        if env_spec.name != home.name:
            raise MarlError(
                f"{first} plays {home.name}, but {name} plays {env_spec.name}: "
                "choose one with --env"
            )
    for loaded in found.values():
        loaded.meet(list(found))
    return found


def _count(
    duels: Mapping[tuple[int, int], Episodes], players: int, teams: int, paired: bool
) -> tuple[Array, Array]:
    """`[player, rival, team, outcome]`, and how many of each seating's games were distinct."""
    counts = np.zeros((players, players, teams, 3), np.int64)
    distinct = np.zeros((players, players, teams), np.int64)
    for a, b in combinations(range(players), 2) if paired else duels:
        duel, other = duels[a, b], duels[b, a] if paired else duels[a, b]
        lead = duel.own_returns - other.own_returns if paired else 1 * duel.won - duel.lost
        np.add.at(counts[a, b], (duel.team, DRAW - np.sign(lead).astype(int)), 1)
        games = np.unique([duel.team, duel.fingerprints, other.fingerprints], axis=1)
        distinct[a, b] = np.bincount(games[0], minlength=teams)
    return counts, distinct
