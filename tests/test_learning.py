"""Short runs whose right answer is known."""

import numpy as np
import pytest
import torch
from torch import nn

import marl
import toys
from marl.replay.rewards import Rewards
from toys import BRISK


def critic_values(learner, change=lambda action: action):
    sample = learner.sampler.sample(32, 1, Rewards(0.9))
    now, action = sample.inputs, change(sample.actions * 0)
    return learner.critics[0](now, learner.policy.encoder(now), action).detach()


@pytest.mark.parametrize(("truncate", "expected"), [(True, 5.0), (False, 1.0)])
def test_the_critic_bootstraps_through_a_time_limit_but_not_an_ending(truncate, expected):
    with toys.looping(
        toys.Salary, "maddpg", {"truncate": truncate}, 1200, gamma=0.8, **BRISK
    ) as loop:
        assert critic_values(loop.learners["agent"]).mean() == pytest.approx(expected, rel=0.05)


def test_rewards_are_scaled_and_then_shifted():
    with toys.looping(
        toys.Salary, "ddpg", {}, 600, reward_scale=3, reward_shift=-1, **BRISK
    ) as loop:
        assert critic_values(loop.learners["agent"]).mean() == pytest.approx(2, rel=0.05)
        assert loop.return_sum[0] == loop.episodes


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize(
    ("algo", "extra", "effect"),
    [
        ("maddpg", {}, 0.5),
        ("maddpg", {"critic": "pooled"}, 0.5),
        ("maddpg", {"critic": "factored"}, 0.5),
        ("ddpg", {}, 0),
    ],
)
def test_only_a_centralised_critic_sees_the_others_action(algo, extra, effect, shared):
    settings = BRISK | extra | {"share_weights": shared, "noise": 2.0}
    with toys.looping(toys.Dependent, algo, {}, 800, **settings) as loop:
        learner = loop.learners["agent"]
    stream = learner.sampler.stream.copy()
    before = critic_values(learner)
    learner.sampler.stream[:] = stream
    after = critic_values(learner, lambda action: action + torch.tensor([0, 0.5])[:, None, None])
    assert (after - before)[0].mean() == pytest.approx(effect, rel=0.2, abs=0)


@pytest.mark.parametrize("algo", ["dqn", "maddpg", "td3", "qmix", "masac"])
def test_masks_hold_while_exploring_and_afterwards(algo):
    with toys.looping(toys.Forbidden, algo, {}, 800, **BRISK) as loop:
        assert toys.mean_return(loop.snapshot(), toys.Forbidden()) == 1


@pytest.mark.parametrize(
    ("algo", "memory", "solved"),
    [
        ("maddpg", {"legacy_lstm": True, "window": 3, "burn_in": 0, "hidden": [32]}, True),
        ("dqn", {"frame_stack": 3}, True),
        ("dqn", {"rnn": "gru", "window": 4}, True),
        ("maddpg", {"rnn": "gru", "window": 4}, True),
        ("dqn", {}, False),
    ],
)
def test_memory(algo, memory, solved):
    settings = BRISK | {"update_every": 6} | memory
    with toys.looping(toys.Recall, algo, {"length": 3}, 3000, **settings) as loop:
        assert (toys.mean_return(loop.snapshot(), toys.Recall(3)) == 1) == solved


@pytest.mark.parametrize("algo", ["ppo", "mappo"])
@pytest.mark.parametrize(
    ("task", "length", "settings"), [(toys.Forbidden, 1, {}), (toys.Recall, 3, {"rnn": "gru"})]
)
def test_ppo_learns(algo, task, length, settings):
    settings = {"lr": 0.01, "greedy": True, "num_envs": 16, "rollout_length": 8} | settings
    with toys.looping(task, algo, {"length": length}, 2500, **settings) as loop:
        assert toys.mean_return(loop.snapshot(), task(length)) == 1


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_a_gaussian_policy_finds_a_continuous_action(algo):
    class Dial(toys.Salary):
        def pay(self, agent, actions):
            return 1 - abs(float(actions[agent][0]) - (self.cue - 1) / 2)

    settings = {"lr": [[0, 0.01], [1, 0]], "num_envs": 16}
    settings |= {"batch_size": 64, "update_every": 4} if algo == "sac" else {}
    with toys.looping(lambda: Dial(), algo, {}, 3000, **settings) as loop:
        assert toys.mean_return(loop.snapshot(), Dial()) > 0.85


