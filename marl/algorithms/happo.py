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
        agents = range(self.policy.group.size)
        self.turns = torch.eye(len(agents), device=self.device)[..., None]
        if not self.settings.share_weights:  # or one agent's momentum would move it in every turn
            self.optimizer = self.make_optimizer(self.critic)
            self.own_optimizers = [self.make_optimizer(self.policy, agent=i) for i in agents]

    def learn(self, rollout: Any, *_: Any) -> None:
        for agent in self.rng.permutation(len(self.turns)).tolist():
            super().learn(rollout, agent)

    def update(self, batch: Minibatch, agent: int = 0) -> None:
        weights = batch.weights * self.turns[agent]
        weights, factor = weights / (weights.sum() + 1e-8), self.others_ratio(batch, agent)
        own = () if self.settings.share_weights else self.own_optimizers[agent]
        self.improve(batch, weights, (*self.optimizer, *own), factor)

    @torch.no_grad()
    def others_ratio(self, batch: Minibatch, agent: int) -> Tensor:
        """Π π_new / π_old over HAPPO's other agents. It is 1 for those whose turn is to come."""
        total = batch.weights.new_zeros(batch.weights.shape[1])
        for learner in (x for x in self.setup.learners.values() if isinstance(x, HAPPO)):
            theirs = batch.of(learner.policy)
            pi = learner.policy.evaluate(theirs.inputs, theirs.actions)
            change = (pi.log_prob(theirs.actions) - theirs.extra("log_prob")).where(
                theirs.learnt, 0
            )
            total = total + (change * (1 - self.turns[agent]) if learner is self else change).sum(0)
        return total.clamp(max=LARGEST_LOG_WEIGHT).exp()
