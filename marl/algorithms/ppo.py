"""PPO (Schulman et al., 2017) and MAPPO (Yu et al., 2022), whose critic sees every agent."""

from typing import Any

import torch
from torch import Tensor

from marl.learners import (
    CentralisedSettings,
    Critic,
    Facts,
    JointInputs,
    Minibatch,
    OnPolicyLearner,
    OnPolicySettings,
    ReturnScale,
    Schedule,
    Setup,
    Values,
    line,
    power_of_two,
    rule,
    setting,
)


class PPOSettings(OnPolicySettings):
    """`ppo` and `mappo`"""

    clip: float = setting(0.2, gt=0)
    """How far from 1 the ratio of the new to the old probability may usefully go."""
    entropy: Schedule = line(0.01, 0.0)
    """Weight of the entropy bonus."""
    magnet: float = setting(0.0, ge=0)
    """Weight of a KL penalty towards a slow copy of the policy, which stops self-play cycling."""

    @rule("gamma", "rollout_length", "epochs", "minibatches", "entropy")
    def game(self, facts: Facts) -> Values:
        """Self-play needs long rollouts, and much entropy to keep meeting every position."""
        if not facts.game:
            return {}
        steps = facts.expected_steps(on_policy=True)
        length = power_of_two(min(steps / 150, 2048) / facts.worlds, 32 if self.rnn else 8, 2048)
        sizes = {"rollout_length": length, "epochs": 1 if steps > 1e6 else 2, "minibatches": 4}
        # A discount would move the equilibrium, but a game that may not end needs one.
        gamma = 0.99 if facts.time_limited or facts.perfect_information else 1.0
        return sizes | {"gamma": gamma, "entropy": line(0.2, 0.05)}

    @rule("magnet")
    def mixed_strategy(self, facts: Facts) -> Values:
        """Where a move or a card is hidden, self-play cycles unless it is damped."""
        return {"magnet": 0.3} if facts.opposed and not facts.perfect_information else {}

    @rule("greedy", "entropy", "gae_lambda", "epochs", "hidden")
    def pure_strategy(self, facts: Facts) -> Values:
        """With perfect information one move is best, and the next position's value shows which."""
        if not (facts.game and facts.perfect_information):
            return {}
        sizes = {"hidden": [128, 128], "epochs": 3}
        return sizes | {"greedy": True, "entropy": 0.25, "gae_lambda": 0.8}


class PPO(OnPolicyLearner):
    Settings = PPOSettings
    magnet_tau = 0.005  # fraction of the way that the slow copy moves in one update

    @classmethod
    def search_space(cls) -> dict[str, Any]:
        return super().search_space() | {"entropy": (1e-4, 0.05)}

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.others = JointInputs(self, actions=False)
        self.critic = Critic(self.policy, self.others.company, actions="none")
        self.scale = ReturnScale().to(self.device)
        self.optimizer = self.make_optimizer(self.policy, self.critic)
        self.magnet = self.make_target(self.policy) if self.settings.magnet else None

    def value(self, batch: Minibatch) -> Tensor:
        obs = batch.inputs
        values = self.critic(obs, self.policy.encoder(obs), others=self.others.now(batch))
        return self.scale.restore(values)

    def update(self, batch: Minibatch) -> None:
        features = self.policy.encoder(batch.inputs)
        pi = self.policy.evaluate(batch.inputs, batch.actions, features)
        loss = self.policy_loss(batch, pi, batch.weights) + self.value_loss(batch, features)
        self.minimize("loss", loss, self.optimizer)
        self.move_targets(self.magnet_tau)

    def policy_loss(self, batch: Minibatch, pi: Any, weights: Tensor, factor: Any = 1) -> Tensor:
        """Maximises min(r A, clip(r, 1 − ε, 1 + ε) A), and the entropy. `factor` multiplies A."""
        s, change = self.settings, self.log_ratio(batch, pi).clamp(max=10)
        ratio = change.exp()
        gain = clipped_gain(ratio, factor * standardised(batch.advantages, batch.weights), s.clip)
        entropy = (pi.entropy() * weights).sum()
        if self.magnet:
            gain = gain - s.magnet * pi.kl(self.magnet.evaluate(batch.inputs, batch.actions))
        self.log("entropy", entropy)
        with torch.no_grad():
            self.log("kl", ((ratio - 1 - change) * weights).sum())
            self.log("clip_fraction", (((ratio - 1).abs() > s.clip) * weights).sum())
        loss: Tensor = -(gain * weights).sum() - self.rate(s.entropy) * entropy
        return loss

    def log_ratio(self, batch: Minibatch, pi: Any) -> Tensor:
        """log π / π_old of the actions that were played."""
        change: Tensor = pi.log_prob(batch.actions) - batch.extra("log_prob")
        return change

    def value_loss(self, batch: Minibatch, features: Tensor) -> Tensor:
        """Minimises (V(o) − G)² for the λ-return G, in units of its deviation."""
        weights = batch.weights
        self.scale.update(batch.returns, weights)
        values = self.critic(batch.inputs, features, others=self.others.now(batch))
        loss: Tensor = ((values - self.scale.normalise(batch.returns)).square() * weights).sum() / 2
        self.log("value_loss", loss)
        # An advantage is the error of the value that the rollout began with.
        unexplained = variance(batch.advantages, weights) / variance(batch.returns, weights)
        self.log("explained_variance", (1 - unexplained).clamp(min=-1))
        return loss


class MAPPO(PPO):
    class Settings(CentralisedSettings, PPOSettings):
        pass


def clipped_gain(ratio: Tensor, advantages: Tensor, clip: float) -> Tensor:
    return torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)


def variance(x: Tensor, weights: Tensor) -> Tensor:
    return ((x - (x * weights).sum()).square() * weights).sum() + 1e-16


def standardised(x: Tensor, weights: Tensor) -> Tensor:
    return (x - (x * weights).sum()) / variance(x, weights).sqrt()
