"""MADDPG whose critics use learnt models of the other groups' policies (Lowe et al., 2017, 4.2).

marl train marl/speaker_listener-v0 --algo inferred.py:Inferring
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from marl.algorithms import MADDPG
from marl.learners import MLP, JointInputs, Minibatch, Setup, Sharing


class Models(JointInputs):
    """Each of `others` is a group's features, then its actions, then 1 if it is present."""

    def __init__(self, learner: MADDPG) -> None:
        super().__init__(learner)
        hidden, self.heads = learner.settings.hidden, [peer.head for peer in self.peers]
        self.models = nn.ModuleList(
            MLP(Sharing(peer.reader.group.size, False), peer.encoder.size, hidden, peer.head.width)
            for peer in self.peers
        )

    def loss(self, batch: Minibatch) -> Tensor:
        """Cross-entropy for the discrete actions that were taken, and squared error for others."""
        total = torch.zeros(())
        for model, head, x in zip(self.models, self.heads, self.now(batch), strict=False):
            seen, taken, present = x.split([x.shape[-1] - head.width - 1, head.width, 1], -1)
            guess, split = head.expected(model(seen), None), head.discrete
            surprise = -taken[..., :split] * (guess[..., :split] + 1e-8).log()
            errors = torch.cat([surprise, (guess - taken)[..., split:].square()], -1)
            total = total + (errors * present).sum(-1).mean()
        return total

    @torch.no_grad()
    def next(self, batch: Minibatch, vector: Callable[[Any, Tensor], Tensor]) -> list[Tensor]:
        others = super().next(batch, vector)
        for model, head, x in zip(self.models, self.heads, others, strict=False):
            seen, action, present = x.split([x.shape[-1] - head.width - 1, head.width, 1], -1)
            action.copy_(vector(head, head.greedy(model(seen), None)) * present)
        return others


class Inferring(MADDPG):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.others = Models(self)
        self.model_optimizer = self.make_optimizer(self.others.models)

    def update(self, batch: Minibatch) -> None:
        if self.others.models:
            self.minimize("model_loss", self.others.loss(batch), self.model_optimizer)
        super().update(batch)
