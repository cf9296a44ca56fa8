"""A recorded update gives the eager update's bits, or else it is not replayed."""

import math
import random
import sys
import time
from collections import deque
from copy import deepcopy
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import toys
from marl.algorithms import ALGORITHMS, DQN, find
from marl.learners import OnPolicyLearner
from marl.ops.calls import on_host
from marl.ops.recording import elementwise, recorded
from marl.ops.recording.live import live
from marl.ops.recording.recorded import Recorded

EXAMPLES = Path(__file__).parents[1] / "scenarios" / "examples"
FALLING = [[0, 0.5], [1, 0.1]]
BOOST = 1.0


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(recorded, "PATIENCE", 2)


def both_ways(target, algo, env_args=None, steps=200, base=None, **settings):
    """The learners of a run that records, once their state is known to be that of an eager run."""
    found = []
    for record in False, True:
        with toys.looping(target, algo, env_args, steps, base, record=record, **settings) as loop:
            found.append(flat(loop.state_dict()))
    np.testing.assert_equal(*found)
    return list(loop.learners.values())


def flat(tree, path=""):
    if not isinstance(tree, dict):
        return {path: tree.detach().numpy() if isinstance(tree, torch.Tensor) else tree}
    return {k: x for key, item in tree.items() for k, x in flat(item, f"{path}/{key}").items()}


def assert_replayed(learners):
    for learner in learners:
        assert learner.why_eager is None and learner.recorded_update.replays > 3


@pytest.mark.parametrize("algo", [name for name in ALGORITHMS if name != "afterstate"])
def test_every_algorithm_is_replayed(algo):
    on_policy = issubclass(find(algo), OnPolicyLearner)
    base = toys.SMALL_ON_POLICY if on_policy else toys.SMALL
    assert_replayed(both_ways("marl/spread-v0", algo, base=base, optimizer="soap"))


@pytest.mark.parametrize(
    ("target", "algo", "env_args", "settings"),
    [
        ("marl/tag-v0", "matd3", {"continuous_actions": True}, {"critic": "pooled"}),
        ("marl/tag-v0", "masac", {"continuous_actions": True}, {"share_weights": False}),
        ("marl/tag-v0", {"adversary": "maddpg", "agent": "scripted"}, {}, {"critic_state": True}),
        (toys.TurnChaos, "dqn", {}, {"prioritized": True, "frame_stack": 2, "loss": "huber"}),
        (toys.TurnChaos, "qmix", {}, {"grad_clip": 0.1, "weight_decay": 0.1, "target_every": 3}),
        (toys.Everything, "mappo", {}, {"layer_norm": True, "entropy": FALLING}),
        (toys.Quiz, f"{EXAMPLES}/hysteretic.py:Hysteretic", {}, {}),
        (toys.Quiz, f"{EXAMPLES}/reinforce.py:Reinforce", {}, {"entropy": FALLING}),
    ],
)
def test_other_settings_and_users_learners_are_replayed(target, algo, env_args, settings):
    assert_replayed(both_ways(target, algo, env_args, **settings))


def test_a_recurrent_network_runs_eagerly_and_says_why():
    (learner,) = both_ways(toys.Quiz, "dqn", rnn="gru", window=2, burn_in=1)
    assert "sequences differ in length" in learner.why_eager


def weighted(factor):
    """DQN with its loss multiplied by `factor(self, values)`."""

    class Weighted(DQN):
        def __init__(self, setup):
            super().__init__(setup)
            self.beta, self.calls, self.history, self.table = 1.0, 0, [], np.ones(2)
            self.average = torch.zeros(())

        def train(self):
            if self.clock.steps > 150:  # long after the recording was made
                self.beta = self.table[0] = 3.0
            super().train()

        def td_loss(self, values, targets, weights):
            return super().td_loss(values, targets, weights) * factor(self, values)

    return Weighted


def counts(self, values):
    self.calls += 1
    return 1 + self.calls % 3


def appends(self, values):
    self.history.append(1.0)
    return 1 / len(self.history)


def keeps(self, values):
    self.average = 0.9 * self.average + values.detach().mean()
    return self.average


def in_place(self, values):
    return self.average.lerp_(values.detach().mean(), 0.1).abs()


