"""What the scripted bots share. Everything here works on rows of observations."""

import numpy as np

from marl_envs.batch import Array
from marl_envs.particles.physics import DOWN, LEFT, MOVES, RIGHT, STAY, UP


def points(features: Array) -> Array:
    """`[row, 2n]` as `[row, n, axis]`."""
    return features.reshape(len(features), features.shape[1] // 2, 2)


def length(vectors: Array) -> Array:
    result: Array = np.hypot(vectors[..., 0], vectors[..., 1])
    return result


def pick(choices: Array, which: Array) -> Array:
    """One of each row's `choices[row, choice, ...]`."""
    chosen: Array = choices[np.arange(len(choices)), which]
    return chosen


def approach(target: Array, velocity: Array) -> Array:
    """The push that stops an agent on `target`, which is relative to it: a PD controller."""
    push: Array = 12 * (target - 0.23 * velocity)
    return push


def assigned(mates: Array, landmarks: Array) -> Array:
    """The landmark that falls to an agent if its team shares them out with the least travel.

    Travel is squared, which keeps paths from crossing.
    """
    from scipy.optimize import linear_sum_assignment

    team = np.concatenate([np.zeros_like(landmarks[:, :1]), mates], axis=1)  # itself first
    travel = length(team[:, :, None] - landmarks[:, None]) ** 2
    mine = [linear_sum_assignment(costs)[1][0] for costs in travel]
    return pick(landmarks, np.array(mine, np.intp))


def move(push: Array, continuous: bool) -> Array:
    """The actions nearest to `push[row, axis]`, where 1 is full thrust."""
    efforts = np.zeros((len(push), MOVES), np.float32)
    efforts[:, [RIGHT, UP]], efforts[:, [LEFT, DOWN]] = push, -push
    if continuous:
        return efforts.clip(0, 1)
    efforts[:, STAY] = 0.5
    moves: Array = efforts.argmax(axis=1)
    return moves


def say(word: Array, words: int, continuous: bool) -> Array:
    """The actions that say `word[row]`."""
    return np.eye(words, dtype=np.float32)[word] if continuous else word
