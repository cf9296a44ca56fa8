"""Two cooks learn to serve onion soup together, as in Overcooked."""

from marl import Scenario

scenario = Scenario(
    env="marl/kitchen-v0",
    algo="ppo",  # each cook sees the whole kitchen, so a centralised critic adds nothing
    seconds=60,
    # The first soup takes many steps in the right order, so explore and shape for long.
    settings={
        "entropy": [[0, 0.1], [1, 0.01]],
        "shaping": [[0.5, 1], [0.9, 0]],
        "gae_lambda": 0.95,
        "team_reward": True,
    },
)

if __name__ == "__main__":
    scenario.main()