def test_sacs_temperature_holds_the_entropy_at_its_target():
    with toys.looping(
        toys.Quiz, "sac", {}, 2400, target_entropy=0.5, **BRISK | {"lr": 0.003}
    ) as loop:
        loop.learners["agent"].metrics()
        while loop.steps < 3400:
            loop.advance(1)
        assert loop.learners["agent"].metrics()["entropy"] == pytest.approx(np.log(3) / 2, abs=0.1)


class TwoStep(toys.Quiz):
    """The QMIX paper's game. agent_0 picks a sure 7, or a matrix in which only (1, 1) pays 8."""

    does = toys.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.room = 0
        return super().reset(seed)

    def see(self, agent):
        return self.room

    def state(self):
        return np.eye(3)[self.room]

    def step(self, actions):
        self.paid = [0, 7, (0, 1, 8)[sum(actions.values())]][self.room]
        self.room = self.room or 1 + actions["agent_0"]
        return super().step(actions)

    def pay(self, agent, actions):
        return self.paid


@pytest.mark.parametrize(("algo", "expected"), [("qmix", 8), ("vdn", 7)])
def test_the_two_step_game(algo, expected):
    settings = BRISK | {"epsilon": 1, "n_step": 1, "reward_scale": 0.1, "update_every": 4}
    with toys.looping(TwoStep, algo, {"length": 2}, 2400, **settings) as loop:
        assert toys.mean_return(loop.snapshot(), TwoStep(2), 1) == expected


def test_mixed_spaces_and_odd_ids(tmp_path):
    settings = toys.QUICK | {"lr": 3e-3, "update_every": 3, "epsilon": 0.5, "optimizer": "soap"}
    run = marl.train(toys.Everything, settings=settings, steps=800, out=tmp_path, quiet=True)
    assert toys.mean_return(marl.load(run)._snapshot, toys.Everything()) == 1
    assert marl.evaluate(run, 10)["returns"] == {"0": 1, "('left', 1)": 1}


def test_the_critic_can_read_the_state():
    class Hidden(toys.Salary):
        def see(self, agent):
            return 0

        def state(self):
            return np.array([self.cue])

        def pay(self, agent, actions):
            return float(self.cue)

    def loss(critic_state):
        with toys.looping(Hidden, "maddpg", {}, 600, critic_state=critic_state, **BRISK) as loop:
            loop.learners["agent"].metrics()
            for _ in range(10):
                loop.advance(1)
            return loop.learners["agent"].metrics()["value_loss"]

    assert loss(True) < loss(False) / 20


class Doors(toys.Quiz):
    """Two moves, of which only the afterstates say anything. The first pays at the end."""

    names = ("agent_0",)

    def see(self, agent):
        return 0

    def info(self, agent):
        features = [[self.t, door == self.cue if self.t == 0 else self.right] for door in range(3)]
        return {"afterstates": features}

    def pay(self, agent, actions):
        self.right = self.right if self.t else actions[agent] == self.cue
        return float(self.t and self.right)


def test_afterstates_from_a_users_game_carry_a_late_reward_back():
    with toys.looping(Doors, None, {"length": 2}, 1000, n_step=1, gamma=0.5, **BRISK) as loop:
        assert loop.plan.config.algo == "afterstate"
        assert toys.mean_return(loop.snapshot(), Doors(2)) == 1
        values = loop.learners["agent"].policy(torch.tensor([[0.0, 0], [0, 1], [1, 1]]))
        assert values.tolist() == pytest.approx([0, 0.5, 1], abs=0.05)


class Squares(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.layer = nn.Linear(space.n, 5)

    def forward(self, x):
        return self.layer(x).square()


def test_a_users_encoder(tmp_path):
    settings = toys.QUICK | BRISK | {"share_weights": False}
    run = marl.train(
        toys.Quiz, settings=settings, steps=600, out=tmp_path, encoder=Squares, quiet=True
    )
    assert toys.mean_return(marl.load(run.folder, encoder=Squares)._snapshot, toys.Quiz()) == 1
    assert marl.resume(run, steps=640, quiet=True).metrics[-1]["steps"] == 640


def test_an_actor_that_is_sure_of_a_wrong_choice_recovers():
    with toys.looping(toys.Quiz, "maddpg", output_penalty=0, optimizer="adam", **BRISK) as loop:
        loop.learners["agent"].policy.mlp.layers[-1].bias.data[..., 2] = -40
        while loop.steps < 1200:
            loop.advance(0)
        assert toys.mean_return(loop.snapshot(), toys.Quiz()) == 1
