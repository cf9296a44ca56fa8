"""Exploration noise for continuous actions, on arrays `[agent, world, dimension]`."""

from typing import Any, Literal

import numpy as np

from marl._utils.errors import MarlError
from marl.settings.base import Settings, setting
from marl.settings.schedules import Chance, Schedule, line, rate
from marl_envs.batch import Array

PerDimension = float | list[float]
OU = "noise_kind=ou"


class NoiseSettings(Settings):
    """Noise on continuous actions, in `ddpg`, `td3`, `maddpg` and `matd3`"""

    noise: Schedule = setting(line(0.3, 0.05), chosen=True, needs="continuous actions")
    """Scale of the noise on continuous actions, whose range counts as [-1, 1]."""
    noise_kind: Literal["gaussian", "ou"] = setting("gaussian", needs="continuous actions")
    """Independent noise, or an Ornstein-Uhlenbeck process that resets with each episode."""
    ou_mu: PerDimension = setting(0.0, needs=OU)
    """The process's mean: one number, or one for each action dimension."""
    ou_theta: PerDimension = setting(0.15, needs=OU)
    """Its pull towards the mean."""
    ou_sigma: PerDimension = setting(0.5, needs=OU)
    """Its deviation per decision."""
    ou_second_chance: Chance = setting(0.0, needs=OU)
    """Chance that a decision uses the second mean and deviation."""
    ou_second_mu: PerDimension = setting(0.0, needs="ou_second_chance")
    """The second mean."""
    ou_second_sigma: PerDimension = setting(0.5, needs="ou_second_chance")
    """The second deviation."""


class Noise:
    """Gaussian, or Ornstein-Uhlenbeck: x += θ (μ − x) + σ ε, from 0 in each episode."""

    def __init__(self, settings: NoiseSettings, shape: tuple[int, int, int]) -> None:
        self.settings, self.level = settings, np.zeros(shape, np.float32)
        for name in NoiseSettings.model_fields.keys() - {"noise", "ou_second_chance"}:
            value = getattr(settings, name)
            if isinstance(value, list) and len(value) != shape[2]:
                raise MarlError(f"{name} has {len(value)} values for {shape[2]} action dimensions")

    def draw(self, rng: np.random.Generator, acting: Array, fresh: Array, progress: float) -> Array:
        """`fresh` agents are at their episode's first decision."""
        s, draws = self.settings, rng.standard_normal(self.level.shape, np.float32)
        if s.noise_kind == "ou":
            self.level[fresh & acting] = 0
            second = rng.random((*acting.shape, 1)) < rate(s.ou_second_chance, progress)
            mu = np.where(second, s.ou_second_mu, s.ou_mu)
            sigma = np.where(second, s.ou_second_sigma, s.ou_sigma)
            self.level += ((mu - self.level) * s.ou_theta + sigma * draws) * acting[..., None]
            draws = self.level
        return rate(s.noise, progress) * draws

    def state_dict(self) -> dict[str, Any]:
        return {"level": self.level}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.level[...] = state["level"]
