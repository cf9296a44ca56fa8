"""Upgrades a study's `study.json` and a search's `tuning.json`."""

from typing import Any


def upgrade_study(tree: dict[str, Any], number: int) -> None:
    tree["which"] = "best"


def upgrade_search(tree: dict[str, Any], number: int) -> None:
    tree["earlier"] = tree.pop("trials")
