"""The base of off-policy learners: minibatches from the replay, ε-greedy and target networks."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from marl.learners.learner import Learner, Optimizers, Setup
from marl.learners.pretraining import Pretraining
from marl.ops.losses import LOSSES, weighted_sum
from marl.policies.base import PolicyNet
from marl.replay.links import NONE
from marl.replay.minibatch import Minibatch, Reader, by_next_row
from marl.replay.sampling import PrioritySampler, Sampler
from marl.settings.learners import LearnerSettings, OffPolicySettings
from marl.settings.schedules import line
from marl.spaces.inputs import Decision, Inputs

# Updates between looks at the observations' statistics, in the early updates and afterwards.
CALIBRATE_EVERY, EARLY_UPDATES = (32, 128), 512


class OffPolicyLearner(Learner):
    """A subclass builds its networks in `__init__`, and defines `update`."""

    Settings: ClassVar[type[LearnerSettings]] = OffPolicySettings
    # Prioritised replay: the exponent on importance weights, and what is added to each error.
    priority_beta, priority_base = line(0.4, 1.0), 1e-3

    @classmethod
    def search_space(cls) -> dict[str, Any]:
        own = {"n_step": [1, 3, 5], "tau": (0.005, 0.2), "update_every": (2, 256)}
        return super().search_space() | own

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        s, seed = self.settings, int(self.rng.integers(2**63))
        source = self.replay, Reader.of(self.policy), self.slots, seed, self.window
        self.sampler = (
            PrioritySampler(*source, alpha=s.prioritized, base=self.priority_base)
            if s.prioritized
            else Sampler(*source)
        )
        self.recorded_update = self.recorded(self.__update)
        self.has_extras = True  # until `explore` shows that the warm-up can do without it
        self.pretraining = [
            Pretraining(self, p) for p in self.policies.values() if self.clock.practice
        ]

    @abstractmethod
    def update(self, batch: Minibatch) -> None:
        """One update, on a minibatch from the replay."""

    def train(self) -> None:
        s, clock = self.settings, self.clock
        self.store_shaped(self.__just_closed)
        if s.prioritized:
            self.sampler.add_priorities(self.rate(self.priority_beta))
        before, now = (
            int(max(steps - clock.warmup, 0) // s.update_every)
            for steps in (clock.steps_before, clock.steps)
        )
        if now > before and self.sampler.ready():
            self.adapt_rewards()
            if clock.steps > clock.practice:
                return self.learn(now - before)
            for pretraining in self.pretraining * (now - before):
                pretraining.update()
                self.move_targets(1.0)

    def learn(self, count: int = 1) -> None:
        """Each update draws a minibatch, learns from it, and moves the target networks."""
        for number in range(count):
            made = self.updates
            if calibrating := made % CALIBRATE_EVERY[made >= EARLY_UPDATES] == 0:
                batch = self.__sample()
                for policy in self.policies.values():
                    policy.calibrate(batch.of(policy).inputs)
            self.updates = made + 1
            self.recorded_update(again=number > 0 and not calibrating)

    def __update(self) -> None:
        self.update(self.__sample())
        if self.updates % self.settings.target_every == 0:
            self.move_targets(self.settings.tau)

    def __sample(self) -> Minibatch:
        return self.sampler.sample(self.settings.batch_size, self.settings.n_step, self.rewards)

    def __just_closed(self) -> Minibatch:
        """The transitions that the latest step completed."""
        replay, closed = self.replay, self.replay.closed[:, self.slots]
        rows = np.unique(closed[closed != NONE]).astype(np.int64)
        counted = rows == closed[rows % replay.worlds].T
        places, *rest = by_next_row(replay, self.slots, rows, counted)
        source = replay, self.sampler.reader, self.slots, self.rewards
        return Minibatch.whole(*source, rows[places], *rest)

    def td_loss(self, values: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """Half the squared error, or Huber's loss, times `weights` and summed."""
        return LOSSES[self.settings.loss](values, targets, weights)

    def fit(
        self,
        batch: Minibatch,
        estimates: Sequence[Tensor],
        targets: Tensor,
        optimizer: Optimizers,
    ) -> None:
        """Moves each of `estimates` towards `targets` by `td_loss`, and updates the priorities."""
        for what, values in (("targets", targets), *(("values", x) for x in estimates)):
            self.check_shape("update", what, values, batch.weights.shape)
        first, *rest = (self.td_loss(values, targets, batch.weights) for values in estimates)
        self.minimize("value_loss", sum(rest, first), optimizer)
        self.sampler.update_priorities(batch, estimates[0], targets)
        self.log("mean_q", weighted_sum(estimates[0].detach(), batch.weights))

    def act(self, policy: PolicyNet, inputs: Inputs) -> Decision:
        """Random play during the warm-up, and then `explore` with ε-greedy on top."""
        codec, shape = self.replay.action_codec[policy.group.name], inputs.acting.shape
        masks = None if inputs.masks is None else inputs.masks.cpu().numpy()
        if self.clock.steps < max(self.clock.warmup, self.clock.practice):
            extras = super().act(policy, inputs).extras if self.has_extras else {}
            self.has_extras = bool(extras)
            return Decision(codec.random(self.rng, shape, masks), extras=extras)
        decision = super().act(policy, inputs)
        if not (branches := len(codec.branches)):
            return decision
        actions = torch.as_tensor(decision.actions).cpu().numpy().copy()
        lost = (self.rng.random(shape) < self.rate(self.settings.epsilon)).nonzero()
        among = None if masks is None else masks[lost]
        actions[..., :branches][lost] = codec.random(self.rng, lost[0].shape, among)[:, :branches]
        return decision._replace(actions=actions)

    def metrics(self) -> dict[str, float]:
        discrete = any(policy.head.branches for policy in self.policies.values())
        return super().metrics() | (
            {"epsilon": self.rate(self.settings.epsilon)} if discrete else {}
        )
