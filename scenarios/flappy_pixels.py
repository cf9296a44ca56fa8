"""A bird learns from four stacked frames, after pretraining to predict the next."""

from marl import Scenario

scenario = Scenario(
    env="marl/flappy-v0",
    env_args={"pixels": True},
    algo="dqn",
    seconds=120,
    settings={
        "frame_stack": 4,
        "practice_steps": 10_000,
        "evaluations": 6,
        "video_every": 3,
        "gamma": 0.97,
        "hidden": [64],
        "double": False,
        "n_step": 5,
        "optimizer": "soap",
        "tau": 0.05,
        "batch_size": 48,
        "num_envs": 64,
        "update_every": 32,
        "replay_size": 100_000,
        "lr": [[0, 1e-3], [1, 5e-5]],
        "epsilon": [[0, 0.1], [0.3, 0.005]],
        "eval_episodes": 16,
    },
)

if __name__ == "__main__":
    scenario.main()
