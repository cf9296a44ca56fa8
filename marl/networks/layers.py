"""Layers with weights `[stack, in, out]`. The stack is one per agent, or a shared one."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from marl.ops.mlp import mlp


class Sharing(NamedTuple):
    """The agents that a network serves."""

    agents: int
    shared: bool  # one set of weights for them all
    indexed: bool = True  # a shared network is told which agent it serves

    @property
    def stack(self) -> int:
        return 1 if self.shared else self.agents


def parameter(*shape: int, inputs: int, gain: float = 1.0) -> nn.Parameter:
    bound = gain / inputs**0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def agents_rows(module: nn.Module, agent: int, agents: int) -> dict[Tensor, slice]:
    """The weights of `module` that serve one agent alone, each with its part of the first axis."""
    if isinstance(module, nn.ModuleList) and not all(map(_is_ours, module)):  # one for each agent
        own = module[agent].parameters() if len(module) == agents else ()
        return dict.fromkeys(own, slice(None))
    found: dict[Tensor, slice] = {}
    for weight in module.parameters(recurse=False):
        if getattr(module, "groups", len(weight)) == agents:  # a convolution has groups
            size = len(weight) // agents
            found[weight] = slice(agent * size, (agent + 1) * size)
    for child in module.children():
        found |= agents_rows(child, agent, agents)
    return found


def _is_ours(module: nn.Module) -> bool:
    return type(module).__module__.startswith("marl.")


class Linear(nn.Module):
    """A dense layer."""

    def __init__(self, stack: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = parameter(stack, inputs, outputs, inputs=inputs, gain=gain)
        self.bias = parameter(stack, 1, outputs, inputs=inputs, gain=gain)

    def forward(self, x: Tensor) -> Tensor:
        """`[agent, ..., in]` to `[agent, ..., out]`."""
        if x.ndim == 3:
            return mlp(x, None, self.weight, self.bias)
        return mlp(x.flatten(1, -2), None, self.weight, self.bias).view(*x.shape[:-1], -1)


class MLP(nn.Module):
    """A multilayer perceptron with ReLUs, for every agent of a group at once."""

    def __init__(
        self,
        sharing: Sharing,
        inputs: int,
        hidden: Sequence[int],
        outputs: int,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        stack, self.layer_norm = sharing.stack, layer_norm
        self.weight = parameter(stack, inputs, hidden[0], inputs=inputs)
        # A first bias for each agent is the same as a one-hot agent index among the inputs.
        biases = sharing.agents if sharing.indexed else stack
        self.bias = parameter(biases, 1, hidden[0], inputs=inputs)
        layers = [Linear(stack, *pair) for pair in pairwise(hidden)]
        self.layers = nn.ModuleList([*layers, Linear(stack, hidden[-1], outputs, gain=0.1)])

    def forward(self, x: Tensor, context: Tensor | None = None, frozen: bool = False) -> Tensor:
        """`[agent, batch, in]` to `[agent, batch, out]`. `context` adds to the first layer.

        If `frozen`, gradients pass through it, and none is computed for its weights.
        """
        weights = [part for layer in (self, *self.layers) for part in (layer.weight, layer.bias)]
        weights = [weight.detach() for weight in weights] if frozen else weights
        if not self.layer_norm:
            return mlp(x, context, *weights)
        x = mlp(x, context, *weights[:2])
        return mlp(functional.layer_norm(x, x.shape[-1:]).relu(), None, *weights[2:])
