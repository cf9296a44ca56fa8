"""The board game's hard level: counted cards, a wider network, and two to four players."""

from marl import Scenario

scenario = Scenario(
    env="marl/settlers-v0",
    env_args={"extra_features": True, "player_counts": [2, 3, 4, 4, 4, 4, 4, 4]},
    algo="afterstate",
    steps=115_000_000,
    settings={
        "gamma": 0.999,
        "win_chance": True,
        "n_step": 1,
        "hidden": [256, 64],
        "batch_size": 1024,
        "num_envs": 1024,
        "update_every": 1024,
        "replay_size": 50_000,
        "warmup_steps": 50_000,
        "optimizer": "soap",
        "lr": [[0, 1e-3], [0.4, 3e-4], [1, 5e-6]],
        "tau": 0.5,
        "epsilon": [[0, 0.03], [0.3, 0.002]],
        "evaluations": 6,
        "eval_episodes": 100,
    },
)

if __name__ == "__main__":
    scenario.main()
