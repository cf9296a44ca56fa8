"""Runs a table of kernel calls in compiled code, and splits each call among threads.

A part takes tens of microseconds, which is about what it takes to wake a thread. Helpers therefore
wait by spinning, in compiled code and without the GIL. The caller does every part that no helper
has taken, so a result depends on the number of parts, and never on who did them.
"""

import platform
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event, Thread
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from marl.ops.tiles import instruction
from marl_envs.batch import Array
from marl_envs.compiled import kernel

# An entry of a table is int64: its length, the kernel's address, the parts, then the arguments.
LENGTH, ADDRESS, PARTS = range(3)
MOST_WORDS = 192  # Every kernel is handed this many. As in C, it ignores those that it lacks.
# The threads talk through a board of int64. What is spun on has a cache line to itself.
UNTAKEN, ENTRY, FINISHED, FAILED, HELPED, SPLIT, BOARD_SIZE = 0, 1, 16, 17, 32, 48, 64
SPINS = 100_000  # a few milliseconds, after which an idle helper sleeps
PARTS_AT_A_TIME = 1024  # between a helper's looks at the machine's load
WINDOW = 0.1  # seconds over which that load is measured
FIRST_REST, LONGEST_REST = 0.2, 8.0  # seconds that a helper leaves a busy machine alone


class Helpers:
    """The threads that help the one which calls a kernel."""

    def __init__(self, threads: int) -> None:
        self.board, self.threads = np.zeros(BOARD_SIZE, np.int64), threads
        self.wanted, self.closed = Event(), Event()
        self._spinning: set[int] = set()
        self._threads = [
            Thread(target=self._help, args=[n], daemon=True) for n in range(1, threads)
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self.closed.set()
        for thread in self._threads:
            while thread.is_alive():
                self.wanted.set()
                thread.join(0.01)

    def _help(self, number: int) -> None:
        rest = FIRST_REST
        while self.wanted.wait() and not self.closed.is_set():
            self._spinning.add(number)
            start, used, working = time.perf_counter(), time.process_time(), True
            while working and time.perf_counter() - start < WINDOW:
                working = _serve(self.board, PARTS_AT_A_TIME)
            seconds = time.perf_counter() - start
            # Without a core each, the threads would only take time from one another.
            crowded = time.process_time() - used < (len(self._spinning) + 0.7) * seconds
            if not working:
                self.board[SPLIT] = 0
                self.wanted.clear()
            if crowded or not working:
                self._spinning.remove(number)
            if crowded:
                self.closed.wait(rest)
            rest = min(2 * rest, LONGEST_REST) if crowded else max(rest / 2, FIRST_REST)


_helpers = ContextVar("helpers", default=Helpers(1))  # noqa: B039 (a lone thread changes nothing)


@contextmanager
def kernel_threads(count: int) -> Iterator[Helpers]:
    """Within this, the fused operations that this thread calls use `count` threads."""
    helpers, before = Helpers(count), _helpers.get()
    _helpers.set(helpers)
    try:
        yield helpers
    finally:
        _helpers.set(before)
        helpers.close()


def parts_for(work: int, least: int) -> int:
    """One part for each thread, unless a part would then hold less work than `least`."""
    return max(min(_helpers.get().threads, work // least), 1)


def run_table(table: Array) -> None:
    """Makes the calls of `table`, in order. It ends in `MOST_WORDS` zeros."""
    helpers = _helpers.get()
    if not helpers.wanted.is_set() and helpers.board[SPLIT]:
        helpers.wanted.set()
    _run(helpers.board, table)


@kernel
def chunk_of(count: int, part: int, parts: int) -> tuple[int, int]:
    """Where a part begins and ends among `count` rows. It begins at a whole tile."""
    tiles = (count + 7) // 8
    return tiles * part // parts * 8, min(tiles * (part + 1) // parts * 8, count)


@kernel
def _run(board: Array, table: Array) -> None:
    while table[LENGTH]:
        entry, parts = np.int64(table.ctypes.data), table[PARTS]
        if parts > 1:
            board[ENTRY], board[FINISHED], board[FAILED], board[SPLIT] = entry, 0, 0, 1
            _add(board, UNTAKEN, parts - 1)
        failed = _do(entry, 0)
        if parts > 1:
            while _load(board, FINISHED) < parts - 1:
                _take_part(board)
            failed |= board[FAILED]
        if failed:
            raise RuntimeError("a kernel ran out of memory, or an index was out of bounds")
        table = table[table[LENGTH] :]


@kernel
def _serve(board: Array, most: int) -> bool:
    """Does `most` parts, or gives False once there has long been none."""
    for _ in range(most):
        spins = 0
        while not _take_part(board):
            if (spins := spins + 1) > SPINS:
                return False
        board[HELPED] += 1
    return True


@kernel
def _take_part(board: Array) -> bool:
    part = _load(board, UNTAKEN)
    if not (part and _swap(board, UNTAKEN, part, part - 1)):
        _pause()
        return False
    if _do(board[ENTRY], part):
        board[FAILED] = 1
    _add(board, FINISHED, 1)
    return True


def _atomic(result: Any, write: Callable[..., Any]) -> Any:
    """An intrinsic of an array, an index and numbers, which `write(builder, cell, ...)` builds."""

    def typed(_: Any, *kinds: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            array, index, *numbers = cgutils.unpack_tuple(builder, values[0])
            data = context.make_array(kinds[0])(context, builder, array).data
            return write(builder, builder.gep(data, [index]), *numbers)

        return result(types.StarArgTuple.from_types(kinds)), lower

    return instruction(typed)


_load = _atomic(types.int64, lambda builder, cell: builder.load_atomic(cell, "acquire", 8))
_add = _atomic(types.int64, lambda builder, cell, x: builder.atomic_rmw("add", cell, x, "seq_cst"))
_swap = _atomic(
    types.boolean,
    lambda builder, cell, old, new: builder.extract_value(
        builder.cmpxchg(cell, old, new, "seq_cst"), 1
    ),
)


@instruction
def _do(_: Any, entry: Any, part: Any) -> Any:
    """Does one part of the entry at an address, and gives whether it raised an error."""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word, calls = cgutils.intp_t, context.call_conv
        start = builder.inttoptr(values[0], word.as_pointer())
        address, *words = (
            builder.load(builder.gep(start, [word(i)])) for i in range(ADDRESS, MOST_WORDS)
        )
        kinds = [types.intp] * (1 + len(words))
        callee = builder.inttoptr(address, calls.get_function_type(types.void, kinds).as_pointer())
        status, _ = calls.call_function(builder, callee, types.void, kinds, [values[1], *words])
        return status.is_error

    return types.boolean(types.intp, types.intp), write


@instruction
def _pause(_: Any) -> Any:
    """Leaves the core's units to its other hardware thread."""

    def write(context: Any, builder: Any, *_: Any) -> None:
        if platform.machine().lower() in ("x86_64", "amd64"):
            kind = ir.FunctionType(ir.VoidType(), [])
            builder.call(
                cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse2.pause"), []
            )

    return types.void(), write
