"""One kernel for torch's copies and exact elementwise operations, on tensors of any strides.

Only operations whose result IEEE 754 fixes are here, so it gives torch's values to the last bit.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numba import types
from numba.np.numpy_support import carray
from torch import Tensor

from marl.ops.calls import Routine
from marl.ops.threads import chunk_of, parts_for
from marl.ops.tiles import copy_bytes, instruction
from marl_envs.batch import Array
from marl_envs.compiled import kernel

COPY, ADD, SUB, MUL, DIV, MIN, MAX, LESS, AT_MOST, EQUAL, UNEQUAL, WHERE, GATE = range(13)
SIMPLE = {"add": ADD, "sub": SUB, "mul": MUL, "div": DIV, "minimum": MIN, "maximum": MAX}
SIMPLE |= {"clamp_min": MAX, "clamp_max": MIN, "where": WHERE}
TESTS = {"lt": LESS, "le": AT_MOST, "eq": EQUAL, "ne": UNEQUAL}
LOGIC = {"bitwise_and": MIN, "bitwise_or": MAX, "logical_and": MIN, "logical_or": MAX}
FILLS = dict.fromkeys(["zero", "zeros", "zeros_like", "new_zeros"], 0)
FILLS |= dict.fromkeys(["ones", "ones_like", "new_ones"], 1)
IN_ORDER = 4  # terms, up to which torch adds them one after another
FLOAT, BOOL, LONG = range(3)
KINDS = {torch.float32: FLOAT, torch.bool: BOOL, torch.int64: LONG}
AXES, CHUNK, LEAST_VALUES = 4, 1024, 4096
Step = tuple[int, Tensor, Any]  # an operation, its output, and its operands


def lowered(op: Any, args: Any, kwargs: Any, result: Any) -> list[tuple[Any, ...]] | None:
    """The calls of the kernel that do what `op` did, if there are such."""
    if not isinstance(result, Tensor) or kwargs.keys() & {"alpha", "rounding_mode", "out"}:
        return None
    found = []
    for code, out, given in _steps(op._opname.removesuffix("_"), args, result):
        tensors = [x if isinstance(x, Tensor) else torch.tensor(float(x)).float() for x in given]
        kinds = {x.dtype for x in (out, *tensors)}
        converts = code == COPY and kinds == {torch.float32, torch.int64}
        if not (converts or kinds <= {torch.float32, torch.bool}):
            return None
        order = sorted(range(out.ndim), key=out.stride, reverse=True)
        operands = [_operand(x.expand(out.shape).permute(order)) for x in (out, *tensors)]
        if any(len(operand) > 2 + 2 * AXES for operand in operands):
            return None
        # As in the MLP, each thread takes its share of the batch for every agent.
        parts = parts_for(out.numel(), LEAST_VALUES)
        agents = len(out) if parts > 1 and out.ndim > 2 and not order[0] else 1
        reads = code, agents, out.numel() // agents, np.array(operands)
        found.append((elementwise, reads, (), parts, tensors))
    return found or None


def _steps(name: str, args: Any, out: Tensor) -> Iterator[Step]:
    """Nothing, for an operation that is left to torch."""
    floats = out.dtype is torch.float32
    match name, args:
        case (
            ("clone" | "_to_copy" | "scalar_tensor", [x])
            | ("copy" | "fill", [_, x, *_])
            | ("pow", [x, 1])
        ):
            yield COPY, out, [x]
        case _ if name in FILLS:
            yield COPY, out, [FILLS[name]]
        case "cat", [parts, *axis] if all(part.ndim == out.ndim for part in parts):
            places = out.split([part.shape[sum(axis)] for part in parts], sum(axis))
            yield from ((COPY, place, [part]) for place, part in zip(places, parts, strict=True))
        case "select_backward", [x, _, axis, index]:
            yield from ((COPY, out, [0]), (COPY, out.select(axis, index), [x]))
        case "slice_backward", [x, _, *where]:
            yield from ((COPY, out, [0]), (COPY, torch.ops.aten.slice(out, *where), [x]))
        case "sum", [x, [axis], *_] if floats and x.ndim and 0 < x.shape[axis] <= IN_ORDER:
            first, *terms = x.split(1, axis)
            total = out.view_as(first)
            yield ADD, total, [first, terms[0] if terms else 0]
            yield from ((ADD, total, [total, term]) for term in terms[1:])
        case "gt" | "ge", [a, b]:
            yield LESS if name == "gt" else AT_MOST, out, [b, a]
        case _, [a, b] if name in TESTS or (name in LOGIC and a.dtype is torch.bool):
            yield (TESTS | LOGIC)[name], out, [a, b]
        case "bitwise_not" | "logical_not", [x]:
            yield EQUAL, out, [x, 0]
        case _ if not floats:
            return
        case _ if name in SIMPLE and len(args) == 2 + (name == "where"):
            yield SIMPLE[name], out, args
        case "rsub", [a, b]:
            yield SUB, out, [b, a]
        case "neg", [x]:
            yield MUL, out, [x, -1]
        case "pow", [x, 2]:
            yield MUL, out, [x, x]
        case "relu", [x]:
            yield MAX, out, [x, 0]
        case "threshold_backward", [grad, x, 0]:
            yield GATE, out, [grad, x]
        case "masked_fill", [x, mask, value]:
            yield WHERE, out, [mask, value, x]
        case "clamp", [x, *limits]:
            for code, limit in zip((MAX, MIN), limits, strict=False):
                if limit is not None:
                    yield code, out, [x, limit]
                    x = out


def _operand(x: Tensor) -> list[int]:
    """Its address, its kind, and the size and stride of each axis, with even axes joined."""
    axes: list[tuple[int, int]] = []
    for size, stride in zip(x.shape, x.stride(), strict=True):
        if axes and axes[-1][1] == size * stride:
            axes[-1] = axes[-1][0] * size, stride
        elif size != 1:
            axes.append((size, stride))
    axes = [(1, 0)] * (AXES - len(axes)) + axes
    return [x.data_ptr(), KINDS[x.dtype], *(number for axis in axes for number in axis)]


@Routine
def elementwise(part: int, parts: int, code: int, agents: int, size: int, operands: Array) -> None:
    """Operands that are not plain runs of floats are gathered into such, a chunk at a time."""
    (first, last), scratch = chunk_of(size, part, parts), np.empty((4, CHUNK), np.float32)
    for agent in range(agents):
        for start in range(agent * size + first, agent * size + last, CHUNK):
            count = min(CHUNK, agent * size + last - start)
            out = _chunk(operands[0], start, scratch[0][:count], False)
            a = _chunk(operands[1], start, out if code == COPY else scratch[1][:count], True)
            if code != COPY or (_is_plain(operands[0]) and _is_plain(operands[1])):
                b = _chunk(operands[-1], start, scratch[2][:count], True)
                c = _chunk(operands[-2], start, scratch[3][:count], code == WHERE)
                _compute(code, out, a, b, c)
            if not _is_plain(operands[0]):
                _move(operands[0], start, a if code == COPY else out, False)


@kernel
def _compute(code: int, out: Array, a: Array, b: Array, c: Array) -> None:
    """`a` is the first operand, `b` the last, and `c` one between them."""
    # Each loop is vectorised alone. In MIN and MAX, as in torch, NaN wins.
    every, zero = range(len(out)), np.float32(0)
    if code == COPY:
        for i in every:
            out[i] = a[i]
    elif code in (ADD, SUB):
        for i in every:
            out[i] = a[i] + b[i] if code == ADD else a[i] - b[i]
    elif code == MUL:
        for i in every:
            out[i] = a[i] * b[i]
    elif code == DIV:
        for i in every:
            out[i] = a[i] / b[i]
    elif code in (MIN, MAX):
        for i in every:
            x, y = a[i], b[i]
            out[i] = y if (y < x if code == MIN else y > x) | (y != y) else x
    elif code == WHERE:
        for i in every:
            x, y = c[i], b[i]
            out[i] = x if a[i] else y
    elif code == GATE:
        for i in every:
            x = a[i]
            out[i] = zero if b[i] <= zero else x
    else:
        less, equal = code in (LESS, AT_MOST), code in (AT_MOST, EQUAL)
        for i in every:
            x, y = a[i], b[i]
            out[i] = (x < y) & less | (x == y) & equal | (x != y) & (code == UNEQUAL)


@kernel
def _is_plain(operand: Array) -> bool:
    return bool(operand[1] == FLOAT and operand[-4] == 1 and operand[-1] == 1)


@kernel
def _chunk(operand: Array, start: int, scratch: Array, loading: bool) -> Array:
    """The operand's values from `start` on: where they lie, or else in `scratch`."""
    if _is_plain(operand):
        return carray(_pointer(operand[0] + 4 * start), len(scratch), np.float32)
    if loading:
        _move(operand, start, scratch, True)
    return scratch


