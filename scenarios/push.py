"""One agent moves to its goal, and another learns to shove it off."""

from marl import Scenario

scenario = Scenario(env="marl/push-v0", algo="maddpg", seconds=40)

if __name__ == "__main__":
    scenario.main()
