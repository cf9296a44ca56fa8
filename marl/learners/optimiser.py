"""Optimisers and target networks over one flat buffer of weights.

These networks are so small that `torch.optim` spends longer visiting their tensors than
changing them. The tests hold this file to its results.
"""

from collections.abc import Iterable
from copy import copy
from typing import Any

import torch
from torch import Tensor, nn

from marl.learners.schedules import Schedule, rate
from marl.learners.settings import LearnerSettings

MOMENTUM, ADAM_MEMORY, RMSPROP_MEMORY, TINY = 0.9, 0.999, 0.99, 1e-8


def flatten(parameters: list[nn.Parameter]) -> Tensor:
    """Moves the parameters into one buffer, of which they become views."""
    flat = torch.cat([p.detach().flatten() for p in parameters]) if parameters else torch.zeros(0)
    for parameter, part in zip(
        parameters, flat.split([p.numel() for p in parameters]), strict=True
    ):
        parameter.data = part.view(parameter.shape)
    return flat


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
        self.parameters, self.lr, self.settings = trainable(modules), lr, settings
        self.weights, self.target = flatten(self.parameters), flatten(trainable(targets))
        self.mean, self.square = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        self.steps = 0

    def afresh(self, lr: Schedule) -> "Optimiser":
        """Another optimiser of the same weights."""
        other = copy(self)
        other.lr, other.steps = lr, 0
        other.mean, other.square = torch.zeros_like(self.mean), torch.zeros_like(self.square)
        return other

    def step(self, gradients: Iterable[Tensor], progress: float) -> None:
        settings, lr = self.settings, rate(self.lr, progress)
        gradient = torch.cat([part.flatten() for part in gradients])
        self.steps += 1
        if settings.grad_clip:
            gradient *= (settings.grad_clip / (gradient.norm() + 1e-6)).clamp(max=1)
        if settings.weight_decay:
            self.weights *= 1 - lr * settings.weight_decay
        if settings.optimizer == "adam":
            self.mean.lerp_(gradient, 1 - MOMENTUM)
            self.square.lerp_(gradient.square_(), 1 - ADAM_MEMORY)
            unbias = (1 - ADAM_MEMORY**self.steps) ** 0.5
            size = lr * unbias / (1 - MOMENTUM**self.steps)
            self.weights.addcdiv_(self.mean, self.square.sqrt().add_(TINY * unbias), value=-size)
        else:
            self.square.lerp_(gradient.square(), 1 - RMSPROP_MEMORY)
            self.weights.addcdiv_(gradient, self.square.sqrt().add_(TINY), value=-lr)

    def follow(self, updates: int) -> None:
        """Moves the targets after the learner's update number `updates`."""
        if self.settings.target == "soft":
            self.target.lerp_(self.weights, self.settings.tau)
        elif self.settings.target == "none" or updates % self.settings.target_every == 0:
            self.target.copy_(self.weights)

    def state(self) -> dict[str, Any]:
        return {"mean": self.mean, "square": self.square, "steps": self.steps}

    def restore(self, state: dict[str, Any]) -> None:
        self.mean.copy_(torch.from_numpy(state["mean"]))
        self.square.copy_(torch.from_numpy(state["square"]))
        self.steps = state["steps"]


def descend(loss: Tensor, optimisers: Iterable[Optimiser], progress: float) -> None:
    """One step down `loss` for the weights of `optimisers`, and no others."""
    optimisers = [optimiser for optimiser in optimisers if optimiser.parameters]
    parameters = [p for optimiser in optimisers for p in optimiser.parameters]
    gradients = iter(torch.autograd.grad(loss, parameters, materialize_grads=True))
    for optimiser in optimisers:
        optimiser.step([next(gradients) for _ in optimiser.parameters], progress)
