"""An AECEnv with an action mask: players add 1, 2 or 3 in turn, and whoever reaches 10 wins."""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

from marl import Scenario

GOAL = 10


class RaceToTen(AECEnv):
    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__()
        self.render_mode, self.metadata = render_mode, {"render_modes": ["rgb_array"]}
        self.possible_agents = ["player_0", "player_1"]
        self.does = spaces.Discrete(3, start=1)
        self.sees = spaces.Dict(total=spaces.Discrete(GOAL + 1), action_mask=spaces.MultiBinary(3))

    def observation_space(self, agent: str) -> spaces.Space:
        return self.sees

    def action_space(self, agent: str) -> spaces.Space:
        return self.does

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self.agents, self.total = list(self.possible_agents), 0
        self.agent_selection = self.agents[0]
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent: str) -> dict[str, Any]:
        legal = self.total + np.arange(1, 4) <= GOAL
        return {"total": self.total, "action_mask": legal.astype(np.int8)}

    def step(self, action: int) -> None:
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        self.total += action
        self.agent_selection = self.agents[1 - self.agents.index(mover)]
        if self.total == GOAL:
            self.rewards = {mover: 1, self.agent_selection: -1}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()

    def render(self) -> np.ndarray:
        strip = np.full((1, GOAL + 1, 3), 40, np.uint8)
        strip[0, : self.total + 1] = (86, 180, 233)
        return strip.repeat(40, axis=0).repeat(40, axis=1)


def greedy(observation: dict[str, Any]) -> int:
    """A bot to be judged against, which always adds the most it may."""
    return int(observation["action_mask"].sum())


scenario = Scenario(env=RaceToTen, steps=10_000, settings={"opponent": f"{__file__}:greedy"})

if __name__ == "__main__":
    scenario.main()
