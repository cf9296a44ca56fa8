"""A convolutional network for one image in an observation."""

from math import ceil

import torch
from torch import Tensor, nn
from torch.nn import functional

from marl.networks.layers import Linear
from marl.networks.normaliser import ImageNormaliser
from marl.spaces.observations import Image

PICTURE_FEATURES = 128
LARGEST_SIDE = 96  # a larger image is first averaged down


class CNN(nn.Module):
    """Agents with their own weights are groups of one convolution."""

    def __init__(self, stack: int, image: Image, frames: int) -> None:
        super().__init__()
        self.stack, self.image, self.normaliser = stack, image, ImageNormaliser(image)
        self.pool = ceil(image.height / LARGEST_SIDE), ceil(image.width / LARGEST_SIDE)
        sides = image.height // self.pool[0], image.width // self.pool[1]
        channels, outputs = frames * image.before * image.after, 16
        kernel, stride = (8, 4) if min(sides) >= 32 else (4, 2)
        self.layers = nn.Sequential()
        while max(sides) > 6 and min(sides) >= kernel:
            pad = (kernel - 1) // 2  # so that the far edges are seen
            layer = nn.Conv2d(stack * channels, stack * outputs, kernel, stride, pad, groups=stack)
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
            self.layers.extend([layer, nn.ReLU(inplace=True)])
            height, width = ((side + 2 * pad - kernel) // stride + 1 for side in sides)
            sides, channels, outputs, kernel, stride = (height, width), outputs, 32, 3, 2
        self.out = Linear(stack, channels * sides[0] * sides[1], PICTURE_FEATURES)

    def forward(self, x: Tensor) -> Tensor:
        """`[agent, batch, frame, pixel]` to `[agent, batch, feature]`."""
        agents, batch, frames, _ = x.shape
        before, height, width, after, _, _ = self.image
        # To [image, height, width, channel] in memory, the layout that CPUs convolve fastest.
        x = self.normaliser(x).reshape(self.stack, -1, frames * before, height, width, after)
        # Joining is four times as quick as copying a permuted view.
        x = torch.cat([frame for own in x.unbind() for frame in own.unbind(1)], -1)
        x = x.permute(0, 3, 1, 2)
        if self.pool != (1, 1):
            x = functional.avg_pool2d(x, self.pool)
        x = self.layers(x)
        x = self.out(x.reshape(x.shape[0], self.stack, -1).transpose(0, 1))
        return functional.layer_norm(x, (PICTURE_FEATURES,)).tanh().view(agents, batch, -1)
