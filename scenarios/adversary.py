"""Two agents try to reach a goal without showing an adversary which landmark it is."""

from marl import Scenario

# MAPPO's magnet lets self-play settle. MADDPG's agents get worse against the bot as they train.
scenario = Scenario(
    env="marl/adversary-v0",
    algo="mappo",
    seconds=90,
    settings={"gamma": 0.9, "league": ["scripted"], "pool_share": 0.6, "greedy": True},
)

if __name__ == "__main__":
    scenario.main()
