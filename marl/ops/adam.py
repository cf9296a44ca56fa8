"""One step of Adam (Kingma and Ba, 2015) on one tensor, in torch and compiled."""

import numpy as np
from torch import Tensor

from marl.ops.calls import Routine
from marl_envs.batch import Array
from marl_envs.compiled import kernel

NOT_QUITE_ZERO = 1e-15  # keeps a dead unit's averages out of the slow, denormal floats
# The numbers of a step lie in a tensor. Epsilon and the rate include the corrections for bias.
FAST, SLOW, EPSILON, RATE, KEPT, OBSERVING = range(6)  # FAST is 1 - β₁, and SLOW is 1 - β₂


def adam_change(grad: Tensor, mean: Tensor, square: Tensor, numbers: Tensor) -> Tensor:
    """Updates the running averages, and gives what to add to the weights."""
    grad = grad + NOT_QUITE_ZERO
    mean.lerp_(grad, numbers[FAST])
    square.lerp_(grad.square(), numbers[SLOW])
    return -numbers[RATE] * mean / (square.sqrt() + numbers[EPSILON])


@kernel
def add_adam_change(grad: Array, numbers: Array, total: Array, mean: Array, square: Array) -> None:
    """`total += adam_change(...)`, for flat arrays."""
    fast, slow, epsilon, rate = numbers[FAST], numbers[SLOW], numbers[EPSILON], numbers[RATE]
    for i in range(len(total)):
        g = grad[i] + np.float32(NOT_QUITE_ZERO)
        m, v = mean[i] + fast * (g - mean[i]), square[i] + slow * (g * g - square[i])
        mean[i], square[i] = m, v
        total[i] -= rate * m / (np.sqrt(v) + epsilon)


@Routine
def adam_step(
    part: int, parts: int, grad: Array, numbers: Array, weight: Array, mean: Array, square: Array
) -> None:
    add_adam_change(grad, numbers, weight, mean, square)
