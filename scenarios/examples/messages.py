"""Teammates that attend to each other's messages, after TarMAC (Das et al., 2019).

marl train marl/speaker_listener-v0 --algo messages.py:Messages --set message_size=8
"""

import torch
from torch import Tensor, nn

from marl.algorithms import MAPPO
from marl.learners import Inputs, PolicySetup, StochasticActor, TeamEncoder, setting


class Attention(StochasticActor):
    reads_team = True
    saved_settings = ("message_size",)

    @property
    def context_size(self) -> int:
        return self.settings["message_size"]

    def __init__(self, setup: PolicySetup) -> None:
        super().__init__(setup)
        # All the groups of a team have the module `shared` in common, so they learn one language.
        self.shared = TeamEncoder(self.team, self.spec, 2 * self.context_size)
        self.query = nn.Linear(self.encoder.size, self.context_size)

    def context(self, inputs: Inputs, features: Tensor) -> Tensor:
        keys, messages = self.shared(inputs).chunk(2, -1)  # [sender, batch, size]
        heard = self.teammates(inputs)  # [agent, sender, batch]: alive, and on the agent's team
        scores = torch.einsum("abx,sbx->asb", self.query(features), keys) / self.context_size**0.5
        attention = scores.masked_fill(~heard, -1e9).softmax(1)
        return torch.einsum("asb,sbx->abx", attention, messages)


class Messages(MAPPO):
    policy_kind = Attention

    class Settings(MAPPO.Settings):
        message_size: int = setting(16, ge=1)
        """The number of values in a message."""
