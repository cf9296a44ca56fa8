"""A Gymnasium environment, which trains as a game of one agent: keep a room at 20 degrees."""

from typing import Any

import gymnasium
import numpy as np

from marl import Scenario


class Thermostat(gymnasium.Env):
    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode, self.metadata = render_mode, {"render_modes": ["rgb_array"]}
        self.observation_space = gymnasium.spaces.Box(0, 40, (1,))
        self.action_space = gymnasium.spaces.Box(0, 3, (1,))  # kilowatts

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.degrees, self.steps = self.np_random.uniform(10, 30), 0
        return np.array([self.degrees], np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.degrees += action[0] - 0.1 * (self.degrees - 5)
        self.steps += 1
        miss = abs(self.degrees - 20)
        return np.array([self.degrees], np.float32), -miss / 10, False, self.steps >= 40, {}

    def render(self) -> np.ndarray:
        frame = np.full((60, 400, 3), 40, np.uint8)
        frame[:, : int(10 * self.degrees)] = (213, 94, 0)
        frame[:, 199:201] = 255
        return frame


scenario = Scenario(env=Thermostat, steps=5_000)

if __name__ == "__main__":
    scenario.main()
