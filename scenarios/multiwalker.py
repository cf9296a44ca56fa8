"""Three walkers learn to carry a package. Needs the extra `sisl`."""

from marl import Scenario

scenario = Scenario(
    env="sisl/multiwalker-v10",
    algo="matd3",
    seconds=600,
    settings={"competitive": False, "reward_scale": 0.1, "loss": "huber"},
)

if __name__ == "__main__":
    scenario.main()
