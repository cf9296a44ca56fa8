"""DQN (Mnih et al., 2015), with the double target of van Hasselt et al. (2016)."""

import torch

from marl.learners import (
    Minibatch,
    OffPolicyLearner,
    OffPolicySettings,
    QNetwork,
    Setup,
    greedy_value,
    td_target,
)


class DQN(OffPolicyLearner):
    class Settings(OffPolicySettings):
        """`dqn`, `vdn` and `qmix`"""

        double: bool = True
        """The online network chooses the next action, and the target values it."""
        dueling: bool = False
        """Split Q into a state value and advantages."""

    policy_kind = QNetwork

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.target = self.make_target(self.policy)
        self.optimizer = self.make_optimizer(self.policy)

    def update(self, batch: Minibatch) -> None:
        q = self.policy
        # y = r + γ Q'(o', argmax Q(o', ·))
        with torch.no_grad():
            valuing = self.target(batch.next_inputs)
            choosing = q(batch.next_inputs) if self.settings.double else valuing
            next_q = greedy_value(choosing, valuing, q.legal(batch.next_inputs))
            y = td_target(batch.returns, batch.discounts, next_q)
        self.fit(batch, [q.taken(q(batch.inputs), batch.actions)], y, self.optimizer)
