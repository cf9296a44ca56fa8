"""Adam, RMSprop and SOAP behind one class.

These networks are so small that `torch.optim` spends longer visiting their tensors than
changing them. The tests hold this to its results.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl.ops.adam import KEPT, OBSERVING, adam_change, adam_step
from marl.ops.calls import Routine, on_host
from marl.ops.fused import can_fuse
from marl.ops.soap import OBSERVE_EVERY, REFRESH_EVERY, SoapLayer, as_matrices
from marl_envs.batch import Array

BETAS = {"adam": (0.9, 0.999), "soap": (0.9, 0.99), "rmsprop": (0.0, 0.99)}
EPSILON = 1e-8


class Optimizer:
    """Trains those of `parameters` that require a gradient, at the rate that `lr()` gives.

    Of a parameter that is in `rows`, it changes only that slice of the first axis.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: Callable[[], float],
        kind: str = "adam",
        weight_decay: float = 0.0,
        grad_clip: float | None = None,
        rows: Mapping[Tensor, slice] | None = None,
    ) -> None:
        self.parameters = [p for p in parameters if p.requires_grad]
        self.lr, self.betas, self.steps = lr, BETAS[kind], 0
        self.weight_decay, self.grad_clip, self._rows = weight_decay, grad_clip, rows
        for p in self.parameters:
            p.data = p.data.contiguous()
        self._weights = self._own([p.data for p in self.parameters])
        sizes = [weight.numel() for weight in self._weights]
        like = self._weights[0] if sizes else torch.zeros(0)
        self.mean, self.square = like.new_zeros(sum(sizes)), like.new_zeros(sum(sizes))
        self._numbers = torch.zeros(OBSERVING + 1, dtype=like.dtype)
        self._filled = self._numbers.numpy()

        # Each parameter's weights, mean and square go to SOAP as matrices, or to Adam flat.
        self._soap: dict[int, SoapLayer] = {}
        self._adam: dict[int, tuple[Tensor, ...]] = {}
        for index, (weight, end) in enumerate(zip(self._weights, accumulate(sizes), strict=True)):
            flat = weight.view(-1), *(x[end - sizes[index] : end] for x in (self.mean, self.square))
            if kind == "soap" and (matrices := as_matrices(weight)) is not None:
                self._soap[index] = SoapLayer(*(x.view_as(matrices) for x in flat))
            else:
                self._adam[index] = flat
        self._state = [self._numbers, *self.state_dict()["arrays"].values()]

    def step(self, grads: Sequence[Tensor]) -> None:
        """Follows `grads`, one for each of `parameters`."""
        grads = self._own([grad.contiguous() for grad in grads])
        if self.grad_clip:
            norm = torch.stack(torch._foreach_norm(grads)).norm()
            factor = (self.grad_clip / (norm + 1e-6)).clamp(max=1)
            grads = [grad * factor for grad in grads]
        on_host(self._prepare, [grads[index] for index in self._soap], self._state)
        numbers, compiled = self._numbers.to(self.mean.device), can_fuse(self.mean)
        for weight in self._weights if self.weight_decay else ():
            weight *= numbers[KEPT]
        for index, layer in self._soap.items():
            layer.step(grads[index], numbers)
        for index, (weight, *averages) in self._adam.items():
            if compiled:
                adam_step((grads[index].view(-1), numbers), (weight, *averages))
            else:
                weight += adam_change(grads[index].view(-1), averages[0], averages[1], numbers)
        # Torch then refuses a gradient through a pass that was made with the old weights.
        torch.autograd.graph.increment_version(self.parameters)

    def _own(self, tensors: list[Tensor]) -> list[Tensor]:
        if not (rows := self._rows):
            return tensors
        return [x[rows.get(p, ...)] for p, x in zip(self.parameters, tensors, strict=True)]

    def _prepare(self, *grads: Tensor) -> None:
        """What differs from one step to the next. It is given the gradients of SOAP's layers."""
        self.steps = steps = self.steps + 1
        lr, (beta1, beta2) = self.lr(), self.betas
        observing, refreshing = steps % OBSERVE_EVERY == 1, steps % REFRESH_EVERY == 1
        for layer, grad in zip(self._soap.values(), grads, strict=False) if observing else ():
            if refreshing or not layer.compiled:
                layer.observe(grad)
            if refreshing:
                layer.refresh()
        unbias = (1 - beta2**steps) ** 0.5 if beta1 else 1.0
        adam = 1 - beta1, 1 - beta2, EPSILON * unbias, lr * unbias / (1 - beta1**steps)
        self._filled[:] = *adam, 1 - lr * self.weight_decay, observing and not refreshing

    def state_dict(self) -> dict[str, Any]:
        arrays = {"mean": self.mean, "square": self.square}
        # Format 1 has bases only for weights of three or four axes, so those are numbered first.
        order = sorted(self._soap, key=lambda index: self.parameters[index].ndim not in (3, 4))
        for number, index in enumerate(order):
            arrays |= {f"{number}.{name}": x for name, x in self._soap[index].state_dict().items()}
        return {"steps": self.steps, "arrays": arrays}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, arrays = state["steps"], self.state_dict()["arrays"]
        for name, saved in state["arrays"].items():
            arrays[name].copy_(torch.as_tensor(saved))


def gradient_step(loss: Tensor, optimizers: Iterable[Optimizer]) -> None:
    """One step down `loss` for the weights of `optimizers`, and no others."""
    optimizers = [optimizer for optimizer in optimizers if optimizer.parameters]
    parameters = [p for optimizer in optimizers for p in optimizer.parameters]
    grads = iter(torch.autograd.grad(loss, parameters, materialize_grads=True))
    for optimizer in optimizers:
        optimizer.step([next(grads) for _ in optimizer.parameters])


def follow(targets: Sequence[Tensor], sources: Sequence[Tensor], share: float) -> None:
    """Moves each of `targets` that `share` of the way to its source."""
    for target, source in zip(targets, sources, strict=True):
        if share < 1 and can_fuse(target) and target.is_contiguous() and source.is_contiguous():
            _blend((source.view(-1), np.array([share], np.float32)), (target.view(-1),))
        else:
            target.lerp_(source, share)


@Routine
def _blend(part: int, parts: int, source: Array, share: Array, target: Array) -> None:
    weight = share[0]
    for i in range(len(target)):
        target[i] += weight * (source[i] - target[i])
