"""Compares copies of an environment, for what no single step can show."""

import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from marl._utils.errors import EnvError, MarlError, warn
from marl.adapters.behaviour import MOST_STEPS, first_difference, record, totals
from marl.adapters.external import ExternalBatch
from marl.adapters.workers import Remote
from marl_envs.batch import Array, Batch

STEPS_BESIDE = 25  # in which a second world must not disturb the first
UNCOMPARED = (
    "the environment ignores its seed, so only its constants in capitals could be compared between "
    "this process and the workers. Whatever else your script changes does not reach them"
)
Opener = Callable[[int], Batch]  # gives a new batch of so many worlds


def compare_copies(opener: Opener, beside: bool) -> tuple[list[float], bool]:
    """The `totals` on which two new copies agree, and whether one `beside` another disturbs it."""
    try:
        alone, again = recorded(opener, 1), recorded(opener, 1)
        pair = recorded(opener, 2, STEPS_BESIDE) if beside else alone
    except EnvError:  # a first copy was made, so a second is one too many
        return [], True
    if not (len(alone) and len(pair)):  # it fails anyway, or a second copy cannot be reset
        return [], bool(len(alone))
    if first_difference(alone, again) is not None:
        return [], False
    whole = len(alone) == len(again)
    return totals(alone) if whole else [], first_difference(alone, pair) is not None


def worker_problem(in_worker: Opener, here: Opener) -> str | None:
    """Why a worker cannot stand in for this process. It plays first, since it may crash."""
    try:
        with in_worker(1) as batch:
            remote = cast(Remote, cast(ExternalBatch, batch).sources[0])
            constants, theirs = remote.call(_constants), record(batch)
    except (MarlError, EnvError) as error:
        return f"no worker can make it ({str(error).splitlines()[-1]})"
    for (module, name), value in constants.items():
        if (ours := _constants_of(module).get(name, value)) != value:
            return f"{module}.{name} is {ours!r} here, but {value!r} in a worker"
    with suppress(EnvError):  # a simulator that starts only once has done so already
        ours = recorded(here, 1, len(theirs))
        if first_difference(ours, theirs) is None:
            return None
        if first_difference(ours, recorded(here, 1, len(theirs))) is None:
            return "the same seed and actions give other results in a worker"
        warn(UNCOMPARED)
    return None


def recorded(opener: Opener, worlds: int, steps: int = MOST_STEPS) -> Array:
    with opener(worlds) as batch:
        return record(batch, steps)


def _constants(batch: ExternalBatch) -> dict[tuple[str, str], Any]:
    """Those of the modules beside the environment's class. Random play may never show them."""

    def folder(module: str) -> Path | None:
        file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
        return Path(file).parent if isinstance(file, str) else None

    home = folder(type(batch.sources[0].env.unwrapped).__module__)
    modules = [module for module in list(sys.modules) if home and folder(module) == home]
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
