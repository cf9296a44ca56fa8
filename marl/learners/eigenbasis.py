"""SOAP (Vyas et al., 2024): Adam, run in the eigenbasis of each layer's gradients.

An update costs more than Adam's, but small networks need several times fewer of them.
"""

from typing import Any

import torch
from torch import Tensor

Values = Any  # an array or a tensor, used only through the operators that they share

WIDEST = 512  # a side longer than this is left in its own basis
OBSERVE_EVERY, REFRESH_EVERY = 4, 40  # updates
MEMORY = 0.96


def raw(tensor: Tensor) -> Values:
    """The same memory, through NumPy where that is possible, since its calls cost less."""
    return tensor.detach().numpy() if tensor.is_cpu else tensor.detach()


class Eigenbasis:
    """Rotates one layer's `gradient`, `[stack, in, out]`, in place. `mean` is kept rotated."""

    @staticmethod
    def suits(gradient: Tensor) -> bool:
        return gradient.ndim == 4 or (gradient.ndim == 3 and gradient.shape[1] > 1)

    def __init__(self, gradient: Tensor, mean: Tensor) -> None:
        if gradient.ndim == 4:  # a convolution is a dense layer on patches
            gradient, mean = gradient.flatten(1)[None], mean.flatten(1)[None]
        self.gradient, self.mean = raw(gradient), raw(mean)
        self.moments: dict[int, Values] = {}  # by axis
        self.axes: dict[int, Values] = {}
        for axis in (1, 2):
            if 1 < (size := gradient.shape[axis]) <= WIDEST:
                identity = torch.eye(size, device=gradient.device).repeat(len(gradient), 1, 1)
                self.moments[axis], self.axes[axis] = raw(identity * 0), raw(identity)

    def enter(self, step: int) -> None:
        gradient = self.gradient
        if step % OBSERVE_EVERY == 1:
            for axis, moment in self.moments.items():
                moment *= MEMORY
                moment += gradient @ gradient.mT if axis == 1 else gradient.mT @ gradient
        if step % REFRESH_EVERY == 1:
            self._rotate(self.mean, back=True)
            for axis, moment in self.moments.items():
                torch.as_tensor(self.axes[axis]).copy_(_eigenvectors(torch.as_tensor(moment)))
            self._rotate(self.mean, back=False)
        self._rotate(gradient, back=False)

    def leave(self) -> None:
        self._rotate(self.gradient, back=True)

    def state(self) -> dict[str, Values]:
        found = {"moments": self.moments, "axes": self.axes}
        return {f"{name}.{axis}": a for name, arrays in found.items() for axis, a in arrays.items()}

    def _rotate(self, values: Values, back: bool) -> None:
        turned = values
        if 1 in self.axes:
            turned = (self.axes[1] if back else self.axes[1].mT) @ turned
        if 2 in self.axes:
            turned = turned @ (self.axes[2].mT if back else self.axes[2])
        values[...] = turned


def _eigenvectors(moment: Tensor) -> Tensor:
    """In order of their values, so that Adam's averages keep to much the same directions."""
    # Dead units leave equal eigenvalues, on which the solver can fail: a ramp parts them.
    scaled = moment.double() / (moment.amax((1, 2), keepdim=True).double() + 1e-60)
    ramp = torch.linspace(1e-9, 2e-9, moment.shape[1], device=moment.device).diag()
    vectors: Tensor = torch.linalg.eigh(scaled.nan_to_num(0, 0, 0) + ramp)[1]
    return vectors
