"""The passes between matrix products, each fused into one loop over `[agent, batch, unit]`."""

import numpy as np

from marl_envs.batch import Array
from marl_envs.compiled import kernel


@kernel
def gather(
    observations: Array, rows: Array, mean: Array, scale: Array, clip: float, width: int
) -> Array:
    """Normalised observations from a `[row, agent, feature]` column, in rows `width` wide."""
    agents, features = observations.shape[1:]
    found, limit = np.empty((agents, len(rows), width), np.float32), np.float32(clip)
    for index, row in enumerate(rows):
        for agent in range(agents):
            for i in range(features):
                value = (np.float32(observations[row, agent, i]) - mean[i]) * scale[i]
                found[agent, index, i] = min(max(value, -limit), limit)
    return found


@kernel
def activate(x: Array, bias: Array, floor: float) -> None:
    """x = max(x + bias, floor), with one bias for each entry of the first axis."""
    least = np.float32(floor)
    for agent in range(x.shape[0]):
        for row in range(x.shape[1]):
            for unit in range(x.shape[2]):
                value = x[agent, row, unit] + bias[agent, 0, unit]
                x[agent, row, unit] = least if value < least else value


@kernel
def sum_of_others(x: Array) -> None:
    """x = x.sum(0) - x."""
    total = np.empty(x.shape[2], np.float32)
    for row in range(x.shape[1]):
        total[:] = 0
        for agent in range(x.shape[0]):
            for unit in range(x.shape[2]):
                total[unit] += x[agent, row, unit]
        for agent in range(x.shape[0]):
            for unit in range(x.shape[2]):
                x[agent, row, unit] = total[unit] - x[agent, row, unit]


@kernel
def deactivate(slope: Array, x: Array, bias_slope: Array) -> None:
    """Takes `slope` back through `activate`, whose result was `x`."""
    bias_slope[:] = 0
    for agent in range(x.shape[0]):
        for row in range(x.shape[1]):
            for unit in range(x.shape[2]):
                passed = slope[agent, row, unit] * np.float32(x[agent, row, unit] > 0)
                slope[agent, row, unit] = passed
                bias_slope[agent, 0, unit] += passed


@kernel
def fan_out(slope: Array, weight: Array) -> Array:
    """`slope @ weight.mT` for a layer with one output, on which BLAS is slow."""
    found = np.empty((slope.shape[0], slope.shape[1], weight.shape[1]), np.float32)
    for agent in range(found.shape[0]):
        column = weight[agent].ravel()
        for row in range(found.shape[1]):
            value = slope[agent, row, 0]
            for unit in range(found.shape[2]):
                found[agent, row, unit] = value * column[unit]
    return found
