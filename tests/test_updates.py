"""Targets against values worked by hand, and updates against slow, obvious ones."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import toys
from marl.algorithms.afterstate import chance
from marl.algorithms.ppo import clipped_gain, standardised
from marl.algorithms.qmix import WIDTH, MonotonicMixer
from marl.algorithms.sac import soft_value
from marl.learners import greedy_value, td_target
from marl.ops.fused import unfused
from marl.ops.losses import LOSSES
from marl.replay.minibatch import Reader
from marl.replay.rewards import Rewards
from marl.replay.rollout import Rollout

t = torch.tensor


def test_target_drops_the_next_value_after_termination():
    assert td_target(t([1.0, 2.0]), t([0.5, 0.0]), t([4.0, 1e9])).tolist() == [3, 2]


def test_greedy_value_obeys_the_mask_and_the_chooser():
    online, target = t([1.0, 3.0, 1e9, 2.0]), t([1e9, 5.0, 1e9, 7.0])
    assert greedy_value(online, target, t([True, True, False, True])) == 5
    assert greedy_value(online, target, t([False] * 4)).isfinite()


def test_losses():
    values, targets, weights = t([0.5, 3.0, 1e6]), torch.zeros(3), t([0.5, 0.5, 0.0])
    assert LOSSES["squared"](values, targets, weights) == (0.125 + 4.5) / 2
    assert LOSSES["huber"](values, targets, weights) == (0.125 + 2.5) / 2


def test_a_chance_learns_by_cross_entropy():
    log_odds, targets = t([0.0, 8.0], requires_grad=True), t([1.0, 0.25])
    ours = LOSSES["squared"](chance(log_odds), targets, torch.ones(2))
    theirs = nn.functional.binary_cross_entropy_with_logits(log_odds, targets, reduction="sum")
    torch.testing.assert_close(*(torch.autograd.grad(loss, log_odds) for loss in (ours, theirs)))


@pytest.mark.parametrize(
    ("settings", "shares"),
    [({"tau": 0.25}, [0.25, 0.4375]), ({"target_every": 2}, [0, 1]), ({"tau": 1}, [1, 1])],
)
def test_targets_follow(settings, shares):
    with toys.looping(toys.Quiz, "dqn", {}, 20, lr=0, warmup_steps=99, **settings) as loop:
        learner = loop.learners["agent"]
    learner.policy.mlp.weight.data[:], learner.target.mlp.weight.data[:] = 1, 0
    for share in shares:
        learner.learn()
        assert (learner.target.mlp.weight == share).all()


def gradients(learner, batch):
    """What an update would give each optimiser, by its attribute's name. Nothing is changed."""
    found, random = {}, learner.rng.bit_generator.state
    for name in (name for name in vars(learner) if name.endswith("optimizer")):
        getattr(learner, name)[1].step = lambda grads, name=name: found.update({name: grads})
    learner.updates = 0
    learner.metrics()
    learner.update(batch)
    learner.rng.bit_generator.state = random
    return found, learner.metrics()


class Mixed(toys.Forbidden):
    does = toys.spaces.Tuple([toys.spaces.Box(0, 1, (2,)), toys.spaces.Discrete(3)])

    def pay(self, agent, actions):
        return float(actions[agent][0][0])


TASKS = [
    ("marl/spread-v0", {"continuous_actions": True}),
    ("marl/tag-v0", {}),
    ("marl/speaker_listener-v0", {"continuous_actions": True}),
    (toys.TurnChaos, {}),
    (toys.ParallelChaos, {}),
    (Mixed, {"length": 3}),
]


