"""Nearest neighbours: the closest few of a list of entities, in order, and the mean of them all."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from marl.ops.calls import Routine
from marl.ops.fused import Operation
from marl.ops.rowwise import CLIP, standardise
from marl.ops.threads import parts_for
from marl_envs.batch import Array
from marl_envs.compiled import kernel

TIE = 1e-9  # of an entity's values, mixed into its distance, so that their order never matters
FAR = 5.0  # the largest distance, in standard deviations of the positions
BLOCK = 64  # rows at a time. They are the innermost axis, so that loops are vectorised


class Columns(NamedTuple):
    """Where in a row some entities lie."""

    values: Array  # [entity, size]
    masks: Array  # [entity]: each is present if this column is above 0, or if it is -1
    position: Array  # [axis], among an entity's values
    origin: Array  # [axis], to subtract from the positions; or empty


class Nearest(Operation):
    """`(x, mean, scale)` turns each row of `x` into the nearest `kept` entities, then the mean.

    Each has its standardised values, its distance, its distance from the closest of `others`, and
    then 1. An absent one is all zeros. Too short a list repeats its farthest entity.
    """

    def __init__(self, own: Columns, others: Columns, kept: int) -> None:
        self.own, self.others, self.kept = own, others, kept
        self.mix = TIE * np.sqrt(np.arange(own.values.shape[1]) + np.pi)

    def definition(self, x: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
        rows = x.flatten(0, -2)
        (chosen, flags), position = self.select(rows), self.own.position.tolist()
        places, unit = chosen[..., position], scale[position].mean()
        squares = [places.square().sum(-1), torch.full_like(flags, 1e30)]
        if len(self.others.values):
            others, present = _read(rows, self.others)
            gaps = (places[:, :, None] - others[:, None]).square().sum(-1)
            squares[1] = gaps.masked_fill(present[:, None] == 0, 1e30).amin(-1)
        distances = (torch.stack(squares, -1).sqrt() * unit).clamp(max=FAR) - 1
        values = standardise.definition(chosen, mean, scale)
        found = torch.cat([values, distances, torch.ones_like(values[..., :1])], -1)
        return (found * flags[..., None]).view(*x.shape[:-1], -1)

    def select(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The same entities with their values as they are, and whether each is present."""
        (entities, present), (count, size) = _read(rows, self.own), self.own.values.shape
        exact, mix = entities.double(), torch.from_numpy(self.mix).to(rows.device)
        keys = exact[..., self.own.position.tolist()].square().sum(-1) + exact @ mix
        order = keys.masked_fill(present == 0, 1e300).topk(min(self.kept, count), largest=False)[1]
        order = order[:, [min(rank, count - 1) for rank in range(self.kept)]]
        total = present.sum(1, keepdim=True)
        centre = (entities * present[..., None]).sum(1) / total.clamp(min=1)
        chosen = entities.gather(1, order[..., None].expand(-1, -1, size))
        flags = torch.cat([present.gather(1, order), total.clamp(max=1)], 1)
        return torch.cat([chosen, centre[:, None]], 1), flags

    def suits(self, x: Tensor, *_: Tensor) -> bool:
        # A saved policy that plays one world should not wait for a compiler.
        return not x.requires_grad and x.shape[1 if x.ndim > 2 else 0] > 1

    def forward(self, x: Tensor, mean: Tensor, scale: Tensor) -> tuple[Tensor, Any]:
        rows = x.view(-1, x.shape[-1])
        found = x.new_empty(len(rows), self.kept + 1, len(mean) + 3)
        reads = rows, self.own, self.others, self.mix, mean, scale
        _nearest(reads, (found,), parts_for(len(rows), BLOCK))
        return found.view(*x.shape[:-1], -1), None


def _read(rows: Tensor, columns: Columns) -> tuple[Tensor, Tensor]:
    """The entities `[row, entity, size]`, with relative positions, and 1 for each present one."""
    values, masks, position, origin = (torch.from_numpy(x).to(rows.device) for x in columns)
    entities = rows[:, values]
    if len(origin):
        place = torch.eye(values.shape[1], device=rows.device)[position]
        entities = entities - (rows[:, origin] @ place)[:, None]
    return entities, ((rows[:, masks.clamp(min=0)] > 0) | (masks < 0)).float()


