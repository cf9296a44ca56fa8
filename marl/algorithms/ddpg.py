"""DDPG, TD3, MADDPG and MATD3 as one update.

Two switches tell them apart: whether the critic sees the other agents (Lowe et al., 2017), and
twin critics with a delayed actor and smoothed targets (Fujimoto et al., 2018).
"""

from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn

from marl.learners import (
    Actor,
    CentralisedSettings,
    Critic,
    Decision,
    Facts,
    Inputs,
    JointInputs,
    Minibatch,
    Noise,
    NoiseSettings,
    OffPolicyLearner,
    OffPolicySettings,
    Schedule,
    Setup,
    Values,
    line,
    normal,
    on_host,
    rule,
    setting,
    td_target,
)

LEAK = 0.01  # lets an actor that is sure of a wrong choice change its mind


class DDPGSettings(NoiseSettings, OffPolicySettings):
    """`ddpg`, `td3`, `maddpg` and `matd3`"""

    actor_lr: Schedule | None = None
    """The actor's learning rate, if not `lr`."""
    critic_lr: Schedule | None = None
    """The critic's learning rate, if not `lr`."""
    twin_critics: bool = False
    """Two critics, and the lower target of the two."""
    actor_delay: int = setting(2, ge=1, le=1000)
    """Critic updates for each update of the actor."""
    target_noise: float = setting(0.0, ge=0)
    """Deviation of the noise that smooths target actions."""
    output_penalty: float = setting(1e-3, ge=0)
    """Weight on the actor's squared outputs, which keeps tanh and softmax from saturating."""
    gumbel: bool = False
    """Train discrete actions by the paper's Gumbel-softmax, in place of their exact gradient."""

    @rule("epsilon", "n_step")
    def actor(self, facts: Facts) -> Values:
        """An actor explores by sampling. Its critic sums more steps if they are dense and many."""
        far = {"n_step": 5} if facts.batched and facts.dense and not self.short_horizon else {}
        return {} if facts.turn_based else {"epsilon": line(0.3, 0.02, until=0.5)} | far


class TD3Settings(DDPGSettings):
    twin_critics: bool = True
    target_noise: float = setting(0.1, ge=0)


class DDPG(OffPolicyLearner):
    Settings = DDPGSettings
    policy_kind = Actor
    temperature, target_noise_clip = 1.0, 0.5  # the papers' values

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        actor, s = self.policy, self.settings
        self.others = JointInputs(self)
        self.critics: Any = nn.ModuleList(
            Critic(actor, self.others.company, "input" if s.gumbel else "options")
            for _ in range(1 + s.twin_critics)
        )
        self.target, self.target_critics = self.make_target(actor), self.make_target(self.critics)
        self.actor_optimizer = self.make_optimizer(*actor.actor_modules(), lr=s.actor_lr)
        self.critic_optimizer = self.make_optimizer(actor.encoder, self.critics, lr=s.critic_lr)
        self.noise = Noise(s, (actor.group.size, self.worlds, actor.head.continuous))

    def update(self, batch: Minibatch) -> None:
        # Tensors are [agent, batch, ...]. An agent that is not acting contributes no action.
        actor, head, s = self.policy, self.policy.head, self.settings

        # The target: y = r + γ Q'(o', a'), with every agent's a' from its target policy.
        with torch.no_grad():
            obs = batch.next_inputs
            features = self.target.encoder(obs)
            action = self.smooth(head, head.greedy(self.target(obs, features), obs.masks))
            joint = obs, features, obs.if_acting(action), self.others.next(batch, self.smooth)
            next_q = reduce(torch.minimum, [critic(*joint) for critic in self.target_critics])
            y = td_target(batch.returns, batch.discounts, next_q)

        # The critic: minimise (Q(o, a) − y)², with every agent's a from the replay.
        obs = batch.inputs
        features = actor.encoder(obs)
        joint = obs, features, obs.if_acting(head.vector(batch.actions)), self.others.now(batch)
        self.fit(batch, [critic(*joint) for critic in self.critics], y, self.critic_optimizer)
        if self.updates % s.actor_delay:
            return

        # The actor: maximise Q with its own action replaced, and the others' as they were.
        q = next(iter(self.critics)).of_own_action(*joint, whole=False)
        output = actor(obs, actor.actor_features(obs, features))
        if s.gumbel:
            action = head.relaxed(head.gumbel(output, self.rng), obs.masks, self.temperature)
        else:
            action = head.expected(output, obs.masks, LEAK)
        # The penalty is in the authors' code, though not in their paper.
        gain = q(action) - s.output_penalty * output.square().mean(-1)
        self.minimize("actor_loss", -(gain * batch.weights).sum(), self.actor_optimizer)

    def smooth(self, head: Any, actions: Tensor) -> Tensor:
        """Target actions as the critic reads them, with TD3's noise on their continuous part."""
        s = self.settings
        if s.target_noise and head.continuous:
            values = actions[..., -head.continuous :]
            draws = normal(self.rng, values.shape, self.device)
            noise = (s.target_noise * draws).clamp(-self.target_noise_clip, self.target_noise_clip)
            values.add_(noise).clamp_(-1, 1)
        vector: Tensor = head.vector(actions)
        return vector

    def explore(self, policy: Any, inputs: Inputs) -> Decision:
        """Samples discrete choices from their softmax, and adds noise to continuous values."""
        head, (output, state) = policy.head, policy.step(inputs)
        actions = head.greedy(head.gumbel(output, self.rng), inputs.masks)
        if head.continuous:
            on_host(self.add_noise, [inputs], [actions[..., -head.continuous :]])
        return Decision(actions, state)

    def add_noise(self, inputs: Inputs, values: Tensor) -> None:
        acting, fresh = inputs.acting.cpu().numpy(), inputs.depth.cpu().numpy() == 1
        noise = self.noise.draw(self.rng, acting, fresh, self.progress)
        values.add_(torch.from_numpy(noise).to(self.device)).clamp_(-1, 1)

    def metrics(self) -> dict[str, float]:
        noise = {"noise": self.rate(self.settings.noise)} if self.policy.head.continuous else {}
        return super().metrics() | noise


class TD3(DDPG):
    Settings = TD3Settings


class MADDPG(DDPG):
    class Settings(CentralisedSettings, DDPGSettings):
        pass


class MATD3(DDPG):
    class Settings(CentralisedSettings, TD3Settings):
        pass
