"""DQN learns PettingZoo's connect four by self-play."""

from marl import Scenario

scenario = Scenario(
    env="classic/connect_four-v3",
    algo="dqn",
    seconds=120,
    settings={"opponent": "random", "pool_size": 5},
)

if __name__ == "__main__":
    scenario.main()
