"""Records: named fields over plain bytes, which kernels read as attributes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from marl_envs.batch import Array


def record_dtype(fields: Sequence[Any]) -> np.dtype[np.void]:
    """A structured dtype with one more field, `bytes`, that overlaps all the others.

    Kernels copy and clear records through it: Numba takes seconds to compile each assignment of
    a whole record, and the result is slower.
    """
    plain = np.dtype(list(fields), align=True)
    return np.dtype({**(plain.fields or {}), "bytes": (np.dtype(("u1", plain.itemsize)), 0)})


def as_records(array: Array, dtype: np.dtype[np.void]) -> Array:
    """A view of an array in which the last axis is one record."""
    return array.view(dtype)[..., 0]
