"""Exploration noise for continuous actions, on arrays `[agent, world, dimension]`."""

from typing import Any

import numpy as np

from marl.settings.base import Settings, Values, rule, setting
from marl.settings.facts import Facts
from marl.settings.schedules import Schedule, line, rate
from marl_envs.batch import Array


class NoiseSettings(Settings):
    """Noise on continuous actions, in `ddpg`, `td3`, `maddpg` and `matd3`"""

    noise: Schedule = line(0.5, 0.1)
    """Deviation of the noise on continuous actions, whose range counts as [-1, 1]."""
    ou_theta: float = setting(1.0, gt=0, le=1)
    """Below 1, the noise is an Ornstein-Uhlenbeck process with this pull towards 0."""

    @rule("noise")
    def bold_exploration(self: Any, facts: Facts) -> Values:
        """With a short horizon, a wild action does little harm to the values."""
        return {"noise": line(1, 0.2)} if self.short_horizon else {}


class Noise:
    """An Ornstein-Uhlenbeck process from 0 in each episode. With θ = 1 it is plain Gaussian."""

    def __init__(self, settings: NoiseSettings, shape: tuple[int, int, int]) -> None:
        self.settings, self.level = settings, np.zeros(shape, np.float32)

    def draw(self, rng: np.random.Generator, acting: Array, fresh: Array, progress: float) -> Array:
        """`fresh` agents are at their episode's first decision."""
        self.level[fresh & acting] = 0
        np.copyto(self.level, self.next_level(rng), where=acting[..., None])
        return rate(self.settings.noise, progress) * self.level

    def next_level(self, rng: np.random.Generator) -> Array:
        """x + θ (0 − x) + σ ε, with the σ that keeps the deviation of x at 1."""
        kept, draws = 1 - self.settings.ou_theta, rng.standard_normal(self.level.shape, np.float32)
        level: Array = kept * self.level + (1 - kept**2) ** 0.5 * draws
        return level

    def state_dict(self) -> dict[str, Any]:
        return {"level": self.level}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.level[...] = state["level"]
