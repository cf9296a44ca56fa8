"""A policy as a module of plain tensors, which is the form that ONNX can trace."""

from math import prod

import numpy as np
import torch
from torch import Tensor, nn

from marl.policies.base import PolicyNet
from marl.spaces.actions import ActionCodec
from marl.spaces.converters import Converter, Downsampled
from marl.spaces.inputs import Inputs
from marl.spaces.nested import noted
from marl.spaces.observations import Image, ObservationCodec, as_image
from marl_envs.batch import Group

BATCH = 7  # of the examples: tracing takes an axis of 1 to be fixed


def graph_of(net: PolicyNet) -> "ActingGraph | AfterstateGraph":
    return AfterstateGraph(net) if net.reads_afterstates else ActingGraph(net)


class ActingGraph(nn.Module):
    """From observations `[batch, agent, time, feature]` to real actions `[batch, agent, size]`.

    `example` names its inputs. A policy that samples gives its probabilities too, and a recurrent
    one its next state.
    """

    def __init__(self, net: PolicyNet) -> None:
        super().__init__()
        self.net, self.codec = net, ActionCodec(net.group.action_space)
        codec, self.samples = self.codec, bool(net.head.discrete and not net.spec.greedy)
        self.starts = torch.from_numpy(codec.starts)
        boxes = [part.space for part in codec.parts if part.start is None]
        rounded = [box.dtype.kind != "f" for box in boxes for _ in np.ndindex(box.shape or ())]
        terms = [codec.centre, codec.half, codec.slope, codec.shift, rounded]
        self.terms = torch.from_numpy(np.array(terms, np.float32))
        self.parts = {g.name: _parts(g) for g in (net.group, *net.team)}
        self.rng = np.random.default_rng(0)  # it only tells the policy to sample
        self.example, self.outputs = _example(net), ["actions"]
        self.outputs += ["probabilities"] if self.samples else []
        self.outputs += ["next_state"] if net.state_size else []

    def forward(self, tensors: list[Tensor]) -> tuple[Tensor, ...]:
        given = {name: x.transpose(0, 1) for name, x in zip(self.example, tensors, strict=True)}
        net, seen = self.net, self._shrunk(given["observations"], self.net.group)
        acting = given.get("alive", torch.ones_like(seen[:, :, 0, 0], dtype=torch.bool))
        depth = given.get("depth", acting.long())
        inputs = Inputs(seen, depth, acting, given.get("masks"), state=given.get("state"))
        team = {net.group.name: Inputs(seen[:, :, -1:], depth, acting)}
        for other in _other_groups(net):
            alive = given[f"alive.{other.name}"]
            theirs = self._shrunk(given[f"observations.{other.name}"], other)
            team[other.name] = Inputs(theirs, alive.long(), alive)
        inputs.team = team if net.team else None
        unit, after, _ = net.decide(inputs, self.rng)
        outputs = self._real(unit), net.probabilities(inputs) if self.samples else None, after
        return tuple(x.transpose(0, 1) for x in outputs if x is not None)

    def _shrunk(self, rows: Tensor, group: Group) -> Tensor:
        """A file takes whole images, and shrinks them as the codec does."""
        pieces = []
        for columns, image, shrunk in self.parts[group.name]:
            x = rows[..., columns]
            if image and isinstance(shrunk, Downsampled):
                x = x.reshape(-1, image.height, image.width, image.after).permute(0, 3, 1, 2)
                x = nn.functional.avg_pool2d(x, shrunk.factors).permute(0, 2, 3, 1)
                x = x.reshape(*rows.shape[:-1], prod(shrunk.space.shape))
                x = x if shrunk.space.dtype.kind == "f" else x.round()
            pieces.append(x)
        return torch.cat(pieces, -1)

    def _real(self, unit: Tensor) -> Tensor:
        codec = self.codec
        picks, values = unit[..., : len(codec.branches)], unit[..., len(codec.branches) :]
        if not codec.continuous:
            return picks.long() + self.starts
        centre, half, slope, shift, rounded = self.terms
        real = centre + half * values + codec.scale * (slope * values + shift).sinh()
        real = real.round().where(rounded > 0, real)
        return torch.cat([picks + self.starts, real], -1) if codec.branches else real


class AfterstateGraph(nn.Module):
    """From the afterstates `[move, feature]` of one position to the row of the best."""

    def __init__(self, net: PolicyNet) -> None:
        super().__init__()
        width = max(net.spec.afterstate_features, sum(net.spec.residual[:2]))
        self.net, self.outputs = net, ["actions"]
        self.example = {"afterstates": torch.zeros(BATCH, width)}

    def forward(self, tensors: list[Tensor]) -> Tensor:
        values: Tensor = self.net(tensors[0])
        return values.argmax()


def _other_groups(net: PolicyNet) -> list[Group]:
    return [group for group in net.team if group.name != net.group.name]


def _whole(group: Group) -> ObservationCodec:
    return ObservationCodec(noted(group.observation_space, image_size=None))


def _parts(group: Group) -> list[tuple[slice, Image | None, Converter | None]]:
    pairs = zip(_whole(group).parts, ObservationCodec(group.observation_space).parts, strict=True)
    return [(whole.columns, as_image(whole.space), stored.converter) for whole, stored in pairs]


def _example(net: PolicyNet) -> dict[str, Tensor]:
    def observations(group: Group, times: int) -> Tensor:
        return torch.zeros(BATCH, group.size, times, _whole(group).size)

    each = BATCH, net.group.size
    found = {"observations": observations(net.group, net.history)}
    if net.head.discrete:
        found["masks"] = torch.ones(*each, net.head.discrete, dtype=torch.bool)
    if net.spec.window:
        found["depth"] = torch.ones(each, dtype=torch.int64)
    if net.state_size:
        found["state"] = torch.zeros(*each, net.state_size)
    if net.team:
        found["alive"] = torch.ones(each, dtype=torch.bool)
    for other in _other_groups(net):
        found[f"observations.{other.name}"] = observations(other, 1)
        found[f"alive.{other.name}"] = torch.ones(BATCH, other.size, dtype=torch.bool)
    return found
