from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from marl.studies.statistics import (
    _with_interval,
    band,
    compare_all,
    estimate,
    improvement,
    iqm,
    normalised,
    overall_iqm,
    probability_of_beating,
    profile,
)

scores = st.lists(st.integers(-3, 3), min_size=1, max_size=7)


def test_the_interquartile_mean_ignores_the_outer_quarters():
    assert iqm([1e9, 3, 4, -1e9, 5, 8, 1, 50]) == 5
    assert iqm([1, 2, 9]) == 4  # a quarter of three runs is no run


def test_the_interval_of_two_seeds_is_students():
    assert estimate([0, 1]) == pytest.approx((0.5, 0.5 - 6.353, 0.5 + 6.353, 2), abs=1e-3)
    assert estimate([7]) == (7, 7, 7, 1)
    assert estimate([7, 7, 7]) == (7, 7, 7, 3)


@pytest.mark.parametrize("seeds", [3, 5, 10])
@pytest.mark.parametrize("shape", ["normal", "skewed", "one in five fails"])
def test_the_interval_covers_the_truth_95_times_in_100(seeds, shape):
    rng, size = np.random.default_rng(0), (seeds, 20_000)
    runs = rng.exponential(size=size) if shape == "skewed" else rng.normal(size=size)
    runs -= 10 * (rng.random(size) < 0.2) * ("fails" in shape)
    (_, low, high), truth = _with_interval(runs), iqm(runs.ravel())
    assert 0.92 < np.mean((low <= truth) & (truth <= high)) < 0.97
    assert seeds < 5 or np.mean((low <= truth) & (truth <= high)) > 0.94


def test_the_chances_interval_covers_the_truth_with_five_seeds():
    rng, truth = np.random.default_rng(0), NormalDist().cdf(1.5 / 2**0.5)
    found = [probability_of_beating(*rng.normal([[1.5], [0]], size=(2, 5))) for _ in range(1000)]
    assert np.mean([chance.low <= truth <= chance.high for chance in found]) >= 0.94


def test_the_interval_has_the_width_that_theory_gives():
    # The variance of a normal sample's interquartile mean is 1.195 / n.
    _, low, high, _ = estimate(np.random.default_rng(0).normal(size=1000))
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(1.195 / 1000), rel=0.12)


@given(scores, scores)
def test_the_chance_of_beating_counts_every_pair_of_runs(ours, theirs):
    chance = probability_of_beating(ours, theirs)
    pairs = [(a > b) + (a == b) / 2 for a in ours for b in theirs]
    assert chance.value == pytest.approx(np.mean(pairs))
    assert 0 <= chance.low <= chance.high <= 1


def test_five_seeds_that_do_not_overlap_are_clear():
    (pair,) = compare_all({"low": [1, 2, 3, 4, 5], "high": [6, 7, 8, 9, 10]})
    assert (pair.better, pair.worse, pair.probability.value, pair.clear) == ("high", "low", 1, True)
    assert pair.p == pytest.approx(2 / 252)  # 2 of the ways to pick five ranks from ten


def test_a_method_whose_worst_runs_may_have_failed_is_not_clearly_better():
    scores = {"low": [1, 2, 3, 4, 5], "high": [6, 7, 8, 9, 10]}
    assert [compare_all(scores, [name])[0].clear for name in scores] == [True, False]


def test_four_seeds_are_too_few_however_far_apart():
    (pair,) = compare_all({"low": [1, 2, 3, 4], "high": [106, 107, 108, 109]})
    assert pair.p < 0.05 and not pair.clear


def test_more_pairs_raise_the_p_values():
    low = np.arange(5.0)
    pairs = compare_all({"a": low, "b": low + 0.5, "c": low + 10})
    assert [pair.clear for pair in pairs] == [False, True, True]
    assert pairs[1].p == pytest.approx(2 / 252 * 3 / 2)


def test_equal_methods_are_not_told_apart():
    (pair,) = compare_all({"a": [1] * 5, "b": [1] * 5})
    assert (pair.probability.value, pair.p, pair.clear) == (0.5, 1, False)


def test_a_band_lines_up_curves_that_were_evaluated_at_different_times():
    found = band([([1, 2, 3, 4], [1, 2, 3, 4]), ([1, 2, 3], [3, 4, 5])])
    assert found.x.tolist() == [1, 2, 3, 4]  # where the longest run was evaluated
    assert found.middle.tolist() == [2, 3, 4, 4.5]
    assert found.high - found.middle == pytest.approx([12.706, 12.706, 12.706, 6.353], abs=1e-3)


def test_the_statistics_across_tasks_are_those_of_rliable():
    # The expected values are from rliable 1.2.0. Its bootstrap draws other samples.
    ours = np.array(
        [[0.9, 0.7, 1, 0.65, 0.8], [0.2, 0.35, 0.1, 0.5, 0.3], [0.55, 0.6, 0.8, 0.45, 1]]
    )
    theirs = np.array([[0.5, 0.7, 0, 0.4, 0.6], [0, 0.4, 1, 0.15, 0.25], [0.6, 0.3, 0.2, 0, 0.5]])
    assert overall_iqm(ours).value == pytest.approx(0.6)
    assert overall_iqm(ours)[1:3] == pytest.approx((0.5222, 0.7056), abs=0.006)
    assert improvement(ours, theirs).value == pytest.approx(0.773333)
    assert improvement(ours, theirs)[1:3] == pytest.approx((0.6067, 0.92), abs=0.014)
    fifteenths = np.array(profile(ours, np.array([0.25, 0.5, 0.75]))[1:]) * 15
    assert fifteenths == pytest.approx(np.array([[13, 9, 5], [11, 7, 2], [15, 10, 8]]))


def test_each_task_is_normalised_by_its_own_runs():
    found = normalised([{"a": [-10, 0], "b": [10], "c": [99]}, {"a": [7, 7], "b": [7]}])
    assert {m: [list(t) for t in own] for m, own in found.items()} == {
        "a": [[0, 0.5], [0, 0]],
        "b": [[1], [0]],
    }
