"""Upgrades a saved policy, and the players in a checkpoint."""

from typing import Any

Tree = dict[str, Any]


def upgrade_snapshot(tree: Tree, number: int) -> None:
    tree["seats"] = {}
    for group in tree["groups"].values():
        group.setdefault("layout", [])
        if "blueprint" in group:
            group["spec"] = group.pop("blueprint")


def upgrade_loop(loop: Tree) -> None:
    """A pool becomes a league, in which its one opponent finishes the episodes under way."""
    parts = loop["parts"]
    if not (pool := parts.pop("pool", None)):
        return
    columns = (name.partition(".") for name in parts["replay"]["columns"])
    groups = [group for kind, _, group in columns if kind == "actions"]
    # Each group had its own controller, and then the opponent's if it was being trained.
    controllers, own, opponents = iter(parts["controller"].values()), [], []
    for group in groups:
        own.append(next(controllers))
        opponents += [next(controllers)] if group in pool["rival"] else []
    members = [{"weights": past, "controllers": {}, "record": {}} for past in pool["past"].values()]
    members.append({"weights": pool["rival"], "controllers": _numbered(opponents), "record": {}})
    parts["controller"] = _numbered(own)
    parts["league"] = {
        "members": _numbered(members),
        "counts": [0, len(pool["past"])],
        "drawn": [len(pool["past"])] * loop["layout"][0],
        "due": 0,
    }


def _numbered(items: list[Tree]) -> Tree:
    return {str(index): item for index, item in enumerate(items)}
