"""The policies whose output is an action: a deterministic actor, and a stochastic one."""

import numpy as np
import torch
from torch import Tensor

from marl.networks.distribution import Distribution
from marl.policies.base import EncoderPolicy
from marl.spaces.inputs import Decision, Inputs

TINY = 1e-20  # keeps a logarithm finite


class Actor(EncoderPolicy):
    """Its output has a logit for each discrete action, and then each continuous value."""

    kind = "actor"

    def decide(self, inputs: Inputs, rng: np.random.Generator | None = None) -> Decision:
        output, state = self.step(inputs)
        return Decision(self.choose(output, inputs.masks, rng), state)

    def choose(
        self, output: Tensor, masks: Tensor | None, rng: np.random.Generator | None
    ) -> Tensor:
        """The actions that `output` stands for in evaluation."""
        head = self.head
        if rng is None or self.spec.greedy:
            return head.greedy(output, masks)
        if not torch.compiler.is_exporting():
            return head.greedy(head.gumbel(output, rng), masks)
        # An exported graph has to draw its own noise.
        logits, values = output[..., : head.discrete], output[..., head.discrete :]
        noise = -(-torch.rand_like(logits).clamp(min=TINY).log()).log()
        return head.greedy(torch.cat([logits + noise, values], -1), masks)

    def probabilities(self, inputs: Inputs) -> Tensor:
        if self.spec.greedy:
            return super().probabilities(inputs)
        return self.head.expected(self.forward(inputs), inputs.masks)[..., : self.head.discrete]


class StochasticActor(Actor):
    """Its output is a distribution. In evaluation, continuous values are the Gaussian's mean."""

    kind = "stochastic"

    def outputs(self) -> int:
        return self.head.width + self.head.continuous

    def distribution(self, inputs: Inputs, features: Tensor | None = None) -> Distribution:
        output, state = self.step(inputs, features)
        return Distribution(self.head, output, inputs.masks, state)

    def sample(self, inputs: Inputs, rng: np.random.Generator) -> tuple[Tensor, Distribution]:
        """Actions for training, and the distribution that they were drawn from."""
        distribution = self.distribution(inputs)
        return distribution.sample(rng), distribution

    def evaluate(
        self, inputs: Inputs, actions: Tensor, features: Tensor | None = None
    ) -> Distribution:
        """The distribution from which `sample` would have drawn `actions`.

        It depends on them only if an agent's action depends on those of the agents before it.
        """
        return self.distribution(inputs, features)

    def explore(self, inputs: Inputs, rng: np.random.Generator) -> Decision:
        actions, distribution = self.sample(inputs, rng)
        return Decision(actions, distribution.state)