EAGER = {
    "reads a tensor's value": lambda self, values: 2 if values.sum() > 0 else 1,
    "uses `tolist`": lambda self, values: abs(values.tolist()[0][0]),
    "from a list": lambda self, values: torch.tensor([values[0, 0].detach()]).abs().sum(),
    "depends on the data": lambda self, values: 1 + len(values[values > 0]),
    "draws from a NumPy generator": lambda self, values: self.rng.random(),
    "uses `np.random`": lambda self, values: np.random.rand(),
    "uses `random`": lambda self, values: random.random(),
    "changes `calls`": counts,
    "changes `history`": appends,
    "changes `average`": keeps,
    "`progress`, which keeps changing": lambda self, values: self.clock.progress,
    "a number that changes": lambda self, values: math.exp(self.rate(FALLING)),
    "holds tensors": lambda self, values: on_host(lambda: values.sum().item()) or 1,
    "uses `getattr`": lambda self, values: getattr(self, "be" + "ta".lower()),
}
REPLAYED = {
    "a branch on the counter": lambda self, values: 1 if self.updates % 2 else 2,
    "a late branch on the counter": lambda self, values: 5 if self.updates > 14 else 1,
    "a schedule": lambda self, values: max(self.rate(FALLING), 0.2) / self.updates + self.progress,
    "a number that changes late": lambda self, values: self.beta,
    "an array that changes late": lambda self, values: float(self.table[0]),
    "torch's randomness": lambda self, values: torch.rand(()),
    "a tensor that is edited in place": in_place,
}


@pytest.mark.parametrize("reason", EAGER)
def test_an_unsafe_update_gives_its_eager_result(reason):
    (learner,) = both_ways(toys.Quiz, weighted(EAGER[reason]))
    assert reason in learner.why_eager and not learner.recorded_update.replays


@pytest.mark.parametrize("name", REPLAYED)
def test_an_update_that_can_be_followed_is_replayed(name):
    (learner,) = both_ways(toys.Quiz, weighted(REPLAYED[name]))
    assert learner.recorded_update.replays > 3


def test_a_branch_that_is_first_taken_after_thousands_of_updates():
    late = weighted(lambda self, values: appends(self, values) if self.updates == 2500 else 1)
    with toys.looping(toys.Quiz, late, {}, 68, update_every=0.01) as loop:
        learner = loop.learners["agent"]
    assert learner.history == [1.0] and learner.recorded_update.replays > 2700


class Box:
    factor = 1.0

    def __init__(self):
        self.total, self.layer = torch.zeros(()), nn.LeakyReLU(1.0)
        self.nested = {"deep": [deque([1.0])]}

    def read(self):
        return self.factor


def changes():
    """A number that is read in some way, and a way to make it 2."""
    box, cell, this = Box(), 1.0, sys.modules[__name__]
    kind = type("Kind", (Box,), {})
    other, layer = kind(), nn.Identity()

    def rebind():
        nonlocal cell
        cell = 2.0

    yield lambda: BOOST, lambda patch: patch.setattr(this, "BOOST", 2.0)
    yield lambda: this.BOOST, lambda patch: patch.setattr(this, "BOOST", 2.0)
    yield lambda: cell, lambda _: rebind()
    yield lambda: box.read(), lambda _: setattr(box, "factor", 2.0)
    yield lambda: other.read(), lambda _: setattr(kind, "factor", 2.0)
    yield lambda: box.nested["deep"][0][-1], lambda _: box.nested["deep"][0].append(2.0)
    minus = -torch.ones(())
    yield lambda: -box.layer(minus), lambda _: setattr(box.layer, "negative_slope", 2.0)
    yield lambda: -layer(minus), lambda _: layer.register_forward_hook(lambda *x: 2 * x[2])
    weight = nn.Parameter(torch.ones(()))
    yield lambda: weight.detach(), lambda _: setattr(weight, "data", 2 * torch.ones(()))


@pytest.mark.parametrize(("read", "change"), list(changes()))
def test_a_change_to_anything_that_was_read_is_seen_at_once(monkeypatch, read, change):
    total = torch.zeros(())
    function = Recorded(lambda: total.add_(read()))
    for _ in range(10):
        function()
    assert function.replays
    change(monkeypatch)
    assert function() == 12


COUNTER = count()


@pytest.mark.parametrize(
    "effect",
    [lambda: next(COUNTER), lambda: time.time(), lambda: print(end=""), lambda: torch.seed],
)
def test_an_effect_that_cannot_be_guarded_is_never_replayed(effect):
    function = Recorded(lambda: (effect(), torch.ones(1))[1])
    for _ in range(10):
        function()
    assert function.why_eager.startswith("it uses") and not function.replays


