"""Three slow predators learn to corner one fast prey. Each side also practises against the bot."""

from marl import Scenario

scenario = Scenario(
    env="marl/tag-v0",
    algo="maddpg",
    seconds=120,
    # Touches become rare as the prey learns, so their reward is kept large.
    settings={"gamma": 0.9, "reward_scale": 1, "league": ["scripted"], "pool_share": 0.8},
)

if __name__ == "__main__":
    scenario.main()
