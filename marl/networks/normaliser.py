"""Running statistics that keep a network's inputs and targets near unit size."""

import torch
from torch import Tensor, nn

from marl.ops.calls import on_host
from marl.ops.rowwise import standardise

ENOUGH_ROWS = 100_000


class Normaliser(nn.Module):
    """Observation normalisation: scales the `measured` columns by running statistics."""

    moments: Tensor
    measured: Tensor
    scale: Tensor
    mean: Tensor

    def __init__(self, measured: Tensor) -> None:
        super().__init__()
        self.register_buffer("measured", measured, persistent=False)
        # Count, mean and summed squared deviation.
        self.register_buffer("moments", torch.zeros(3, len(measured), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(len(measured)))
        self.register_buffer("scale", torch.ones(len(measured)))

    def forward(self, x: Tensor) -> Tensor:
        return standardise(x, self.mean, self.scale)

    def calibrate(self, rows: Tensor) -> None:
        """Adds `[row, column]` to the statistics."""
        if not rows.numel():
            return
        count, mean, squares = self.moments
        rows = rows.double()
        before = rows - mean
        count += len(rows)
        mean += before.sum(0) / count
        squares += (before * (rows - mean)).sum(0)
        self.mean.copy_(mean.where(self.measured, 0))
        self.scale.copy_((squares.clamp(min=0) / count + 1e-10).rsqrt().where(self.measured, 1))

    def settle(self, rows: Tensor) -> None:
        """Calibrates until it has seen enough, and then stays as it is."""
        statistics = self.moments, self.mean, self.scale
        on_host(lambda x, *_: self.calibrate(x) if self.unsettled else None, [rows], statistics)

    @property
    def unsettled(self) -> bool:
        return bool((self.moments[0, :1] < ENOUGH_ROWS).any())


class ReturnScale(nn.Module):
    """Value normalisation: the recent mean and deviation of returns, which change as it learns."""

    moments: Tensor

    def __init__(self, decay: float = 0.99) -> None:
        super().__init__()
        self.decay = decay
        self.register_buffer("moments", torch.tensor([1e-5, 0, 1e-5], dtype=torch.float64))

    def update(self, returns: Tensor, weights: Tensor) -> None:
        weighted = (returns * weights).double()
        sums = torch.stack([weights.sum(), weighted.sum(), (weighted * returns).sum()])
        self.moments.mul_(self.decay).add_(sums)

    def normalise(self, returns: Tensor) -> Tensor:
        mean, deviation = self._statistics()
        return (returns - mean) / deviation

    def restore(self, values: Tensor) -> Tensor:
        mean, deviation = self._statistics()
        return values * deviation + mean

    def _statistics(self) -> tuple[Tensor, Tensor]:
        _, mean, square = self.moments / self.moments[0]
        return mean.float(), (square - mean * mean).clamp(min=1e-4).sqrt().float()
