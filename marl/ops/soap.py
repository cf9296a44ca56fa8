"""SOAP (Vyas et al., 2024): Adam, run in the eigenbasis of each layer's gradients.

An update costs more than Adam's, but small networks need several times fewer of them.
"""

from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from marl.ops.adam import OBSERVING, adam_change, add_adam_change
from marl.ops.calls import Routine
from marl.ops.fused import NOTHING, can_fuse
from marl.ops.mlp import LEAST_WORK, WIDEST
from marl.ops.threads import chunk_of, parts_for
from marl.ops.tiles import aligned, multiply, transposed
from marl_envs.batch import Array

LONGEST = 512  # a side longer than this is left in its own basis
OBSERVE_EVERY, REFRESH_EVERY = 4, 40  # updates
DECAY = 0.96  # of the gradients' second moments, each time that they are observed


def as_matrices(tensor: Tensor) -> Tensor | None:
    """A weight as `[stack, rows, columns]`, or None for one that is left to plain Adam."""
    if tensor.ndim == 3:
        return tensor if tensor.shape[1] > 1 else None
    # A convolution is a dense layer on patches.
    return tensor.view(1, len(tensor), -1) if tensor.ndim > 1 else None


class SoapLayer:
    """One layer's bases. Adam's averages, `mean` and `square`, are kept in them."""

    def __init__(self, weight: Tensor, mean: Tensor, square: Tensor) -> None:
        """All three are `[stack, rows, columns]`."""
        self.weight, self.mean, self.square = weight, mean, square
        self.moments: dict[int, Tensor] = {}  # by axis
        self.bases: dict[int, Tensor] = {}
        for axis in (1, 2):
            if 1 < (size := weight.shape[axis]) <= LONGEST:
                identity = torch.eye(size).to(weight).repeat(len(weight), 1, 1)
                self.moments[axis], self.bases[axis] = identity * 0, identity

    @property
    def compiled(self) -> bool:
        return self.weight.shape[2] <= WIDEST and can_fuse(self.weight)

    def observe(self, grad: Tensor) -> None:
        """Adds to the moments. A compiled step does so itself, if its numbers say so."""
        for axis, moment in self.moments.items():
            rows = grad.view_as(self.weight).transpose(1, axis)
            moment.baddbmm_(rows, rows.mT, beta=DECAY)

    def step(self, grad: Tensor, numbers: Tensor) -> None:
        grad, averages = grad.view_as(self.weight), (self.mean, self.square)
        if not self.compiled:
            change = adam_change(_rotated(grad, self.bases), *averages, numbers)
            self.weight += _rotated(change, {axis: basis.mT for axis, basis in self.bases.items()})
            return
        left, right, *moments = (
            pair.get(axis, NOTHING) for pair in (self.bases, self.moments) for axis in (1, 2)
        )
        # Threads share the rows of each product. The last needs every row of those before it.
        parts = parts_for(grad.numel() * (left.shape[1] + right.shape[1]), LEAST_WORK // 2)
        change = torch.empty_like(grad)
        _observe((grad, numbers), tuple(moments), parts)
        _rotated_change((grad, numbers, left, right), (*averages, change), parts)
        _apply((change, left), (self.weight,), parts)

    def state_dict(self) -> dict[str, Tensor]:
        found = {"moments": self.moments, "axes": self.bases}
        return {f"{name}.{axis}": x for name, pair in found.items() for axis, x in pair.items()}

    def refresh(self) -> None:
        turns = {}
        for axis, moment in self.moments.items():
            basis = _eigenvectors(moment)
            turns[axis] = self.bases[axis].mT @ basis
            self.bases[axis].copy_(basis)
        self.mean.copy_(_rotated(self.mean, turns))
        # The paper leaves `square` as it is. But a direction that takes over a dead unit's
        # place would then be divided by nearly nothing, and one such step can wreck a network.
        self.square.copy_(_rotated(self.square, {axis: t * t + 1e-7 for axis, t in turns.items()}))


def _rotated(matrices: Tensor, bases: dict[int, Tensor]) -> Tensor:
    matrices = bases[1].mT @ matrices if 1 in bases else matrices
    return matrices @ bases[2] if 2 in bases else matrices


def _eigenvectors(moment: Tensor) -> Tensor:
    # Dead units leave equal eigenvalues, on which the solver can fail: a ramp parts them.
    scaled = (moment / (moment.amax((1, 2), keepdim=True) + 1e-30)).nan_to_num(0, 0, 0)
    scaled.diagonal(0, 1, 2).add_(torch.linspace(1e-9, 2e-9, len(scaled[0]), device=scaled.device))
    with suppress(RuntimeError):  # single precision is quicker, and seldom fails
        vectors: Tensor = torch.linalg.eigh(scaled)[1]
        if vectors.sum().isfinite():
            return vectors
    vectors = torch.linalg.eigh(scaled.double())[1]
    return vectors.to(moment.dtype)


@Routine
def _observe(part: int, parts: int, grad: Array, numbers: Array, left: Array, right: Array) -> None:
    for i in range(len(grad) if numbers[OBSERVING] else 0):
        for moments, g in ((left, transposed(grad[i])), (right, grad[i])):
            first, last = chunk_of(moments.shape[1], part, parts)
            rows = moments[i % len(moments)][first:last]
            for row in range(len(rows)):
                for column in range(rows.shape[1]):
                    rows[row, column] *= np.float32(DECAY)
            multiply(g.T[first:last], g, rows, g[:0], rows, g[:0], -np.inf)


@Routine
def _rotated_change(
    part: int,
    parts: int,
    grad: Array,
    numbers: Array,
    left: Array,
    right: Array,
    mean: Array,
    square: Array,
    change: Array,
) -> None:
    """Adam's change in both bases, and then back out of the right one."""
    first, last = chunk_of(grad.shape[1], part, parts)
    scratch = aligned(3, max(last - first, 0), grad.shape[2])
    for i in range(len(grad)):
        g, out, none = grad[i][first:last], change[i][first:last], grad[i][:0]
        if left.size:
            multiply(left[i].T[first:last], grad[i], scratch[0], none, none, none, -np.inf)
            g = scratch[0]
        if right.size:
            multiply(g, right[i], scratch[1], none, none, none, -np.inf)
            g = scratch[1]
        found = scratch[2] if right.size else out
        flat, averages = found.ravel(), (mean[i][first:last].ravel(), square[i][first:last].ravel())
        for k in range(len(flat)):
            flat[k] = 0
        add_adam_change(g.ravel(), numbers, flat, *averages)
        if right.size:
            multiply(found, transposed(right[i]), out, none, none, none, -np.inf)


@Routine
def _apply(part: int, parts: int, change: Array, left: Array, weight: Array) -> None:
    first, last = chunk_of(weight.shape[1], part, parts)
    for i in range(len(weight)):
        rows, none = weight[i][first:last], weight[i][:0]
        if left.size:
            multiply(left[i][first:last], change[i], rows, none, rows, none, -np.inf)
        else:
            rows += change[i][first:last]
