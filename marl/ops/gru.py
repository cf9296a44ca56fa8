"""A GRU (Cho et al., 2014), unrolled over time, on `[agent, time, sequence, ...]`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl.ops.calls import Routine
from marl.ops.fused import Gradients, Operation
from marl.ops.tiles import aligned, multiply, transposed
from marl_envs.batch import Array
from marl_envs.compiled import kernel

ONE, HALF = np.float32(1), np.float32(0.5)
# Lambert's continued fraction for tanh, as a ratio of polynomials in x². Its error is under 1e-5.
ABOVE = tuple(np.float32(c) for c in (1, 990, 135135, 4729725, 34459425))
BELOW = tuple(np.float32(c) for c in (45, 13860, 945945, 16216200, 34459425))
FLAT = np.float32(6.29)  # where that ratio reaches 1


class UnrolledGRU(Operation):
    """`(drive, weight, state, acting, fresh)` gives the state after each time.

    `drive` is the input's term in the reset gate, the update gate and the candidate. The state
    is cleared where `fresh`, and changes only where `acting`. No gradient reaches the first
    `burn_in` times.
    """

    def __init__(self, burn_in: int) -> None:
        self.burn_in = burn_in

    def definition(
        self, drive: Tensor, weight: Tensor, h: Tensor, acting: Tensor, fresh: Tensor
    ) -> Tensor:
        states, size = [], weight.shape[1]
        for time in range(drive.shape[1]):
            h = h * ~fresh[:, time, :, None]
            x_r, x_z, x_n = drive[:, time].split(size, -1)
            h_r, h_z, h_n = (h @ weight).split(size, -1)
            r, z = (x_r + h_r).sigmoid(), (x_z + h_z).sigmoid()
            n = (x_n + r * h_n).tanh()
            h = torch.where(acting[:, time, :, None], n + z * (h - n), h)
            states.append(h := h.detach() if time < self.burn_in else h)
        return torch.stack(states, 1)

    def suits(self, drive: Tensor, weight: Tensor, state: Tensor, *_: Tensor) -> bool:
        return drive.shape[1] * drive.shape[2] > 1 and not state.requires_grad

    def forward(self, *tensors: Tensor) -> tuple[Tensor, Any]:
        drive, weight, _, acting, fresh = tensors
        # The gates are r, z, n and n's product.
        states, before, gates = (
            drive.new_empty(*acting.shape, count * weight.shape[1]) for count in (1, 1, 4)
        )
        _forward(tensors, (states, before, gates))
        return states, (weight, before, gates, acting, fresh)

    def backward(self, saved: Any, grad: Tensor, wanted: Sequence[bool]) -> Gradients:
        found = grad.new_zeros(*grad.shape[:3], 3 * grad.shape[3]), torch.zeros_like(saved[0])
        _backward((grad, self.burn_in, *saved), found)
        return *found, None, None, None


@kernel
def _tanh(x: np.float32) -> np.float32:
    """Unlike the C library's, this can be vectorised."""
    x = min(max(x, -FLAT), FLAT)
    s = x * x
    above = (((ABOVE[0] * s + ABOVE[1]) * s + ABOVE[2]) * s + ABOVE[3]) * s + ABOVE[4]
    below = (((BELOW[0] * s + BELOW[1]) * s + BELOW[2]) * s + BELOW[3]) * s + BELOW[4]
    return x * above / below


@Routine
def _forward(
    part: int,
    parts: int,
    drive: Array,
    weight: Array,
    state: Array,
    acting: Array,
    fresh: Array,
    states: Array,
    before: Array,
    gates: Array,
) -> None:
    (agents, length, count), size = acting.shape, weight.shape[1]
    product = aligned(1, count, 3 * size)[0]
    none = product[:0]
    for agent in range(agents):
        for time in range(length):
            h, last = before[agent, time], states[agent, time - 1] if time else state[agent]
            for row in range(count):
                kept = np.float32(not fresh[agent, time, row])
                for i in range(size):
                    h[row, i] = last[row, i] * kept
            multiply(h, weight[agent % len(weight)], product, none, none, none, -np.inf)
            for row in range(count):
                x, u, gate = drive[agent, time, row], product[row], gates[agent, time, row]
                for i in range(2 * size):
                    gate[i] = HALF + HALF * _tanh(HALF * (x[i] + u[i]))
                x_n, u_n = x[2 * size :], u[2 * size :]
                z, n, kept_u_n = gate[size:], gate[2 * size :], gate[3 * size :]
                for i in range(size):
                    n[i], kept_u_n[i] = _tanh(x_n[i] + gate[i] * u_n[i]), u_n[i]
                moves, out = np.float32(acting[agent, time, row]), states[agent, time, row]
                for i in range(size):
                    out[i] = h[row, i] + moves * (ONE - z[i]) * (n[i] - h[row, i])


@Routine
def _backward(
    part: int,
    parts: int,
    grad: Array,
    burn_in: int,
    weight: Array,
    before: Array,
    gates: Array,
    acting: Array,
    fresh: Array,
    of_drive: Array,
    of_weight: Array,
) -> None:
    (agents, length, count), size = acting.shape, weight.shape[1]
    of_product = aligned(1, count, 3 * size)[0]
    for agent in range(agents):
        back, carried = transposed(weight[agent % len(weight)]), np.zeros((count, size), np.float32)
        none, total = carried[:0], of_weight[agent % len(weight)]
        for time in range(length - 1, burn_in - 1, -1):
            for row in range(count):
                here = agent, time, row
                r, h, g, dh = gates[here], before[here], grad[here], carried[row]
                z, n, u_n = r[size:], r[2 * size :], r[3 * size :]
                dx, du, moves = of_drive[here], of_product[row], np.float32(acting[here])
                dx_z, dx_n, du_n = dx[size:], dx[2 * size :], du[2 * size :]
                for i in range(size):
                    dh[i] += g[i]
                    dx_n[i] = dh[i] * moves * (ONE - z[i]) * (ONE - n[i] * n[i])
                for i in range(size):
                    dx_z[i] = dh[i] * moves * (h[i] - n[i]) * z[i] * (ONE - z[i])
                for i in range(size):
                    dx[i] = dx_n[i] * u_n[i] * r[i] * (ONE - r[i])
                for i in range(size):
                    du_n[i] = dx_n[i] * r[i]
                    dh[i] *= ONE - moves * (ONE - z[i])
                for i in range(2 * size):
                    du[i] = dx[i]
            multiply(before[agent, time].T, of_product, total, none, total, none, -np.inf)
            multiply(of_product, back, carried, none, carried, none, -np.inf)
            for row in range(count):
                if fresh[agent, time, row]:
                    carried[row] = 0
