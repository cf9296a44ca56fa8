"""Three agents learn to cover three landmarks without colliding."""

from marl import Scenario

scenario = Scenario(
    env="marl/spread-v0",
    env_args={"continuous_actions": True},
    algo="maddpg",
    seconds=60,
    settings={"gamma": 0.76},  # every reward comes within a few steps of its cause
)

if __name__ == "__main__":
    scenario.main()
