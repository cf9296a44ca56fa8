"""Settings of training have the effects that they promise."""

import torch
from safetensors.torch import load_file

import marl
import toys
from marl.policies.acting import Policy
from marl.replay.rewards import Rewards


def optimizers_of(learner):
    return {"actor": learner.actor_optimizer[1], "critic": learner.critic_optimizer[1]}


def weights_of(optimizer):
    return torch.cat([p.detach().flatten() for p in optimizer.parameters])


def test_the_actor_waits_for_its_delay():
    with toys.looping(toys.Salary, "td3", {}, 280, actor_delay=3) as loop:
        optimizers = optimizers_of(loop.learners["agent"])
        assert (optimizers["critic"].steps, optimizers["actor"].steps) == (30, 10)


def test_actor_and_critic_have_rates_of_their_own():
    with toys.looping(toys.Salary, "ddpg", actor_lr=0) as loop:
        optimizers = optimizers_of(loop.learners["agent"])
        before = {name: weights_of(optimizer) for name, optimizer in optimizers.items()}
        for _ in range(50):
            loop.advance(0)
        assert torch.equal(weights_of(optimizers["actor"]), before["actor"])
        assert not torch.equal(weights_of(optimizers["critic"]), before["critic"])


def test_action_repeat_holds_a_decision_and_sums_its_rewards():
    with toys.looping(toys.Salary, "ddpg", {"length": 6}, 300, action_repeat=3) as loop:
        sample = loop.learners["agent"].sampler.sample(20, 1, Rewards(0.5))
        policy = Policy(loop.snapshot())
    assert (sample.returns == 3).all()
    moves = [policy.act({"agent_0": cue})["agent_0"][0] for cue in (0, 1, 2, 1)]
    assert moves[0] == moves[1] == moves[2] != moves[3]


def test_the_episode_cap_truncates():
    with toys.looping(toys.Salary, "ddpg", {"length": 10**9}, 200, max_episode_steps=5) as loop:
        assert (loop.episodes, loop.return_sum[0]) == (40, 200)
        assert (loop.learners["agent"].sampler.sample(50, 1, Rewards(0.5)).discounts == 0.5).all()


def test_pretraining_teaches_the_encoder_alone_to_predict(monkeypatch):
    monkeypatch.setattr("marl.learners.pretraining.LR", 0.01)
    settings = {"practice_steps": 1500, "encoder_lr": 0, "update_every": 4}
    with toys.looping(toys.Recall, "dqn", {"length": 2}, **settings) as loop:
        learner, losses = loop.learners["agent"], []
        before = [weights_of(optimizer) for optimizer in learner.optimizer]
        for until in (100, 1400, 1500):
            while loop.steps < until:
                loop.advance(0)
            losses.append(learner.metrics()["practice_loss"])
        assert losses[-1] < losses[0] / 20
        encoder, q = map(weights_of, learner.optimizer)
        assert not torch.equal(encoder, before[0]) and torch.equal(q, before[1])
        for _ in range(10):
            loop.advance(0)
        after = [weights_of(optimizer) for optimizer in learner.optimizer]
        assert torch.equal(after[0], encoder) and not torch.equal(after[1], q)


def test_no_setting_that_only_reports_steers_learning(tmp_path, no_curves):
    def weights(name, **settings):
        settings = toys.SMALL | {"pool_size": 2, "evaluations": 1, "eval_episodes": 2} | settings
        marl.train("marl/push-v0", "dqn", {}, settings, steps=400, out=tmp_path / name, quiet=True)
        return load_file(tmp_path / name / "last.safetensors")

    reporting = {"evaluations": 3, "eval_episodes": 5, "eval_step_budget": 30, "snapshot_every": 1}
    reporting |= {"eval_max_episode_steps": 7, "opponent": "random", "checkpoint_seconds": 0.01}
    torch.testing.assert_close(weights("plain"), weights("other", **reporting), rtol=0, atol=0)
