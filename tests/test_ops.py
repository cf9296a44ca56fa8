"""Each fused operation against its torch definition, in sizes on both sides of a tile's edge."""

import subprocess
import sys
from contextlib import nullcontext
from copy import deepcopy
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from marl.learners import MLP, Sharing
from marl.ops import fused
from marl.ops.gru import UnrolledGRU
from marl.ops.losses import weighted_sum
from marl.ops.mlp import mlp
from marl.ops.nearest import Columns, Nearest
from marl.ops.optimizer import Optimizer, gradient_step
from marl.ops.rowwise import gather, standardise, sum_of_others
from marl.ops.soap import REFRESH_EVERY
from marl.ops.threads import kernel_threads

WIDTHS = st.sampled_from([1, 5, 16, 17, 64, 150])
STACKS = st.sampled_from([1, 3])


def draw(*shape):
    return torch.randn(shape).requires_grad_()


def assert_as_defined(operation, *tensors):
    assert operation.suits(*tensors) and fused.can_fuse(tensors[0])
    found, expected = operation(*tensors), operation.definition(*tensors)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)
    if sources := [x for x in tensors if x is not None and x.requires_grad]:
        grad = torch.randn_like(found)
        grads = (torch.autograd.grad(y, sources, grad) for y in (found, expected))
        torch.testing.assert_close(*grads, rtol=1e-3, atol=2e-3)


@pytest.fixture(params=[1, 3], ids=["alone", "threads"])
def threads(request):
    with kernel_threads(request.param):
        yield


@given(STACKS, STACKS, st.sampled_from([2, 7, 192, 193]), st.lists(WIDTHS, min_size=2, max_size=7))
def test_mlp(threads, stack, given_stack, rows, widths):
    torch.manual_seed(0)
    layers = []
    for inputs, outputs in pairwise(widths):
        layers += [
            draw(stack, inputs, outputs) / inputs**0.5,
            draw(stack if layers else 3, 1, outputs),
        ]
    x = draw(given_stack, rows, widths[0])
    assert_as_defined(mlp, x, draw(3, rows, widths[1]), *layers)
    assert_as_defined(mlp, x.detach(), None, layers[0], None)
    assert_as_defined(mlp, x, None, *(p.detach() for p in layers))


def test_small_operations(threads):
    torch.manual_seed(0)
    assert_as_defined(sum_of_others, draw(4, 70, 170))
    assert_as_defined(weighted_sum, draw(4, 70), torch.rand(4, 70))
    assert_as_defined(standardise, 9 * torch.randn(3, 901, 1, 7), torch.randn(7), torch.rand(7))
    column, rows = torch.randn(50, 3, 7), torch.randint(50, (3, 101))
    for table in column, column > 0, column.double(), column[..., 0].contiguous():
        assert torch.equal(gather(table, rows), table[rows, torch.arange(3)[:, None]])
        assert torch.equal(gather(table, rows[:1]), table[rows[0]].transpose(0, 1))


@given(STACKS, st.sampled_from([1, 9]), st.sampled_from([3, 32]), st.integers(0, 2))
def test_gru(stack, count, size, burn_in):
    torch.manual_seed(0)
    drive, weight = 3 * draw(3, 6, count, 3 * size), draw(stack, size, 3 * size) / size**0.5
    acting, fresh = torch.rand(3, 6, count) < 0.7, torch.rand(3, 6, count) < 0.2
    state = torch.randn(3, count, size)
    assert_as_defined(UnrolledGRU(burn_in), drive, weight, state, acting, fresh)


@given(st.integers(1, 7), st.integers(1, 5), st.booleans(), st.booleans(), st.booleans())
def test_nearest(threads, count, kept, masked, absolute, on_a_grid):
    torch.manual_seed(0)
    rows = torch.randn(270, 2 + 3 * count)
    columns = np.arange(2, 2 + 3 * count).reshape(count, 3)
    masks = columns[:, 2].copy() if masked else np.full(count, -1)
    own = Columns(columns, masks, np.arange(2), np.arange(2 * absolute))
    operation = Nearest(own, own._replace(values=columns[1:, 1:].copy(), masks=masks[1:]), kept)
    assert_as_defined(operation, rows.round() if on_a_grid else rows, torch.randn(3), torch.rand(3))


@pytest.mark.parametrize("edit", ["input", "weight", "optimizer"])
def test_a_gradient_is_refused_after_an_edit_in_place(edit):
    x, weight = torch.randn(1, 4, 3), draw(1, 3, 3)
    y = mlp(x, None, weight, None)
    if edit == "optimizer":
        Optimizer([weight], lambda: 0.1).step([torch.ones(1, 3, 3)])
    else:
        (x if edit == "input" else weight).detach().mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_an_mlp_uses_the_weights_that_it_is_called_with():
    net, x = MLP(Sharing(2, False), 3, [4], 1), torch.randn(2, 5, 3)
    ones = {name: torch.ones_like(weight) for name, weight in net.named_parameters()}
    found = torch.func.functional_call(net, ones, x)
    torch.testing.assert_close(found, 4 * (x.sum(-1, keepdim=True) + 1).relu() + 1)


def test_a_gradient_can_be_differentiated_again():
    x, layers = draw(2, 5, 3), (draw(1, 3, 4), draw(1, 1, 4), draw(1, 4, 1), None)

    def penalty_grad(function):
        (grad,) = torch.autograd.grad(function(x, None, *layers).sum(), x, create_graph=True)
        return torch.autograd.grad(grad.square().sum(), layers[0])

    torch.testing.assert_close(penalty_grad(mlp), penalty_grad(mlp.definition))


