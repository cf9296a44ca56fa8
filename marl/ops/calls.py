"""The ways out of torch that a recording can follow: kernels, and Python on the host."""

import struct
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numba
import numpy as np
from torch import Tensor

from marl.ops.threads import MOST_WORDS, run_table
from marl_envs.batch import Array
from marl_envs.compiled import kernel

listener: ContextVar[Any] = ContextVar("listener", default=None)  # the tape, while one records
Arguments = tuple[Any, ...]


class Routine:
    """A kernel `function(part, parts, *reads, *writes)` that a table can call.

    Its arguments are contiguous tensors and arrays, integers, and tuples of these. It gets the
    tensors as arrays. What it changes must be tensors, and among `writes`.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._kernel: Any = kernel(function)
        self._addresses: dict[Arguments, int] = {}  # of its compiled forms

    def __call__(self, reads: Arguments, writes: Arguments, parts: int = 1) -> None:
        if tape := listener.get():
            tape.run_routine(self, reads, writes, parts)
        elif parts == 1:  # the same code, and quicker to reach once
            self._kernel(0, 1, *_arrays(reads), *_arrays(writes))
        else:
            run_table(as_table(self.entry(reads, writes, parts)))

    def entry(self, reads: Arguments, writes: Arguments, parts: int) -> list[int]:
        """A table's entry for this call. It holds addresses, so keep the arguments alive."""
        words, kinds = list[int](), list[Any]()
        _flatten(arguments := _arrays((*reads, *writes)), words, kinds)
        if (key := tuple(kinds)) not in self._addresses:
            signature = (numba.intp, numba.intp, *map(numba.typeof, arguments))
            self._kernel.compile(signature)
            compiled = self._kernel.overloads[signature]
            name = compiled.fndesc.llvm_func_name
            self._addresses[key] = compiled.library.get_pointer_to_function(name)
            assert 3 + len(words) <= MOST_WORDS
        return [3 + len(words), self._addresses[key], parts, *words]


def as_table(entries: Sequence[int]) -> Array:
    return np.frombuffer(struct.pack(f"{len(entries)}q{8 * MOST_WORDS}x", *entries), np.int64)


def on_host(
    function: Callable[..., object], reads: Sequence[Any] = (), writes: Sequence[Tensor] = ()
) -> None:
    """Calls `function(*reads, *writes)`. A replay calls it again, at the same point.

    So it may read tensors' values, draw from NumPy and keep counts. It changes no tensor but
    `writes`, and nothing else that the recorded code reads.
    """
    if tape := listener.get():
        tape.on_host(function, reads, writes)
    else:
        function(*reads, *writes)


def unrecordable(reason: str) -> None:
    """Says that what is running cannot be replayed, as in "it reads sequences"."""
    if tape := listener.get():
        tape.refuse(reason)


def _arrays(arguments: Arguments) -> Arguments:
    found = list(arguments)
    for index, x in enumerate(arguments):
        if isinstance(x, Tensor):
            found[index] = (x.detach() if x.requires_grad else x).numpy()
        elif type(x) is tuple:
            found[index] = _arrays(x)
    return tuple(found)


def _flatten(arguments: Arguments, words: list[int], kinds: list[Any]) -> None:
    """Lays arguments out as Numba passes them. An array has no owner, and so counts no uses."""
    for x in arguments:
        if isinstance(x, np.ndarray):
            assert x.flags.c_contiguous
            words += 0, 0, x.size, x.itemsize, x.ctypes.data, *x.shape, *x.strides
            kinds += x.dtype, x.ndim
        elif isinstance(x, tuple):
            _flatten(x, words, kinds)
        else:
            assert not isinstance(x, bool)  # which is passed in less than a word
            words.append(x)
