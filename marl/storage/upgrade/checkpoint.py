"""Upgrades checkpoints and saved policies. Arrays may be None, or still on disk."""

from typing import Any

import numpy as np

Tree = dict[str, Any]


def upgrade_snapshot(tree: Tree, number: int) -> None:
    tree["seats"] = {}
    for group in tree["groups"].values():
        group.setdefault("layout", [])
        if "blueprint" in group:
            group["spec"] = group.pop("blueprint")
    _modules(tree)


def upgrade_checkpoint(tree: Tree, number: int) -> None:
    if number < 2:
        _from_format_1(tree)
    tree["env_changes"] = 0
    tree.pop("baseline", None)
    _pool_to_league(tree["loop"])
    _modules(tree["loop"]["parts"])
    arrays = (tree["loop"]["worlds"] or {}).get("arrays", {})
    if "talks" in arrays:
        arrays["bargaining"] = 0  # Settlers remembered no earlier offers


def _modules(tree: Tree) -> None:
    """A critic's context has a new name, and a normaliser keeps its extreme values apart."""
    for key, value in list(tree.items()):
        if isinstance(value, dict):
            _modules(value)
        elif "around" in key.split("."):
            tree[key.replace("around.", "context.")] = tree.pop(key)
        elif key.endswith("moments") and np.ndim(value) == 2:
            count, mean, squares = np.asarray(value)
            extremes = np.tile(np.array([-np.inf, 0, -np.inf])[:, None], (2, 1, len(mean)))
            reach = 2 * np.sqrt(squares.clip(0) / count.clip(1))  # stands in for their range
            extremes[:, 2] = np.where(count > 0, [reach - mean, reach + mean], -np.inf)
            tree[key.removesuffix("moments") + "extremes"] = extremes


def _from_format_1(tree: Tree) -> None:
    parts = tree["loop"]["parts"]
    parts["controller"], parts["episode_stats"] = parts.pop("lineup"), parts.pop("tally")
    for key in [key for key in parts if key.startswith("learner.")]:
        group = key.removeprefix("learner.")
        parts[key] = _learner(parts[key], group, parts.pop(f"practice.{group}", None))
    tree["progress"] |= {"stage": 0, "clock": 0.0}
    tree |= {"failures": 0, "setbacks": 0}


def _learner(old: Tree, group: str, practice: Tree | None) -> Tree:
    """Format 1 listed a learner's modules and optimisers. Now each is an attribute."""

    def module(name: str, prefix: str = "") -> Tree:
        pairs = ((key.partition("."), value) for key, value in old["modules"].items())
        return {prefix + rest: value for (first, _, rest), value in pairs if first == name}

    optimisers, unused = old["optimisers"], {"steps": 0, "arrays": {}}
    new = {name: old[name] for name in ("sampler", "rng", "updates")}
    new |= {"policies": {group: module("net")}, "target": module("target")}
    new["logged"] = old["figures"]
    if "actor" in optimisers:
        new |= {name: module(name) for name in ("critics", "target_critics")}
        new |= {"others": module("others", "owned."), "noise": {"level": old["noise"]}}
        new["actor_optimizer"] = {"$tuple": _numbered(unused, optimisers["actor"])}
        new["critic_optimizer"] = {"$tuple": _numbered(optimisers["encoder"], optimisers["critic"])}
    else:
        last = optimisers.get("q") or optimisers["value"]
        new["optimizer"] = {"$tuple": _numbered(optimisers.get("encoder", unused), last)}
    if practice:
        pretraining = {f"{name}_optimizer": saved for name, saved in practice.items()}
        pretraining["predictor"] = module("predictor")
        new["pretraining"] = {"$list": _numbered(pretraining)}
    return new


def _pool_to_league(loop: Tree) -> None:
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
    members.append({"weights": pool["rival"], "controllers": _numbered(*opponents), "record": {}})
    parts["controller"] = _numbered(*own)
    parts["league"] = {
        "members": _numbered(*members),
        "counts": [0, len(pool["past"])],
        "drawn": [len(pool["past"])] * loop["layout"][0],
        "due": 0,
    }


def _numbered(*items: Tree) -> Tree:
    return {str(index): item for index, item in enumerate(items)}
