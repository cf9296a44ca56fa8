"""The base of on-policy learners: rollouts, advantages, and passes over them in minibatches."""

from abc import abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor

from marl.learners.learner import Learner, Setup
from marl.policies.actor import StochasticActor
from marl.policies.base import PolicyNet
from marl.replay.minibatch import Minibatch, Reader
from marl.replay.rollout import Rollout
from marl.settings.learners import LearnerSettings, OnPolicySettings
from marl.spaces.inputs import Decision, Inputs


class OnPolicyLearner(Learner):
    """A subclass builds its networks in `__init__`, and defines `update` and perhaps `value`."""

    Settings: ClassVar[type[LearnerSettings]] = OnPolicySettings
    policy_kind: ClassVar[type[PolicyNet] | str] = StochasticActor

    @classmethod
    def search_space(cls) -> dict[str, Any]:
        own = {
            "epochs": [1, 2, 4],
            "minibatches": [2, 4, 8, 16],
            "gae_lambda": [0.6, 0.8, 0.9, 0.95],
        }
        return super().search_space() | own

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.calibrated = False
        self.recorded_update = self.recorded(lambda *given: self.update(*given))
        self.__value = self.recorded(self.__checked_value)

    @abstractmethod
    def update(self, batch: Minibatch) -> None:
        """One update, on a minibatch from the latest rollout."""

    def value(self, batch: Minibatch) -> Tensor:
        """The baseline V `[agent, batch]` of `batch.inputs`. By default there is none."""
        return torch.zeros(self.slots.stop - self.slots.start, len(batch.rows))

    def explore(self, policy: Any, inputs: Inputs) -> Decision:
        """A draw from the policy, with its log-probability as the extra "log_prob"."""
        actions, distribution = policy.sample(inputs, self.rng)
        return Decision(actions, distribution.state, {"log_prob": distribution.log_prob(actions)})

    def train(self) -> None:
        s = self.settings
        # An action closes one step after it is stored.
        if self.replay.written == 1 or (self.replay.written - 1) % s.rollout_length:
            return
        rollout = Rollout(self.replay, Reader.of(self.policy), self.slots, self.window)
        # The first rollout, and any in the warm-up, only show the scale of the observations.
        if self.calibrated and self.clock.steps > self.clock.warmup:
            self.adapt_rewards()
            self.store_shaped(lambda: rollout.whole(self.rewards))
            with torch.no_grad():
                rollout.estimate(self.__value, s.minibatches, self.rewards, s.gae_lambda, s.negamax)
            self.learn(rollout)
        # Doing this last keeps the policy that is updated equal to the one that acted.
        if sample := next(rollout.minibatches(s.minibatches, self.rng), None):
            self.calibrated = True
            for policy in self.policies.values():
                policy.calibrate(sample.of(policy).inputs)

    def learn(self, rollout: Rollout, *arguments: Any) -> None:
        """The passes over a rollout. `update` gets any `arguments` after its batch."""
        for _ in range(self.settings.epochs):
            for batch in rollout.minibatches(self.settings.minibatches, self.rng):
                self.updates += 1
                self.recorded_update(batch, *arguments)

    def __checked_value(self, batch: Minibatch) -> Tensor:
        values, agents = self.value(batch), self.slots.stop - self.slots.start
        self.check_shape("value", "values", values, (agents, len(batch.rows)))
        return values
