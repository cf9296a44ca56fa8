"""Three agents learn to cover three landmarks without colliding."""

from marl import Scenario

scenario = Scenario(
    env="marl/spread-v0",
    env_args={"continuous_actions": True},
    algo="maddpg",
    seconds=60,
    settings={
        "gamma": 0.85,
        "hidden": [128, 128],
        "batch_size": 128,
        "num_envs": 256,
        "update_every": 64,
        "lr": [[0, 8e-3], [1, 1e-4]],
        "tau": 0.05,
        "actor_delay": 2,
        "optimizer": "soap",
        "noise": [[0, 0.6], [1, 0.3]],
        "replay_size": 100_000,
    },
)

if __name__ == "__main__":
    scenario.main()
