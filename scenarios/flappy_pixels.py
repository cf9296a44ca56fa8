"""A bird learns from four stacked frames, after practising to predict the next."""

from marl import Scenario

scenario = Scenario(
    env="marl/flappy-v0",
    env_args={"pixels": True},
    algo="dqn",
    seconds=1200,
    settings={
        "frame_stack": 4,
        "practice_steps": 10_000,
        "video_every": 5,
        "gamma": 0.97,
        "hidden": [128],
        "batch_size": 32,
        "num_envs": 32,
        "update_every": 16,
        "replay_size": 200_000,
        "lr": [[0, 5e-4], [1, 5e-5]],
        "epsilon": [[0, 0.2], [0.3, 0.005]],
        "eval_episodes": 16,
    },
)

if __name__ == "__main__":
    scenario.main()
