"""What runs in our side's process. Its working directory is a scratch folder."""

import resource
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import cycle
from math import inf
from typing import Any

import numpy as np
import torch

import marl
from marl._utils.runtime import keep_freed_memory
from marl.adapters.batches import open_batch, probe_env
from marl.config.plan import Plan, make_plan
from marl.config.request import Request, make_request
from marl.policies.factory import PlayerFactory
from marl.replay.minibatch import Reader
from marl.replay.rollout import Rollout
from marl.storage.folder import Folder
from marl.training.build import build
from marl.training.loop import Loop
from marl_envs import make_batch

NEVER = 10**15  # as `warmup_steps`, it keeps the loop from learning
RECORDED_BY = 100  # updates, which are not timed
ONE_THREAD = {"threads": 1}


def stepping(agents: int, worlds: int) -> Iterator[int]:
    batch = make_batch("marl/spread-v0", worlds, seed=0, N=agents, continuous_actions=True)
    draws = np.random.default_rng(0).random((5, worlds, agents, 5), np.float32)
    step = batch.reset()
    for actions in cycle(draws):
        moving = 0 if step.done[0] else worlds  # they all end together, and a reset is no step
        step = batch.step({"agent": actions})
        yield moving


def collecting(**arguments: Any) -> Iterator[int]:
    """The loop's steps, with learning off. These functions take the arguments of `marl.train`."""
    loop = _idle_loop(**arguments)
    while True:
        before = loop.steps
        loop.advance(0.0)
        yield loop.steps - before


def updating(rows: int, **arguments: Any) -> Iterator[int]:
    """Whole updates, from a replay that holds `rows` steps of random play."""
    loop = _idle_loop(**arguments)
    while loop.steps < rows:
        loop.advance(0.0)
    (learner,) = loop.learners.values()
    learner.learn(RECORDED_BY)
    while True:
        learner.learn()
        yield 1


def updating_on_policy(rows: int, **arguments: Any) -> Iterator[int]:
    """Whole updates, in pass after pass over one rollout of `rows` steps."""
    loop = _idle_loop(**arguments)
    while loop.steps <= rows:  # an action closes one step after it is stored
        loop.advance(0.0)
    (learner,) = loop.learners.values()
    parts = learner.settings.minibatches
    rollout = Rollout(loop.replay, Reader.of(learner.policy), learner.slots)
    with torch.no_grad():
        rollout.estimate(learner.value, parts, learner.rewards, learner.settings.gae_lambda)
    assert rollout.counted.any(0).sum() == rows
    while learner.updates < RECORDED_BY:
        learner.learn(rollout)
    while True:
        before = learner.updates
        learner.learn(rollout)
        yield learner.updates - before


def training(**arguments: Any) -> Iterator[int]:
    """The steps of a run, with its updates. Each count spans whole rounds of them."""
    with ExitStack() as stack:
        loop, _, _ = build(make_request(**arguments), None, stack)
        (learner,) = loop.learners.values()
        while learner.updates < RECORDED_BY:
            loop.advance(0.0)
        while True:
            steps, updates = loop.steps, learner.updates
            while learner.updates == updates:
                loop.advance(0.0)
            yield loop.steps - steps


def multiplying(library: str, size: int) -> Iterator[int]:
    """The floating-point operations of square float32 matrix products."""
    module: Any = {"numpy": np, "torch": torch}[library]
    a, b, out = map(module.asarray, np.random.default_rng(0).random((3, size, size), np.float32))
    while True:
        module.matmul(a, b, out=out)
        yield 2 * size**3


def planned(**arguments: Any) -> dict[str, Any]:
    """Every setting of a run, given or chosen, and the size of its replay when that is full."""
    request = make_request(**arguments)
    plan = _plan(request)
    with open_batch(request.env_spec, 1) as one:
        replay = plan.contents.row_bytes(one) * plan.run.replay_size
    return plan.config.settings | {"replay_mb": replay / 1e6}


def train(
    settings: dict[str, Any] | None = None, until: float = inf, **arguments: Any
) -> dict[str, Any]:
    """A run, which ends early at its first evaluation after `until` seconds."""
    run = marl.train(
        **arguments,
        settings=ONE_THREAD | (settings or {}),
        out="run",
        callbacks=lambda row: {"stop": row["seconds"] >= until},
        quiet=True,
    )
    rows = run.metrics
    return {
        "curve": {
            "seconds": [row["seconds"] for row in rows],
            "score": [row["mean_return"] for row in rows],
        },
        "settings": Folder.open(run.folder).read_config().settings,
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6,
        **{key: rows[-1][key] for key in ("seconds", "steps", "updates")},
    }


class _Updated(BaseException):
    """Leaves the command once it has begun to learn."""


def launch() -> dict[str, float]:
    """The times of day at which `marl train spread` has made its first step and first update."""
    from marl.cli import main

    advance, times = Loop.advance, dict[str, float]()

    def advance_until_update(self: Loop, progress: float) -> None:
        advance(self, progress)
        times.setdefault("step", time.time())
        if all(learner.updates > 1 for learner in self.learners.values()):  # the actor's too
            times["update"] = time.time()
            raise _Updated

    Loop.advance = advance_until_update  # type: ignore[method-assign]
    with suppress(_Updated):
        main(["train", "spread", "--set", "threads=1", "--out", "run"])
    return times


def _plan(request: Request) -> Plan:
    with open_batch(request.env_spec, 1) as one:
        return make_plan(request, one, probe_env(one))


def _idle_loop(settings: dict[str, Any], **arguments: Any) -> Loop:
    request = make_request(settings=settings | ONE_THREAD | {"warmup_steps": NEVER}, **arguments)
    plan = _plan(request)
    keep_freed_memory()  # as every run does
    batch = open_batch(request.env_spec, plan.run.num_envs, workers=0)
    return Loop(plan, PlayerFactory(batch))
