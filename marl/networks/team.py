"""How a policy reads its teammates, whichever group they are in."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from marl.networks.encoder import Encoder
from marl.networks.layers import MLP, Sharing
from marl.networks.spec import NetworkSpec
from marl.spaces.inputs import Inputs
from marl.spaces.layouts import layout_of
from marl_envs.batch import Group


class TeamEncoder(nn.Module):
    """Turns each latest observation of the groups in `team` into a vector of `size` values."""

    def __init__(self, team: Sequence[Group], spec: NetworkSpec, size: int) -> None:
        super().__init__()
        self.names = [group.name for group in team]
        self.encoders, self.mlps = nn.ModuleList(), nn.ModuleList()
        for group in team:
            sharing = Sharing(group.size, spec.share_weights)
            plain = NetworkSpec(kind=spec.kind, network="set" if layout_of(group) else "mlp")
            self.encoders.append(encoder := Encoder(sharing, group, plain))
            self.mlps.append(MLP(sharing, encoder.size, spec.hidden[:1], size))

    def forward(self, inputs: Inputs) -> Tensor:
        """`[sender, batch, size]`, with zeros for a sender that is not alive."""
        assert inputs.team
        vectors = []
        for name, encoder, mlp in zip(self.names, self.encoders, self.mlps, strict=True):
            theirs = inputs.team[name]
            vectors.append(mlp(encoder(theirs)[:, :, -1]).where(theirs.acting[..., None], 0.0))
        return torch.cat(vectors)

    def calibrate(self, inputs: Inputs) -> None:
        assert inputs.team
        for name, encoder in zip(self.names, self.encoders, strict=True):
            encoder.calibrate(inputs.team[name])  # type: ignore[operator]
