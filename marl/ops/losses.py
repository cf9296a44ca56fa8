"""Weighted losses on temporal-difference errors."""

from torch import Tensor


def squared(values: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    errors = values - targets
    return (weights / 2 * errors * errors).sum()


def huber(values: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    errors = values - targets
    clipped = errors.clamp(-1, 1)
    return (weights * clipped * (errors - clipped / 2)).sum()


LOSSES = {"squared": squared, "huber": huber}
