"""Two cooks learn to serve onion soup together, as in Overcooked."""

from marl import Scenario

scenario = Scenario(env="marl/kitchen-v0", algo="mappo", seconds=60)

if __name__ == "__main__":
    scenario.main()