@kernel
def _move(operand: Array, start: int, chunk: Array, loading: bool) -> None:
    address, unbounded = _pointer(operand[0]), 1 << 40
    if operand[1] == FLOAT:
        _walk(carray(address, unbounded, np.float32), operand, start, chunk, loading)
    elif operand[1] == BOOL:
        _walk(carray(address, unbounded, np.bool_), operand, start, chunk, loading)
    else:
        _walk(carray(address, unbounded, np.int64), operand, start, chunk, loading)


@kernel
def _walk(memory: Array, operand: Array, start: int, chunk: Array, loading: bool) -> None:
    _, _, _, s0, n1, s1, n2, s2, n3, s3 = operand
    rest, i3 = divmod(start, n3)
    rest, i2 = divmod(rest, n2)
    (i0, i1), done = divmod(rest, n1), 0
    while done < len(chunk):
        count, at = (
            min(n3 - i3, len(chunk) - done),
            np.uint64(i0 * s0 + i1 * s1 + i2 * s2 + i3 * s3),
        )
        into, step, row = np.uint64(done), np.uint64(s3), range(np.uint64(count))
        if s3 == 1 and operand[1] == FLOAT:
            ours, theirs = np.int64(chunk.ctypes.data) + 4 * done, operand[0] + 4 * np.int64(at)
            copy_bytes(ours if loading else theirs, theirs if loading else ours, 4 * count)
        elif not loading:
            for i in row:
                memory[at + i * step] = chunk[into + i]
        elif s3:
            for i in row:
                chunk[into + i] = memory[at + i * step]
        else:
            value = memory[at]
            for i in row:
                chunk[into + i] = value
        done, i3, i2 = done + count, 0, i2 + 1
        if i2 == n2:
            i2, i1 = 0, i1 + 1
            if i1 == n1:
                i1, i0 = 0, i0 + 1


@instruction
def _pointer(_: Any, address: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.intp), write
