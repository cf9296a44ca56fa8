"""Compiles kernels, and gives them random numbers whose state lives in an array."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from marl_envs.batch import Array

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """`numba.njit`, cached beside the source or, if that is read-only, in the user's cache."""
    try:
        return cast(F, numba.njit(cache=True, error_model="numpy")(function))
    except RuntimeError:  # neither place can be written, so compile in every process
        return cast(F, numba.njit(error_model="numpy")(function))


@kernel
def uniform(streams: Array, index: int) -> float:
    """The next number in [0, 1) from the SplitMix64 stream `streams[index]` (uint64)."""
    streams[index] += np.uint64(0x9E3779B97F4A7C15)
    bits = streams[index]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 9007199254740992.0
