"""Alice and Bob look for a code that Eve, who lacks their key, cannot read."""

from marl import Scenario

# A policy that keeps some entropy partly learns to use the key. MADDPG talks without it.
scenario = Scenario(env="marl/crypto-v0", algo="masac", seconds=40)

if __name__ == "__main__":
    scenario.main()
