"""Fused operations: many torch calls replaced by one compiled pass, with the same result.

At these sizes torch spends more time on its own bookkeeping than on arithmetic. Each operation
has a `definition` in torch, which runs wherever the compiled pass cannot: on a GPU, in double
precision, in wide layers, during export and for second derivatives.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl.ops import tiles

_wanted = ContextVar("fused", default=True)
Gradients = Sequence[Tensor | None]
NOTHING = torch.zeros(1, 0, 0, dtype=torch.float32, device="cpu")  # a kernel's None


@contextmanager
def unfused() -> Iterator[None]:
    """Within this, every operation runs its definition."""
    token = _wanted.set(False)
    try:
        yield
    finally:
        _wanted.reset(token)


def can_fuse(x: Tensor) -> bool:
    return x.is_cpu and x.dtype is torch.float32 and _wanted.get() and _tiles_work()


@cache
def _tiles_work() -> bool:
    """The tiles rest on Numba's internals, which a later Numba may change."""
    try:
        ones, nothing = np.ones((2, 2), np.float32), NOTHING[0].numpy()
        tiles.multiply(ones, ones, ones.copy(), nothing, nothing, nothing, 0.0)
    except Exception as error:
        warnings.warn(f"training will be slower, on torch alone: {error!r:.200}", stacklevel=1)
        return False
    return True


class Operation:
    """Its arguments are tensors, or None. `forward` and `backward` get them contiguous."""

    def definition(self, *tensors: Any) -> Tensor:
        raise NotImplementedError

    def forward(self, *tensors: Any) -> tuple[Tensor, Any]:
        """The result, and whatever `backward` will need."""
        raise NotImplementedError

    def result(self, *tensors: Any) -> Tensor:
        """The result alone, where no gradient is wanted."""
        return self.forward(*tensors)[0]

    def backward(self, saved: Any, grad: Tensor, wanted: Sequence[bool]) -> Gradients:
        """The gradient of each argument that is `wanted`, from the gradient of the result."""
        raise NotImplementedError

    def suits(self, *tensors: Any) -> bool:
        return True

    def __call__(self, *tensors: Any) -> Tensor:
        if not (_wanted.get() and self.suits(*tensors) and can_fuse(tensors[0])):
            return self.definition(*tensors)
        if not (torch.is_grad_enabled() and any(x.requires_grad for x in tensors if x is not None)):
            return self.result(*map(_dense, tensors))
        result: Tensor = _Fused.apply(self, *tensors)  # type: ignore[no-untyped-call]
        return result


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operation: Operation, *tensors: Tensor | None) -> Tensor:
        result, ctx.saved = operation.forward(*map(_dense, tensors))
        ctx.operation = operation
        ctx.save_for_backward(*tensors)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        # Reading them makes torch refuse any that has been edited in place since.
        wanted, tensors = ctx.needs_input_grad[1:], ctx.saved_tensors
        if torch.is_grad_enabled():  # the gradient is to be differentiated in turn
            # Views, or an argument that was computed from another would be counted in both.
            views: list[Any] = [None if x is None else x.view_as(x) for x in tensors]
            sources = [x for x, needed in zip(views, wanted, strict=True) if needed]
            result = ctx.operation.definition(*views)
            each = iter(torch.autograd.grad(result, sources, grads, create_graph=True))
            return None, *(next(each) if needed else None for needed in wanted)
        found = ctx.operation.backward(ctx.saved, grads[0].contiguous(), wanted)
        return None, *(x if needed else None for x, needed in zip(found, wanted, strict=True))


def _dense(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()
