"""Upgrades a saved policy."""

from typing import Any


def upgrade_snapshot(tree: dict[str, Any], number: int) -> None:
    for group in tree["groups"].values():
        group.setdefault("layout", [])
