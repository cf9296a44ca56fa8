"""Records: named fields over plain bytes, which kernels read as attributes.

Kernels copy and zero them with the two functions here. Numba's own assignment of a whole record
takes seconds to compile, and runs slower.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from marl_envs.batch import Array


def as_records(array: Array, dtype: np.dtype[np.void]) -> Array:
    """A view of an array in which the last axis is one record."""
    return array.view(dtype)[..., 0]


def _copy(_: Any, source: Any, target: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, pointers: Any) -> None:
        size = context.get_constant(types.intp, target.size)
        cgutils.raw_memcpy(builder, pointers[1], pointers[0], size, 1)

    return types.void(target, target), generate


def _zero(_: Any, record: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, pointers: Any) -> None:
        cgutils.memset(builder, pointers[0], context.get_constant(types.intp, record.size), 0)

    return types.void(record), generate


copy = cast(Callable[[Any, Any], None], intrinsic(_copy))  # source, target
zero = cast(Callable[[Any], None], intrinsic(_zero))
