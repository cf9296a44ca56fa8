"""Upgrades a run's settings, whose keys are `name` or `GROUP.name`."""

from typing import Any

# What format 1 did not have, with the values that keep its runs as they were.
ADDED_IN_2 = {"network": "cnn", "gumbel": True, "mask_absent": False}
WHO_HAS = {
    "network": {"dqn", "ddpg", "td3", "maddpg", "matd3"},
    "gumbel": {"ddpg", "td3", "maddpg", "matd3"},
    "mask_absent": {"maddpg", "matd3"},
}


def upgrade_settings(settings: dict[str, Any], algos: set[str], number: int) -> dict[str, Any]:
    if number < 2:
        settings = {k: v for k, v in ADDED_IN_2.items() if algos & WHO_HAS[k]} | settings
    return settings
