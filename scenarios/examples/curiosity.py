"""MAPPO with a curiosity bonus: an agent is paid for observations that it failed to predict.

marl train marl/warehouse-v0 --algo curiosity.py:Curious --set curiosity=0.02
"""

import torch
from torch import Tensor

from marl.algorithms import MAPPO
from marl.learners import MLP, Minibatch, Setup, Sharing, setting


class Curious(MAPPO):
    class Settings(MAPPO.Settings):
        curiosity: float = setting(0.05, ge=0)
        """The mean bonus for a step, in the units of the scaled rewards."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        size, sharing = self.policy.encoder.size, Sharing(self.policy.group.size, shared=True)
        self.model = MLP(sharing, size + self.policy.head.width, [64], size)
        self.model_optimizer = self.make_optimizer(self.model)

    def surprise(self, batch: Minibatch) -> Tensor:
        """The model's error on the next observation's features, `[agent, batch]`."""
        with torch.no_grad():
            now = self.policy.encoder(batch.inputs)[:, :, -1]
            later = self.policy.encoder(batch.next_inputs)[:, :, -1]
        change = self.model(torch.cat([now, self.policy.head.vector(batch.actions)], -1))
        errors: Tensor = (now + change - later).square().mean(-1)
        return errors

    def shape_rewards(self, batch: Minibatch) -> Tensor:
        """It is given the whole rollout, before the advantages are computed."""
        surprise = self.surprise(batch)
        bonus = surprise / ((surprise * batch.weights).sum() + 1e-8)
        return batch.rewards + self.settings.curiosity * bonus

    def update(self, batch: Minibatch) -> None:
        super().update(batch)
        loss = (self.surprise(batch) * batch.weights).sum()
        self.minimize("surprise", loss, self.model_optimizer)
