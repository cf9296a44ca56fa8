"""Every learner keeps its tensors on the run's device. A mock GPU shows it on any machine."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

import marl
import toys
from marl.adapters.batches import open_batch, probe_env
from marl.algorithms import ALGORITHMS, DQN
from marl.config.plan import make_plan
from marl.config.request import make_request
from marl.policies.factory import PlayerFactory
from marl.storage.archive import load_tree, save_tree
from marl.training.loop import Loop

CPU, GPU = torch.device("cpu"), torch.device("cuda")
# CUDA lets these take tensors of two devices. The last two are how `Module.to` moves a weight.
CROSSING = {"copy_", "view_as", "new_tensor", "__set__", "_has_compatible_shallow_copy_type"}


class Misplaced(BaseException):
    """What CUDA would refuse. No `except Exception` can hide it."""


def arrays_in(value):
    if isinstance(value, list | tuple):
        return [found for item in value for found in arrays_in(item)]
    return [value] if isinstance(value, Tensor | np.ndarray) else []


def on_gpu(x):
    return isinstance(x, Tensor) and hasattr(x.untyped_storage(), "on_gpu")


def marked(result):
    for x in arrays_in(result):
        x.untyped_storage().on_gpu = True
    return result


def moved(x, device):
    if on_gpu(x) == (wanted := torch.device(device).type == "cuda"):
        return x
    return marked(x.clone()) if wanted else x.clone()


class MockGPU(TorchFunctionMode):
    """Computes on the CPU, but marks the memory that a GPU would hold, and keeps CUDA's rules."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__":  # a property
            answers = {"device": GPU, "is_cpu": False} if on_gpu(args[0]) else {}
            return answers.get(function.__self__.__name__, function(*args))
        if name == "_parse_to":
            return function(*args, **kwargs)
        if name == "cpu" or (name == "numpy" and kwargs.get("force")):
            return function(moved(args[0], CPU), **kwargs)
        if name == "to":
            x, device, dtype = args[0], *torch._C._nn._parse_to(*args[1:], **kwargs)[:2]
            converted = x.to(dtype or x.dtype)
            converted = marked(converted) if on_gpu(x) else converted
            device = GPU if any(map(on_gpu, args[1:])) else device
            return moved(converted, device) if device else converted
        if device := kwargs.pop("device", None):
            return moved(function(*args, **kwargs), device)

        given = arrays_in(args[0] if name in CROSSING else [args, *kwargs.values()])
        if not any(map(on_gpu, given)):
            return function(*args, **kwargs)
        if name in ("numpy", "__array__"):
            raise Misplaced(f"{name}() of a tensor on the GPU")
        if name in ("__getitem__", "__setitem__"):
            # An index may be on the CPU, and so may a value that is copied into a slice.
            given = arrays_in([args[0], args[2:] if arrays_in(args[1]) else ()])
        for place, x in enumerate(given):
            # So may a single number, unless it is written to or joined to others.
            written = place == 0 and name.endswith("_") and not name.endswith("__")
            if not on_gpu(x) and (x.ndim or written or name == "stack"):
                raise Misplaced(f"{name}() mixes the GPU and the CPU")
        return marked(function(*args, **kwargs))


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (1 << 30, 1 << 30))
    with MockGPU():
        yield


@cache
def opened(target):
    """Getting to know an environment takes longer than the rest of a test."""
    batch = open_batch(make_request(target).env_spec, toys.SMALL["num_envs"], workers=0)
    return batch, probe_env(batch)


def new_loop(target, algo, settings):
    small = toys.SMALL_ON_POLICY if str(algo).endswith(("ppo", "pqn", "Reinforce")) else toys.SMALL
    request = make_request(target, algo, None, small | settings, steps=10_000, device="cuda")
    batch, probe = opened(target)
    return Loop(make_plan(request, batch, probe), PlayerFactory(batch))


def learn(loop):
    """Goes on until every learner has made two more updates, which includes a delayed actor's."""
    goals = {learner: learner.updates + 2 for learner in loop.learners.values()}
    for _ in range(100):
        loop.advance(0.5)
        if all(learner.updates >= goal for learner, goal in goals.items()):
            return
    raise AssertionError("a learner makes no updates")


def check(folder, target, algo, **settings):
    """Trains, saves, restores in a new loop, and trains on."""
    learn(loop := new_loop(target, algo, settings))
    save_tree(folder / "saved", loop.state_dict())
    loop = new_loop(target, algo, settings)
    loop.load_state_dict(load_tree(folder / "saved"))
    learn(loop)
    for learner in loop.learners.values():
        modules = [x for x in vars(learner).values() if isinstance(x, nn.Module)]
        held = nn.ModuleList([*modules, *learner.policies.values()])
        assert {x.device for x in (*held.parameters(), *held.buffers())} == {GPU}
    stored = GPU if settings.get("replay_on_device", True) else CPU
    assert {column.device for column in loop.replay.columns.values()} == {stored}
    assert {p.device for net in loop.snapshot().nets.values() for p in net.parameters()} == {CPU}


