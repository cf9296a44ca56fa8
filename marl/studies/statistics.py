"""Statistics for a handful of seeds, after Agarwal et al. (2021). One run is one sample."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from marl_envs.batch import Array

CONFIDENCE = 0.95
RESAMPLES = 2000
ENOUGH_SEEDS = 5  # with fewer, a bootstrap interval is far too narrow


class Estimate(NamedTuple):
    """One seed has no interval: `low` and `high` are then the value."""

    value: float
    low: float
    high: float
    seeds: int


class Comparison(NamedTuple):
    better: str
    worse: str
    chance: Estimate  # that a run of `better` outscores a run of `worse`
    p: float  # two-sided, and adjusted for the number of pairs
    clear: bool


class Band(NamedTuple):
    x: Array
    middle: Array
    low: Array
    high: Array


def iqm(values: ArrayLike, axis: int = 0) -> Array:
    """The mean without the lowest and the highest quarter, rounded down to whole runs."""
    return np.asarray(stats.trim_mean(values, 0.25, axis=axis))


def estimate(scores: Sequence[float]) -> Estimate:
    """The interquartile mean, with a percentile bootstrap interval."""
    value, low, high = _with_interval(np.asarray(scores, float))
    return Estimate(float(value), float(low), float(high), len(scores))


def band(curves: Sequence[tuple[Array, Array]], points: int = 40) -> Band:
    """`estimate` along the `(x, y)` curves of several seeds. One that ends early holds its end."""
    x = np.linspace(max(x[0] for x, _ in curves), max(x[-1] for x, _ in curves), points)
    return Band(x, *_with_interval(np.array([np.interp(x, *curve) for curve in curves])))


def chance_of_beating(ours: Sequence[float], theirs: Sequence[float]) -> Estimate:
    """How often one of our runs outscores one of theirs. A tie counts as half."""

    def share(a: Array, b: Array, axis: int = -1) -> Array:
        ranks = stats.rankdata(np.concatenate([a, b], axis), axis=axis)[..., : len(ours)]
        return np.asarray((ranks.mean(axis) - (len(ours) + 1) / 2) / len(theirs))

    samples, seeds = (np.asarray(ours), np.asarray(theirs)), min(len(ours), len(theirs))
    value = float(share(*samples))
    low, high = _bootstrap(samples, share) if seeds > 1 else (value, value)
    return Estimate(value, float(low), float(high), seeds)


def compare_all(scores: Mapping[str, Sequence[float]]) -> list[Comparison]:
    """Every pair of methods, by the Mann-Whitney test with the Benjamini-Hochberg adjustment.

    The test decides, not the interval, which has no width once two methods' runs do not overlap.
    """
    pairs = list(combinations(scores, 2))
    tests = [stats.mannwhitneyu(scores[a], scores[b]) for a, b in pairs]
    # Where every score is the same, SciPy has no p-value to give.
    adjusted = stats.false_discovery_control([np.nan_to_num(t.pvalue, nan=1) for t in tests] or [1])
    found = []
    for (a, b), test, p in zip(pairs, tests, adjusted, strict=False):
        if test.statistic < len(scores[a]) * len(scores[b]) / 2:
            a, b = b, a
        chance = chance_of_beating(scores[a], scores[b])
        clear = chance.seeds >= ENOUGH_SEEDS and p < 1 - CONFIDENCE
        found.append(Comparison(a, b, chance, float(p), bool(clear)))
    return found


def _with_interval(values: Array) -> tuple[Array, Array, Array]:
    """`values` is `[seed, ...]`."""
    middle = iqm(values)
    low, high = _bootstrap((values,), iqm) if len(values) > 1 else (middle, middle)
    return middle, low, high


def _bootstrap(samples: tuple[Array, ...], statistic: object) -> tuple[Array, Array]:
    low, high = stats.bootstrap(
        samples,
        statistic,
        n_resamples=RESAMPLES,
        batch=500,
        confidence_level=CONFIDENCE,
        method="percentile",
        rng=np.random.default_rng(0),  # so that the same runs give the same report
    ).confidence_interval
    return low, high
