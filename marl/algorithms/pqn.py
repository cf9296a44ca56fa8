"""PQN (Gallici et al., 2025): Q(λ) on fresh rollouts, with no replay and no target network.

With `team_reward`, a team's value is the sum of its members' values, as in VDN.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor

from marl.learners import (
    Chance,
    Decision,
    Facts,
    Group,
    Inputs,
    Minibatch,
    Needs,
    OnPolicyLearner,
    OnPolicySettings,
    QNetwork,
    Setup,
    Values,
    greedy_value,
    line,
    normal,
    rule,
    setting,
)


class PQN(OnPolicyLearner):
    class Settings(OnPolicySettings):
        epsilon: Chance = line(1.0, 0.02, until=0.2)
        gae_lambda: float = setting(0.85, ge=0, le=1)
        layer_norm: bool = True
        greedy: Literal[True] = True

        @rule("team_reward")
        def one_team(self, facts: Facts) -> Values:
            """The agents are one team that moves at once, so their values are summed."""
            return {"team_reward": True} if facts.one_team else {}

    policy_kind = QNetwork

    @classmethod
    def needs(cls, settings: Any, groups: Sequence[Group]) -> Needs:
        return replace(super().needs(settings, groups), team=settings.team_reward)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.optimizer = self.make_optimizer(*self.policies.values())

    def value(self, batch: Minibatch) -> Tensor:
        """max Q, from which the base class makes G = r + γ ((1 − λ) max Q(o', ·) + λ G')."""
        return self.values(batch, greedy=True)

    def update(self, batch: Minibatch) -> None:
        q = self.values(batch, greedy=False)
        loss = ((q - batch.returns).square() * batch.weights).sum() / 2
        self.minimize("value_loss", loss, self.optimizer)
        self.log("mean_q", (q.detach() * batch.weights).sum())

    def values(self, batch: Minibatch, greedy: bool) -> Tensor:
        """Q of the best actions, or else of those that were taken. An absent agent adds nothing."""
        parts = []
        for policy in self.policies.values():
            own = batch.of(policy)
            q, legal = policy(own.inputs), policy.legal(own.inputs)
            chosen = greedy_value(q, q, legal) if greedy else policy.taken(q, own.actions)
            parts.append(chosen * own.inputs.acting)
        return torch.cat(parts).sum(0, keepdim=True) if self.settings.team_reward else parts[0]

    def explore(self, policy: Any, inputs: Inputs) -> Decision:
        """ε-greedy. The best legal action under pure noise is a uniform draw."""
        best, shape = policy.decide(inputs), inputs.acting.shape
        noise = normal(self.rng, (*shape, policy.head.discrete + 1), self.device)
        strays = torch.special.ndtr(noise[..., :1]) < self.rate(self.settings.epsilon)
        uniform = policy.head.greedy(noise[..., 1:], inputs.masks)
        return Decision(torch.where(strays, uniform, best.actions), best.state)

    def metrics(self) -> dict[str, float]:
        return super().metrics() | {"epsilon": self.rate(self.settings.epsilon)}
