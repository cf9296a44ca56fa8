"""A few numbers from seeded random play, which show whether two environments are the same."""

from contextlib import suppress

import numpy as np

from marl._utils.errors import EnvError
from marl.adapters.probing import RandomPlay
from marl_envs.batch import Array, Batch

FEWEST_STEPS, MOST_STEPS = 64, 1000  # between them, play stops at the end of an episode
MOST_VALUES = 2_000_000  # of observations, so that images take few steps
TOLERANCE = 1e-4  # for the rounding of another machine


def record(batch: Batch, steps: int = MOST_STEPS, reset: bool = True) -> Array:
    """Sums of world 0's rewards and observations, `[step, sum]`, whatever other worlds there are.

    It ends at a failure, which is left for whoever uses the environment to report.
    """
    now, play, rows, values = batch.now, RandomPlay(batch), list[list[float]](), 0
    with suppress(EnvError):
        while len(rows) < steps and values < MOST_VALUES:
            if now.done[0] and len(rows) >= FEWEST_STEPS:
                break
            fresh = now.done[0] if rows else reset
            now = batch.reset(len(rows)) if fresh else batch.step(play(seed=len(rows)))
            if now.failed.any():
                break
            if now.acting[0].any() or now.done[0]:  # or it waits while others are reset
                seen = np.concatenate([x[0].ravel() for x in now.observations.values()])
                rows.append([*_signed_sums(now.rewards[0]), *_signed_sums(seen)])
                values += len(seen)
    return np.nan_to_num(rows).reshape(-1, 4)


def first_difference(one: Array, other: Array) -> int | None:
    """The step at which two records part, among the steps that both have."""
    steps = min(len(one), len(other))
    parted = ~np.isclose(one[:steps], other[:steps], rtol=1e-6, atol=0).all(1)
    return int(parted.argmax()) if parted.any() else None


def totals(rows: Array) -> list[float]:
    """A record in the form that a run stores."""
    return [len(rows), *(float(f"{x:.6g}") for x in rows.sum(0))]


def differs(before: list[float], after: list[float]) -> bool:
    """Of two `totals`. Nothing is known to differ if either is empty."""
    return bool(before and after) and not np.allclose(before, after, rtol=TOLERANCE, atol=0)


def _signed_sums(values: Array) -> tuple[float, float]:
    """Each sign apart, so that nothing cancels, and weighted by place, so that a swap shows."""
    weighted = values * np.linspace(1, 2, len(values))
    return weighted[weighted > 0].sum(), weighted[weighted < 0].sum()
