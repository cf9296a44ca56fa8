"""Plays whole episodes of a built-in environment whose agents form one group."""

import numpy as np


def bot(game):
    group = game.groups[0]
    seen = game.now.observations[group.name]
    seats = np.tile(np.arange(group.size), game.worlds)
    return game.bot(group.name, seats, seen.reshape(-1, *seen.shape[2:]), None)


def at_random(game):
    group = game.groups[0]
    space, shape = group.action_space, game.actions[group.name].shape
    if space.shape:
        return game.rng.uniform(space.low, space.high, shape)
    return game.rng.integers(space.n, size=shape)


def always(action):
    return lambda game: np.broadcast_to(action, game.actions[game.groups[0].name].shape)


def step(game, policy):
    return game.step({game.groups[0].name: policy(game)})


def play(game, policy):
    """Each world's first episode: its stats, `return` and `steps`, as `[world, agent]`.

    Every observation on the way must lie within its declared bounds.
    """
    now, group = game.reset(), game.groups[0]
    space, seen = group.observation_space, now.observations[group.name]
    results = {name: np.zeros(now.acting.shape) for name in (*now.stats, "return", "steps")}
    playing = now.acting.copy()
    while playing.any():
        step(game, policy)
        assert ((space.low <= seen) & (seen <= space.high)).all()
        results["return"] += now.rewards * playing
        results["steps"] += playing
        ended = playing & (now.terminated | now.truncated)
        for name, values in now.stats.items():
            results[name][ended] = values[ended]
        playing &= ~ended
    return results
