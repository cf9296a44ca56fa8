"""Three slow predators learn to corner one fast prey. Each side also practises against the bot."""

from marl import Scenario

scenario = Scenario(
    env="marl/tag-v0",
    algo="maddpg",
    seconds=120,
    settings={"gamma": 0.9, "league": ["scripted"], "pool_share": 0.4},
)

if __name__ == "__main__":
    scenario.main()
