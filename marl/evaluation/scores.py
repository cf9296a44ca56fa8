"""Scores a policy without exploration, among its own kind or against another player."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import isnan
from os import PathLike
from typing import Any

import numpy as np

from marl._utils.errors import MarlError
from marl._utils.runtime import torch_threads
from marl.adapters.batches import open_batch
from marl.adapters.spec import EnvSpec
from marl.evaluation.episodes import Episodes, play, team_seats
from marl.evaluation.intervals import mean_interval, rate_interval
from marl.evaluation.loaded import LoadedRun
from marl.networks.encoder import EncoderClass
from marl.policies.controller import Controller, GroupController
from marl.policies.factory import PlayerFactory, full_name
from marl.policies.saved import SavedPolicy
from marl_envs.batch import Array

MOST_EPISODES = 1_000_000
Source = str | SavedPolicy


def worlds_for(env_spec: EnvSpec, episodes: int, teams: int, most: int | None = None) -> int:
    """Enough worlds to play quickly, in a number that gives every team its turn."""
    most = most or (512 if env_spec.built_in else 4)
    return min(episodes, max(min(episodes, most) // teams, 1) * teams)


def seat(
    player_factory: PlayerFactory, sides: Sequence[tuple[Source, Array]], seed: int
) -> Controller:
    """A controller from players and the seats, bool `[world, slot]`, that each takes."""
    rng = np.random.default_rng([seed, 1])  # apart from the worlds' own draws
    return Controller(
        [
            GroupController(group, player_factory.player(source, group, rng), seats[:, group.slots])
            for source, seats in sides
            for group in player_factory.batch.groups
            if seats[:, group.slots].any()
        ]
    )


@dataclass
class Scored:
    """The episodes of one evaluation, from the side of the policy that was scored."""

    played: Episodes
    agents: list[str]
    held: Array  # bool [episode, slot]: the policy's seats
    ours: Array  # those of them that it was trained for
    rates: dict[str, Array]  # against another player: the episodes won, and those lost
    games: int  # how many of the episodes count as evidence

    def means(self) -> dict[str, Any]:
        played = self.played
        return {
            "episodes": len(played.worlds),
            "returns": {agent: float(np.nanmean(v)) for agent, v in self._returns().items()},
            "mean_return": float(played.returns[self.ours].mean()),
            "stats": played.mean_stats(self.ours),
            "cut_episodes": played.cut,
        } | {name: float(values.mean()) for name, values in self.rates.items()}

    def summary(self) -> dict[str, Any]:
        """The means, with their intervals."""
        intervals = {
            "returns": {agent: mean_interval(v) for agent, v in self._returns().items()},
            "mean_return": mean_interval(self.played.returns.mean(1, where=self.ours)),
        } | {name: rate_interval(float(v.mean()), self.games) for name, v in self.rates.items()}
        games = {"distinct_games": self.games} if self.rates else {}
        return self.means() | games | {"intervals": intervals}

    def report(self) -> dict[str, Any]:
        """What `marl eval --json` prints."""
        table = {
            agent: [None if isnan(value) else value for value in values.tolist()]
            for agent, values in self._returns().items()
        }
        return self.summary() | {"episode_returns": table}

    def _returns(self) -> dict[str, Array]:
        """By agent, for each episode; NaN where another player had the seat."""
        columns = np.where(self.held, self.played.returns, np.nan).T
        pairs = zip(self.agents, columns, self.held.T, strict=True)
        return {agent: column for agent, column, seated in pairs if seated.any()}


def play_out(
    player_factory: PlayerFactory,
    source: Source,
    episodes: int,
    seed: int,
    limit: int | None,
    against: Source | None = None,
    allowance: int | None = None,
    count_repeats_once: bool = False,
    stand_in: str | None = None,
) -> Scored:
    """`source` takes every seat or, with `against`, each trained team's in turn.

    A `stand_in` plays in place of its trained groups.
    """
    batch, teams = player_factory.batch, team_seats(player_factory.batch)
    fixed = source.fixed if isinstance(source, SavedPolicy) else {}
    trained = np.array([group.name not in fixed for group in batch.groups for _ in group.agents])
    seats = np.ones((batch.worlds, len(trained)), bool)
    sides = [(source, seats)]
    if against:
        if len(teams) < 2:
            raise MarlError("there is nobody to play against: this environment has one team")
        side = np.resize(np.flatnonzero(teams @ trained), batch.worlds)  # each world's, in turn
        seats = teams[side]
        sides = [(source, seats), (against, ~seats)]
    if stand_in:
        sides[:1] = (stand_in, seats & trained), (source, seats & ~trained)
    identify = count_repeats_once and may_repeat(source, against or "random")
    controller = seat(player_factory, sides, seed)
    played = play(batch, controller, episodes, seed, limit, allowance, identify)

    held, rates, games = seats[played.worlds], {}, len(played.worlds)
    if against:
        won, rival_won = played.outcomes(teams, side[played.worlds])
        rates = {"win_rate": won, "loss_rate": rival_won & ~won}
    if identify:
        games = len(set(zip(side[played.worlds], played.fingerprints, strict=True)))
    return Scored(played, batch.agents, held, held & trained, rates, games)


def score(*arguments: Any, **options: Any) -> dict[str, Any]:
    """The means of `play_out`."""
    return play_out(*arguments, **options).means()


def may_repeat(*players: Source) -> bool:
    """Greedy players repeat one game unless the deal differs. Random play's are fair samples."""
    return "random" not in players


def evaluate(
    run: str | PathLike[str],
    episodes: int = 100,
    against: str | PathLike[str] | Callable[..., Any] | None = None,
    *,
    which: str = "best",
    seed: int = 0,
    env: str | Callable[..., Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
    encoder: EncoderClass | None = None,
    greedy: bool | None = None,
) -> dict[str, Any]:
    """Plays episodes with a run's policy, and returns the same dict as `marl eval --json`.

    Args:
        run: A run, its folder, a snapshot's file, or `marl/NAME-v0` for a shipped policy.
        episodes: How many episodes to play.
        against: A PLAYER. The run then controls each team in turn, and this player controls the
            others. The result also has a `win_rate` and a `loss_rate`.
        which: The snapshot to use, `"best"` or `"last"`.
        seed: The random seed of the episodes.
        env: An environment to use in place of the run's own.
        env_args: Arguments of the environment to change.
        encoder: Your own encoder class, if the run was trained with one.
        greedy: Whether a stochastic policy takes its most likely actions. By default, as saved.

    Example:
        result = marl.evaluate("marl/tag-v0", episodes=20, against="random")
        print(result["returns"], result["win_rate"], result["intervals"]["win_rate"])
    """
    check_episodes(episodes, seed)
    loaded = LoadedRun.open(run, which, env, env_args, encoder)
    loaded.snapshot.play_greedily(greedy)
    rival = None if against is None else full_name(against)
    if rival:
        loaded.meet([rival])
    with open_batch(loaded.env_spec, 1) as one:
        worlds = worlds_for(loaded.env_spec, episodes, len(one.teams) if rival else 1)
    with open_batch(loaded.env_spec, worlds) as batch, torch_threads(1):
        arguments = loaded.player_factory(batch), loaded.snapshot, episodes, seed, loaded.limit
        return play_out(*arguments, rival, count_repeats_once=True).report()


def check_episodes(episodes: int, seed: int) -> None:
    if not isinstance(episodes, int | np.integer) or not 1 <= episodes <= MOST_EPISODES:
        raise MarlError(f"episodes={episodes!r} is not between 1 and {MOST_EPISODES:,}")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise MarlError(f"seed={seed!r} should be a whole number, 0 or more")
