"""Thirty agents cover thirty landmarks, each attending only to what is nearest."""

from typing import Any

import torch
from torch import Tensor, nn

from marl import Scenario

NEAREST = 4


class Nearest(nn.Module):
    """Spread lists the landmarks and agents by number. An MLP learns far more from the nearest."""

    def __init__(self, space: Any) -> None:
        super().__init__()
        self.count = space.shape[0] // 6

    def forward(self, observations: Tensor) -> Tensor:
        points = observations.unflatten(1, (-1, 2))
        own, landmarks, mates, _ = points.split([2, self.count, self.count - 1, self.count - 1], 1)
        return torch.cat([own, self.nearest(landmarks), self.nearest(mates)], 1).flatten(1)

    @staticmethod
    def nearest(points: Tensor) -> Tensor:
        squares = points[..., 0] ** 2 + points[..., 1] ** 2
        order = squares.topk(min(NEAREST, points.shape[1]), largest=False).indices
        return 3 * points.gather(1, order[..., None].expand(-1, -1, 2))  # of about unit size


scenario = Scenario(
    env="marl/spread-v0",
    env_args={"N": 30, "continuous_actions": True},
    algo="maddpg",
    seconds=60,
    encoder=Nearest,
    settings={
        "critic": "pooled",
        "gamma": 0.7,
        "n_step": 3,
        "hidden": [64, 64],
        "batch_size": 32,
        "num_envs": 32,
        "update_every": 16,
        "lr": [[0, 5e-3], [1, 2e-5]],
        "tau": 0.1,
        "actor_delay": 2,
        "optimizer": "soap",
        "noise": [[0, 0.7], [1, 0.2]],
        "reward_scale": 1,
        "replay_size": 20_000,
        "warmup_steps": 1000,
        "eval_episodes": 32,
    },
)

if __name__ == "__main__":
    scenario.main()
