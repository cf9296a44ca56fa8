"""Memory: a GRU whose state lasts the whole episode."""

import torch
from torch import Tensor, nn

from marl.networks.layers import Linear, Sharing, parameter
from marl.ops.gru import UnrolledGRU
from marl.spaces.inputs import Inputs

UPDATE_GATE_BIAS = 2.0  # begin by forgetting little


class GRU(nn.Module):
    """Gives the state `[agent, batch, size]` after each of a batch's steps."""

    def __init__(self, sharing: Sharing, inputs: int, size: int) -> None:
        super().__init__()
        self.read = Linear(sharing.stack, inputs, 3 * size)
        self.recur = parameter(sharing.stack, size, 3 * size, inputs=size)
        with torch.no_grad():
            self.read.bias[..., size : 2 * size] += UPDATE_GATE_BIAS * torch.linspace(0, 2, size)

    def forward(self, x: Tensor, inputs: Inputs) -> Tensor:
        """`x` holds the features of `inputs.sequences` if there are any, or else of `inputs`."""
        drive, past = self.read(x), inputs.sequences
        if past is None:  # a single cell step
            always = torch.ones_like(inputs.acting)[:, None]
            return UnrolledGRU(0)(drive[:, None], self.recur, inputs.state, always, ~always)[:, 0]
        drive = drive.view(*past.acting.shape, -1)
        states = UnrolledGRU(past.burn_in)(drive, self.recur, past.state, past.acting, past.fresh)
        return states.flatten(1, 2).index_select(1, past.places)
