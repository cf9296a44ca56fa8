"""The encoder: from observations to the features that a group's actor and critics read."""

from collections.abc import Callable
from typing import Any

import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from marl._utils.errors import MarlError
from marl.networks import legacy
from marl.networks.cnn import CNN
from marl.networks.layers import Sharing
from marl.networks.normaliser import Normaliser
from marl.networks.recurrent import GRU
from marl.networks.sets import SetEncoder
from marl.networks.spec import NetworkSpec
from marl.ops.fused import unfused
from marl.spaces.inputs import Inputs
from marl.spaces.observations import ObservationCodec
from marl_envs.batch import Group

EncoderClass = Callable[[Space[Any]], nn.Module]


class Encoder(nn.Module):
    """Gives `[agent, batch, time, size]`, where time is 1 unless an LSTM reads a window.

    Images go through a CNN, entities through a set network, and other values are normalised.
    The state of a GRU comes last.
    """

    def __init__(
        self, sharing: Sharing, group: Group, spec: NetworkSpec, custom: EncoderClass | None = None
    ) -> None:
        super().__init__()
        self.codec = codec = ObservationCodec(group.observation_space)
        self.frames, self.history, stack = spec.frame_stack, spec.history, sharing.stack
        # An image may have been shrunk.
        self.space = codec.parts[0].space if isinstance(codec.space, spaces.Box) else codec.space
        self.custom = nn.ModuleList(custom(self.space) for _ in range(stack)) if custom else None
        self.sets = SetEncoder(stack, group, spec) if spec.network == "set" else None
        measured = torch.from_numpy(codec.measured())
        self.normaliser = Normaliser(measured[:0] if self.sets else measured)

        self.cnns: Any = nn.ModuleList()
        self._images, self._matrices = list[slice](), list[slice]()
        for picture, part in zip([] if custom else codec.images, codec.parts, strict=False):
            if picture.is_matrix and not legacy.convolves_matrices(spec):
                self._matrices.append(part.columns)
            else:
                self._images.append(part.columns)
                self.cnns.append(CNN(stack, picture, self.frames))

        self.embedding: legacy.Embedding | None = None
        with torch.no_grad(), unfused():
            blank = torch.zeros(sharing.agents, 1, self.history, codec.size)
            if spec.embedding and not custom and (vector := self._vector(blank)) is not None:
                self.embedding = legacy.Embedding(stack, vector.shape[-1], spec.embedding)
            size = self.eval().encode(blank).shape[-1]
        self.gru = GRU(sharing, size, spec.gru) if spec.gru else None
        self.size: int = size + spec.gru

    def forward(self, inputs: Inputs) -> Tensor:
        if self.gru is None:
            return self.encode(inputs.observations)
        past = inputs.sequences
        x = self.encode((past.inputs if past else inputs).observations)[:, :, -1]
        latest = x.index_select(1, past.places) if past else x
        return torch.cat([latest, self.gru(x, inputs)], -1)[:, :, None]

    def encode(self, observations: Tensor) -> Tensor:
        """The features that need no memory."""
        x = observations
        if x.shape[2] > self.history:
            x = x[:, :, -self.history :]
        if self.custom:
            return self._stacked(self._customised(x, self.custom)).flatten(3)
        parts = []
        for index, columns in enumerate(self._images):
            frames = self._stacked(x[..., columns])
            parts.append(self.cnns[index](frames.flatten(1, 2)).unflatten(1, frames.shape[1:3]))
        if (vector := self._vector(x)) is not None:
            parts.append(self.embedding(vector) if self.embedding else vector)
        return torch.cat(parts, -1) if len(parts) > 1 else parts[0]

    def calibrate(self, inputs: Inputs) -> None:
        rows = inputs.observations[:, :, -1][inputs.acting]
        for cnn, columns in zip(self.cnns, self._images, strict=True):
            cnn.normaliser.calibrate(rows[:, columns])
        if self.sets:
            self.sets.calibrate(rows)
        else:
            self.normaliser.calibrate(rows[:, self.codec.pixels :])

    def _vector(self, x: Tensor) -> Tensor | None:
        """All that no CNN reads. Matrices lie in [-1, 1] already."""
        pixels = self.codec.pixels
        if self.sets:
            parts = [self.sets(x)]
        else:
            parts = [x[..., columns] for columns in self._matrices]
            if pixels < self.codec.size:
                parts.append(self.normaliser(x[..., pixels:] if pixels else x))
        if not parts:
            return None
        vector = torch.cat(parts, -1) if len(parts) > 1 else parts[0]
        return self._stacked(vector).flatten(3) if self.frames > 1 else vector

    def _stacked(self, x: Tensor) -> Tensor:
        """`[agent, batch, time, frame, feature]`: each time with the frames that end at it."""
        times = x.shape[2] - self.frames + 1
        if times == 1:
            return x[:, :, None]
        return torch.stack([x[:, :, frame : frame + times] for frame in range(self.frames)], 3)

    def _customised(self, x: Tensor, modules: nn.ModuleList) -> Tensor:
        space = self.space
        shape = space.shape if isinstance(space, spaces.Box) else (self.codec.size,)
        shares = x.reshape(len(modules), -1, *shape)
        found = [module(share) for module, share in zip(modules, shares, strict=True)]
        if found[0].ndim != 2:
            raise MarlError(f"an encoder must return [batch, features], not {list(found[0].shape)}")
        return torch.stack(found).view(*x.shape[:3], -1)
