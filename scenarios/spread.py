"""Three agents learn to cover three landmarks without colliding."""

from marl import Scenario

scenario = Scenario(
    env="marl/spread-v0",
    env_args={"continuous_actions": True},
    algo="maddpg",
    seconds=60,
    settings={
        "gamma": 0.7,
        "n_step": 5,
        "hidden": [96, 96, 96],
        "batch_size": 128,
        "num_envs": 256,
        "update_every": 64,
        "lr": [[0, 1e-2], [0.6, 2e-3], [1, 2e-5]],
        "tau": 0.1,
        "actor_delay": 3,
        "optimizer": "soap",
        "noise": [[0, 0.7], [1, 0.12]],
        "replay_size": 100_000,
    },
)

if __name__ == "__main__":
    scenario.main()
