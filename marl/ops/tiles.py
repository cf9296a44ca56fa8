"""A matrix product for small matrices, one register tile at a time.

BLAS rearranges both inputs on every call, which costs much at the sizes of an MLP, and it cannot
add a bias or apply a ReLU while the sums are still in registers. The tile is written in LLVM's
vectors, since Numba has none. LLVM maps them to whatever the CPU offers.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from marl_envs.batch import Array
from marl_envs.compiled import kernel

# A tile is ROWS by two vectors. Its sums fill 16 of AVX-512's registers, or 12 of AVX2's.
ROWS, LANES = (8, 16) if "+avx512f" in codegen.get_host_cpu_features() else (6, 8)
# An intrinsic is called without its first argument, which its type hints do not say.
instruction: Callable[..., Callable[..., Any]] = intrinsic


@kernel
def aligned(stack: int, rows: int, columns: int) -> Array:
    """An empty array that begins where a cache line does."""
    size = stack * rows * columns
    memory = np.empty(size + 16, np.float32)
    skip = (64 - np.int64(memory.ctypes.data % 64)) // 4
    return memory[skip : skip + size].reshape(stack, rows, columns)


@kernel
def transpose(matrix: Array, out: Array) -> None:
    rows, columns = matrix.shape
    for row in range(0, rows - 7, 8):
        for column in range(0, columns - 7, 8):
            _transpose_square(matrix, out, row, column)
    for row in range(rows):
        for column in range(columns // 8 * 8 if row < rows // 8 * 8 else 0, columns):
            out[column, row] = matrix[row, column]


@kernel
def transposed(matrix: Array) -> Array:
    found: Array = aligned(1, matrix.shape[1], matrix.shape[0])[0]
    transpose(matrix, found)
    return found


@kernel
def multiply(
    a: Array, b: Array, out: Array, bias: Array, addend: Array, gate: Array, floor: float
) -> None:
    """`out = maximum(a @ b + bias + addend, floor) * (gate > 0)`, where `bias` is one row.

    A `bias`, `addend` or `gate` with no rows is left out. Only `a` may be a transposed view.
    """
    rows, columns = out.shape
    whole = columns - columns % (2 * LANES)
    for column in range(0, whole, 2 * LANES):
        for row in range(0, rows, ROWS):
            _whole_tile(a, b, out, bias, addend, gate, floor, row, column)
    for column in range(whole, columns, LANES):
        for row in range(0, rows, ROWS):
            _edge_tile(a, b, out, bias, addend, gate, floor, row, column)


class _Tile:
    """Writes the code of one tile. An edge tile is one vector wide, and masks its last columns."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any, edge: bool) -> None:
        self.context, self.builder, self.edge = context, builder, edge
        self.arrays = {
            name: (kind, context.make_array(kind)(context, builder, value))
            for name, kind, value in zip(
                ("a", "b", "out", "bias", "addend", "gate"), signature.args, args, strict=False
            )
        }
        self.floor, row, column = args[6:]
        self.vector, index = ir.VectorType(ir.FloatType(), LANES), cgutils.intp_t
        # Rows past the end repeat the last, so that nothing outside an array is touched.
        last = builder.sub(self.size("out", 0), index(1))
        rows = [builder.add(row, index(i)) for i in range(ROWS)]
        self.rows = [builder.select(builder.icmp_signed("<", i, last), i, last) for i in rows]
        self.columns = [builder.add(column, index(i * LANES)) for i in range(1 if edge else 2)]
        spare = self.broadcast(builder.sub(self.size("out", 1), column))
        self.mask = builder.icmp_signed("<", spare.type(list(range(LANES))), spare)

    def write(self) -> None:
        builder, zeros, fused = self.builder, self.vector(None), ("contract",)
        sums = {
            (row, column): cgutils.alloca_once_value(builder, zeros)
            for row in self.rows
            for column in self.columns
        }

        def change(name: str, combine: Callable[[Any, Any], Any]) -> None:
            with builder.if_then(cgutils.is_not_null(builder, self.size(name, 0))):
                for (row, column), total in sums.items():
                    given = self.load(name, row.type(0) if name == "bias" else row, column)
                    builder.store(combine(builder.load(total), given), total)

        with cgutils.for_range(builder, self.size("b", 0)) as loop:
            right = {column: self.load("b", loop.index, column) for column in self.columns}
            for row in self.rows:
                left = self.broadcast(builder.load(self.address("a", row, loop.index)))
                for column in self.columns:
                    total, term = sums[row, column], builder.fmul(left, right[column], flags=fused)
                    builder.store(builder.fadd(builder.load(total), term, flags=fused), total)
        change("bias", builder.fadd)
        change("addend", builder.fadd)
        change("gate", lambda x, g: builder.select(builder.fcmp_ordered(">", g, zeros), x, zeros))
        floor = self.broadcast(self.floor)
        for (row, column), total in sums.items():
            x = builder.load(total)  # NaN stays NaN, so that a divergence is seen
            self.store(builder.select(builder.fcmp_ordered("<", x, floor), floor, x), row, column)

    def size(self, name: str, axis: int) -> Any:
        return self.builder.extract_value(self.arrays[name][1].shape, axis)

    def address(self, name: str, *indices: Any) -> Any:
        return cgutils.get_item_pointer(self.context, self.builder, *self.arrays[name], indices)

    def broadcast(self, scalar: Any) -> Any:
        empty = ir.VectorType(scalar.type, LANES)(None)
        first = self.builder.insert_element(empty, scalar, cgutils.int32_t(0))
        return self.builder.shuffle_vector(
            first, empty, ir.VectorType(cgutils.int32_t, LANES)(None)
        )

    def load(self, name: str, row: Any, column: Any) -> Any:
        place = self.builder.bitcast(self.address(name, row, column), self.vector.as_pointer())
        if not self.edge:
            return self.builder.load(place, align=4)
        arguments = place, cgutils.int32_t(4), self.mask, self.vector(None)
        return self.masked("load", self.vector, arguments)

    def store(self, value: Any, row: Any, column: Any) -> None:
        place = self.builder.bitcast(self.address("out", row, column), self.vector.as_pointer())
        if self.edge:
            self.masked("store", ir.VoidType(), (value, place, cgutils.int32_t(4), self.mask))
        else:
            self.builder.store(value, place, align=4)

    def masked(self, verb: str, result: Any, arguments: tuple[Any, ...]) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        name = f"llvm.masked.{verb}.v{LANES}f32.p0"
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, arguments)


