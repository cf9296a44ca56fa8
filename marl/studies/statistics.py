"""Statistics for a handful of seeds, after Agarwal et al. (2021). One run is one sample."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy  # which loads its parts when they are used, and so never in a worker
from numpy.typing import ArrayLike

from marl.evaluation.intervals import CONFIDENCE, Z, student
from marl_envs.batch import Array

IQM_VARIANCE = 1.195  # over that of the mean, for normal samples
RESAMPLES = 10_000  # of the bootstrap across tasks
ENOUGH_SEEDS = 5  # with fewer, the rank test can hardly tell two methods apart


class Estimate(NamedTuple):
    """One seed has no interval: `low` and `high` are then the value."""

    value: float
    low: float
    high: float
    seeds: int


class Comparison(NamedTuple):
    better: str
    worse: str
    probability: Estimate  # that a run of `better` outscores a run of `worse`
    p: float  # two-sided, and adjusted for the number of pairs
    clear: bool


class Band(NamedTuple):
    x: Array
    middle: Array
    low: Array
    high: Array


def iqm(values: ArrayLike, axis: int = 0) -> Array:
    """The mean without the lowest and the highest quarter, rounded down to whole runs."""
    return np.asarray(scipy.stats.trim_mean(values, 0.25, axis=axis))


def estimate(scores: Sequence[float]) -> Estimate:
    """The interquartile mean, with its 95% interval."""
    value, low, high = _with_interval(np.asarray(scores, float))
    return Estimate(float(value), float(low), float(high), len(scores))


def band(curves: Sequence[Array]) -> Band:
    """`estimate` along the `(x, y)` curves of several seeds, at the points of the longest.

    A curve that ends early holds its end.
    """
    x = np.asarray(max((x for x, _ in curves), key=lambda x: x[-1]), float)
    return Band(x, *_with_interval(np.array([np.interp(x, *curve) for curve in curves])))


def probability_of_beating(ours: Sequence[float], theirs: Sequence[float]) -> Estimate:
    """How often one of our runs outscores one of theirs. A tie counts as half.

    The interval holds every true value within 1.96 deviations of that, by Hanley and McNeil's
    variance. So it keeps a width where the two methods' runs do not overlap.
    """
    m, n = len(ours), len(theirs)
    value = float(np.mean(np.sign(np.subtract.outer(ours, theirs))) + 1) / 2

    def excess(p: float) -> float:
        shared = ((m + n) / 2 - 1) * ((1 - p) / (2 - p) + p / (1 + p))
        return float((p - value) ** 2 - Z**2 * p * (1 - p) * (1 + shared) / (m * n))

    inside = min(max(value, 1e-9), 1 - 1e-9)
    low, high = (
        end if end == value else scipy.optimize.brentq(excess, end, inside) for end in (0, 1)
    )
    return Estimate(value, float(low), float(high), min(m, n))


def compare_all(
    scores: Mapping[str, Sequence[float]], failed: Collection[str] = ()
) -> list[Comparison]:
    """Every pair of methods, by the Mann-Whitney test with the Benjamini-Hochberg adjustment.

    The test decides, not the interval, which knows nothing of the other pairs. A method that has
    `failed` runs is never clearly better, since those may have been its worst.
    """
    pairs = list(combinations(scores, 2))
    tests = [scipy.stats.mannwhitneyu(scores[a], scores[b]) for a, b in pairs]
    # Where every score is the same, SciPy has no p-value to give.
    adjusted = scipy.stats.false_discovery_control(
        [np.nan_to_num(t.pvalue, nan=1) for t in tests] or [1]
    )
    found = []
    for (a, b), test, p in zip(pairs, tests, adjusted, strict=False):
        if test.statistic < len(scores[a]) * len(scores[b]) / 2:
            a, b = b, a
        probability = probability_of_beating(scores[a], scores[b])
        clear = probability.seeds >= ENOUGH_SEEDS and p < 1 - CONFIDENCE and a not in failed
        found.append(Comparison(a, b, probability, float(p), bool(clear)))
    return found


def normalised(tasks: Sequence[Mapping[str, Sequence[float]]]) -> dict[str, list[Array]]:
    """Each method's scores by task, from 0 for that task's lowest run to 1 for its highest.

    A method that lacks a task is left out.
    """
    found: dict[str, list[Array]] = {m: [] for m in tasks[0] if all(m in task for task in tasks)}
    for task in tasks if found else ():
        runs = np.concatenate([task[method] for method in found])
        for method, own in found.items():
            own.append((np.array(task[method]) - runs.min()) / (np.ptp(runs) or 1))
    return found


def overall_iqm(tasks: Sequence[Array]) -> Estimate:
    """Of the runs of all the tasks together."""
    draws = np.concatenate(_resampled(tasks), axis=1)
    value, low, high = map(float, _percentiles(iqm(draws, axis=1)))
    return Estimate(value, low, high, min(map(len, tasks)))


def improvement(ours: Sequence[Array], theirs: Sequence[Array]) -> Estimate:
    """The probability that our run beats theirs, as a mean over the tasks. A tie counts as half."""
    pairs = zip(_resampled(ours), _resampled(theirs, seed=1), strict=True)
    signs = [np.sign(a[:, :, None] - b[:, None]).mean((1, 2)) for a, b in pairs]
    value, low, high = map(float, _percentiles((np.mean(signs, axis=0) + 1) / 2))
    return Estimate(value, low, high, min(map(len, [*ours, *theirs])))


def profile(tasks: Sequence[Array], thresholds: Array) -> Band:
    """The fraction of all the runs that score above each threshold."""
    draws = np.concatenate(_resampled(tasks), axis=1)
    return Band(thresholds, *_percentiles(np.stack([(draws > x).mean(1) for x in thresholds], 1)))


def _resampled(tasks: Sequence[Array], seed: int = 0) -> list[Array]:
    """The stratified bootstrap: `[1 + RESAMPLES, run]` for each task, with the real runs first."""
    rng = np.random.default_rng(seed)
    return [np.vstack([runs, rng.choice(runs, (RESAMPLES, len(runs)))]) for runs in tasks]


def _percentiles(values: Array) -> tuple[Array, Array, Array]:
    low, high = np.quantile(values[1:], [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)
    return values[0], low, high


def _with_interval(values: Array) -> tuple[Array, Array, Array]:
    """Student's t interval around the interquartile mean. `values` is `[seed, ...]`.

    With so few runs, a bootstrap is too narrow, and so is the variance of the winsorised runs.
    """
    middle, count = iqm(values), len(values)
    if count < 2:
        return middle, middle, middle
    variance = values.var(axis=0, ddof=1) / count * (IQM_VARIANCE if count >= 4 else 1)
    reach = student(count - 1) * np.sqrt(variance)
    return middle, middle - reach, middle + reach
