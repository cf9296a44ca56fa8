"""The action distribution of a stochastic policy."""

from functools import cached_property
from math import log, pi

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from marl.networks.head import Head, normal

LOWEST_LOG_STD, HIGHEST_LOG_STD = -5.0, 1.0
START = 1.1  # an output of 0 gives a deviation of 0.6
EDGE = 1 - 1e-6  # the largest action whose atanh is finite in float32
LOG_ROOT_TWO_PI = log(2 * pi) / 2


class Distribution:
    """A softmax over each choice's legal options, and a Gaussian under the tanh of each value.

    Methods give `[agent, batch]` unless they say otherwise. Densities and entropies are those of
    the Gaussian, before the tanh, except in `reparameterised`.
    """

    def __init__(
        self, head: Head, output: Tensor, masks: Tensor | None, state: Tensor | None = None
    ) -> None:
        self.head, self.output, self.masks = head, output, masks
        self.state = state  # of a recurrent network, after this step
        if head.continuous:
            self.mean = output[..., head.discrete : head.width]
            share = (output[..., head.width :] + START).sigmoid()
            self.log_std = LOWEST_LOG_STD + (HIGHEST_LOG_STD - LOWEST_LOG_STD) * share

    @cached_property
    def log_probs(self) -> list[Tensor]:
        """For each choice, `[option, agent, batch]`: torch is slow along a short last axis."""
        with torch.enable_grad():  # a loss may read them after a first call under `no_grad`
            each = self.head.logits(self.output, self.masks)
            return [logits.permute(2, 0, 1).contiguous().log_softmax(0) for logits in each]

    def probabilities(self) -> Tensor:
        """`[agent, batch, option]`, with the choices side by side."""
        return torch.cat(self.log_probs).exp().permute(1, 2, 0)

    def sample(self, rng: np.random.Generator) -> Tensor:
        """Actions `[agent, batch, size]`, as the replay stores them."""
        noisy = self.head.gumbel(self.output, rng)
        picks = [x.argmax(-1, keepdim=True).float() for x in self.head.logits(noisy, self.masks)]
        return torch.cat(picks + ([self._draw(rng)[0].tanh()] if self.head.continuous else []), -1)

    def log_prob(self, actions: Tensor) -> Tensor:
        terms = [
            log_probs.gather(0, actions[None, ..., choice].long())[0]
            for choice, log_probs in enumerate(self.log_probs)
        ]
        if self.head.continuous:
            u = actions[..., len(terms) :].clamp(-EDGE, EDGE).atanh()
            z = (u - self.mean) / self.log_std.exp()
            terms.append(-(z.square() / 2 + self.log_std + LOG_ROOT_TWO_PI).sum(-1))
        return sum(terms[1:], terms[0])

    def entropy(self) -> Tensor:
        terms = self._entropies()
        if self.head.continuous:
            terms.append((self.log_std + 0.5 + LOG_ROOT_TWO_PI).sum(-1))
        return sum(terms[1:], terms[0])

    def kl(self, other: "Distribution") -> Tensor:
        """The Kullback-Leibler divergence from `other` to this."""
        pairs = zip(self.log_probs, other.log_probs, strict=True)
        terms = [(ours.exp() * (ours - theirs)).sum(0) for ours, theirs in pairs]
        if self.head.continuous:
            log_ratio = self.log_std - other.log_std
            gap = (self.mean - other.mean) / other.log_std.exp()
            terms.append((((2 * log_ratio).exp() + gap.square() - 1) / 2 - log_ratio).sum(-1))
        return sum(terms[1:], terms[0])

    def reparameterised(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """An action as a critic reads it, and the entropies `[agent, batch, 2]` of its two parts.

        Gradients pass through both. Choices are their probabilities, so their entropy is exact.
        Values are one draw, and their entropy is that draw's negative log-density.
        """
        parts = [self.probabilities()] if self.head.branches else []
        zero = self.output.new_zeros(self.output.shape[:2])
        discrete, continuous = sum(self._entropies(), zero), zero
        if self.head.continuous:
            u, z = self._draw(rng)
            log_slope = 2 * (log(2) - u - functional.softplus(-2 * u))  # of the tanh
            continuous = (z.square() / 2 + self.log_std + LOG_ROOT_TWO_PI + log_slope).sum(-1)
            parts.append(u.tanh())
        return torch.cat(parts, -1), torch.stack([discrete, continuous], -1)

    def _entropies(self) -> list[Tensor]:
        return [-(log_probs.exp() * log_probs).sum(0) for log_probs in self.log_probs]

    def _draw(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """A draw from the Gaussian, and the standard normal one behind it."""
        z = normal(rng, self.mean.shape, self.mean.device)
        return self.mean + self.log_std.exp() * z, z
