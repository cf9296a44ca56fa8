"""Matrix products over `[agent, batch, unit]`, each fused with the pass that follows it.

They go a block of rows at a time. The pass then finds its block in the cache, and OpenBLAS
takes a path for small matrices that is up to twice as fast, if their memory is aligned.
A first axis of length 1 serves every agent.
"""

import numpy as np
import scipy.linalg  # noqa: F401 (Numba's BLAS, loaded now so that a run's limit on threads finds it)

from marl_envs.batch import Array
from marl_envs.compiled import kernel

SMALL = 1_000_000  # the most multiplications that OpenBLAS counts as a small product
FEWEST_ROWS, MOST_ROWS, TILE = 36, 96, 12


@kernel
def product(
    x: Array, weight: Array, bias: Array | None, context: Array | None, relu: bool
) -> Array:
    """`x @ weight + bias + context`. Columns of `x` that `weight` has no rows for are ignored."""
    weight = _padded(weight, x.shape[2])
    y = _aligned(max(len(x), len(weight)), x.shape[1], weight.shape[2])
    rows, floor = _block(x, y), np.float32(0 if relu else -np.inf)
    for agent in range(len(y)):
        for start in range(0, y.shape[1], rows):
            block = y[agent, start : start + rows]
            _dot(x[agent % len(x), start : start + rows], weight[agent % len(weight)], block)
            if bias is not None:
                offset = bias[agent % len(bias), 0]
                for row in range(len(block)):
                    for unit in range(len(offset)):
                        value = block[row, unit] + offset[unit]
                        if context is not None:
                            value += context[agent, start + row, unit]
                        block[row, unit] = floor if value < floor else value
    return y


def times(x: Array, weight: Array) -> Array:
    """`x @ weight`, however they lie in memory."""
    return product(np.ascontiguousarray(x), np.ascontiguousarray(weight), None, None, False)


@kernel
def slope_before(slope: Array, weight: Array, x: Array) -> Array:
    """`slope @ weight.mT * (x > 0)`: back through a layer, and the ReLU that gave it `x`."""
    weight = _transposed(weight)
    found = _aligned(len(x), x.shape[1], x.shape[2])
    rows = _block(slope, x)
    for agent in range(len(x)):
        for start in range(0, x.shape[1], rows):
            block, gate = found[agent, start : start + rows], x[agent, start : start + rows]
            np.dot(slope[agent, start : start + rows], weight[agent % len(weight)], block)
            for row in range(len(block)):
                for unit in range(block.shape[1]):
                    block[row, unit] *= np.float32(gate[row, unit] > 0)
    return found


@kernel
def weight_slopes(x: Array, slope: Array, weight: Array, bias: Array | None) -> None:
    """Sets the slopes of `product`'s weight and bias, from that of its result."""
    part, rows = _aligned(1, x.shape[2], slope.shape[2])[0], _block(x, slope)
    weight[:] = 0
    if bias is not None:
        bias[:] = 0
    for agent in range(len(slope)):
        total = weight[agent % len(weight)].ravel()
        for start in range(0, slope.shape[1], rows):
            block = slope[agent, start : start + rows]
            _dot(x[agent % len(x), start : start + rows].T, block, part)
            _add(total, part.ravel())
            if bias is not None:
                offset = bias[agent % len(bias), 0]
                for row in range(len(block)):
                    for unit in range(len(offset)):
                        offset[unit] += block[row, unit]


@kernel
def sum_of_others(x: Array) -> None:
    """x = x.sum(0) - x."""
    flat, total = x.reshape(len(x), -1), np.empty(2048, np.float32)
    for start in range(0, flat.shape[1], len(total)):
        total[:] = 0
        for agent in range(len(x)):
            part = flat[agent, start : start + len(total)]
            _add(total[: len(part)], part)
        for agent in range(len(x)):
            part = flat[agent, start : start + len(total)]
            for i in range(len(part)):
                part[i] = total[i] - part[i]


@kernel
def gather(
    observations: Array, rows: Array, mean: Array, scale: Array, clip: float, width: int
) -> Array:
    """Normalised observations from a `[row, agent, feature]` column, padded to `width`."""
    agents, features = observations.shape[1:]
    found, limit = _aligned(agents, len(rows), width), np.float32(clip)
    for index, row in enumerate(rows):
        for agent in range(agents):
            for i in range(features):
                value = (np.float32(observations[row, agent, i]) - mean[i]) * scale[i]
                found[agent, index, i] = min(max(value, -limit), limit)
            for i in range(features, width):
                found[agent, index, i] = 0
    return found


@kernel
def _dot(a: Array, b: Array, out: Array) -> None:
    if b.shape[1] == 1:  # BLAS is slow on a matrix of one column
        np.dot(a, b.ravel(), out.ravel())
    else:
        np.dot(a, b, out)


@kernel
def _add(total: Array, part: Array) -> None:
    for i in range(len(total)):
        total[i] += part[i]


@kernel
def _block(x: Array, y: Array) -> int:
    """The rows to take at a time. Wide layers have no small products, and go whole."""
    rows = min(SMALL // (x.shape[2] * y.shape[2]), MOST_ROWS)
    return int(rows - rows % TILE if rows >= FEWEST_ROWS else x.shape[1])


@kernel
def _padded(weight: Array, inputs: int) -> Array:
    found = _aligned(len(weight), inputs, weight.shape[2])
    found[:, weight.shape[1] :] = 0
    for stack in range(len(weight)):
        for i in range(weight.shape[1]):
            for unit in range(weight.shape[2]):
                found[stack, i, unit] = weight[stack, i, unit]
    return found


@kernel
def _transposed(weight: Array) -> Array:
    found = _aligned(len(weight), weight.shape[2], weight.shape[1])
    for stack in range(len(found)):
        for unit in range(found.shape[1]):
            for i in range(found.shape[2]):
                found[stack, unit, i] = weight[stack, i, unit]
    return found


@kernel
def _aligned(stack: int, rows: int, columns: int) -> Array:
    size = stack * rows * columns
    memory = np.empty(size + 16, np.float32)
    skip = (64 - np.int64(memory.ctypes.data % 64)) // 4
    return memory[skip : skip + size].reshape(stack, rows, columns)
