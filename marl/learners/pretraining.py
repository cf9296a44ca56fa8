"""Pretraining: with no reward, an encoder learns to predict what an action will change."""

from typing import Any

import torch

from marl.learners.learner import Learner
from marl.learners.saving import load_into
from marl.networks.layers import MLP
from marl.networks.normaliser import Normaliser
from marl.ops.optimizer import Optimizer
from marl.replay.minibatch import Reader
from marl.replay.rewards import Rewards
from marl.replay.sampling import Sampler
from marl.spaces.inputs import Inputs

HIDDEN, LR = (128,), 1e-3


class Pretraining:
    """Trains a policy's encoder through a predictor, which plays no part afterwards."""

    def __init__(self, learner: Learner, policy: Any) -> None:
        self.learner, self.policy, s = learner, policy, learner.settings
        encoder, seed = policy.encoder, int(learner.rng.integers(2**63))
        self.sampler = Sampler(learner.replay, Reader.of(policy), policy.group.slots, seed)
        inputs = encoder.size + policy.head.width
        self.predictor = MLP(policy.sharing, inputs, HIDDEN, encoder.codec.size).to(learner.device)
        self.normaliser = Normaliser(torch.from_numpy(encoder.codec.measured())).to(learner.device)
        self.optimizer = [
            Optimizer(m.parameters(), lambda: LR, s.optimizer, s.weight_decay, s.grad_clip)
            for m in (self.predictor, encoder)
        ]

    def update(self) -> None:
        policy = self.policy
        if not self.sampler.ready():
            return
        batch = self.sampler.sample(self.learner.settings.batch_size, 1, Rewards(gamma=0.0))
        now = batch.inputs
        policy.calibrate(now)
        self.normaliser.calibrate(
            now.observations[:, :, -1, policy.encoder.codec.pixels :][now.acting]
        )
        action = policy.head.vector(batch.actions)
        change = self.predictor(torch.cat([policy.encoder(now)[:, :, -1], action], -1))
        # Most of an observation stays as it was, so predicting the change teaches more.
        errors = (change - (self._scaled(batch.next_inputs) - self._scaled(now))).square().mean(-1)
        self.learner.minimize("practice_loss", (errors * batch.weights).sum(), self.optimizer)

    def _scaled(self, inputs: Inputs) -> torch.Tensor:
        codec, latest = self.policy.encoder.codec, inputs.observations[:, :, -1]
        sizes = [*(p.size for p in codec.images), codec.size - codec.pixels]
        *frames, vector = latest.split(sizes, -1)
        scaled = [x / (p.high - p.low) for x, p in zip(frames, codec.images, strict=True)]
        return torch.cat([*scaled, self.normaliser(vector)], -1)

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, saved in state.items():
            load_into(self._parts()[name], saved)

    def _parts(self) -> dict[str, Any]:
        found = {name: getattr(self, name) for name in ("sampler", "predictor", "normaliser")}
        return found | {
            "predictor_optimizer": self.optimizer[0],
            "encoder_optimizer": self.optimizer[1],
        }
