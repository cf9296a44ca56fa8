"""A whole MLP on `[agent, batch, unit]`. A first axis of length 1 serves every agent.

A block of rows goes through every layer while it is in the cache. Each thread takes a share of the
batch and sums its own weight gradients, and those sums are added in a fixed order.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from marl.ops.calls import Routine
from marl.ops.fused import NOTHING, Gradients, Operation
from marl.ops.threads import chunk_of, parts_for
from marl.ops.tiles import aligned, multiply, transpose
from marl_envs.batch import Array
from marl_envs.compiled import kernel

WIDEST = 512  # outputs; wider layers outgrow the cache, and go to BLAS
DEEPEST = 4  # layers in one call. Fewer are padded, so that one compiled form serves every depth
BLOCK = 144  # rows at a time
LEAST_WORK = 200_000  # multiplications that are worth a thread
Layers = tuple[Array, ...]  # weight, bias, weight, bias, ...


class _MLP(Operation):
    """`mlp(x, context, weight, bias, weight, bias, ...)`, with a ReLU between the layers.

    `context` adds to the first layer. It and any bias may be None.
    """

    def definition(self, x: Tensor, context: Tensor | None, *layers: Any) -> Tensor:
        for index, (weight, bias) in enumerate(zip(layers[::2], layers[1::2], strict=True)):
            x = (x.relu() if index else x) @ (weight[0] if len(weight) == 1 else weight)
            for term in (bias, None if index else context):
                x = x if term is None else x + term
        return x

    def __call__(self, x: Tensor, context: Tensor | None, *layers: Any) -> Tensor:
        while len(layers) > 2 * DEEPEST:
            x = super().__call__(x, context, *layers[: 2 * DEEPEST]).relu()
            context, layers = None, layers[2 * DEEPEST :]
        return super().__call__(x, context, *layers)

    def suits(self, x: Tensor, context: Tensor | None, *layers: Any) -> bool:
        # A single row gains nothing, and playing a saved policy should not wait for a compiler.
        worthwhile = x.shape[1] > 1 and max([w.shape[2] for w in layers[::2]]) <= WIDEST
        return worthwhile and _fit(x, context, layers)

    def result(self, *tensors: Any) -> Tensor:
        return self.forward(*tensors, keep=False)[0]

    def forward(self, *tensors: Any, keep: bool = True) -> tuple[Tensor, Any]:
        x, context, *given = [NOTHING if tensor is None else tensor for tensor in tensors]
        layers, depth = (*given, *[NOTHING] * (2 * DEEPEST - len(given))), len(given) // 2
        shapes, rows = [weight.shape for weight in given[::2]], x.shape[1]
        agents = max(tensor.shape[0] for tensor in (x, context, *given))
        parts = parts_for(agents * rows * sum(shape[1] * shape[2] for shape in shapes), LEAST_WORK)
        units = sum(shape[2] for shape in shapes[:-1])
        hidden = x.new_empty(units * (agents * rows if keep else parts * BLOCK))
        y = x.new_empty(agents, rows, shapes[-1][2])
        _forward((x, context, layers, depth, int(keep)), (hidden, y), parts)
        return y, ((x, hidden, layers, depth), parts)

    def backward(self, saved: Any, grad: Tensor, wanted: Sequence[bool]) -> Gradients:
        (x, _, layers, depth), parts = saved
        (agents, rows, _), sizes = grad.shape, [tensor.numel() for tensor in layers]
        of_x = x.new_empty(agents, rows if wanted[0] else 0, x.shape[2])
        # In a lone layer, the context's gradient is the output's.
        of_context = x.new_empty(agents, rows if wanted[1] and depth > 1 else 0, layers[0].shape[2])
        trained = any(wanted[2:])
        sums = x.new_empty(parts, -(-sum(sizes) // 16) * 16 if trained else 0)
        _backward((*saved[0], grad), (of_x, of_context, sums), parts)
        # Autograd sums these two over the agents, if one input served them all.
        found: list[Tensor | None] = [of_x, of_context if depth > 1 else grad]
        if not trained:
            return [*found, *[None] * 2 * depth]
        if parts > 1:
            _add_parts((), (sums,), parts)
        flat = sums[0, : sum(sizes)].split_with_sizes(sizes)
        return found + [flat[i].view_as(layers[i]) for i in range(2 * depth)]


mlp = _MLP()


def _fit(x: Tensor, context: Tensor | None, layers: Sequence[Any]) -> bool:
    """Kernels check no bounds. Anything else goes to torch, which broadcasts or refuses it."""
    given = [tensor for tensor in (x, context, *layers) if tensor is not None]
    if any(tensor.ndim != 3 or tensor.dtype is not x.dtype for tensor in given):
        return False
    width = x.shape[2]
    for weight, bias in zip(layers[::2], layers[1::2], strict=True):
        _, inputs, outputs = weight.shape
        if inputs != width or (bias is not None and bias.shape[1:] != (1, outputs)):
            return False
        width = outputs
    if context is not None and context.shape[1:] != (x.shape[1], layers[0].shape[2]):
        return False
    return len({tensor.shape[0] for tensor in given} - {1}) <= 1


@kernel
def _units(layers: Layers, depth: int) -> int:
    """In the first `depth` layers."""
    total = 0
    for layer in range(depth):
        total += layers[2 * layer].shape[2]
    return total


@kernel
def _matrix(flat: Array, start: int, rows: int, columns: int) -> Array:
    return flat[start : start + rows * columns].reshape(rows, columns)


@Routine
def _forward(
    part: int,
    parts: int,
    x: Array,
    context: Array,
    layers: Layers,
    depth: int,
    keep: int,
    hidden: Array,
    y: Array,
) -> None:
    (first, last), units = chunk_of(x.shape[1], part, parts), _units(layers, depth - 1)
    for agent in range(len(y)):
        for start in range(first, last, BLOCK):
            end = min(start + BLOCK, last)
            given, extra = x[agent % len(x)][start:end], context[agent % len(context)][start:end]
            place = units * (agent * x.shape[1] + start if keep else part * BLOCK)
            for layer in range(depth):
                weight, bias, inner = layers[2 * layer], layers[2 * layer + 1], layer < depth - 1
                out = y[agent][start:end]
                if inner:
                    out = _matrix(hidden, place, end - start, weight.shape[2])
                w, b = weight[agent % len(weight)], bias[agent % len(bias)]
                multiply(given, w, out, b, extra, b[:0], 0.0 if inner else -np.inf)
                given, extra, place = out, b[:0], place + out.size


@Routine
def _backward(
    part: int,
    parts: int,
    x: Array,
    hidden: Array,
    layers: Layers,
    depth: int,
    grad: Array,
    of_x: Array,
    of_context: Array,
    sums: Array,
) -> None:
    (first, last), units = chunk_of(x.shape[1], part, parts), _units(layers, depth - 1)
    total, none = sums[part], grad[0][:0]
    for i in range(len(total)):
        total[i] = 0
    scratch = aligned(1, BLOCK, units).ravel()
    starts = np.zeros(2 * depth + 1, np.int64)  # of each array, when they lie end to end
    for index in range(2 * depth):
        starts[index + 1] = starts[index] + layers[index].size
    backs = aligned(1, 1, starts[-1]).ravel()  # the weights, transposed
    for agent in range(len(grad)):
        for start in range(first, last, BLOCK):
            end = min(start + BLOCK, last)
            above, place = grad[agent][start:end], units * (agent * x.shape[1] + start)
            for layer in range(depth - 1, -1, -1):
                weight, bias = layers[2 * layer], layers[2 * layer + 1]
                _, inputs, outputs = weight.shape
                given, below = x[agent % len(x)][start:end], of_x[agent][start:end]
                if layer:
                    before = (end - start) * _units(layers, layer - 1)
                    given = _matrix(hidden, place + before, end - start, inputs)
                    below = _matrix(scratch, before, end - start, inputs)
                    if layer == 1 and of_context.size:
                        below = of_context[agent][start:end]
                own = starts[2 * layer] + agent % len(weight) * inputs * outputs
                if total.size:
                    found = _matrix(total, own, inputs, outputs)
                    multiply(given.T, above, found, none, found, none, -np.inf)
                    if bias.size:
                        own_bias = starts[2 * layer + 1] + agent % len(bias) * outputs
                        _add_rows(total[own_bias:], above)
                if below.size:
                    back = _matrix(backs, own, outputs, inputs)
                    if start == first and agent < len(weight):
                        transpose(weight[agent], back)
                    multiply(above, back, below, none, none, given if layer else none, -np.inf)
                    above = below


@Routine
def _add_parts(part: int, parts: int, sums: Array) -> None:
    """Adds the other rows of `sums` to the first."""
    first, last = chunk_of(sums.shape[1], part, parts)
    total = sums[0][first:last]
    for other in range(1, parts):
        values = sums[other][first:last]
        for i in range(len(total)):
            total[i] += values[i]


@kernel
def _add_rows(total: Array, rows: Array) -> None:
    for row in range(len(rows)):
        for i in range(rows.shape[1]):
            total[i] += rows[row, i]
