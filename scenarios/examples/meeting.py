"""A ParallelEnv in which two walkers on a ring must find each other."""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from marl import Scenario


class Meeting(ParallelEnv):
    def __init__(self, cells: int = 12, render_mode: str | None = None) -> None:
        self.cells, self.render_mode = cells, render_mode
        self.possible_agents = ["walker_0", "walker_1"]
        # One team: the task is cooperative, so a higher return means a better policy.
        self.metadata = {"render_modes": ["rgb_array"], "teams": [self.possible_agents]}
        self.sees = spaces.Discrete(cells)  # how far clockwise the other one is
        self.does = spaces.Discrete(3, start=-1)  # step back, wait, step on
        self.rng = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Space:
        return self.sees

    def action_space(self, agent: str) -> spaces.Space:
        return self.does

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.steps = list(self.possible_agents), 0
        self.places = self.rng.choice(self.cells, 2, replace=False)
        return self.observe(), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, int]) -> tuple[dict, ...]:
        self.places = (self.places + np.array([actions[a] for a in self.agents])) % self.cells
        self.steps += 1
        met, late = bool(self.places[0] == self.places[1]), self.steps >= 20
        # The reward, whether the task ended, whether time ran out, and figures for the plots.
        outcome = (1.0 if met else -0.1), met, late, {"stats": {"met": met, "steps": self.steps}}
        result = self.observe(), *(dict.fromkeys(self.agents, value) for value in outcome)
        if met or late:
            self.agents = []
        return result

    def observe(self) -> dict[str, int]:
        gap = int(self.places[1] - self.places[0])
        return {"walker_0": gap % self.cells, "walker_1": -gap % self.cells}

    def render(self) -> np.ndarray:
        strip = np.full((1, self.cells, 3), 40, np.uint8)
        strip[0, self.places] = [(86, 180, 233), (230, 159, 0)]
        return strip.repeat(40, axis=0).repeat(40, axis=1)


scenario = Scenario(env=Meeting, steps=10_000)

if __name__ == "__main__":
    scenario.main()
