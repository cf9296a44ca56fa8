"""TD3 swings Gymnasium's pendulum up and holds it there."""

from marl import Scenario

scenario = Scenario(
    env="Pendulum-v1",
    algo="td3",
    steps=20_000,
    settings={
        "gamma": 0.98,
        "num_envs": 4,
        "update_every": 2,
        "optimizer": "soap",
        "lr": [[0, 3e-3], [1, 1e-4]],
        "eval_episodes": 16,
    },
)

if __name__ == "__main__":
    scenario.main()
