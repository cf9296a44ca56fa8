"""`marl.evaluate`: scores a player among its own kind, against another, or beside a partner."""

from collections.abc import Callable, Mapping
from os import PathLike, fspath
from typing import Any

import numpy as np

from marl._utils.errors import MarlError
from marl.evaluation.arena import Arena
from marl.evaluation.loaded import LoadedRun
from marl.networks.encoder import EncoderClass
from marl.policies.factory import Source, full_name, is_run
from marl.policies.lineup import Lineup
from marl.storage.trust import trusting

MOST_EPISODES = 1_000_000
Player = str | PathLike[str] | Callable[..., Any]


def evaluate(
    run: Player,
    episodes: int = 100,
    against: Player | None = None,
    *,
    partner: Player | None = None,
    which: str = "best",
    seed: int = 0,
    env: str | Callable[..., Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
    encoder: EncoderClass | None = None,
    greedy: bool | None = None,
    trust: bool = False,
) -> dict[str, Any]:
    """Plays episodes with a run's policy, and returns the same dict as `marl eval --json`.

    Args:
        run: A run, its folder, a snapshot's file, or `marl/NAME-v0` for a shipped policy.
            With `env`, it may be any PLAYER, such as your own heuristic.
        episodes: How many episodes to play.
        against: A PLAYER. The run then controls each team in turn, and this player controls the
            others. The result also has a `win_rate` and a `loss_rate`.
        partner: A PLAYER. The run then controls each agent in turn, and this player controls
            its teammates.
        which: The snapshot to use, `"best"` or `"last"`.
        seed: The random seed of the episodes.
        env: An environment to use in place of the run's own.
        env_args: Arguments of the environment to change.
        encoder: Your own encoder class, if the run was trained with one.
        greedy: Whether a stochastic policy takes its most likely actions. By default, as saved.
        trust: Whether a run from someone else may run the code that it names.

    Example:
        result = marl.evaluate("marl/tag-v0", episodes=20, against="random")
        print(result["returns"], result["win_rate"], result["intervals"]["win_rate"])
    """
    check_episodes(episodes, seed)
    opponent, teammate = (None if name is None else full_name(name) for name in (against, partner))
    with trusting(trust):
        if callable(run) or not is_run(fspath(run)):
            if greedy is not None or encoder:
                raise MarlError("greedy and encoder are for a run, and this player is not one")
            loaded = LoadedRun.without_policy(env, env_args)
            player: Source = full_name(run)
        else:
            loaded = LoadedRun.open(run, which, env, env_args, encoder)
            loaded.snapshot.play_greedily(greedy)
            player = loaded.snapshot
        changes, limit = loaded.changes(), loaded.limit
        if opponent:
            loaded.meet([opponent])
        with Arena(loaded.env_spec, limit, episodes, loaded.folder) as arena:
            lineup = Lineup.of(arena.batch, player, opponent, teammate)
            played = arena.play(lineup, seed, distinct=True)
    listed = {
        agent: [None if np.isnan(value) else value for value in returns.tolist()]
        for agent, returns in played.by_agent().items()
    }
    return played.summary() | {"episode_returns": listed, "changes": changes}


def check_episodes(episodes: int, seed: int) -> None:
    if not isinstance(episodes, int | np.integer) or not 1 <= episodes <= MOST_EPISODES:
        raise MarlError(f"episodes={episodes!r} is not between 1 and {MOST_EPISODES:,}")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise MarlError(f"seed={seed!r} should be a whole number, 0 or more")
