"""Operations that treat each row of a batch alone."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl.ops.calls import Routine
from marl.ops.fused import Gradients, Operation
from marl.ops.threads import chunk_of, parts_for
from marl.ops.tiles import copy_bytes, prefetch
from marl_envs.batch import Array

CLIP = 10.0  # standard deviations
LEAST_VALUES = 8192  # that are worth a thread
LEAST_ROWS = 128  # The time goes to waiting for memory, so even short rows are worth sharing.


class _SumOfOthers(Operation):
    """For each agent, the sum of `x` over the other agents."""

    def definition(self, x: Tensor) -> Tensor:
        return x.sum(0) - x

    def suits(self, x: Tensor) -> bool:
        return x.ndim == 3

    def forward(self, x: Tensor) -> tuple[Tensor, Any]:
        found = torch.empty_like(x)
        _sum_of_others((x,), (found,), parts_for(x.numel(), LEAST_VALUES))
        return found, None

    def backward(self, saved: Any, grad: Tensor, wanted: Sequence[bool]) -> Gradients:
        return [self.result(grad)]  # it is its own transpose


class _Standardise(Operation):
    """`standardise(x, mean, scale)`: `(x - mean) * scale`, kept within `CLIP`."""

    def definition(self, x: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
        return torch.clamp((x - mean) * scale, -CLIP, CLIP)

    def suits(self, x: Tensor, mean: Tensor, scale: Tensor) -> bool:
        return not x.requires_grad and x.numel() > 256 and x.shape[-1:] == mean.shape

    def forward(self, x: Tensor, mean: Tensor, scale: Tensor) -> tuple[Tensor, Any]:
        rows = x.view(len(x) if x.ndim > 2 else 1, -1, len(mean))
        found = torch.empty_like(rows)
        _standardise((rows, mean, scale), (found,), parts_for(x.numel(), LEAST_VALUES))
        return found.view_as(x), None


sum_of_others, standardise = _SumOfOthers(), _Standardise()


def gather(column: Tensor, rows: Tensor) -> Tensor:
    """`[agent, batch, ...]` from a `[row, agent, ...]` column, at `rows` `[agent or 1, batch]`."""
    (length, agents, *shape), batch = column.shape, rows.shape[1]
    if not (column.is_cpu and column.numel() and batch):
        seats = torch.arange(agents, device=column.device)[:, None]
        return column[rows.to(column.device), seats]
    found, size = column.new_empty(agents, batch, *shape), prod(shape)
    table = column.view(length, agents, size).view(torch.uint8)
    out = found.view(agents, batch, size).view(torch.uint8)
    _gather((table, rows.contiguous()), (out,), parts_for(agents * batch, LEAST_ROWS))
    return found


@Routine
def _sum_of_others(part: int, parts: int, x: Array, found: Array) -> None:
    first, last = chunk_of(x.shape[1], part, parts)
    given, out, width = x.reshape(len(x), -1), found.reshape(len(x), -1), x.shape[2]
    for start in range(first * width, last * width, 1024):
        total = np.zeros(min(1024, last * width - start), np.float32)
        for agent in range(len(x)):
            values = given[agent][start:]
            for i in range(len(total)):
                total[i] += values[i]
        for agent in range(len(x)):
            values, rest = given[agent][start:], out[agent][start:]
            for i in range(len(total)):
                rest[i] = total[i] - values[i]


@Routine
def _standardise(part: int, parts: int, x: Array, mean: Array, scale: Array, found: Array) -> None:
    (first, last), limit = chunk_of(x.shape[1], part, parts), np.float32(CLIP)
    for agent in range(len(x)):
        rows, out = x[agent][first:last], found[agent][first:last]
        for row in range(len(rows)):
            for i in range(len(mean)):
                out[row, i] = min(max((rows[row, i] - mean[i]) * scale[i], -limit), limit)


@Routine
def _gather(part: int, parts: int, table: Array, rows: Array, found: Array) -> None:
    first, last = chunk_of(found.shape[1], part, parts)
    for place in range(first, last):
        prefetch(table, rows[0, place])
    for place in range(first, last):
        for agent in range(len(found)):
            source = table[rows[agent if len(rows) > 1 else 0, place], agent]
            copy_bytes(found[agent, place].ctypes.data, source.ctypes.data, len(source))
