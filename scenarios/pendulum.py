"""DDPG swings Gymnasium's pendulum up and holds it there."""

from marl import Scenario

scenario = Scenario(
    env="Pendulum-v1",
    algo="ddpg",
    steps=20_000,
    settings={
        "gamma": 0.97,
        "num_envs": 10,
        "update_every": 3,
        "optimizer": "soap",
        "lr": [[0, 2e-3], [1, 1e-4]],
        "tau": 0.05,
        "noise": [[0, 0.6], [1, 0.1]],
        "evaluations": 5,
        "eval_episodes": 24,
    },
)

if __name__ == "__main__":
    scenario.main()
