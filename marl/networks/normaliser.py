"""Running statistics that keep a network's inputs and targets near unit size."""

import numpy as np
import torch
from torch import Tensor, nn

from marl.networks import legacy
from marl.ops.calls import on_host
from marl.ops.rowwise import standardise
from marl.spaces.observations import Image
from marl_envs.batch import Array
from marl_envs.compiled import kernel

ENOUGH_ROWS = 100_000
FAR = 50  # ranges of the other values, beyond which one is a placeholder
CONSTANT = 1e20  # the scale of a column that has not varied: any change in it is then seen
LEAST_DEVIATION = 0.05  # of an image's range, so that a small sprite does not become huge
# The extremes are `[side, 3, column]`, and those of the low side are negated.
VALUE, TIMES, RUNNER_UP = range(3)


def no_extremes(columns: int) -> Array:
    return np.tile(np.array([-np.inf, 0, -np.inf])[:, None], (2, 1, columns))


class InputStatistics(nn.Module):
    """A module that a target network shares with its source, so that both read inputs alike."""


class Normaliser(InputStatistics):
    """Observation normalisation: scales the `measured` columns by running statistics.

    A placeholder, such as -9999, is one value that lies far from all the others. It stays out of
    the statistics, and is still told from the others, since it is clipped.
    """

    moments: Tensor
    extremes: Tensor
    measured: Tensor
    scale: Tensor
    mean: Tensor

    def __init__(self, measured: Tensor) -> None:
        super().__init__()
        self.register_buffer("measured", measured, persistent=False)
        # Count, mean and summed squared deviation, of all but the lowest and the highest value.
        self.register_buffer("moments", torch.zeros(3, len(measured), dtype=torch.float64))
        self.register_buffer("extremes", torch.from_numpy(no_extremes(len(measured))))
        self.register_buffer("mean", torch.zeros(len(measured)))
        self.register_buffer("scale", torch.ones(len(measured)))

    def forward(self, x: Tensor) -> Tensor:
        return standardise(x, self.mean, self.scale)

    def calibrate(self, rows: Tensor) -> None:
        """Adds `[row, column]` to the statistics."""
        if not rows.numel():
            return
        moments, extremes = self.moments.cpu(), self.extremes.cpu()
        found = _add_rows(
            rows.float().contiguous().cpu().numpy(), moments.numpy(), extremes.numpy()
        )
        mean, scale = torch.from_numpy(found).to(self.mean)
        self.moments.copy_(moments)
        self.extremes.copy_(extremes)
        self.mean.copy_(mean.where(self.measured, 0))
        self.scale.copy_(scale.where(self.measured, 1))

    def settle(self, rows: Tensor) -> None:
        """Calibrates until it has seen enough, and then stays as it is."""
        statistics = self.moments, self.extremes, self.mean, self.scale
        on_host(lambda x, *_: self.calibrate(x) if self.unsettled else None, [rows], statistics)

    @property
    def unsettled(self) -> bool:
        return bool((self.moments[0, :1] + self.extremes[:, TIMES, :1].sum(0) < ENOUGH_ROWS).any())


@kernel
def _add_rows(rows: Array, moments: Array, extremes: Array) -> Array:
    """Gives the mean and the scale of each column."""
    low, high = extremes[0], extremes[1]
    for row in rows:
        for i in range(len(row)):
            x, times = row[i] + 0.0, 1.0
            if -x >= low[VALUE, i]:
                x, times = _displace(low, i, -x, times)
                x = -x
            if times and x >= high[VALUE, i]:
                x, times = _displace(high, i, x, times)
            if times:
                _add(moments, i, x, times)
                low[RUNNER_UP, i], high[RUNNER_UP, i] = (
                    max(low[RUNNER_UP, i], -x),
                    max(high[RUNNER_UP, i], x),
                )
    whole, found = moments.copy(), np.empty((2, rows.shape[1]))
    for i in range(rows.shape[1]):
        gaps = extremes[:, VALUE, i] - extremes[:, RUNNER_UP, i]
        span = extremes[:, RUNNER_UP, i].sum() or gaps.min()
        for side, sign in enumerate((-1, 1)):
            if extremes[side, TIMES, i] and not (moments[0, i] and gaps[side] > FAR * span > 0):
                _add(whole, i, sign * extremes[side, VALUE, i], extremes[side, TIMES, i])
        count, mean, squares = whole[:, i]
        found[0, i], found[1, i] = mean, np.sqrt(count / squares) if squares > 0 else CONSTANT
    return found


@kernel
def _displace(side: Array, i: int, x: float, times: float) -> tuple[float, float]:
    """Makes `x` the extreme value, and gives the one that is so no longer."""
    before, count = side[VALUE, i], side[TIMES, i]
    side[VALUE, i], side[TIMES, i] = x, times + (count if x == before else 0)
    return before, 0.0 if x == before else count


@kernel
def _add(moments: Array, i: int, x: float, times: float) -> None:
    """Welford's update."""
    moments[0, i] += times
    error = x - moments[1, i]
    moments[1, i] += error * (times / moments[0, i])
    moments[2, i] += times * error * (x - moments[1, i])


class ImageNormaliser(InputStatistics):
    """Subtracts the mean image, so that the background does not drown what moves.

    All pixels have one scale, which keeps the meaning of a convolution the same everywhere.
    """

    mean: Tensor
    deviation: Tensor
    count: Tensor

    def __init__(self, image: Image) -> None:
        super().__init__()
        self.least = LEAST_DEVIATION * (image.high - image.low)
        self.register_buffer("mean", torch.full((image.size,), float(image.low)))
        self.register_buffer("deviation", torch.tensor(float(image.high - image.low)))
        self.register_buffer("count", torch.tensor(0.0))
        self.register_load_state_dict_pre_hook(legacy.keep_raw_images)  # type: ignore[no-untyped-call]

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean).div_(self.deviation.clamp(min=self.least))

    def calibrate(self, rows: Tensor) -> None:
        """Adds `[row, pixel]` to the statistics."""
        if len(rows):
            weight = len(rows) / self.count.add_(len(rows))
            variance = (rows - self.mean.lerp_(rows.mean(0), weight)).square().mean()
            self.deviation.square_().lerp_(variance, weight).sqrt_()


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
