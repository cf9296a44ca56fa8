"""DQN balances Gymnasium's pole on its cart."""

from marl import Scenario

scenario = Scenario(
    env="CartPole-v1",
    algo="dqn",
    steps=60_000,
    settings={
        "num_envs": 8,
        "update_every": 8,
        "optimizer": "soap",
        "eval_episodes": 16,
    },
)

if __name__ == "__main__":
    scenario.main()
