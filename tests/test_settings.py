"""Settings of training have the effects that they promise."""

import torch

import toys
from marl.policies.acting import Policy
from marl.replay.minibatch import Rewards
from toys import BRISK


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


def test_practice_trains_the_encoder_alone_to_predict():
    settings = {"practice_steps": 1500, "practice_lr": 0.01, "encoder_lr": 0, "update_every": 4}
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


def test_the_pool_changes_its_rival_within_a_short_run():
    with toys.looping("marl/tag-v0", "dqn", pool_size=5) as loop:
        rival, met = loop.pool.rivals["agent"].mlp.weight, set()
        for tick in range(100):
            loop.advance(tick / 100)
            met.add(rival.sum().item())
            if tick % 20 == 19:
                loop.pool.remember()
    assert len(met) >= 4


def test_the_pools_seats_are_played_by_the_past_and_not_learnt_from():
    settings = {"pool_size": 2, "pool_share": 0.5, "epsilon": 0} | BRISK
    with toys.looping(toys.Quiz, "dqn", {}, 600, **settings) as loop:
        sample = loop.learners["agent"].sampler.sample(400, 1, Rewards(0.9))
        worlds = [set(sample.rows[counted] % 4) for counted in sample.counted]
        assert worlds == [{0, 2, 3}, {1, 2, 3}]
        untrained, trained = loop.pool.rivals["agent"], loop.learners["agent"].policy
        assert not torch.equal(untrained.mlp.weight, trained.mlp.weight)
        loop.pool.remember()
        loop.pool.remember()
        loop.pool.tick(10**6, 1.0)
        assert torch.equal(untrained.mlp.weight, trained.mlp.weight)