@given(
    st.sampled_from(TASKS),
    st.sampled_from(["maddpg", "matd3", "masac"]),
    st.booleans(),
    st.sampled_from(["joint", "pooled", "factored"]),
)
def test_an_update_is_the_same_without_the_fused_operations(task, algo, shared, critic):
    with toys.looping(task[0], algo, task[1], 100, share_weights=shared, critic=critic) as loop:
        for learner in loop.learners.values():
            batch = learner.sampler.sample(32, 2, Rewards(0.9))
            found = gradients(learner, batch)
            with unfused():
                torch.testing.assert_close(found, gradients(learner, batch), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("algo", ["maddpg", "matd3"])
def test_maddpg_is_the_papers_update_done_one_agent_at_a_time(algo):
    settings = {"share_weights": False, "output_penalty": 0, "target_noise": 0}
    settings |= {"network": "mlp", "critic": "joint"}
    with toys.looping(
        "marl/spread-v0", algo, {"continuous_actions": True}, 400, **settings
    ) as loop:
        learner, columns = loop.learners["agent"], loop.replay.columns
    sample = learner.sampler.sample(16, 1, Rewards(0.9))
    scaled = learner.policy.encoder.normaliser(columns["observations.agent"])
    seen, later = scaled[sample.rows].unbind(1), scaled[sample.next_rows].unbind(1)
    taken = list(columns["actions.agent"][sample.rows].unbind(1))

    def run(mlp, i, first):
        for layer in mlp.layers:
            first = first.relu() @ layer.weight[i] + layer.bias[i]
        return first

    def policy(actor, i, observation):
        return run(actor.mlp, i, observation @ actor.mlp.weight[i] + actor.mlp.bias[i]).tanh()

    def q(critic, i, observations, actions):
        # Each other agent has one more input, which is 1 while it is present: that is a bias.
        blocks = critic.context.weight[i].chunk(3)
        weight = [critic.mlp.weight[i] if j == i else blocks[j][:-1] for j in range(3)]
        bias = critic.mlp.bias[i] + sum(blocks[j][-1] for j in range(3) if j != i)
        joint = torch.cat([x for pair in zip(observations, actions, strict=True) for x in pair], 1)
        return run(critic.mlp, i, joint @ torch.cat(weight) + bias)[:, 0]

    losses = {"critic": 0, "actor": 0}
    next_actions = [policy(learner.target, j, later[j]) for j in range(3)]
    for i in range(3):
        lowest = torch.stack([q(c, i, later, next_actions) for c in learner.target_critics]).amin(0)
        y = t(loop.replay.links.reward[sample.rows, i]) + 0.9 * lowest.detach()
        losses["critic"] += sum(
            (q(c, i, seen, taken) - y).square().mean() / 2 for c in learner.critics
        )
        own = [*taken[:i], policy(learner.policy, i, seen[i]), *taken[i + 1 :]]
        losses["actor"] -= q(learner.critics[0], i, seen, own).mean()

    found, _ = gradients(learner, sample)
    for name, loss in losses.items():
        optimizer = getattr(learner, f"{name}_optimizer")[1]
        expected = torch.autograd.grad(loss / 3, optimizer.parameters)
        torch.testing.assert_close(found[f"{name}_optimizer"], expected)


@pytest.mark.parametrize(("double", "expected"), [(True, 2.0), (False, 100.0)])
def test_dqn_target(double, expected):
    arguments = {"length": 1, "truncate": True}
    with toys.looping(toys.Quiz, "dqn", arguments, 20, double=double) as loop:
        learner = loop.learners["agent"]
    always_gives(learner.policy.mlp, [0.0, 1.0, 0.0])
    always_gives(learner.target.mlp, [100.0, 2.0, 0.0])
    target, returns = target_and_returns(learner)
    assert np.allclose(target, returns + 0.5 * expected)


def always_gives(mlp, values):
    mlp.layers[-1].weight.data[:] = 0
    mlp.layers[-1].bias.data[:] = t(values)


def target_and_returns(learner):
    seen = []
    learner.fit = lambda batch, values, targets, _: seen.append(targets)
    learner.update(sample := learner.sampler.sample(8, 1, Rewards(0.5)))
    return seen[0], sample.returns


def test_ppos_clipped_gain():
    ratio = t([0.5, 1.1, 1.5, 0.5, 0.9, 1.5], requires_grad=True)
    gain = clipped_gain(ratio, t([2.0, 2, 2, -2, -2, -2]), 0.2)
    assert gain.tolist() == pytest.approx([1, 2.2, 2.4, -1.6, -1.8, -3])
    # Only a ratio that has gone too far in the advantage's own direction loses its gradient.
    assert torch.autograd.grad(gain.sum(), ratio)[0].tolist() == [2, 2, 0, 0, -2, -2]


def test_advantages_are_standardised_over_the_actions_that_count():
    found = standardised(t([1.0, 5.0, 1000.0]), t([0.5, 0.5, 0.0]))
    assert found[:2].tolist() == pytest.approx([-1, 1])


def test_ppo_logs_how_far_the_policy_moves_and_how_well_the_critic_predicts():
    def logged(lr):
        with toys.looping(toys.Quiz, "ppo", {}, 400, lr=lr, epochs=4, rollout_length=20) as loop:
            return loop.learners["agent"].metrics()

    still, moving = logged(0), logged(0.03)
    assert (still["kl"], still["clip_fraction"]) == pytest.approx((0, 0), abs=1e-6)
    assert moving["kl"] > 0.01 and 0.05 < moving["clip_fraction"] < 1
    assert abs(still["explained_variance"]) < 0.1


def test_the_soft_value():
    q, entropies = [t([1.0, 5.0]), t([2.0, 3.0])], t([[1.0, -2.0], [0.0, 4.0]])
    assert soft_value(q, entropies, t([0.5, 0.25])).tolist() == [1, 4]


def test_sacs_target():
    with toys.looping(toys.Quiz, "sac", {"length": 1, "truncate": True}, 20, lr=0) as loop:
        learner = loop.learners["agent"]
    always_gives(learner.policy.mlp, np.log([0.5, 0.25, 0.25]).tolist())
    for critic, value in zip(learner.target_critics, (7.0, 4.0), strict=True):
        always_gives(critic.mlp, value)
    learner.log_alpha.data[:] = np.log(2)
    target, returns = target_and_returns(learner)
    assert np.allclose(target, returns + 0.5 * (4 + 2 * 1.5 * np.log(2)))


@pytest.mark.parametrize(
    ("algo", "chosen", "expected"), [("vdn", 2.0, 4), ("qmix", 2.0, 44), ("qmix", -2.0, -4.9)]
)
def test_a_teams_target(algo, chosen, expected):
    with toys.looping(toys.Quiz, algo, {"length": 1, "truncate": True}, 20) as loop:
        learner = loop.learners["agent"]
    always_gives(learner.policy.mlp, [0.0, 1.0, 0.0])
    always_gives(learner.targets[0].mlp, [100.0, chosen, 0.0])
    if algo == "qmix":  # |2 + 1| × LeakyReLU(|-4 + 1| × (q₁ + q₂) + 1) + 5
        sizes = [2 * WIDTH, WIDTH, WIDTH, 1]
        always_gives(learner.target_mixer.hypernetwork, np.repeat([-4, 1, 2, 5.0], sizes).tolist())
    target, returns = target_and_returns(learner)
    assert np.allclose(target, returns + 0.5 * expected)


@pytest.mark.parametrize("other", ["dqn", "scripted"])
def test_the_target_uses_every_other_groups_own_policy(other):
    with toys.looping("marl/tag-v0", {"adversary": "maddpg", "agent": other}, steps=200) as loop:
        learner, prey = loop.learners["adversary"], loop.batch.groups[1]
    sample = learner.sampler.sample(32, 1, Rewards(0.9))
    if other == "dqn":
        head = loop.learners["agent"].target.mlp.layers[-1]
        head.bias.data[0, 0, 3] = 1e6
        expected = np.full(32, 3)
    else:
        seen = loop.replay.columns["observations.agent"][sample.next_rows, 0].numpy()
        expected = loop.batch.bot(prey.name, np.zeros(32, int), seen, None)
    (found,) = learner.others.next(sample, learner.smooth)
    assert found[0, :, -6:-1].argmax(-1).tolist() == expected.tolist()


def test_the_actors_gradient_on_discrete_choices_is_exact(monkeypatch):
    monkeypatch.setattr("marl.algorithms.ddpg.LEAK", 0)
    with toys.looping(toys.Forbidden, "maddpg", {}, 200, output_penalty=0) as loop:
        learner = loop.learners["agent"]
    batch, actor = learner.sampler.sample(16, 1, Rewards(0.9)), learner.policy
    obs, played = batch.inputs, actor.head.vector(batch.actions)
    chances = actor(obs).masked_fill(~obs.masks, -torch.inf).softmax(-1)
    loss = 0
    for agent, option in np.ndindex(2, 3):
        joint = played.clone()
        joint[agent] = torch.eye(3)[option]
        value = learner.critics[0](obs, actor.encoder(obs), joint)[agent].detach()
        loss -= (chances[agent, :, option] * value * batch.weights[agent]).sum()
    expected = torch.autograd.grad(loss, learner.actor_optimizer[1].parameters)
    torch.testing.assert_close(gradients(learner, batch)[0]["actor_optimizer"], expected)


@pytest.mark.parametrize("critic", ["joint", "pooled", "factored"])
@pytest.mark.parametrize("task", [toys.ParallelChaos, toys.TurnChaos])
def test_an_absent_agents_values_change_no_gradient(task, critic):
    with toys.looping(task, "maddpg", {}, 200, critic=critic) as loop:
        learner = loop.learners["agent"]
    batch = learner.sampler.sample(64, 1, Rewards(0.9))
    before = gradients(learner, batch)
    for inputs in batch.inputs, batch.next_inputs:
        assert not inputs.acting.all()
        inputs.observations[~inputs.acting] = 123
    torch.testing.assert_close(gradients(learner, batch), before)


@given(st.integers(0, 1000))
def test_the_mixer_is_monotonic(seed):
    torch.manual_seed(seed)
    mixer, values = MonotonicMixer(3, 4), (9 * torch.randn(3, 50)).requires_grad_()
    for parameter in mixer.parameters():
        nn.init.normal_(parameter)
    (grad,) = torch.autograd.grad(mixer(values, torch.randn(50, 4)).sum(), values)
    assert (grad >= 0).all() and (grad > 0).any()


@pytest.mark.parametrize("value", [-50.0, 50.0])
def test_the_mixer_passes_a_gradient_to_values_of_either_sign(value):
    torch.manual_seed(0)
    values = torch.full((3, 50), value, requires_grad=True)
    (grad,) = torch.autograd.grad(MonotonicMixer(3, 4)(values, torch.randn(50, 4)).sum(), values)
    assert (grad > 0.1).all()


def test_ppos_ratio_begins_at_one():
    with toys.looping(Mixed, "mappo", {"length": 3}, 60, lr=0, rollout_length=50) as loop:
        learner = loop.learners["agent"]
    rollout = Rollout(loop.replay, Reader.of(learner.policy), learner.slots)
    (batch,) = rollout.minibatches(1, learner.rng)
    found = learner.policy.distribution(batch.inputs).log_prob(batch.actions)
    torch.testing.assert_close(found, batch.extra("log_prob"))


def test_an_agent_that_repeats_its_action_stays_present_to_other_critics():
    with toys.looping("marl/tag-v0", "maddpg", {}, 200, **{"adversary.action_repeat": 4}) as loop:
        learner = loop.learners["agent"]
    batch = learner.sampler.sample(32, 1, Rewards(0.9))
    assert (
        learner.others.now(batch)[0][..., -1].all() and learner.others.next(batch)[0][..., -1].all()
    )


def test_the_target_draws_another_groups_action_from_its_stochastic_policy():
    with toys.looping("marl/tag-v0", "masac", {"continuous_actions": True}, 100) as loop:
        learner = loop.learners["agent"]
    batch = learner.sampler.sample(8, 1, Rewards(0.9))
    assert not torch.equal(learner.others.next(batch)[0], learner.others.next(batch)[0])


def rollout_of(learner):
    """The latest steps as one minibatch, with the returns and advantages that training gives."""
    rollout = Rollout(learner.replay, Reader.of(learner.policy), learner.slots)
    with torch.no_grad():
        rollout.estimate(learner.value, 1, learner.rewards, learner.settings.gae_lambda)
    return rollout


def test_happo_is_the_papers_update_done_one_agent_at_a_time():
    settings = {"rollout_length": 99, "epochs": 2, "minibatches": 1, "entropy": 0, "lr": 0.01}
    settings |= {"optimizer": "adam", "network": "mlp"}
    with toys.looping("marl/spread-v0", "happo", {}, 160, **settings) as loop:
        learner = loop.learners["agent"]
    rollout = rollout_of(learner)
    (batch,) = rollout.minibatches(1, np.random.default_rng(0))
    real = batch.weights[0] > 0
    seen, taken = learner.policy.encoder(batch.inputs)[:, real, -1], batch.actions[:, real].long()
    advantages = batch.advantages[:, real]
    advantages = (advantages - advantages.mean()) / advantages.std(correction=0)
    nets = [
        [p[i].detach().clone().requires_grad_() for p in learner.policy.mlp.parameters()]
        for i in range(3)
    ]

    def ratio(i):
        w1, b1, w2, b2 = nets[i]
        log_probs = ((seen[i] @ w1 + b1).relu() @ w2 + b2).log_softmax(-1).gather(1, taken[i])
        return (log_probs[:, 0] - batch.extra("log_prob")[i, real]).exp()

    factor = 1
    for i in deepcopy(learner.rng).permutation(3):
        optimizer = torch.optim.Adam(nets[i], lr=0.01)
        for _ in range(2):
            weighted = factor * advantages[i]
            optimizer.zero_grad()
            (
                -torch.minimum(ratio(i) * weighted, ratio(i).clamp(0.8, 1.2) * weighted).mean()
            ).backward()
            optimizer.step()
        factor = factor * ratio(i).detach()

    learner.learn(rollout)
    expected = [torch.stack(each) for each in zip(*nets, strict=True)]
    torch.testing.assert_close(list(learner.policy.mlp.parameters()), expected, atol=1e-4, rtol=0)


def test_happo_answers_the_new_policy_of_another_group():
    with toys.looping("marl/speaker_listener-v0", "happo", {}, 160, rollout_length=99) as loop:
        speaker, listener = loop.learners.values()
    (batch,) = rollout_of(listener).minibatches(1, listener.rng)
    pi = listener.policy.distribution(batch.inputs)
    assert (listener.others_ratio(batch, pi, 0) == 1).all()
    theirs = batch.of(speaker.policy)
    speaker.learn(rollout_of(speaker))
    now = speaker.policy.distribution(theirs.inputs).log_prob(theirs.actions)
    expected = (now - theirs.extra("log_prob"))[0].exp()
    assert expected.std() > 1e-3
    torch.testing.assert_close(listener.others_ratio(batch, pi, 0), expected)


@pytest.mark.parametrize("team", [True, False])
def test_pqn_is_q_lambda_done_one_step_at_a_time(team):
    settings = {"rollout_length": 99, "num_envs": 1, "gamma": 0.9, "team_reward": team}
    with toys.looping(toys.Quiz, "pqn", {"length": 4}, 9, **settings) as loop:
        learner = loop.learners["agent"]
    (batch,) = rollout_of(learner).minibatches(1, learner.rng)
    q = learner.policy(batch.inputs)
    best, taken = q.amax(-1).detach(), q.gather(-1, batch.actions.long())[..., 0]
    best, taken = (x.sum(0, keepdim=True) if team else x for x in (best, taken))
    errors = []
    for rows in [0, 1, 2, 3], [5, 6, 7, 8]:  # row 4 shows how the first episode ended
        ahead = 0
        for row in reversed(rows):
            at = batch.rows.tolist().index(row)
            target = batch.rewards[:, at] + 0.9 * ahead
            errors.append(taken[:, at] - target)
            ahead = 0.15 * best[:, at] + 0.85 * target
    expected = torch.autograd.grad(
        torch.cat(errors).square().mean() / 2, learner.optimizer[1].parameters
    )
    torch.testing.assert_close(gradients(learner, batch)[0]["optimizer"], expected)
