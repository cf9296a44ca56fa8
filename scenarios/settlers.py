"""Four players learn the board game by self-play, scoring where each move leads."""

from marl import Scenario

scenario = Scenario(
    env="marl/settlers-v0",
    env_args={"afterstates": True},
    algo="afterstate",
    seconds=600,
    settings={
        "gamma": 0.997,
        "n_step": 8,
        "hidden": [128, 64],
        "batch_size": 256,
        "num_envs": 512,
        "update_every": 256,
        "replay_size": 400_000,
        "warmup_steps": 100_000,
        "optimizer": "soap",
        "lr": [[0, 1e-3], [1, 3e-5]],
        "tau": 0.05,
        "epsilon": [[0, 0.1], [0.5, 0.01]],
        "opponent": "scripted",
        "eval_episodes": 400,
    },
)

if __name__ == "__main__":
    scenario.main()
