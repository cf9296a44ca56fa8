"""Q-learning on afterstates: the value of a move is that of the position it leads to."""

from typing import Literal

import torch
from torch import Tensor

from marl.learners import (
    AfterstateNet,
    Minibatch,
    OffPolicyLearner,
    ReplaySettings,
    Setup,
    td_target,
)


class Afterstate(OffPolicyLearner):
    class Settings(ReplaySettings):
        """`afterstate`"""

        share_weights: Literal[True] = True  # every seat reads positions alike
        win_chance: bool = False
        """Returns lie between 0 and 1, so learn their log-odds, by cross-entropy."""

    policy_kind = AfterstateNet

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.target = self.make_target(self.policy)
        self.optimizer = self.make_optimizer(self.policy)

    def update(self, batch: Minibatch) -> None:
        # As in double DQN, the online network chooses and the target values.
        with torch.no_grad():
            best, candidates = self.policy.best(batch.next_inputs), batch.next_inputs.candidates
            assert candidates
            next_values = torch.zeros_like(batch.returns)
            next_values[best >= 0] = self.value(self.target(candidates.features[best[best >= 0]]))
            y = td_target(batch.returns, batch.discounts, next_values)

        features, owners, _ = batch.afterstates
        values = y.new_zeros(y.numel()).index_put((owners,), self.value(self.policy(features)))
        self.fit(batch, [values.view_as(y)], y, self.optimizer)

    def value(self, output: Tensor) -> Tensor:
        return chance(output) if self.settings.win_chance else output


def chance(log_odds: Tensor) -> Tensor:
    """A sigmoid with a slope of 1, through which the squared loss has cross-entropy's gradient."""
    return log_odds.sigmoid().detach() + (log_odds - log_odds.detach())