class Masked(toys.Forbidden):
    def __init__(self):
        super().__init__(length=3, truncate=True)


class Ahead(toys.Quiz):
    """Shows what each answer leads to."""

    def info(self, agent):
        return {"afterstates": np.eye(3, dtype=np.float32)}


class Stated(toys.Quiz):
    state_space = toys.spaces.Box(0, 3, (2,))

    def state(self):
        return np.array([self.cue, self.t], np.float32)


SPREAD, TAG = "marl/spread-v0", "marl/tag-v0"
WITH_ENCODER = [algo for algo in ALGORITHMS if algo != "afterstate"]
WITH_ACTOR = [algo for algo in WITH_ENCODER if algo not in ("dqn", "vdn", "qmix", "pqn")]
FAMILIES = ["matd3", "mappo", "masac", "qmix", "dqn"]
EXAMPLES = Path(__file__).parents[1] / "scenarios" / "examples"


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_discrete_actions_with_masks_and_the_replay_on_the_cpu(tmp_path, algo):
    target = Ahead if algo == "afterstate" else Masked
    check(tmp_path, target, algo, replay_on_device=False)


@pytest.mark.parametrize("algo", WITH_ACTOR)
def test_continuous_actions_with_separate_weights(tmp_path, algo):
    check(tmp_path, toys.Salary, algo, share_weights=False, optimizer="adam", grad_clip=1.0)


@pytest.mark.parametrize("algo", FAMILIES)
@pytest.mark.parametrize(
    ("target", "settings"),
    [
        pytest.param(SPREAD, {"network": "set"}, id="set"),
        pytest.param(toys.ParallelChaos, {"rnn": "gru", "window": 2, "burn_in": 1}, id="gru"),
        pytest.param(toys.TurnChaos, {"legacy_lstm": True, "window": 2, "burn_in": 1}, id="lstm"),
    ],
)
def test_networks(tmp_path, algo, target, settings):
    check(tmp_path, target, algo, **settings)


@pytest.mark.parametrize("algo", ["matd3", "mappo", "masac"])
def test_pictures_and_mixed_actions(tmp_path, algo):
    check(tmp_path, toys.Everything, algo, optimizer="adam")


@pytest.mark.parametrize(
    ("target", "algo", "settings"),
    [
        (toys.Quiz, "dqn", {"prioritized": True, "dueling": True, "loss": "huber"}),
        (toys.Quiz, "dqn", {"practice_steps": 60, "frame_stack": 2, "layer_norm": True}),
        (Ahead, "afterstate", {"prioritized": True, "win_chance": True}),
        (Stated, "qmix", {"prioritized": True, "optimizer": "rmsprop", "weight_decay": 0.1}),
        (Stated, "maddpg", {"critic_state": True, "gumbel": True}),
        (TAG, "maddpg", {"pool_size": 2, "critic": "pooled", "action_repeat": 2}),
        (TAG, "mappo", {"pool_size": 2, "magnet": 0.1}),
        (toys.Quiz, f"{EXAMPLES}/reinforce.py:Reinforce", {}),
        (toys.Quiz, f"{EXAMPLES}/hysteretic.py:Hysteretic", {}),
    ],
)
def test_other_settings(tmp_path, target, algo, settings):
    check(tmp_path, target, algo, **settings)


@pytest.mark.parametrize("rival", ["scripted", "random", "dqn"])
def test_a_centralised_critic_reads_other_kinds_of_player(tmp_path, rival):
    check(tmp_path, TAG, {"adversary": "masac", "agent": rival})


@pytest.mark.usefixtures("no_curves")
def test_a_run_moves_between_the_devices(tmp_path):
    settings = toys.QUICK | {"pool_size": 2, "replay_on_device": True}
    marl.train(TAG, "maddpg", None, settings, steps=80, out=tmp_path, device="cuda", quiet=True)
    for steps, device in (120, "cpu"), (160, "cuda"):
        last = marl.resume(tmp_path, steps, device=device, quiet=True).metrics[-1]
        assert last["steps"] >= steps and last["updates"] == (last["steps"] - 40) // 8


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(x.shape),
        lambda x: x[0].detach().numpy(),
        lambda x: np.asarray(x),
        lambda x: torch.ones(4)[x.long() * 0],
        lambda x: torch.zeros(()).add_(x.sum()),
        lambda x: nn.Linear(x.shape[-1], 1)(x),
    ],
)
def test_a_misplaced_tensor_is_caught(monkeypatch, tmp_path, mistake):
    monkeypatch.setattr(DQN, "update", lambda self, batch: mistake(batch.returns))
    with pytest.raises(Misplaced):
        check(tmp_path, toys.Quiz, "dqn")
