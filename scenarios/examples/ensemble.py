"""MADDPG with policy ensembles (Lowe et al., 2017, section 4.3).

Each agent draws one of its policies for each episode, and each learns from its own episodes.

    marl train marl/push-v0 --algo ensemble.py:Ensembles --set members=3
"""

import torch
from torch import Tensor, nn

from marl.algorithms import MADDPG
from marl.learners import MLP, Actor, Inputs, PolicySetup, setting


class Ensemble(Actor):
    saved_settings = ("members",)

    def __init__(self, setup: PolicySetup) -> None:
        super().__init__(setup)
        # The state is the member that was drawn, one-hot. The replay stores it with each action.
        self.state_size = self.settings["members"]
        shape = self.sharing, self.encoder.size, self.spec.hidden, self.outputs()
        self.mlp = nn.ModuleList(MLP(*shape) for _ in range(self.state_size))

    def step(self, inputs: Inputs, features: Tensor | None = None) -> tuple[Tensor, Tensor]:
        features = self.encoder(inputs) if features is None else features
        lots = torch.rand_like(inputs.state)
        drawn = (lots == lots.amax(-1, keepdim=True)).float()
        member = inputs.state.where(inputs.state.sum(-1, keepdim=True) > 0, drawn)
        outputs = torch.stack([mlp(features[:, :, -1]) for mlp in self.mlp], -1)
        return (outputs * member[:, :, None]).sum(-1), member


class Ensembles(MADDPG):
    policy_kind = Ensemble

    class Settings(MADDPG.Settings):
        members: int = setting(3, ge=1)
        """Policies for each agent."""
        window: int = setting(1, ge=1, le=1)
        """The state never changes within an episode, so single steps are replayed."""
