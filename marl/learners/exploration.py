"""Noise for continuous actions, on arrays `[agent, world, dimension]` in unit form."""

import numpy as np

from marl.errors import MarlError
from marl.learners.schedules import rate
from marl.learners.settings import DDPGSettings
from marl_envs.batch import Array


class Noise:
    """Gaussian, or Ornstein-Uhlenbeck: x += θ (μ − x) + σ ε, from 0 in each episode."""

    def __init__(self, settings: DDPGSettings, shape: tuple[int, int, int]) -> None:
        self.settings, self.level = settings, np.zeros(shape, np.float32)
        for name in ("ou_mu", "ou_theta", "ou_sigma", "ou_second_mu", "ou_second_sigma"):
            value = getattr(settings, name)
            if isinstance(value, list) and len(value) != shape[2]:
                raise MarlError(f"{name} has {len(value)} values for {shape[2]} action dimensions")

    def draw(self, rng: np.random.Generator, acting: Array, fresh: Array, progress: float) -> Array:
        """`fresh` agents are at their episode's first decision."""
        settings = self.settings
        draws = rng.standard_normal(self.level.shape, np.float32)
        if settings.noise_kind == "ou":
            self.level[fresh & acting] = 0
            second = rng.random((*acting.shape, 1)) < rate(settings.ou_second_chance, progress)
            mu = np.where(second, settings.ou_second_mu, settings.ou_mu)
            sigma = np.where(second, settings.ou_second_sigma, settings.ou_sigma)
            self.level += ((mu - self.level) * settings.ou_theta + sigma * draws) * acting[
                ..., None
            ]
            draws = self.level
        return rate(settings.noise, progress) * draws
