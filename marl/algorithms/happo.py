"""HAPPO (Kuba et al., 2022): MAPPO in which the agents are updated one after another.

Each agent's advantage is weighted by how much the updates so far have changed the probability of
the others' actions. So it answers their new policies, and not those that played.
"""

from typing import Any

import torch
from torch import Tensor

from marl.algorithms.ppo import MAPPO
from marl.learners import Minibatch, Setup

LARGEST_LOG_WEIGHT = 2.0  # in a large team, the product of the ratios could otherwise explode


class HAPPO(MAPPO):
    class Settings(MAPPO.Settings):
        share_weights: bool = False

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        policy, agents = self.policy, range(self.policy.group.size)
        self.turns = torch.eye(len(agents), device=self.device)[..., None]
        self.optimizer = self.make_optimizer(policy.encoder, self.critic)
        # With one optimiser for separate weights, an agent's momentum would move it in every turn.
        owners = [None] if self.settings.share_weights else agents
        self.own_optimizers = [self.make_optimizer(policy, agent=owner) for owner in owners]

    def learn(self, rollout: Any, *_: Any) -> None:
        for agent in self.rng.permutation(len(self.turns)).tolist():
            super().learn(rollout, agent)
        super().learn(rollout)

    def update(self, batch: Minibatch, agent: int | None = None) -> None:
        """One step in the turn of `agent`, or else in that of the critics, which comes last."""
        features = self.policy.encoder(batch.inputs)
        if agent is None:
            self.minimize("critic_loss", self.value_loss(batch, features), self.optimizer)
            return self.move_targets(self.magnet_tau)
        pi = self.policy.evaluate(batch.inputs, batch.actions, features)
        weights, factor = batch.weights * self.turns[agent], self.others_ratio(batch, pi, agent)
        loss = self.policy_loss(batch, pi, weights / (weights.sum() + 1e-8), factor)
        optimizer = self.own_optimizers[0 if self.settings.share_weights else agent]
        self.minimize("loss", loss, optimizer)

    @torch.no_grad()
    def others_ratio(self, batch: Minibatch, pi: Any, agent: int) -> Tensor:
        """Π π_new / π_old over HAPPO's other agents. It is 1 for those whose turn is to come."""
        total = (self.log_ratio(batch, pi).where(batch.learnt, 0) * (1 - self.turns[agent])).sum(0)
        for learner in self.setup.learners.values():
            if isinstance(learner, HAPPO) and learner is not self:
                theirs = batch.of(learner.policy)
                their_pi = learner.policy.evaluate(theirs.inputs, theirs.actions)
                total = total + self.log_ratio(theirs, their_pi).where(theirs.learnt, 0).sum(0)
        return total.clamp(max=LARGEST_LOG_WEIGHT).exp()
