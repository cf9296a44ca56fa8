"""Four cars learn to lap a circuit from their range finders."""

import numpy as np

from marl import Scenario
from marl.algorithms.ddpg import TD3
from marl.learners import Noise, Setup
from marl_envs.batch import Array

# An Ornstein-Uhlenbeck process for each of the steering, the throttle and the brake.
PULL = np.array([0.6, 0.3, 0.3])
DRIVING = np.array([[0, 0.5, -0.5], [0.3, 0.2, 0.1]])  # means and deviations
BRAKING = np.array([[0, -1, 2], [0.3, 0.2, 0.3]])
BRAKING_PROBABILITY = 0.1


class Pedals(Noise):
    """Noise that leans towards the throttle, and now and then brakes hard."""

    def next_level(self, rng: np.random.Generator) -> Array:
        brakes = rng.random((*self.level.shape[:2], 1)) < BRAKING_PROBABILITY
        mean, deviation = (np.where(brakes, *pair) for pair in zip(BRAKING, DRIVING, strict=True))
        return rng.normal(self.level + PULL * (mean - self.level), deviation)


class Racer(TD3):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.noise = Pedals(self.settings, self.noise.level.shape)


scenario = Scenario(
    env="marl/racing-v0", algo=Racer, seconds=150, settings={"noise": [[0, 1], [1, 0.2]]}
)

if __name__ == "__main__":
    scenario.main()
