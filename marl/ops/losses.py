"""Weighted sums, and the losses on temporal-difference errors."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from marl.ops.calls import Routine
from marl.ops.fused import Gradients, Operation
from marl_envs.batch import Array


class _WeightedSum(Operation):
    def definition(self, x: Tensor, weights: Tensor) -> Tensor:
        return (x * weights).sum()

    def suits(self, x: Tensor, weights: Tensor) -> bool:
        return (x.shape, x.dtype) == (weights.shape, weights.dtype) and not weights.requires_grad

    def forward(self, x: Tensor, weights: Tensor) -> tuple[Tensor, Any]:
        _dot((x.view(-1), weights.view(-1)), (total := x.new_empty(()),))
        return total, weights

    def backward(self, saved: Any, grad: Tensor, wanted: Sequence[bool]) -> Gradients:
        return saved * grad, None


weighted_sum = _WeightedSum()


def squared(values: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    return weighted_sum((values - targets).square(), weights / 2)


def huber(values: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    errors = values - targets
    clipped = errors.clamp(-1, 1)
    return weighted_sum(clipped * (errors - clipped / 2), weights)


LOSSES = {"squared": squared, "huber": huber}


@Routine
def _dot(part: int, parts: int, x: Array, weights: Array, found: Array) -> None:
    total = 0.0
    for i in range(len(x)):
        total += x[i] * weights[i]
    found[()] = total
