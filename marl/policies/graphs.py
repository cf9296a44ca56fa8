"""A policy as a module of plain tensors, which is the form that ONNX can trace."""

import numpy as np
import torch
from torch import Tensor, nn

from marl.policies.afterstate import AfterstateNet
from marl.policies.base import EncoderPolicy
from marl.spaces.actions import ActionCodec
from marl.spaces.inputs import Inputs


class Acting(nn.Module):
    """From observations `[batch, agent, time, feature]` to real actions `[batch, agent, size]`.

    A policy that samples gives its probabilities too, and a recurrent one its next state.
    """

    def __init__(self, net: EncoderPolicy) -> None:
        super().__init__()
        self.net, self.codec = net, ActionCodec(net.group.action_space)
        codec, self.samples = self.codec, bool(net.head.options and not net.spec.greedy)
        self.starts = torch.from_numpy(codec.starts)
        boxes = [part.space for part in codec.parts if part.start is None]
        rounded = [box.dtype.kind != "f" for box in boxes for _ in np.ndindex(box.shape or ())]
        terms = [codec.centre, codec.half, codec.slope, codec.shift, rounded]
        self.terms = torch.from_numpy(np.array(terms, np.float32))
        self.names = ["actions", *["probabilities"] * self.samples]
        self.names += ["next_state"] * bool(net.state_size)

    def forward(
        self,
        observations: Tensor,
        masks: Tensor | None = None,
        depth: Tensor | None = None,
        state: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        seen, head = observations.transpose(0, 1), self.net.head
        acting = torch.ones_like(seen[:, :, 0, 0], dtype=torch.bool)
        legal, before = (None if x is None else x.transpose(0, 1) for x in (masks, state))
        inputs = Inputs(
            seen, acting.long() if depth is None else depth.T, acting, legal, state=before
        )
        if self.samples:
            output, after = self.net.step(inputs)
            gumbel = -(-torch.rand_like(output[..., : head.options]).clamp(min=1e-20).log()).log()
            noisy = torch.cat(
                [output[..., : head.options] + gumbel, output[..., head.options :]], -1
            )
            unit = head.greedy(noisy, legal)
            more = [head.expected(output, legal)[..., : head.options]]
        else:
            (unit, after, _), more = self.net.decide(inputs), []
        outputs = self._real(unit), *more, after
        return tuple(x.transpose(0, 1) for x in outputs if x is not None)

    def _real(self, unit: Tensor) -> Tensor:
        codec = self.codec
        picks, values = unit[..., : len(codec.choices)], unit[..., len(codec.choices) :]
        if not codec.continuous:
            return picks.long() + self.starts
        centre, half, slope, shift, rounded = self.terms
        real = centre + half * values + (slope * values + shift).sinh()
        real = real.round().where(rounded > 0, real)
        return torch.cat([picks + self.starts, real], -1) if codec.choices else real


class Judging(nn.Module):
    """From the afterstates `[move, feature]` of one position to the row of the best."""

    names = ("actions",)

    def __init__(self, net: AfterstateNet) -> None:
        super().__init__()
        self.net = net

    def forward(self, afterstates: Tensor) -> Tensor:
        values: Tensor = self.net.mlp(self.net.normaliser(afterstates)[None])
        return values.view(-1).argmax()
