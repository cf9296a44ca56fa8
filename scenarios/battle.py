"""Two stalkers and three zealots learn to beat an equal, scripted army."""

from marl import Scenario

scenario = Scenario(env="marl/battle-v0", algo="mappo", seconds=120)

if __name__ == "__main__":
    scenario.main()
