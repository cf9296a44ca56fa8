"""Between a network's outputs and actions.

An *output* holds a logit for each discrete action of each branch, then a value for each continuous
dimension. A critic reads a *vector* of the same layout: one-hot branches, then values in [-1, 1].
A *unit* action, as the replay stores it, has an index for each branch instead.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from marl.ops.calls import on_host
from marl.spaces.actions import ActionCodec

ILLEGAL = -1e9  # finite, since a finished agent's mask is empty and -inf would give NaN


def normal(rng: np.random.Generator, shape: Sequence[int], device: torch.device) -> Tensor:
    """Standard normal draws from `rng`, made in a way that a recorded update can repeat."""
    draws = torch.empty(shape, dtype=torch.float32)
    on_host(lambda out: rng.standard_normal(dtype=np.float32, out=out.numpy()), writes=[draws])
    return draws.to(device)


class Head:
    """Reads actions off a network's output."""

    def __init__(self, codec: ActionCodec) -> None:
        self.branches, self.discrete = codec.branches, codec.discrete
        self.continuous = codec.continuous
        self.width = self.discrete + self.continuous

    def logits(self, output: Tensor, masks: Tensor | None) -> list[Tensor]:
        """One tensor for each branch."""
        if not self.branches:
            return []
        logits = output[..., : self.discrete] if self.continuous else output
        legal = logits if masks is None else logits.masked_fill(~masks, ILLEGAL)
        return list(legal.split(self.branches, -1)) if len(self.branches) > 1 else [legal]

    def gumbel(self, output: Tensor, rng: np.random.Generator) -> Tensor:
        """`output` with noise on its logits, so that their maximum is a draw from the softmax."""
        if not self.discrete:
            return output

        def draw(out: Tensor) -> None:
            np.log(rng.standard_exponential(out.shape, np.float32) + 1e-20, out=out.numpy())

        logs = torch.empty(*output.shape[:-1], self.discrete, dtype=torch.float32)
        on_host(draw, writes=[logs])
        if rest := output.shape[-1] - self.discrete:
            logs = torch.cat([logs, logs.new_zeros(*logs.shape[:-1], rest)], -1)
        return output - logs.to(output.device)

    def greedy(self, output: Tensor, masks: Tensor | None) -> Tensor:
        """The best legal unit action."""
        picks = [part.argmax(-1, keepdim=True).float() for part in self.logits(output, masks)]
        return self._join(picks, output)

    def relaxed(self, output: Tensor, masks: Tensor | None, temperature: float) -> Tensor:
        """A vector that gradients pass through: one-hot forwards, a softmax backwards.

        With Gumbel noise in the logits, this is the straight-through Gumbel-softmax.
        """
        picks = []
        for logits in self.logits(output, masks):
            soft = (logits / temperature).softmax(-1)
            hard = torch.zeros_like(soft).scatter_(-1, logits.argmax(-1, keepdim=True), 1.0)
            picks.append(hard + soft - soft.detach())
        return self._join(picks, output)

    def expected(self, output: Tensor, masks: Tensor | None, leak: float = 0.0) -> Tensor:
        """A vector that holds the probability of each discrete action, in place of a one-hot.

        A saturated softmax passes no gradient. With a `leak`, that fraction of an action's gradient
        above the legal actions' mean reaches its logit all the same.
        """
        picks = []
        for logits in self.logits(output, masks):
            picks.append(logits.softmax(-1))
            if leak:
                zero, legal = logits - logits.detach(), logits > ILLEGAL
                mean = zero.sum(-1, keepdim=True) / legal.sum(-1, keepdim=True).clamp(min=1)
                picks[-1] = picks[-1] + leak * (zero - mean * legal)
        return self._join(picks, output)

    def vector(self, unit: Tensor) -> Tensor:
        if not self.branches:
            return unit
        picks = [
            unit.new_zeros(*unit.shape[:-1], count).scatter_(-1, unit[..., i, None].long(), 1.0)
            for i, count in enumerate(self.branches)
        ]
        if self.continuous:
            picks.append(unit[..., len(self.branches) :])
        return torch.cat(picks, -1) if len(picks) > 1 else picks[0]

    def _join(self, picks: list[Tensor], output: Tensor) -> Tensor:
        if self.continuous:
            whole = output.shape[-1] == self.continuous
            picks.append((output if whole else output[..., self.discrete : self.width]).tanh())
        return torch.cat(picks, -1) if len(picks) > 1 else picks[0]
