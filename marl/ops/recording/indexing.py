"""Compiled forms of the operations that choose one entry along an axis, such as an action."""

from math import prod
from typing import Any

import torch
from torch import Tensor

from marl.ops.calls import Routine
from marl_envs.batch import Array

ARGMAX, GATHER, SCATTER, SCATTER_ADD = range(4)


def lowered(op: Any, args: Any, kwargs: Any, result: Any) -> list[tuple[Any, ...]] | None:
    """The call of the kernel that does what `op` did, if there is one."""
    match op._opname, args:
        case "argmax", [table, int(axis), *_]:
            code, index, values, source = ARGMAX, result, torch.empty(result.shape), table
        case "gather", [table, axis, index]:
            code, values, source = GATHER, result, table
        case "scatter_" | "scatter_add", [source, axis, index, values] if not kwargs:
            code, table = SCATTER if op._opname == "scatter_" else SCATTER_ADD, result
        case _:
            return None
    if not (table.ndim and table.numel()):
        return None
    values = values if isinstance(values, Tensor) else torch.full(index.shape, float(values))
    outer, inner = table.shape[: axis % table.ndim], table.shape[axis % table.ndim + 1 :]
    tensors = source, table, index, values
    kinds = [x.dtype for x in tensors] == [torch.float32, torch.float32, torch.int64, torch.float32]
    one_each = code == ARGMAX or index.shape == values.shape == (*outer, 1, *inner)
    if not (kinds and one_each and all(x.is_contiguous() for x in tensors)):
        return None
    shaped = tuple(x.view(prod(outer), -1, prod(inner)) for x in tensors)
    return [(_choose, (code, *shaped), (), 1, tensors)]


@Routine
def _choose(
    part: int, parts: int, code: int, source: Array, table: Array, index: Array, values: Array
) -> None:
    """All are `[outer, entry, inner]`, where `index` and `values` have one entry."""
    rows, entries, columns = table.shape
    for row in range(rows):
        for column in range(columns):
            if code == ARGMAX:  # the first of the largest, or else the first NaN
                best, largest = 0, table[row, 0, column]
                for entry in range(1, entries):
                    x = table[row, entry, column]
                    if (x > largest) | ((x != x) & (largest == largest)):
                        best, largest = entry, x
                index[row, 0, column] = best
                continue
            at = index[row, 0, column]
            if at < 0 or at >= entries:
                raise IndexError
            if code == GATHER:
                values[row, 0, column] = table[row, at, column]
            elif code == SCATTER:
                table[row, at, column] = values[row, 0, column]
            else:
                for entry in range(entries):
                    table[row, entry, column] = source[row, entry, column]
                table[row, at, column] += values[row, 0, column]
