"""Optimisers and target networks over one flat buffer of weights.

These networks are so small that `torch.optim` spends longer visiting their tensors than
changing them. The arithmetic here runs on NumPy views on a CPU, and on tensors on a GPU.
The tests hold it to the results of `torch.optim`.
"""

from collections.abc import Iterable
from copy import copy
from typing import Any

import torch
from torch import Tensor, nn

from marl.learners.eigenbasis import Eigenbasis, Values, raw
from marl.learners.schedules import Schedule, rate
from marl.learners.settings import LearnerSettings

MOMENTUM = {"adam": 0.9, "soap": 0.9, "rmsprop": 0.0}
MEMORY = {"adam": 0.999, "soap": 0.99, "rmsprop": 0.99}  # of squared gradients
EPSILON = 1e-8
NOT_QUITE_ZERO = 1e-15  # keeps a dead unit's averages out of the slow, denormal floats


def flatten(parameters: list[nn.Parameter]) -> Tensor:
    """Moves the parameters into one buffer, of which they become views."""
    flat = torch.cat([p.detach().flatten() for p in parameters]) if parameters else torch.zeros(0)
    for parameter, part in zip(parameters, parts(flat, parameters), strict=True):
        parameter.data = part
    return flat


def parts(flat: Tensor, parameters: list[nn.Parameter]) -> list[Tensor]:
    pieces = flat.split([p.numel() for p in parameters]) if parameters else ()
    return [piece.view(p.shape) for piece, p in zip(pieces, parameters, strict=True)]


def trainable(modules: Iterable[nn.Module]) -> list[nn.Parameter]:
    return [p for module in modules for p in module.parameters() if p.requires_grad]


class Optimiser:
    """Trains `modules`, and keeps `targets`, which are copies of them, following behind."""

    def __init__(
        self,
        modules: list[nn.Module],
        targets: list[nn.Module],
        lr: Schedule,
        settings: LearnerSettings,
    ) -> None:
        self.parameters, self.settings = trainable(modules), settings
        self.flat = flatten(self.parameters)
        self.weights, self.target = raw(self.flat), raw(flatten(trainable(targets)))
        self._begin(lr)

    def afresh(self, lr: Schedule) -> "Optimiser":
        """Another optimiser of the same weights."""
        other = copy(self)
        other._begin(lr)
        return other

    def _begin(self, lr: Schedule) -> None:
        self.lr, self.steps = lr, 0
        self.gradient, mean, square = (torch.zeros_like(self.flat) for _ in range(3))
        self.slope, self.mean, self.square = raw(self.gradient), raw(mean), raw(square)
        pairs = zip(
            parts(self.gradient, self.parameters), parts(mean, self.parameters), strict=True
        )
        soap = self.settings.optimizer == "soap"
        self.bases = [Eigenbasis(g, m) for g, m in pairs if soap and Eigenbasis.suits(g)]

    def step(self, progress: float) -> None:
        """Follows `gradient`, which it uses up."""
        settings, lr, gradient = self.settings, rate(self.lr, progress), self.slope
        momentum, memory = MOMENTUM[settings.optimizer], MEMORY[settings.optimizer]
        self.steps += 1
        if settings.grad_clip:
            gradient *= min(settings.grad_clip / (float(gradient @ gradient) ** 0.5 + 1e-6), 1)
        if settings.weight_decay:
            self.weights *= 1 - lr * settings.weight_decay
        for basis in self.bases:
            basis.enter(self.steps)
        gradient += NOT_QUITE_ZERO
        _blend(self.mean, gradient, 1 - momentum)
        _blend(self.square, gradient * gradient, 1 - memory)
        unbias = (1 - memory**self.steps) ** 0.5 if momentum else 1.0
        gradient[:] = self.mean / (self.square**0.5 + EPSILON * unbias)
        for basis in self.bases:
            basis.leave()
        gradient *= lr * unbias / (1 - momentum**self.steps)
        self.weights -= gradient

    def follow(self, updates: int) -> None:
        """Moves the targets after the learner's update number `updates`."""
        if not self.parameters:
            return
        if self.settings.target == "soft":
            _blend(self.target, self.weights, self.settings.tau)
        elif self.settings.target == "none" or updates % self.settings.target_every == 0:
            self.target[:] = self.weights

    def state(self) -> dict[str, Any]:
        arrays = {"mean": self.mean, "square": self.square}
        for index, basis in enumerate(self.bases):
            arrays |= {f"{index}.{name}": array for name, array in basis.state().items()}
        return {"steps": self.steps, "arrays": arrays}

    def restore(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        for name, array in self.state()["arrays"].items():
            torch.as_tensor(array).copy_(torch.from_numpy(state["arrays"][name]))


def _blend(average: Values, new: Values, share: float) -> None:
    average += (new - average) * share


def descend(loss: Tensor, optimisers: Iterable[Optimiser], progress: float) -> None:
    """One step down `loss` for the weights of `optimisers`, and no others."""
    optimisers = [optimiser for optimiser in optimisers if optimiser.parameters]
    parameters = [p for optimiser in optimisers for p in optimiser.parameters]
    gradients = iter(torch.autograd.grad(loss, parameters, materialize_grads=True))
    for optimiser in optimisers:
        torch.cat([next(gradients).flatten() for _ in optimiser.parameters], out=optimiser.gradient)
        optimiser.step(progress)
