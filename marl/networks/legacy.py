"""The parts of networks that are kept so that stored runs act as they did."""

import re
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from marl.networks.layers import Linear, Sharing, parameter
from marl.networks.spec import GRU_SIZE, NetworkSpec
from marl.ops.fused import can_fuse
from marl_envs.batch import Array, Group

IMAGE_STATISTICS = re.compile(r"cnns\.\d+\.normaliser")  # the keys that such a run may lack


def keep_raw_images(normaliser: nn.Module, stored: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """A CNN that was stored without statistics never gains any: its count is already infinite."""
    if f"{prefix}count" not in stored:
        first = normaliser.state_dict(prefix=prefix)
        stored |= first | {f"{prefix}count": torch.tensor(torch.inf)}


class WindowLSTM(nn.Module):
    """An LSTM over a window of decisions. Gives the latest input beside what it remembers."""

    def __init__(self, sharing: Sharing, inputs: int, size: int, burn_in: int) -> None:
        super().__init__()
        self.size, self.burn_in = size, burn_in
        self.read = Linear(sharing.stack, inputs, 4 * size)
        self.recur = parameter(sharing.stack, size, 4 * size, inputs=size)
        with torch.no_grad():
            self.read.bias[..., size : 2 * size] += 1  # begin by forgetting little

    def forward(self, x: Tensor, depth: Tensor) -> Tensor:
        """`[agent, batch, time, in]`, of which the last `depth` times are real."""
        agents, batch, length, _ = x.shape
        stack, size = len(self.recur), self.size
        # Times before every episode in the batch leave the memory at zero, so skip them.
        # An exported graph cannot, and neither can a GPU without waiting for the host.
        first = max(length - int(depth.max()), 0) if can_fuse(x) else 0
        ages = torch.arange(length - first, 0, -1, device=x.device)
        real = (depth.reshape(stack, -1, 1, 1) >= ages[:, None]).unbind(2)
        inputs = self.read(x[:, :, first:]).view(stack, -1, length - first, 4 * size).unbind(2)
        hidden = cell = x.new_zeros(stack, agents * batch // stack, size)
        for time, drive, begun in zip(range(first, length), inputs, real, strict=True):
            gates, news = torch.baddbmm(drive, hidden, self.recur).split(3 * size, -1)
            write, keep, show = gates.sigmoid().split(size, -1)
            cell = (keep * cell + write * news.tanh()) * begun
            hidden = show * cell.tanh()
            if time < self.burn_in:
                hidden, cell = hidden.detach(), cell.detach()
        return torch.cat([x[:, :, -1], hidden.view(agents, batch, size)], -1)


class Latest(nn.Module):
    """What stands in for `WindowLSTM` in a network without one."""

    size = 0

    def forward(self, x: Tensor, depth: Tensor) -> Tensor:
        return x.select(2, -1)


def window_memory(sharing: Sharing, inputs: int, spec: NetworkSpec) -> WindowLSTM | Latest:
    size = min(spec.hidden[0], GRU_SIZE)
    return WindowLSTM(sharing, inputs, size, spec.burn_in) if spec.window else Latest()


class Embedding(Linear):
    """A pretrained layer on a vector observation. Gives the vector beside its embedding."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, super().forward(x).relu()], -1)


def convolves_matrices(spec: NetworkSpec) -> bool:
    """Whether a matrix of numbers is read as an image."""
    return spec.network == "cnn"


def known_features(afterstates: Tensor, spec: NetworkSpec) -> Tensor:
    """The prefix that a policy was trained on. Its game may have added more since."""
    return afterstates[:, : spec.afterstate_features]


def same_prefix(trained: Group, given: Group) -> bool:
    """Whether one game extends the other, as their observations' bounds show."""
    ours, theirs = _upper_bounds(trained), _upper_bounds(given)
    shared = min(len(ours), len(theirs))
    return shared > 0 and np.array_equal(ours[:shared], theirs[:shared])


def _upper_bounds(group: Group) -> Array:
    """Those of a flat observation that comes with a mask of Discrete actions, or else none."""
    sees = group.observation_space
    box = sees.spaces.get("observation") if isinstance(sees, spaces.Dict) else None
    if isinstance(box, spaces.Box) and isinstance(group.action_space, spaces.Discrete):
        return box.high if box.high.ndim == 1 else np.empty(0)
    return np.empty(0)
