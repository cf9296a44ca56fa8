"""PPO learns PettingZoo's connect four by self-play."""

from marl import Scenario

scenario = Scenario(
    env="classic/connect_four-v3", algo="ppo", steps=500_000, settings={"opponent": "random"}
)

if __name__ == "__main__":
    scenario.main()
