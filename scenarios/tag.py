"""Three slow predators learn to corner one fast prey. Each side also practises against the bot."""

from marl import Scenario

scenario = Scenario(
    env="marl/tag-v0",
    algo="maddpg",
    seconds=120,
    # Touches become rare as the prey learns. So their reward is kept large, and a prey that moves
    # at random lets the predators go on learning.
    settings={"gamma": 0.9, "reward_scale": 1, "league": ["scripted", "random"], "pool_share": 0.5},
)

if __name__ == "__main__":
    scenario.main()
