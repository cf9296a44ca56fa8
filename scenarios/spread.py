"""Three agents learn to cover three landmarks without colliding."""

from marl import Scenario

scenario = Scenario(
    env="marl/spread-v0",
    env_args={"continuous_actions": True},
    algo="maddpg",
    seconds=60,
    settings={
        "gamma": 0.85,
        "hidden": [96, 96],
        "batch_size": 128,
        "num_envs": 128,
        "update_every": 64,
        "lr": [[0, 3e-3], [1, 5e-5]],
        "tau": 0.05,
        "actor_delay": 2,
    },
)

if __name__ == "__main__":
    scenario.main()
