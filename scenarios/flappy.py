"""A bird learns to flap through pipes, with DQN on a short vector."""

from marl import Scenario

scenario = Scenario(
    env="marl/flappy-v0",
    algo="dqn",
    seconds=40,
    settings={
        "gamma": 0.97,
        "hidden": [64, 64],
        "batch_size": 256,
        "num_envs": 128,
        "update_every": 64,
        "optimizer": "soap",
        "lr": [[0, 2e-3], [1, 1e-4]],
        "epsilon": [[0, 0.2], [0.3, 0.005]],
        "eval_episodes": 64,
    },
)

if __name__ == "__main__":
    scenario.main()
