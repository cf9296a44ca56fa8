"""Alice and Bob look for a code that Eve, who lacks their key, cannot read."""

from marl import Scenario

scenario = Scenario(
    env="marl/crypto-v0",
    algo="maddpg",
    seconds=40,
    settings={
        "gamma": 0.5,
        "hidden": [64, 64],
        "num_envs": 256,
        "update_every": 64,
        "replay_size": 100_000,
        "output_penalty": 0.02,
        "lr": [[0, 2e-3], [1, 1e-4]],
        "tau": 0.05,
        "actor_delay": 2,
    },
)

if __name__ == "__main__":
    scenario.main()
