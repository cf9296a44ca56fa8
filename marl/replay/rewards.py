"""How rewards count in learning: their discount, and units that are fitted to those seen so far."""

from math import log10
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl_envs.batch import Array
from marl_envs.compiled import kernel

GAMMA, SCALE, SHIFT, FLOOR, SHRINK = range(5)
USUAL_SIZES = 0.03, 3.0  # of rewards that need no scale
TOLERANCE = 10  # how much further they may drift before a scale in use is changed
OFFSET = 3  # standard deviations, beyond which a mean is subtracted
MARGIN = 2  # by which a shrunk penalty still outweighs the ordinary rewards
HUGE = 5  # a penalty is left alone unless it can shrink by this factor
KEPT = 64  # different rewards that are remembered
PER_PENALTY = 10  # ranges of ordinary rewards, which each occurrence adds to a rare one's size


class Rewards:
    """A reward counts for `reward * scale + shift`, after any part below `floor` has been shrunk.

    The numbers lie in a tensor, so that a recorded update follows their changes.
    """

    def __init__(self, gamma: float, scale: float = 1.0, shift: float = 0.0) -> None:
        self.numbers = torch.tensor([gamma, scale, shift, 0, 1], dtype=torch.float64, device="cpu")
        self.seen = np.empty(0)  # some of the different rewards so far, in order

    def __call__(self, rewards: Tensor) -> Tensor:
        _, scale, shift, floor, shrink = self.numbers.unbind()
        rewards = rewards.where(rewards >= floor, floor + (rewards - floor) * shrink)
        return rewards.mul(scale) + shift

    def fit(self, rewards: Array, horizon: float, same_length: bool, shift: float) -> None:
        """`horizon` is the number of decisions that a return sums. `shift` is the user's own."""
        numbers, rewards = self.numbers.numpy(), rewards.astype(float)
        # A reward that has become rare must not make the penalties below it look huge.
        every = np.append(rewards, self.seen)
        numbers[FLOOR], numbers[SHRINK] = floor, shrink = huge_penalties(every, horizon)
        rewards = np.where(rewards >= floor, rewards, floor + (rewards - floor) * shrink)
        mean, deviation = rewards.mean(), rewards.std()
        # Where episodes differ in length, a constant reward is a reason to live or to die.
        centre = mean if same_length and abs(mean) > OFFSET * deviation > 0 else 0.0
        if len(paid := rewards[rewards != centre] - centre):
            size, slack = np.sqrt(np.square(paid).mean()), TOLERANCE if len(self.seen) > 1 else 1
            if not USUAL_SIZES[0] / slack <= size * numbers[SCALE] <= USUAL_SIZES[1] * slack:
                numbers[SCALE] = 10.0 ** -round(log10(size))
        numbers[SHIFT] = shift - centre * numbers[SCALE]
        different = np.unique(every)
        self.seen = np.unique(np.quantile(different, np.linspace(0, 1, KEPT), method="nearest"))

    def state_dict(self) -> dict[str, Any]:
        return {"numbers": self.numbers.numpy(), "seen": self.seen}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.numbers.numpy()[:], self.seen = state["numbers"], np.array(state["seen"])


def growing_discount(first: float, last: float, fraction: float) -> float:
    """The horizon, 1 / (1 − γ), grows by equal ratios."""
    if fraction >= 1:
        return last
    return float(1 - (1 - first) * (max(1 - last, 1e-3) / (1 - first)) ** fraction)


def huge_penalties(rewards: Array, horizon: float) -> tuple[float, float]:
    """The lowest ordinary reward, and the factor that shrinks the penalties far below it.

    A shrunk penalty is still worse than all else that an episode can bring. The rarer it is, the
    larger it stays, so that it is never worth the risk. A single one may be a fault, and is small.
    """
    values, counts = (x[::-1] for x in np.unique(rewards, return_counts=True))
    ranges = max(values[0], 0) - np.minimum(values[:-1], 0)  # of the rewards above each gap
    below = len(rewards) - counts.cumsum()[:-1]
    rarity = np.minimum(MARGIN * len(rewards) / below, PER_PENALTY * below)
    enough, gaps = ranges * np.maximum(MARGIN * horizon, rarity), -np.diff(values)
    for index in np.flatnonzero((enough > 0) & (gaps > HUGE * enough))[:1]:
        return values[index], enough[index] / gaps[index]
    return 0.0, 1.0


@kernel
def counted_as(reward: float, numbers: Array) -> float:
    """`Rewards.__call__`, for one reward."""
    if reward < numbers[FLOOR]:
        reward = numbers[FLOOR] + (reward - numbers[FLOOR]) * numbers[SHRINK]
    return reward * numbers[SCALE] + numbers[SHIFT]  # type: ignore[no-any-return]
