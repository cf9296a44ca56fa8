"""A few numbers from seeded random play, which show whether an environment is still the same."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from marl._utils.errors import EnvError
from marl.adapters.batches import RandomPlay, open_batch
from marl.adapters.failures import Failures
from marl.adapters.spec import EnvSpec
from marl_envs.batch import Array, Batch

FEWEST_STEPS, MOST_STEPS = 64, 1000  # between them, play stops at the end of an episode
MOST_VALUES = 2_000_000  # of observations, so that images take few steps
TOLERANCE = 1e-4  # for the rounding of another machine


def measure(env_spec: EnvSpec) -> list[float]:
    """The `totals` on which two copies agree. It is empty if the environment ignores its seed."""
    apart = replace(env_spec, failures=Failures(env_spec.failures.limit, quiet=True))
    with suppress(EnvError):  # whoever uses the environment will report its errors
        with open_batch(apart, 1) as batch:
            first = totals(batch)
        with open_batch(apart, 1) as batch:
            return [] if differs(first, totals(batch)) else first
    return []


def totals(batch: Batch) -> list[float]:
    """The steps, and sums of the rewards and of the observations, in a new batch of one world."""
    play, step = RandomPlay(batch), batch.reset(0)
    sums, values = np.zeros(4), 0
    for steps in range(1, MOST_STEPS + 1):
        step = batch.step(play())
        if step.failed[0]:
            return []
        seen = np.concatenate([x.ravel() for x in step.observations.values()], dtype=float)
        sums += *_signed_sums(step.rewards[0]), *_signed_sums(seen)
        values += len(seen)
        if values > MOST_VALUES or (steps >= FEWEST_STEPS and step.done[0]):
            break
    return [steps, *(float(f"{x:.6g}") for x in np.nan_to_num(sums))]


def differs(before: list[float], after: list[float]) -> bool:
    """Nothing is known to differ if either is empty."""
    return bool(before and after) and not np.allclose(before, after, rtol=TOLERANCE, atol=0)


def _signed_sums(values: Array) -> tuple[float, float]:
    """Each sign apart, so that nothing cancels, and weighted by place, so that a swap shows."""
    weighted = values * np.linspace(1, 2, len(values))
    return weighted[weighted > 0].sum(), weighted[weighted < 0].sum()
