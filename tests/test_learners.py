"""What the base classes offer a learner: its rewards, infos, one agent's update, and saving."""

from pathlib import Path

import numpy as np
import pytest
import torch

import toys
from marl.algorithms import DQN, PPO
from marl.learners import MarlError, Needs
from marl.learners.saving import load_attributes, save_attributes
from marl.ops.fused import unfused

EXAMPLES = Path(__file__).parents[1] / "scenarios" / "examples"
ON_POLICY = toys.SMALL_ON_POLICY


def serial(inputs):
    return inputs.observations[:, :, -1, 0]


@pytest.mark.parametrize("task", [toys.ParallelChaos, toys.TurnChaos])
@pytest.mark.parametrize("base", [DQN, PPO])
def test_returns_follow_the_shaped_rewards_of_each_transition(base, task):
    checked = []

    class Shaper(base):
        def __init__(self, setup):
            super().__init__(setup)
            self.shaped = {}

        def shape_rewards(self, batch):
            rewards = batch.rewards + serial(batch.next_inputs) % 7
            pairs = (x[batch.weights > 0].tolist() for x in (serial(batch.inputs), rewards))
            for before, reward in zip(*pairs, strict=True):
                assert self.shaped.setdefault(before, reward) is reward  # it comes only once
            return rewards

        def update(self, batch):
            counted = batch.weights > 0
            expected = [self.shaped[before] for before in serial(batch.inputs)[counted].tolist()]
            checked.append(batch.returns[counted].tolist() == pytest.approx(expected, abs=1e-4))

    small = ON_POLICY if base is PPO else toys.SMALL
    settings = {"gamma": 0, "reward_scale": 2, "reward_shift": 1, "num_envs": 2}
    with toys.looping(task, Shaper, {}, 80, small, **settings):
        assert len(checked) > 3 and all(checked)


def test_a_rollout_has_next_observations_and_discounts():
    seen = []

    class Reads(PPO):
        def update(self, batch):
            seen.extend(batch.discounts[batch.weights > 0].tolist())
            assert torch.equal(batch.next_inputs.acting, batch.discounts > 0)

    with toys.looping(toys.Salary, Reads, {"length": 2}, 60, ON_POLICY, gamma=0.5):
        assert set(seen) == {0, 0.5}


def test_a_value_of_info_is_summed_as_rewards_are():
    class Costly(toys.Salary):
        def info(self, agent):
            return {"cost": 3.0}

    class Careful(DQN):
        @classmethod
        def needs(cls, settings, groups):
            return Needs(info=("cost",))

    class Task(Costly):
        does = toys.spaces.Discrete(2)

    with toys.looping(Task, Careful, {"length": 4}, 60, action_repeat=2, reward_scale=1) as loop:
        learner = loop.learners["agent"]
    batch = learner.sampler.sample(32, 1, learner.rewards)
    assert (batch.rewards == 2).all() and (batch.info("cost") == 6).all()
    with pytest.raises(MarlError, match=r"Needs\(info=\('risk',\)\)"):
        batch.info("risk")


def test_curiosity_pays_for_surprise_and_learns_to_predict():
    with toys.looping(
        "marl/spread-v0", f"{EXAMPLES}/curiosity.py:Curious", None, 200, ON_POLICY
    ) as loop:
        learner = loop.learners["agent"]
        first = learner.metrics()["surprise"]
        for _ in range(60):
            loop.advance(0.1)
    assert learner.metrics()["surprise"] < first
    plain = {"lr": 0, "reward_scale": 1}
    paid = []
    for bonus in 0, 0.5:
        algo = f"{EXAMPLES}/curiosity.py:Curious"
        with toys.looping(toys.Salary, algo, {}, 40, ON_POLICY, curiosity=bonus, **plain) as loop:
            paid.append((loop.replay.links.reward + loop.replay.links.bonus).sum())
    assert paid[1] > paid[0]


@pytest.mark.parametrize("optimizer", ["adam", "soap"])
@pytest.mark.parametrize("task", [toys.Salary, toys.Everything])
def test_one_agent_is_updated_alone(task, optimizer):
    settings = {"share_weights": False, "optimizer": optimizer, "weight_decay": 0.1}
    with toys.looping(task, "td3", {}, 30, **settings) as loop:
        learner = loop.learners["agent"]
    policy, batch = learner.policy, learner.sampler.sample(8, 1, learner.rewards)
    optimizers = [learner.make_optimizer(policy, agent=agent) for agent in (0, 1)]
    for agent in 0, 1, 0:
        before = policy(batch.inputs).detach()
        learner.minimize("loss", policy(batch.inputs).sum(), optimizers[agent])
        moved = (policy(batch.inputs) != before).flatten(1).any(1)
        assert moved.nonzero().tolist() == [[agent]]


def test_shared_weights_are_not_one_agents_own():
    with toys.looping(toys.Salary, "td3") as loop, pytest.raises(MarlError, match="share_weights"):
        loop.learners["agent"].make_optimizer(loop.trained["agent"], agent=0)


@pytest.mark.parametrize(
    ("task", "settings"),
    [(toys.Everything, {}), (toys.ParallelChaos, {"rnn": "gru", "window": 3, "burn_in": 1})],
)
def test_an_encoders_gradients_are_the_same_without_the_fused_operations(task, settings):
    with toys.looping(task, "maddpg", {}, 60, **settings) as loop:
        learner = loop.learners["agent"]
    batch, policy = learner.sampler.sample(16, 1, learner.rewards), learner.policy

    def gradients():
        return torch.autograd.grad(policy(batch.inputs).square().sum(), policy.encoder.parameters())

    found = gradients()
    assert all(grad.any() for grad in found)
    with unfused():
        torch.testing.assert_close(found, gradients(), rtol=2e-3, atol=1e-4)


def test_a_schedule_begins_when_the_warm_up_ends():
    with toys.looping(toys.Quiz, "dqn", warmup_steps=60, epsilon=[[0, 1], [0.5, 0]]) as loop:
        found = {}
        while loop.steps <= 80:
            loop.advance((steps := loop.steps) / 100)
            found[steps] = loop.learners["agent"].metrics()["epsilon"]
    assert [found[steps] for steps in (56, 68, 80)] == pytest.approx([1, 0.5, 0], abs=0.05)


class Average:
    def __init__(self):
        self.total, self.recent = 0, [np.zeros(2)]

    def __call__(self, x):
        self.total += x
        self.recent[0] += x


@pytest.mark.parametrize("module", [__name__, "marl_tricks"])
def test_an_object_of_the_users_is_saved_whatever_it_is_called(module):
    kind = type("Average", (Average,), {"__module__": module})
    owner = type("Owner", (), {"__module__": module})
    old, new = owner(), owner()
    old.average, new.average, old.act, new.act = kind(), kind(), abs, abs
    old.average(3)
    load_attributes(new, save_attributes(old, ()))
    assert new.average.total == 3 and new.average.recent[0].tolist() == [3, 3]
