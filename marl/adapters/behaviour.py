"""Compares environments, and copies of one, by a few numbers from seeded random play."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numpy as np

from marl._utils.errors import EnvError, MarlError, warn
from marl._utils.user_code import file_of
from marl.adapters.external import ExternalBatch
from marl.adapters.probing import RandomPlay
from marl.adapters.workers import Remote
from marl_envs.batch import Array, Batch

FEWEST_STEPS, MOST_STEPS = 64, 1000  # between them, play stops at the end of an episode
STEPS_BESIDE = 25  # in which a second world must not disturb the first
MOST_VALUES = 2_000_000  # of observations, so that images take few steps
TOLERANCE = 1e-4  # for the rounding of another machine
UNCOMPARED = (
    "the environment ignores its seed, so only its constants in capitals could be compared between "
    "this process and the workers. Whatever else your script changes does not reach them"
)
Opener = Callable[[int], Batch]  # gives a new batch of so many worlds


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


def recorded(opener: Opener, worlds: int = 1, steps: int = MOST_STEPS) -> Array:
    with opener(worlds) as batch:
        return record(batch, steps)


def agree(one: Array, other: Array) -> bool:
    """Of two records, in the steps that both have."""
    return np.allclose(one[: len(other)], other[: len(one)], rtol=1e-6, atol=0)


def totals(rows: Array) -> list[float]:
    """A record in the form that a run stores."""
    return [len(rows), *(float(f"{x:.6g}") for x in rows.sum(0))]


def differs(before: list[float], after: list[float]) -> bool:
    """Of two `totals`. Nothing is known to differ if either is empty."""
    return bool(before and after) and not np.allclose(before, after, rtol=TOLERANCE, atol=0)


def compare_copies(opener: Opener, beside: bool) -> tuple[list[float], bool]:
    """The `totals` on which two new copies agree, and whether one `beside` another disturbs it."""
    try:
        alone, again = recorded(opener), recorded(opener)
        pair = recorded(opener, 2, STEPS_BESIDE) if beside else alone
    except EnvError:  # a first copy was made, so a second is one too many
        return [], True
    if not (len(alone) and len(pair)):  # it fails anyway, or a second copy cannot be reset
        return [], bool(len(alone))
    if not agree(alone, again):
        return [], False
    return totals(alone) if len(alone) == len(again) else [], not agree(alone, pair)


def worker_problem(in_worker: Callable[[int], ExternalBatch], here: Opener) -> str | None:
    """Why a worker cannot stand in for this process. It plays first, since it may crash."""
    try:
        with in_worker(1) as batch:
            constants, theirs = cast(Remote, batch.shards[0]).call(_constants), record(batch)
    except (MarlError, EnvError) as error:
        return f"no worker can make it ({str(error).splitlines()[-1]})"
    for (module, name), value in constants.items():
        if (ours := _constants_of(module).get(name, value)) != value:
            return f"{module}.{name} is {ours!r} here, but {value!r} in a worker"
    with suppress(EnvError):  # a simulator that starts only once has done so already
        if agree(ours := recorded(here, 1, len(theirs)), theirs):
            return None
        if agree(ours, recorded(here, 1, len(theirs))):
            return "the same seed and actions give other results in a worker"
        warn(UNCOMPARED)
    return None


def _signed_sums(values: Array) -> tuple[float, float]:
    """Each sign apart, so that nothing cancels, and weighted by place, so that a swap shows."""
    weighted = values * np.linspace(1, 2, len(values))
    return weighted[weighted > 0].sum(), weighted[weighted < 0].sum()


def _constants(batch: ExternalBatch) -> dict[tuple[str, str], Any]:
    """Those of the modules beside the environment's class. Random play may never show them."""
    folders = {name: f.parent for name, m in list(sys.modules.items()) if (f := file_of(m))}
    home = folders.get(type(batch.shards[0].env.unwrapped).__module__)
    modules = [module for module, folder in folders.items() if folder == home]
    return {(m, name): value for m in modules for name, value in _constants_of(m).items()}


def _constants_of(module: str) -> dict[str, Any]:
    """The numbers and strings that a module and its classes name in capitals."""
    names = dict(getattr(sys.modules.get(module), "__dict__", {}))
    for name, owner in list(names.items()):
        if isinstance(owner, type) and owner.__module__ == module:
            names |= {f"{name}.{key}": value for key, value in vars(owner).items()}
    return {
        name: value
        for name, value in names.items()
        if name.rpartition(".")[2].isupper() and type(value) in (bool, int, float, str)
        if value == value  # NaN would differ from itself
    }
