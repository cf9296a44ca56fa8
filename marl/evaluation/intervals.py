"""95% confidence intervals for means and rates over episodes."""

from collections.abc import Sequence
from math import sqrt
from statistics import NormalDist

import numpy as np

from marl_envs.batch import Array

CONFIDENCE = 0.95
Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
Interval = list[float] | None  # [low, high], as JSON holds it; None for a single episode


def student(degrees: float) -> float:
    """How many standard errors an interval reaches to each side, by Student's t."""
    from scipy.special import stdtrit  # slow to import, and training needs none

    return float(stdtrit(degrees, (1 + CONFIDENCE) / 2))


def mean_interval(values: Array) -> Interval:
    """Student's t interval, for one value from each episode. NaN is "not reported"."""
    return sum_interval([values[np.isfinite(values)]])


def sum_interval(samples: Sequence[Array]) -> Interval:
    """For the sum of the means of independent samples, with the smallest one's degrees."""
    if (fewest := min(map(len, samples))) < 2:
        return None
    middle = sum(values.mean() for values in samples)
    reach = student(fewest - 1) * sqrt(sum(x.var(ddof=1) / len(x) for x in samples))
    return [float(middle - reach), float(middle + reach)]


def rate_interval(rate: float, games: float) -> Interval:
    """Wilson's score interval, which keeps a width when every game is won."""
    pull = Z**2 / games
    middle, reach = rate + pull / 2, sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    return [max((middle - reach) / (1 + pull), 0.0), min((middle + reach) / (1 + pull), 1.0)]