@kernel
def _load(rows: Array, columns: Columns, entity: int, out: Array) -> None:
    """`_read` for one entity, into `[size + 1, row]`. The flag comes last."""
    size, mask = columns.values.shape[1], columns.masks[entity]
    for column in range(size):
        source = np.uint64(columns.values[entity, column])
        for row in range(len(rows)):
            out[column, row] = rows[row, source]
    for axis in range(len(columns.origin)):
        for row in range(len(rows)):
            out[columns.position[axis], row] -= rows[row, columns.origin[axis]]
    for row in range(len(rows)):
        out[size, row] = mask < 0 or rows[row, mask] > 0


@kernel
def _select(rows: Array, own: Columns, mix: Array, values: Array, chosen: Array) -> None:
    """`select` for one block, into `chosen`, which is `[kept + 1, size + 1, row]`."""
    (count, size), kept = own.values.shape, len(chosen) - 1
    key, owner = np.empty(BLOCK), np.empty(BLOCK, np.int64)
    keys, order = np.full((kept, BLOCK), np.inf), np.zeros((kept, BLOCK), np.int64)
    centre = chosen[kept]
    centre[:] = 0
    for entity in range(count):
        one = values[entity]
        _load(rows, own, entity, one)
        for row in range(BLOCK):
            key[row], owner[row] = 0.0 if one[size, row] > 0 else 1e300, entity
        for column in own.position:
            for row in range(BLOCK):
                key[row] += np.float64(one[column, row]) ** 2
        for column in range(size):
            for row in range(BLOCK):
                key[row] += one[column, row] * mix[column]
        for column in range(size + 1):
            for row in range(BLOCK):
                centre[column, row] += one[column, row] * one[size, row]
        for rank in range(min(kept, entity + 1)):  # insertion: the loser moves one rank down
            for row in range(BLOCK):
                a, b, i, j = key[row], keys[rank, row], owner[row], order[rank, row]
                keys[rank, row], key[row] = min(a, b), max(a, b)
                order[rank, row], owner[row] = (i if a < b else j), (j if a < b else i)
    for column in range(size + 1):
        for row in range(BLOCK):
            centre[column, row] /= max(centre[size, row], np.float32(1))
        for rank in range(kept):
            picks = order[min(rank, count - 1)]
            for row in range(BLOCK):
                chosen[rank, column, row] = values[np.uint64(picks[row]), column, row]


@Routine
def _nearest(
    part: int,
    parts: int,
    rows: Array,
    own: Columns,
    others: Columns,
    mix: Array,
    mean: Array,
    scale: Array,
    found: Array,
) -> None:
    (count, size), axes, kept = own.values.shape, len(own.position), found.shape[1] - 1
    limit = np.float32(CLIP)
    values = np.zeros((count, size + 1, BLOCK), np.float32)
    chosen = np.empty((kept + 1, size + 1, BLOCK), np.float32)
    other, square = np.zeros((axes + 1, BLOCK), np.float32), np.empty(BLOCK, np.float32)
    squares = np.empty((2, kept + 1, BLOCK), np.float32)  # from the agent, and from the others
    unit = np.float32(0)
    for column in own.position:
        unit += scale[column] / np.float32(axes)
    for start in range(part * BLOCK, len(rows), parts * BLOCK):
        block = rows[start : start + BLOCK]
        _select(block, own, mix, values, chosen)
        squares[:], other[:axes], other[axes] = 1e30, 0, 1
        for entity in range(-1, len(others.values)):  # the agent itself comes first, at 0
            if entity >= 0:
                _load(block, others, entity, other)
            for rank in range(kept + 1):
                least = squares[min(entity + 1, 1), rank]
                for row in range(BLOCK):
                    square[row] = 0.0 if other[axes, row] > 0 else 1e30
                for axis in range(axes):
                    place = chosen[rank, own.position[axis]]
                    for row in range(BLOCK):
                        square[row] += (place[row] - other[axis, row]) ** 2
                for row in range(BLOCK):
                    least[row] = min(least[row], square[row])
        for rank in range(kept + 1):
            for row in range(len(block)):
                out, flag = found[start + row, rank], chosen[rank, size, row]
                for column in range(size):
                    value = (chosen[rank, column, row] - mean[column]) * scale[column]
                    out[column] = min(max(value, -limit), limit) * flag
                for which in range(2):
                    distance = min(np.sqrt(squares[which, rank, row]) * unit, np.float32(FAR))
                    out[size + which] = (distance - np.float32(1)) * flag
                out[size + 2] = flag
