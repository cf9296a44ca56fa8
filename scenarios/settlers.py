"""Four players learn the board game by self-play, scoring where each move leads."""

from marl import Scenario

scenario = Scenario(
    env="marl/settlers-v0",
    env_args={"afterstates": True},
    algo="afterstate",
    seconds=600,
    settings={
        "gamma": 0.998,
        "win_chance": True,
        "n_step": 1,
        "hidden": [96, 32],
        "batch_size": 512,
        "num_envs": 1024,
        "update_every": 512,
        "replay_size": 300_000,
        "warmup_steps": 50_000,
        "optimizer": "soap",
        "lr": [[0, 1e-3], [0.7, 1.5e-4], [1, 1e-5]],
        "tau": 0.5,
        "epsilon": [[0, 0.03], [0.5, 0.002]],
        "opponent": "scripted",
        "evaluations": 6,
        "eval_episodes": 1000,
    },
)

if __name__ == "__main__":
    scenario.main()
