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


class Task:
    """A kernel `function(part, parts, *reads, *writes)` that a table can call.

    Its arguments are contiguous tensors and arrays, integers, and tuples of these. It gets the
    tensors as arrays. What it changes must be tensors, and among `writes`.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._kernel: Any = kernel(function)
        self._addresses: dict[Arguments, int] = {}  # of its compiled forms

    def __call__(self, reads: Arguments, writes: Arguments, parts: int = 1) -> None:
        if tape := listener.get():
            tape.note_task(self, reads, writes, parts)
        run_table(as_table(self.entry(reads, writes, parts)))

    def entry(self, reads: Arguments, writes: Arguments, parts: int) -> list[int]:
        """A table's entry for this call. It holds addresses, so keep the arguments alive."""
        words, kinds = [], []
        _flatten(arguments := (*reads, *writes), words, kinds)
        if (key := tuple(kinds)) not in self._addresses:
            signature = (numba.intp, numba.intp, *map(numba.typeof, _as_arrays(arguments)))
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


def _flatten(arguments: Arguments, words: list[int], kinds: list[Any]) -> None:
    """Lays arguments out as Numba passes them. An array has no owner, and so counts no uses."""
    for x in arguments:
        if isinstance(x, Tensor):
            assert x.is_contiguous() and x.is_cpu
            size = x.element_size()
            words += (0, 0, x.numel(), size, x.data_ptr(), *x.shape)
            words += [stride * size for stride in x.stride()]
            kinds += x.dtype, x.ndim
        elif isinstance(x, np.ndarray):
            assert x.flags.c_contiguous
            words += (0, 0, x.size, x.itemsize, x.ctypes.data, *x.shape, *x.strides)
            kinds += x.dtype, x.ndim
        elif isinstance(x, tuple):
            _flatten(x, words, kinds)
        else:
            words.append(x)


def _as_arrays(x: Any) -> Any:
    """An argument of the type that the kernel gets."""
    if isinstance(x, tuple):
        return getattr(x, "_make", tuple)(map(_as_arrays, x))
    if isinstance(x, Tensor):
        return np.empty((0,) * x.ndim, str(x.dtype).removeprefix("torch."))
    return x if isinstance(x, np.ndarray) else int(x)
