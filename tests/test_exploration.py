"""Noise, random moves, and the schedules that they follow."""

import numpy as np
import pytest
import torch

import toys
from marl.algorithms.ddpg import DDPGSettings
from marl.learners.exploration import Noise
from marl.replay.rewards import Rewards
from marl.settings.schedules import rate


def test_schedules():
    points, decay = (
        [[0.2, 1.0], [0.6, 0.0], [0.8, 0.5]],
        {"start": 8, "half_life": 0.25, "floor": 1.5},
    )
    assert [rate(points, p) for p in (0, 0.4, 0.7, 1)] == pytest.approx([1, 0.5, 0.25, 0.5])
    assert [rate(decay, p) for p in (0, 0.5, 1)] == [8, 2, 1.5]
    assert rate(0.3, 0.7) == 0.3


@pytest.mark.parametrize("theta", [0.15, 1])
def test_noise_keeps_its_deviation_and_forgets_at_the_rate_theta(theta):
    rng, yes = np.random.default_rng(0), np.ones((1, 5000), bool)
    noise = Noise(DDPGSettings(noise=2, ou_theta=theta), (1, 5000, 1))
    *_, before, after = (noise.draw(rng, yes, ~yes, 0).ravel() for _ in range(40))
    assert after.std() == pytest.approx(2, rel=0.05)
    assert np.corrcoef(before, after)[0, 1] == pytest.approx(1 - theta, abs=0.05)
    assert abs(np.corrcoef(after, noise.draw(rng, yes, yes, 0).ravel())[0, 1]) < 0.05


def test_racing_leans_on_the_throttle_and_now_and_then_brakes():
    with toys.looping("racing") as loop:
        (learner,) = loop.learners.values()
    yes = np.ones(learner.noise.level.shape[:2], bool)
    drawn = np.stack([learner.noise.draw(learner.rng, yes, yes, 0) for _ in range(200)])
    assert np.median(drawn[..., 1]) > 0.1
    assert (drawn[..., 2] > 0.2).mean() == pytest.approx(0.09, abs=0.02)


@pytest.mark.parametrize("epsilon", [0.0, 0.6])
def test_epsilon_is_the_chance_of_a_random_move(epsilon):
    with toys.looping(
        toys.Quiz, "dqn", {}, 1000, epsilon=epsilon, lr=0, warmup_steps=0, update_every=500
    ) as loop:
        learner = loop.learners["agent"]
        sample = learner.sampler.sample(2000, 1, Rewards(0.9))
        strayed = learner.policy.act(sample.inputs).actions != sample.actions
        assert strayed.float().mean() == pytest.approx(epsilon * 2 / 3, abs=0.05)


def test_target_noise_blurs_the_target_action():
    with toys.looping(toys.Salary, "td3", target_noise=0.4) as loop:
        learner = loop.learners["agent"]
    blurred = learner.smooth(learner.policy.head, torch.zeros(2, 500, 1))
    assert (blurred.abs().max(), blurred.std()) == pytest.approx((0.5, 0.33), abs=0.02)
