"""Two rackets with one shared policy learn to keep a rally going."""

from marl import Scenario

scenario = Scenario(
    env="marl/tennis-v0",
    algo="maddpg",
    seconds=90,
    settings={
        "share_weights": True,
        "gamma": 0.98,
        "n_step": 5,
        "hidden": [64, 64],
        "num_envs": 128,
        "update_every": 64,
        "reward_scale": 10,
        "optimizer": "soap",
        "lr": [[0, 2e-3], [1, 1e-4]],
        "tau": 0.03,
        "actor_delay": 2,
        "noise": [[0, 0.6], [1, 0.15]],
        "eval_episodes": 64,
    },
)

if __name__ == "__main__":
    scenario.main()
