"""A policy acts, one decision at a time, as it was trained to."""

import numpy as np
import pytest
import torch

import marl
import toys
from marl.policies.acting import Policy
from marl.replay.minibatch import Reader
from marl.replay.rollout import Rollout


def test_a_stochastic_policy_samples_from_its_seed_unless_it_is_greedy(tmp_path):
    with toys.looping(toys.Forbidden, "ppo") as loop:
        loop.snapshot().save(path := tmp_path / "policy.safetensors")
    shown = {"agent_0": 0}, {"agent_0": {"action_mask": [1, 0, 1]}}

    def moves(**options):
        policy = marl.load(path, **options)
        return [policy.act(*shown)["agent_0"] for _ in range(300)]

    chances = marl.load(path).probabilities(*shown)["agent_0"]
    assert np.bincount(moves(), minlength=3) / 300 == pytest.approx(chances, abs=0.08)
    assert chances[1] == 0 and moves() == moves(seed=0) != moves(seed=1)
    assert set(moves(greedy=True)) == {chances.argmax()}
    with pytest.raises(marl.MarlError, match="no action values"):
        marl.load(path).values(*shown)
    with pytest.warns(UserWarning, match="never heard of 'agent_7'"):
        marl.load(path).act({"agent_0": 0, "agent_7": 0})


def test_asking_for_values_changes_no_memory():
    with toys.looping(toys.Recall, "dqn", {"length": 3}, 100, rnn="gru") as loop:
        policy = Policy(loop.snapshot())
    first, again = (policy.values({"agent_0": 1})["agent_0"] for _ in range(2))
    assert policy.act({"agent_0": 1})["agent_0"] == first.argmax()
    assert first.tolist() == again.tolist() != policy.values({"agent_0": 1})["agent_0"].tolist()


@pytest.mark.parametrize("task", [toys.TurnChaos, toys.ParallelChaos])
@pytest.mark.parametrize("shared", [True, False])
def test_stepping_one_decision_at_a_time_equals_the_training_pass(task, shared):
    settings = {"rnn": "gru", "window": 8, "rollout_length": 100, "share_weights": shared}
    with toys.looping(task, "ppo", {}, 200, **settings) as loop:
        learner = loop.learners["agent"]
    for batch in Rollout(loop.replay, Reader.of(learner.policy), learner.slots, 8).minibatches(
        2, learner.rng
    ):
        assert batch.inputs.sequences.acting.shape[1] > 8
        found = learner.policy.distribution(batch.inputs).log_prob(batch.actions)
        counted = batch.weights > 0
        torch.testing.assert_close(found[counted], batch.extra("log_prob")[counted])


@pytest.mark.parametrize(
    ("algo", "greedy"), [("dqn", None), ("ddpg", True), ("ddpg", False), ("sac", False)]
)
def test_probabilities_are_those_of_act(algo, greedy):
    with toys.looping(toys.Forbidden, algo, action_repeat=2) as loop:
        (saved := loop.snapshot()).play_greedily(greedy)
    policy, shown = Policy(saved), ({"agent_0": 0}, {"agent_0": {"action_mask": [1, 0, 1]}})
    expected, moves = policy.probabilities(*shown)["agent_0"], []
    for _ in range(200):
        moves.append(policy.act(*shown)["agent_0"])
        assert policy.probabilities(*shown)["agent_0"][moves[-1]] == 1  # it will repeat that
        policy.act(*shown)
    assert np.bincount(moves, minlength=3) / 200 == pytest.approx(expected, abs=0.1)
