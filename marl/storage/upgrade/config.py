"""Upgrades a run's `config.json`."""

from typing import Any

from marl.storage.upgrade.settings import upgrade_settings


def upgrade_config(tree: dict[str, Any], number: int) -> None:
    algo = tree.get("algo")
    algos = set(algo.values()) if isinstance(algo, dict) else {algo}
    tree["settings"] = upgrade_settings(tree["settings"], algos, number)