def _tile(edge: bool) -> Callable[..., None]:
    def typed(
        _: Any,
        a: Any,
        b: Any,
        out: Any,
        bias: Any,
        addend: Any,
        gate: Any,
        floor: Any,
        row: Any,
        column: Any,
    ) -> Any:
        dense = b, out, bias, addend, gate
        if a.dtype != types.float32 or any(x != types.float32[:, ::1] for x in dense):
            return None  # Numba then reports the types
        signature = types.void(a, *dense, types.float32, types.intp, types.intp)
        return signature, lambda *call: _Tile(*call, edge=edge).write()  # type: ignore[misc]

    return instruction(typed)


_whole_tile, _edge_tile = _tile(edge=False), _tile(edge=True)


@instruction
def _transpose_square(_: Any, matrix: Any, out: Any, row: Any, column: Any) -> Any:
    """Eight rows by eight columns, in registers."""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def place(which: int, first: Any, down: int, second: Any) -> Any:
            kind, indices = signature.args[which], [builder.add(first, first.type(down)), second]
            array = context.make_array(kind)(context, builder, values[which])
            address = cgutils.get_item_pointer(context, builder, kind, array, indices)
            return builder.bitcast(address, ir.VectorType(ir.FloatType(), 8).as_pointer())

        top, left = values[2:]
        rows = [builder.load(place(0, top, i, left), align=4) for i in range(8)]
        order = ir.VectorType(cgutils.int32_t, 8)
        halves = [order([half + i // 2 + 8 * (i % 2) for i in range(8)]) for half in (0, 4)]
        for _ in range(3):  # three perfect shuffles make a transpose
            rows = [
                builder.shuffle_vector(rows[i], rows[i + 4], h) for i in range(4) for h in halves
            ]
        for i, vector in enumerate(rows):
            builder.store(vector, place(1, left, i, top), align=4)

    dense = types.float32[:, ::1]
    return types.void(dense, dense, types.intp, types.intp), write


@instruction
def prefetch(_: Any, array: Any, row: Any) -> Any:
    """Begins to load both ends of `array[row]` into the cache. Any row is allowed."""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> None:
        given, number = context.make_array(array)(context, builder, values[0]), cgutils.int32_t
        stride = builder.extract_value(given.strides, 0)
        start = builder.gep(
            builder.bitcast(given.data, cgutils.voidptr_t), [builder.mul(stride, values[1])]
        )
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for address in start, builder.gep(start, [builder.sub(stride, stride.type(1))]):
            builder.call(function, [address, number(0), number(3), number(1)])

    return types.void(array, types.intp), write


@instruction
def copy_bytes(_: Any, target: Any, source: Any, count: Any) -> Any:
    """Between two addresses. On short rows it is several times as quick as a loop."""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> None:
        to, start = (builder.inttoptr(x, cgutils.voidptr_t) for x in values[:2])
        cgutils.raw_memcpy(builder, to, start, values[2], 1)

    return types.void(types.intp, types.intp, types.intp), write
