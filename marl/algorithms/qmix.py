"""VDN (Sunehag et al., 2018) and QMIX (Rashid et al., 2018): one update with two mixers.

A mixer gives the team's value `[1, batch]` from its members' values `[agent, batch]`. It never
falls as one of them rises, so each agent's best action is the team's best too.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from marl.algorithms.dqn import DQN
from marl.learners import (
    MLP,
    Facts,
    Group,
    Minibatch,
    Needs,
    Normaliser,
    OffPolicyLearner,
    QNetwork,
    Setup,
    Sharing,
    Values,
    greedy_value,
    rule,
    td_target,
)

WIDTH, HYPERNETWORK = 32, (64,)
LEAST_DECAY = 0.03  # layer normalisation alone does not keep a long run stable
LEAK = 0.3  # the paper's ELU is flat far below zero, so agents with negative rewards stop learning


class SumMixer(nn.Module):
    def __init__(self, agents: int, state_size: int) -> None:
        super().__init__()

    def forward(self, values: Tensor, state: Tensor) -> Tensor:
        return values.sum(0, keepdim=True)


class MonotonicMixer(nn.Module):
    """A network whose weights come from the state, and are never negative."""

    def __init__(self, agents: int, state_size: int) -> None:
        super().__init__()
        self.sizes = [agents * WIDTH, WIDTH, WIDTH, 1]
        self.hypernetwork = MLP(Sharing(1, True), state_size, HYPERNETWORK, sum(self.sizes))

    def forward(self, values: Tensor, state: Tensor) -> Tensor:
        w1, b1, w2, b2 = self.hypernetwork(state[None])[0].split(self.sizes, -1)
        # Adding 1 to the weights lets it begin close to the sum.
        w1, w2 = (w1 + 1).abs().view(-1, len(values), WIDTH), (w2 + 1).abs() / WIDTH
        hidden = functional.leaky_relu((values.T[..., None] * w1).sum(1) + b1, LEAK)
        total: Tensor = (hidden * w2).sum(-1) + b2[:, 0]
        return total[None]


class VDN(OffPolicyLearner):
    Settings = DQN.Settings
    policy_kind = QNetwork
    Mixer: ClassVar[type[nn.Module]] = SumMixer

    @classmethod
    def needs(cls, settings: Any, groups: Sequence[Group]) -> Needs:
        return replace(super().needs(settings, groups), team=True, state=cls.Mixer is not SumMixer)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        members, size = list(self.policies.values()), self.state_size
        self.normaliser = (
            Normaliser(torch.ones(size, dtype=torch.bool)).to(self.device) if size else None
        )
        observed = sum(q.group.size * q.encoder.size for q in members)
        self.mixer = self.Mixer(sum(q.group.size for q in members), size or observed)
        self.targets = [self.make_target(q) for q in members]
        self.target_mixer = self.make_target(self.mixer)
        self.optimizer = self.make_optimizer(*members, self.mixer)

    def update(self, batch: Minibatch) -> None:
        # An agent that is dead or waiting adds nothing to the team's value, or to what it sees.
        values, next_values, seen, next_seen = [], [], [], []
        for q, target in zip(self.policies.values(), self.targets, strict=True):
            own = batch.of(q)
            with torch.no_grad():
                obs = own.next_inputs
                valuing = target(obs, features := target.encoder(obs))
                choosing = q(obs) if self.settings.double else valuing
                next_values.append(greedy_value(choosing, valuing, q.legal(obs)) * obs.acting)
                next_seen.append(obs.if_acting(features[:, :, -1]))
            obs = own.inputs
            values.append(q.taken(q(obs, features := q.encoder(obs)), own.actions) * obs.acting)
            seen.append(obs.if_acting(features[:, :, -1].detach()))

        if self.normaliser:
            self.normaliser.settle(state := batch.state)
            state, next_state = self.normaliser(state), self.normaliser(batch.next_state)
        else:
            state, next_state = joint_observation(seen), joint_observation(next_seen)

        # y = r + γ Q'_tot(s', argmax Q(o', ·)), where r is the sum of the team's rewards.
        with torch.no_grad():
            next_total = self.target_mixer(torch.cat(next_values), next_state)
            y = td_target(batch.returns, batch.discounts, next_total)
        self.fit(batch, [self.mixer(torch.cat(values), state)], y, self.optimizer)


class QMIX(VDN):
    class Settings(DQN.Settings):
        @rule("layer_norm", "weight_decay")
        def stability(self, facts: Facts) -> Values:
            """A short horizon has a large learning rate, at which the mixed values can run away."""
            if not (self.short_horizon and facts.dense):
                return {}
            decay = self.reuse(facts).get("weight_decay", LEAST_DECAY)
            return {"layer_norm": True, "weight_decay": decay}

    Mixer = MonotonicMixer


def joint_observation(groups: Sequence[Tensor]) -> Tensor:
    return torch.cat([x.transpose(0, 1).flatten(1) for x in groups], 1)
