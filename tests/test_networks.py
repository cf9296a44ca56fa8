"""Stacked networks against slow, obvious versions of one agent."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from torch.distributions import (
    Categorical,
    Independent,
    Normal,
    TanhTransform,
    TransformedDistribution,
    kl_divergence,
)

from marl.learners.critic import JointContext, PooledContext
from marl.learners.saving import fitting
from marl.networks.cnn import CNN
from marl.networks.distribution import Distribution
from marl.networks.head import Head
from marl.networks.layers import MLP, Sharing
from marl.networks.legacy import WindowLSTM
from marl.networks.normaliser import Normaliser
from marl.networks.recurrent import GRU
from marl.policies.q_network import dueling
from marl.spaces.actions import ActionCodec
from marl.spaces.inputs import Inputs
from marl.spaces.observations import Image

sharing = pytest.mark.parametrize("shared", [True, False])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@sharing
@pytest.mark.parametrize("layer_norm", [True, False])
def test_mlp(shared, layer_norm):
    mlp, x = MLP(Sharing(3, shared), 4, (5, 6), 2, layer_norm), torch.randn(3, 7, 4)
    for agent in range(3):
        own = 0 if shared else agent
        h = x[agent] @ mlp.weight[own] + torch.eye(3)[agent] @ mlp.bias[:, 0]
        h = nn.LayerNorm(5)(h) if layer_norm else h
        for layer in mlp.layers:
            h = h.relu() @ layer.weight[own] + layer.bias[own]
        torch.testing.assert_close(mlp(x)[agent], h)


@sharing
def test_memory_is_torchs_lstm_over_the_real_part_of_the_window(shared):
    memory, x = WindowLSTM(Sharing(2, shared), 3, 4, burn_in=0), torch.randn(2, 3, 6, 3)
    depth = torch.tensor([[1, 5, 3], [2, 4, 5]])
    order = np.arange(16).reshape(4, 4)[[0, 1, 3, 2]].ravel()  # torch has the output gate last
    for agent, row in np.ndindex(2, 3):
        lstm, own = nn.LSTM(3, 4), 0 if shared else agent
        weights = (
            memory.read.weight[own].T,
            memory.recur[own].T,
            memory.read.bias[own, 0],
            torch.zeros(16),
        )
        for parameter, value in zip(lstm.parameters(), weights, strict=True):
            parameter.data = value[order]
        expected = lstm(x[agent, row, -depth[agent, row] :])[0][-1]
        torch.testing.assert_close(memory(x, depth)[agent, row, 3:], expected)


def test_burn_in_shapes_the_memory_but_takes_no_gradient():
    memory, x = (
        WindowLSTM(Sharing(1, True), 3, 4, burn_in=2),
        torch.randn(1, 1, 5, 3, requires_grad=True),
    )
    found = memory(x, torch.tensor([[5]]))
    found.sum().backward()
    assert x.grad[0, 0].abs().sum(1).bool().tolist() == [False, False, True, True, True]
    assert not torch.allclose(found, memory(x, torch.tensor([[3]])))


def test_each_agents_cnn_sees_only_its_own_pictures():
    cnn = CNN(2, Image(1, 20, 24, 3, 0, 255), frames=2)
    x = torch.rand(2, 3, 2, 20 * 24 * 3) * 255
    changed = x.clone()
    changed[1, 2, 0, -1] += 200  # the far corner of one frame
    moved = (cnn(x) - cnn(changed)).abs().amax(-1) > 1e-6
    assert moved.tolist() == [[False] * 3, [False, False, True]]


@sharing
def test_joint_context_is_a_layer_on_everyone_else(shared):
    context = JointContext(Sharing(3, shared), [(3, 2), (2, 4)], 5)
    own, rest = torch.randn(3, 7, 2), torch.randn(2, 7, 4)
    for agent in range(3):
        columns = [x * (index != agent) for index, x in enumerate([*own, *rest])]
        expected = torch.cat(columns, 1) @ context.weight[0 if shared else agent]
        torch.testing.assert_close(context([own, rest])[agent], expected)


def test_pooled_context_ignores_order_and_the_agent_itself():
    context, x = PooledContext(Sharing(4, True), [(4, 3)], 8), torch.randn(4, 5, 4)
    x[..., -1] = 1  # all are present
    torch.testing.assert_close(context([x])[0], context([torch.cat([x[:1] + 1, x[[3, 1, 2]]])])[0])
    assert not torch.allclose(context([x])[1], context([torch.cat([x[:1] + 1, x[1:]])])[1])


def test_normaliser_scales_measurements_and_leaves_flags():
    normaliser = Normaliser(torch.tensor([True, True, False]))
    rows = torch.randn(300, 3) * torch.tensor([1e-3, 0, 1]) + torch.tensor([0, 1e4, 1])
    for part in rows.split(70):
        normaliser.calibrate(part)
    found = normaliser(rows)
    assert (found[:, 0].mean(), found[:, 0].std()) == pytest.approx((0, 1), abs=0.01)
    assert not found[:, 1].any()
    assert torch.equal(found[:, 2], rows[:, 2])


def test_gumbel_softmax_is_one_hot_and_gives_masked_options_nothing():
    head = Head(ActionCodec(spaces.MultiDiscrete([3, 2])))
    output = torch.tensor([1.0, 1e6, 2.0, 0.0, 0.5], requires_grad=True)
    chosen = head.relaxed(output, torch.tensor([True, False, True, False, False]), 1.0)
    assert chosen[:3].tolist() == pytest.approx([0, 0, 1])
    chosen[0].backward()
    assert output.grad.tolist() == pytest.approx([0.1966, 0, -0.1966, 0, 0], abs=1e-4)


def test_dueling_centres_the_advantages():
    assert dueling(torch.tensor([10.0]), torch.tensor([1.0, 2.0, 6.0])).tolist() == [8, 9, 13]


def test_the_distribution_is_torchs():
    space = spaces.Tuple([spaces.MultiDiscrete([3, 2]), spaces.Box(-1, 1, (2,))])
    masks = torch.tensor([True, False, True, True, True]).expand(2, 500, 5)
    ours, other = (
        Distribution(Head(ActionCodec(space)), torch.randn(2, 500, 9) / 2, masks) for _ in "ab"
    )

    def parts(given):
        choices = [Categorical(logits=x) for x in given.head.logits(given.output, masks)]
        return *choices, Independent(Normal(given.mean, given.log_std.exp()), 1)

    actions = ours.sample(np.random.default_rng(0))
    drawn = actions[..., 0], actions[..., 1], actions[..., 2:].atanh()
    assert set(drawn[0].unique().tolist()) == {0, 2}
    torch.testing.assert_close(
        ours.log_prob(actions), sum(map(lambda d, x: d.log_prob(x), parts(ours), drawn))
    )
    torch.testing.assert_close(ours.entropy(), sum(part.entropy() for part in parts(ours)))
    torch.testing.assert_close(ours.kl(other), sum(map(kl_divergence, parts(ours), parts(other))))
    vector, entropies = ours.reparameterised(np.random.default_rng(0))
    squashed = TransformedDistribution(parts(ours)[2], TanhTransform())
    torch.testing.assert_close(
        entropies[..., 1], -squashed.log_prob(vector[..., 5:]), atol=0.02, rtol=0.01
    )


def test_a_first_look_without_gradients_does_not_cut_off_a_later_loss():
    output = torch.zeros(1, 1, 2, requires_grad=True)
    pi = Distribution(Head(ActionCodec(spaces.Discrete(2))), output, None)
    action = torch.ones(1, 1, 1)
    with torch.no_grad():
        assert not pi.log_prob(action).requires_grad
    pi.log_prob(action).sum().backward()
    assert output.grad.flatten().tolist() == [-0.5, 0.5]


def test_the_gru_is_torchs():
    gru, cell = GRU(Sharing(1, True), 3, 4), nn.GRUCell(3, 4)
    weights = gru.read.weight[0].T, gru.recur[0].T, gru.read.bias[0, 0], torch.zeros(12)
    for parameter, value in zip(cell.parameters(), weights, strict=True):
        parameter.data = value
    x, state, acting = torch.randn(1, 5, 3), torch.randn(1, 5, 4), torch.ones(1, 5, dtype=bool)
    found = gru(x, Inputs(x, acting, acting, state=state))
    torch.testing.assert_close(found[0], cell(x[0], state[0]), atol=1e-4, rtol=0)


def test_a_cnn_ignores_the_background_and_the_contrast():
    torch.manual_seed(0)
    image, sprites = Image(1, 16, 16, 1, 0, 255), torch.rand(1, 40, 1, 256).round()
    first = CNN(1, image, frames=1)
    features = []
    for pictures in sprites * 100, sprites * 50 + torch.rand(256) * 200:
        cnn = deepcopy(first)
        for rows in pictures[0, :, 0].split(25):
            cnn.normaliser.calibrate(rows)
        torch.testing.assert_close(cnn.normaliser.mean, pictures.mean((0, 1, 2)))
        features.append(cnn(pictures))
    torch.testing.assert_close(*features, atol=1e-4, rtol=0)


def test_a_cnn_that_was_stored_without_statistics_keeps_its_inputs():
    cnn, pictures = CNN(1, Image(1, 16, 16, 1, -1, 1), frames=1), torch.rand(5, 256)
    whole = nn.ModuleDict({"cnns": nn.ModuleList([cnn])})
    stored = {key: x for key, x in whole.state_dict().items() if "normaliser" not in key}
    whole.load_state_dict(fitting({"net": stored}, {"net": whole.state_dict()})["net"])
    cnn.normaliser.calibrate(pictures)
    torch.testing.assert_close(cnn.normaliser(pictures), (pictures + 1) / 2)