def test_an_update_whose_shapes_keep_changing_says_so():
    function = Recorded(lambda x: x.sum())
    assert [function(torch.ones(size)) for size in range(30)] == list(range(30))
    assert "shapes" in function.why_eager


def test_a_learners_own_helpers_may_have_any_private_name():
    class Tidy(DQN):
        _update = _sample = _log = _explore = _progress = _value = None

    assert_replayed(both_ways(toys.Quiz, Tidy))


def test_batch_norm_keeps_its_eager_statistics():
    eager, replayed = nn.BatchNorm1d(3), nn.BatchNorm1d(3)
    function = Recorded(replayed.requires_grad_(False))
    for x in torch.randn(10, 4, 3):
        assert torch.equal(function(x), eager(x))
    assert function.replays and torch.equal(replayed.running_var, eager.running_var)


def test_resuming_between_replays_is_exact():
    with toys.looping("marl/spread-v0", "matd3", steps=120, optimizer="soap") as first:
        state = deepcopy(first.state_dict())
        with toys.looping("marl/spread-v0", "matd3", optimizer="soap") as second:
            second.load_state_dict(state)
            for loop in [first] * 30 + [second] * 30:
                loop.advance(1.0)
            np.testing.assert_equal(flat(first.state_dict()), flat(second.state_dict()))
    assert_replayed(first.learners.values())


def test_each_shape_has_its_own_recording():
    function = Recorded(lambda x: (2 * x).sum(0))
    for turn in range(40):
        x = torch.randn(2 + turn % 3, 4)
        assert torch.equal(function(x), (2 * x).sum(0))
    assert function.replays > 10


def test_a_host_function_runs_once_for_each_call():
    clock = SimpleNamespace(turn=0, seen=[])

    def note(x):
        clock.seen.append(x.item())

    function = Recorded(lambda: on_host(note, [torch.ones(()) * live(lambda: clock.turn)]))
    for turn in range(12):
        clock.turn = turn
        function()
    assert clock.seen == list(range(12)) and function.replays


def test_a_replay_that_differs_is_thrown_away(monkeypatch):
    monkeypatch.setitem(elementwise.SIMPLE, "add", elementwise.SUB)
    function, x = Recorded(lambda x: x + 1), torch.ones(3)
    assert all(function(x).tolist() == [2] * 3 for _ in range(10))
    assert function.why_eager == "a replay of it gave another result"


OPERATIONS = [
    lambda a, b: (chosen := (x := a.contiguous()).argmax(-1, keepdim=True), x.gather(-1, chosen)),
    lambda a, b: (x := a.contiguous()).scatter_add(0, x.argmax(0)[None], x[:1] * 2),
    lambda a, b: (a.new_zeros(a.shape).scatter_(1, a.argmax(1)[:, None], 1.0), a[:2].sum(0)),
    lambda a, b: (a[:4].sum(0), a[..., :3].sum(-1, keepdim=True), a[:, :1].sum(1)),
    lambda a, b: (a + b, a - b, a * b, a / b, 3 - a, a / 3, -a, a.square(), a.relu()),
    lambda a, b: (a.minimum(b), a.maximum(b), a.clamp(-0.5, 0.7), a.clamp(max=0.1), a.clamp(min=0)),
    lambda a, b: (a < b, a <= b, a > 0, a >= b, a == b, a != b, ~(a < 0) & (b > 0) | (a > 1)),
    lambda a, b: (a.where(b > 0, b), a.masked_fill(b > 0, -1e9), a * (b > 0), a.bool().float()),
    lambda a, b: (torch.cat([a, a], -1), a.clamp(-9, 9).nan_to_num().long().float(), a.mT.clone()),
]


@given(
    st.sampled_from(OPERATIONS),
    st.lists(st.sampled_from([1, 3, 11]), min_size=2, max_size=4),
    st.data(),
)
def test_compiled_elementwise_operations_are_torchs(operation, shape, data):
    special = torch.tensor([0, 1, -1, math.inf, math.nan, 0.5])

    def draw(shape):
        usual = 0.7 if function.replays else 1
        return torch.randn(shape).where(torch.rand(shape) < usual, special[torch.randint(6, shape)])

    other = [size if data.draw(st.booleans()) else 1 for size in shape]
    function = Recorded(lambda a, b: operation(a.transpose(0, 1), b.transpose(0, 1)))
    for _ in range(7):
        a, b = draw(shape), draw(other)
        expected = function.function(a, b)
        torch.testing.assert_close(function(a, b), expected, rtol=0, atol=0, equal_nan=True)
    assert function.replays