def test_a_weight_that_is_used_twice_counts_once_for_each_use():
    x, weight = torch.randn(1, 4, 3), draw(1, 3, 3)

    def grad(function):
        y = function(function(x, None, weight, None), None, weight, None)
        return torch.autograd.grad(y.sum(), weight, create_graph=True)

    torch.testing.assert_close(grad(mlp), grad(mlp.definition))


def test_an_mlp_refuses_layers_that_do_not_join():
    with pytest.raises(RuntimeError, match="size"):
        mlp(torch.ones(2, 4, 5), None, draw(2, 5, 8), None, draw(2, 9, 1), None)


@pytest.mark.parametrize("shape", [(2, 4, 3), (2, 4, 9), (3, 4, 5)])
def test_an_mlp_refuses_the_wrong_number_of_inputs_or_agents(shape):
    with pytest.raises(RuntimeError, match="size"):
        mlp(torch.ones(shape), None, draw(2, 5, 8), draw(2, 1, 8))


def test_one_context_serves_a_whole_batch():
    arguments = draw(2, 40, 5), draw(2, 1, 8), draw(2, 5, 8), None
    torch.testing.assert_close(mlp(*arguments), mlp.definition(*arguments))


def test_rows_of_the_wrong_length_are_not_standardised():
    with pytest.raises(RuntimeError, match="size"):
        standardise(torch.ones(400, 6), torch.zeros(4), torch.ones(4))


def test_torch_takes_over_if_the_tiles_do_not_compile(monkeypatch):
    monkeypatch.setattr("marl.ops.tiles.multiply", None)
    monkeypatch.setattr("marl.ops.mlp._forward", None)
    monkeypatch.setattr(fused, "_tiles_work", fused._tiles_work.__wrapped__)
    with pytest.warns(UserWarning, match="on torch alone"):
        assert mlp(torch.ones(1, 2, 3), None, torch.ones(1, 3, 1), None).tolist() == [[[3], [3]]]


def test_a_run_limits_the_threads_of_every_library_that_multiplies():
    script = """
import threadpoolctl, toys
with toys.looping("Pendulum-v1", "ddpg", steps=60):
    pools = threadpoolctl.threadpool_info()  # Numba loads SciPy's BLAS, but no kernel calls it
    assert {pool["num_threads"] for pool in pools if "scipy.libs" not in pool["filepath"]} == {1}
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, check=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["compiled", "torch"])
@pytest.mark.parametrize("name", ["adam", "rmsprop"])
def test_the_optimizer_matches_torch(name, dtype):
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 1)).to(dtype)
    theirs, x = deepcopy(ours), torch.randn(8, 3).to(dtype)
    optimizer = Optimizer(ours.parameters(), lambda: 0.01, name, weight_decay=0.1, grad_clip=0.5)
    kind = {"adam": torch.optim.Adam, "rmsprop": torch.optim.RMSprop}[name]
    reference = kind(theirs.parameters(), 0.01)
    for _ in range(20):
        gradient_step((ours(x) - 3).square().mean(), [optimizer])
        reference.zero_grad()
        (theirs(x) - 3).square().mean().backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        for parameter in theirs.parameters():
            parameter.data *= 1 - 0.01 * 0.1
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    "shape", [(3, 7, 20), (1, 70, 70), (1, 9, 1), (6, 5), (4, 2, 3, 3), (1, 600, 4)]
)
def test_compiled_soap_is_soap_in_torch(threads, shape):
    torch.manual_seed(0)
    ours, theirs = (torch.zeros(shape, requires_grad=True) for _ in range(2))
    fast, plain = (Optimizer([p], lambda: 0.1, "soap") for p in (ours, theirs))
    for step in range(12):
        # The first basis fits the first gradient, and Adam then follows the rounding errors.
        with nullcontext() if step else fused.unfused():
            fast.step([grad := torch.randn(shape)])
        with fused.unfused():
            plain.step([grad])
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(fast.state_dict(), plain.state_dict(), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 12, 6), (12, 6)], ids=["stacked", "nn.Linear"])
def test_soap_solves_a_badly_conditioned_problem_that_adam_does_not(shape):
    def error(name):
        torch.manual_seed(0)
        mix = torch.linalg.qr(torch.randn(12, 12))[0] * torch.logspace(0, -2, 12)
        x, weight = torch.randn(200, 12) @ mix.T, torch.zeros(shape, requires_grad=True)
        y, rates = x @ torch.randn(12, 6), iter(np.linspace(0.05, 0, 200))
        optimizer = Optimizer([weight], lambda: next(rates), name)
        for _ in range(200):
            gradient_step(loss := (x @ weight - y).square().mean(), [optimizer])
        return loss.item()

    assert error("soap") < error("adam") / 10


def test_soap_takes_no_wild_step_as_units_die_and_wake():
    torch.manual_seed(0)
    weight = torch.zeros(1, 12, 12, requires_grad=True)
    optimizer = Optimizer([weight], lambda: 1.0, "soap")
    for step in range(400):
        if step % 50 == 0:
            inputs, outputs = torch.rand(2, 12) < 0.3
        grad = torch.randn(1, 12, 12) * inputs[:, None] * outputs
        if step and step % REFRESH_EVERY == 0:  # nothing new hides the stale averages
            grad[:] = 0
        before = weight.detach().clone()
        optimizer.step([grad])
        assert (weight - before).abs().max() < 5
