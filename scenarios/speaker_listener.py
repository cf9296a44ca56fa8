"""A speaker who knows the goal learns to guide a listener who can move."""

from marl import Scenario

scenario = Scenario(
    env="marl/speaker_listener-v0",
    env_args={"continuous_actions": True},
    algo="maddpg",
    seconds=60,
    settings={
        "gamma": 0.75,
        "hidden": [64, 64, 64],
        "num_envs": 256,
        "update_every": 64,
        "replay_size": 100_000,
        "optimizer": "soap",
        "lr": [[0, 5e-3], [1, 1e-4]],
        "tau": 0.05,
        "actor_delay": 2,
        "output_penalty": 1e-4,
        "noise": [[0, 0.7], [1, 0.15]],
    },
)

if __name__ == "__main__":
    scenario.main()
