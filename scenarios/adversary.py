"""Two agents try to reach a goal without showing an adversary which landmark it is."""

from marl import Scenario

scenario = Scenario(
    env="marl/adversary-v0",
    algo="maddpg",
    seconds=40,
    settings={
        "gamma": 0.9,
        "hidden": [64, 64],
        "num_envs": 256,
        "update_every": 64,
        "replay_size": 100_000,
        "optimizer": "soap",
        "lr": [[0, 5e-3], [1, 1e-4]],
        "tau": 0.05,
        "actor_delay": 2,
    },
)

if __name__ == "__main__":
    scenario.main()
