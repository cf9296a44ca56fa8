"""SAC with a learnt temperature (Haarnoja et al., 2018), and MASAC, whose critics see everyone.

Discrete actions use exact expectations in place of samples (Christodoulou, 2019).
"""

from math import log
from typing import Any

import torch
from torch import Tensor, nn

from marl.learners import (
    CentralisedSettings,
    Chance,
    Critic,
    Inputs,
    JointInputs,
    Minibatch,
    OffPolicyLearner,
    OffPolicySettings,
    Setup,
    StochasticActor,
    line,
    setting,
    td_target,
)

FIRST_ALPHA, ALPHA_LR = 0.1, 0.01


class SACSettings(OffPolicySettings):
    """`sac` and `masac`"""

    target_entropy: Chance = line(0.5, 0.1)
    """Fraction of the largest discrete entropy, or of a continuous range, that the policy keeps."""
    actor_delay: int = setting(2, ge=1, le=1000)
    """Critic updates for each update of the actor."""
    greedy: bool = True
    """After training, play the likeliest discrete actions in place of sampling them."""
    epsilon: Chance = 0.0


class SAC(OffPolicyLearner):
    Settings = SACSettings
    policy_kind = StochasticActor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        actor, self.others = self.policy, JointInputs(self)
        self.critics: Any = nn.ModuleList(
            Critic(actor, self.others.company, "options") for _ in range(2)
        )
        self.target_encoder = self.make_target(actor.encoder)
        self.target_critics: Any = self.make_target(self.critics)
        self.actor_optimizer = self.make_optimizer(*actor.actor_modules())
        self.critic_optimizer = self.make_optimizer(actor.encoder, self.critics)
        # One temperature for the discrete choices, and one for the continuous values.
        self.log_alpha = nn.Parameter(torch.full((2,), log(FIRST_ALPHA)))
        self.alpha_optimizer = self.make_optimizer(self.log_alpha, lr=ALPHA_LR)

    def update(self, batch: Minibatch) -> None:
        actor, head, alpha = self.policy, self.policy.head, self.log_alpha.detach().exp()

        # The target: y = r + γ (min Q'(o', a') + α H), with every agent's a' from its policy.
        with torch.no_grad():
            obs = batch.next_inputs
            pi = actor.distribution(obs)
            own, entropy = pi.reparameterised(self.rng)
            played = obs.if_acting(head.vector(pi.sample(self.rng)) if head.branches else own)
            joint = obs, self.target_encoder(obs), played, self.others.next(batch)
            next_q = [critic.of_own_action(*joint)(own) for critic in self.target_critics]
            y = td_target(batch.returns, batch.discounts, soft_value(next_q, entropy, alpha))

        # The critics: minimise (Q(o, a) − y)², with every agent's a from the replay.
        obs = batch.inputs
        features = actor.encoder(obs)
        joint = obs, features, obs.if_acting(head.vector(batch.actions)), self.others.now(batch)
        self.fit(batch, [critic(*joint) for critic in self.critics], y, self.critic_optimizer)
        if self.updates % self.settings.actor_delay:
            return

        # The actor: maximise min Q + α H with its own action replaced.
        pi = actor.distribution(obs, actor.actor_features(obs, features))
        own, entropy = pi.reparameterised(self.rng)
        q = [critic.of_own_action(*joint)(own) for critic in self.critics]
        gain = soft_value(q, entropy, alpha)
        self.minimize("actor_loss", -(gain * batch.weights).sum(), self.actor_optimizer)

        # The temperature: falls while the entropy is above its target, and rises while below.
        gaps = entropy.detach() - self.target_entropy(obs)
        excess = (gaps * batch.weights[..., None]).sum((0, 1))
        self.minimize("alpha_loss", self.log_alpha @ excess, self.alpha_optimizer)
        self.log("entropy", (entropy.sum(-1) * batch.weights).sum())
        self.log("alpha", alpha[0 if head.branches else 1])

    def target_entropy(self, obs: Inputs) -> Tensor:
        """For the choices, a share of what uniform legal play has. For the values, that of a
        uniform draw from the same share of their range.
        """
        head, targets = self.policy.head, obs.observations.new_zeros(*obs.acting.shape, 2)
        share = targets.new_ones(()) * max(self.rate(self.settings.target_entropy), 1e-3)
        masks = (
            [None] * len(head.branches) if obs.masks is None else obs.masks.split(head.branches, -1)
        )
        for count, mask in zip(head.branches, masks, strict=True):
            targets[..., 0] += share * (log(count) if mask is None else mask.sum(-1).clamp(1).log())
        targets[..., 1] = head.continuous * (2 * share).log()
        return targets


class MASAC(SAC):
    class Settings(CentralisedSettings, SACSettings):
        pass


def soft_value(q: list[Tensor], entropies: Tensor, alpha: Tensor) -> Tensor:
    """The lower of two critics' values, and each part's entropy at its own temperature."""
    return torch.minimum(*q) + entropies @ alpha
