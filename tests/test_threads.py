"""A run that splits its kernels among threads."""

import threading
import time

import pytest
import torch

import toys
from marl.ops import threads
from marl.ops.mlp import mlp
from marl_envs.machine import cores

LARGE = {"hidden": [64, 64], "batch_size": 128, "num_envs": 32, "update_every": 32, "threads": 2}


def weights(loop):
    return {name: net.state_dict() for name, net in loop.snapshot().nets.items()}


def trained(**settings):
    with toys.looping("marl/spread-v0", "maddpg", steps=1600, **LARGE, **settings) as loop:
        assert threads.parts_for(100, 1) == 2
        assert bool(loop.learners["agent"].recorded_update.replays) == loop.plan.run.record
        return weights(loop)


@pytest.mark.skipif(cores() < 2, reason="a helper needs a core of its own")
def test_a_second_thread_does_part_of_the_work():
    x, weight = torch.randn(4, 4096, 64), torch.randn(4, 64, 64)
    with threads.kernel_threads(2) as helpers:
        deadline = time.monotonic() + 60  # a helper leaves a busy machine alone for a while
        while helpers.board[threads.HELPED] < 3:
            assert time.monotonic() < deadline
            found = mlp(x, None, weight, None)
    torch.testing.assert_close(found, x @ weight, rtol=1e-3, atol=1e-3)


def test_the_weights_do_not_depend_on_which_thread_did_the_work(monkeypatch):
    helped = trained()
    monkeypatch.setattr(threads.Helpers, "_help", lambda *_: None)
    torch.testing.assert_close(trained(), helped, rtol=0, atol=0)


def test_a_replay_on_two_threads_gives_the_eager_weights():
    torch.testing.assert_close(trained(record=False), trained(), rtol=0, atol=0)


def test_helpers_end_with_the_run():
    before = set(threading.enumerate())
    trained()
    assert set(threading.enumerate()) <= before


def test_an_idle_helper_goes_to_sleep():
    with threads.kernel_threads(2) as helpers, torch.no_grad():
        for _ in range(2):
            mlp(torch.ones(1, 256, 64), None, torch.ones(1, 64, 64), None)
        deadline = time.monotonic() + 60
        while helpers.wanted.is_set():
            assert time.monotonic() < deadline
            time.sleep(0.01)


@pytest.mark.parametrize(("target", "count"), [("marl/spread-v0", 3), ("Pendulum-v1", 1)])
def test_a_batched_environment_leaves_the_cores_to_the_networks(monkeypatch, target, count):
    monkeypatch.setattr("marl.config.sizes.cores", lambda: 3)
    with toys.looping(target, "ddpg", workers=0) as loop:
        assert loop.plan.run.threads == count == threads.parts_for(100, 1)
