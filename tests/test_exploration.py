"""Noise, random moves, and the schedules that they follow."""

import numpy as np
import pytest
import torch

import toys
from marl.algorithms.ddpg import DDPGSettings
from marl.learners.exploration import Noise
from marl.replay.minibatch import Rewards
from marl.settings.schedules import rate


def test_schedules():
    points, decay = (
        [[0.2, 1.0], [0.6, 0.0], [0.8, 0.5]],
        {"start": 8, "half_life": 0.25, "floor": 1.5},
    )
    assert [rate(points, p) for p in (0, 0.4, 0.7, 1)] == pytest.approx([1, 0.5, 0.25, 0.5])
    assert [rate(decay, p) for p in (0, 0.5, 1)] == [8, 2, 1.5]
    assert rate(0.3, 0.7) == 0.3


def test_ornstein_uhlenbeck_by_dimension_with_resets_and_a_second_mean():
    settings = DDPGSettings(noise=2, noise_kind="ou", ou_mu=[1, -1], ou_theta=[0.5, 1], ou_sigma=0)
    rng, yes = np.random.default_rng(0), np.ones((1, 1000), bool)
    noise = Noise(settings, (1, 1000, 2))
    drawn = [noise.draw(rng, yes, yes & fresh, 0)[0, 0].tolist() for fresh in (True, False, True)]
    assert drawn == [[1, -2], [1.5, -2], [1, -2]]
    second = {"ou_second_chance": 0.1, "ou_second_mu": [1, 3], "ou_second_sigma": 0}
    noise = Noise(settings.model_copy(update=second), (1, 1000, 2))
    assert (noise.draw(rng, yes, yes, 0)[..., 1] == 6).mean() == pytest.approx(0.1, abs=0.03)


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
    with toys.looping(toys.Salary, "td3", target_noise=0.2, target_noise_clip=0.25) as loop:
        learner = loop.learners["agent"]
    blurred = learner.smooth(learner.policy.head, torch.zeros(2, 500, 1))
    assert (blurred.abs().max(), blurred.std()) == pytest.approx((0.25, 0.165), abs=0.02)
