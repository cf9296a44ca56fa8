"""Twenty pistons learn from pixels to roll a ball. Needs the extra `butterfly`."""

from marl import Scenario

scenario = Scenario(env="butterfly/pistonball-v6", steps=50_000)

if __name__ == "__main__":
    scenario.main()
