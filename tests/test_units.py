"""The units of observations and rewards, and the horizon, hardly change what is learnt."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import toys
from marl.networks.normaliser import Normaliser
from marl.replay.rewards import GAMMA, SHRINK, Rewards, huge_penalties

factors, seeds = st.sampled_from([1e-12, 1e-3, 1, 1e6]), st.integers(0, 99)


def normalised(*batches, asked):
    normaliser = Normaliser(torch.ones(1, dtype=torch.bool))
    for batch in batches:
        normaliser.calibrate(torch.tensor(batch).float()[:, None])
    return normaliser(torch.tensor(asked).float()[:, None])[:, 0].numpy()


@given(factors, st.sampled_from([0, -300, 1000]), seeds)
def test_observations_are_standardised_in_any_units(factor, offset, seed):
    x = np.random.default_rng(seed).normal(size=60).round(1)  # with ties
    given = (x + offset) * factor
    found = normalised(*np.split(given, 3), asked=given)
    np.testing.assert_allclose(found, (x - x.mean()) / x.std(), atol=1e-3)


@given(st.sampled_from([-9999, 1e6, 3e38]), st.integers(1, 200), st.integers(0, 2), seeds)
def test_a_placeholder_changes_no_statistic_whenever_it_comes(placeholder, count, when, seed):
    x = np.random.default_rng(seed).normal(size=60)
    batches = np.split(x, 2)
    batches.insert(when, np.full(count, placeholder))
    *found, marked = normalised(*batches, asked=[*x, placeholder])
    np.testing.assert_allclose(found, (x - x.mean()) / x.std(), atol=1e-3)
    assert marked == 10 * np.sign(placeholder)


def test_a_rare_flag_is_no_placeholder():
    assert normalised([0] * 9 + [1000], asked=[0, 1000]) == pytest.approx([-1 / 3, 3])


def counted(rewards, same_length=False, asked=None):
    units = Rewards(0.9)
    units.fit(np.array(rewards), 10, same_length, 0.0)
    return units(torch.tensor(asked or list(rewards), dtype=torch.float64)).numpy()


@given(factors, st.sampled_from([0, 100, -1e4]), seeds)
def test_rewards_come_near_unit_size(factor, offset, seed):
    x = np.random.default_rng(seed).normal(size=200)
    found = counted((x + offset) * factor, same_length=True)
    np.testing.assert_allclose(np.corrcoef(found, x)[0, 1], 1)
    assert 0.03 <= found.std() <= 3.2 and abs(found.mean()) < 1


def test_a_constant_stays_where_it_is_a_reason_to_live():
    assert counted([100, 101] * 5, asked=[0, 100]).tolist() == [0, 1]


@pytest.mark.parametrize(("times", "size"), [(1, 20), (10, 100), (20, 100), (500, 20)])
def test_a_huge_penalty_shrinks_but_is_never_worth_the_risk(times, size):
    rewards = np.resize([0.0, 1.0], 1000)
    rewards[:times] = -1e6
    floor, shrink = huge_penalties(rewards, horizon=10)
    assert (floor, shrink * 1e6) == (0, pytest.approx(size))


@pytest.mark.parametrize("rewards", [[-0.5, -0.01, 0.01, 1.5], [-1, 0, 1], [-1, 0], [0, 1, 1e6]])
def test_ordinary_rewards_are_not_shrunk(rewards):
    assert huge_penalties(np.repeat(rewards, 50).astype(float), horizon=10)[1] == 1


def test_a_penalty_does_not_become_huge_when_lesser_ones_are_avoided():
    units = Rewards(0.9)
    for rewards in [*np.linspace(0, -3, 50), -10], [0, -0.01, -10]:
        units.fit(np.repeat(rewards, 50), 10, False, 0.0)
        assert units.numbers[SHRINK] == 1


class Odd(toys.Quiz):
    """The last action is fined, from the `late`-th step of this world on."""

    sees, does = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(4)

    def __init__(self, seen=1.0, paid=1.0, wage=0.0, fine=0.0, late=0):
        super().__init__()
        self.seen, self.paid, self.wage, self.fine, self.late = seen, paid, wage, fine, late

    def see(self, agent):
        return np.float32([self.cue * self.seen])

    def pay(self, agent, actions):
        self.late -= 1
        fined = actions[agent] == 3 and self.late < 0
        return self.wage + self.paid * super().pay(agent, actions) - self.fine * fined


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
@pytest.mark.parametrize(
    "odd", [{"seen": 1e-12, "paid": 1e-12}, {"seen": 1e6, "wage": 1e4}, {"fine": 1e7, "late": 60}]
)
def test_it_learns_in_any_units(algo, odd):
    settings = toys.BRISK if algo == "dqn" else {"lr": 0.02, "greedy": True}
    with toys.looping(Odd, algo, odd, 800, **settings) as loop:
        assert toys.mean_return(loop.snapshot(), Odd(odd.get("seen", 1))) > 0.9


def test_the_discount_grows_also_in_a_recorded_update():
    arguments = {"length": 3, "truncate": True}
    settings = toys.BRISK | {"first_gamma": 0.2, "gamma": 0.75}
    with toys.looping(toys.Salary, "ddpg", arguments, 1600, **settings) as loop:
        learner = loop.learners["agent"]
        assert learner.recorded_update.replays > 100 and learner.rewards.numbers[GAMMA] == 0.75
        learner.metrics()
        learner.learn()
        assert learner.metrics()["mean_q"] == pytest.approx(1 / (1 - 0.75), abs=0.2)


@pytest.mark.parametrize(
    ("edited", "numbers"), [({}, [0.5, 1e-6]), ({"reward_scale": 3}, [0.5, 3])]
)
def test_fitted_units_are_restored_and_edited_settings_hold(edited, numbers):
    with toys.looping(Odd, "dqn", {"paid": 1e6}, 100, gamma=0.9) as loop:
        saved = loop.learners["agent"].state_dict()
    with toys.looping(Odd, "dqn", {"paid": 1e6}, gamma=0.5, **edited) as loop:
        loop.learners["agent"].load_state_dict(saved)
    assert loop.learners["agent"].rewards.numbers[:2].tolist() == numbers
