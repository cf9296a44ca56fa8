"""Turns what any release stored into the present format. No other package reads `format`."""

from collections.abc import Callable
from typing import Any

from marl._utils.errors import MarlError
from marl.storage.upgrade.checkpoint import upgrade_checkpoint, upgrade_snapshot
from marl.storage.upgrade.config import upgrade_config

FORMAT = 3
Tree = dict[str, Any]
# By a key that only one kind of file has. Each changes its tree in place.
UPGRADES: dict[str, Callable[[Tree, int], None]] = {
    "loop": upgrade_checkpoint,
    "groups": upgrade_snapshot,
    "runs": lambda study, _: study.update(which="best"),
    "trials": lambda search, _: search.update(trials=[t["settings"] for t in search["trials"]]),
    "settings": upgrade_config,
}


def upgrade(tree: Tree) -> Tree:
    """The contents of a stored file, as this release would have written them."""
    number = tree.get("format", FORMAT)
    if type(number) is not int or number < 1:
        raise MarlError(f"format={number!r} should be a whole number, 1 or more", key="format")
    if number > FORMAT:
        raise MarlError(
            f"it has format {number}, but this marl-suite reads up to {FORMAT}: upgrade marl-suite"
        )
    if number < FORMAT and (kind := next((key for key in UPGRADES if key in tree), None)):
        UPGRADES[kind](tree, number)
    return tree | {"format": FORMAT}
