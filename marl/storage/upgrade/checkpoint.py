"""Upgrades a checkpoint. Its arrays may be None, or still on disk, when only part is read."""

from typing import Any

from marl.storage.upgrade.snapshot import upgrade_loop

Tree = dict[str, Any]


def upgrade_checkpoint(tree: Tree, number: int) -> None:
    if number < 2:
        _from_format_1(tree)
    if number < 3:
        tree["env_changes"] = 0
        tree.pop("baseline", None)
    upgrade_loop(tree["loop"])
    arrays = (tree["loop"]["worlds"] or {}).get("arrays", {})
    if "talks" in arrays:
        arrays["bargaining"] = 0  # Settlers remembered no earlier offers


def _from_format_1(tree: Tree) -> None:
    parts = tree["loop"]["parts"]
    parts["controller"], parts["episode_stats"] = parts.pop("lineup"), parts.pop("tally")
    for key in [key for key in parts if key.startswith("learner.")]:
        group = key.removeprefix("learner.")
        parts[key] = _learner(parts[key], group, parts.pop(f"practice.{group}", None))
    tree["progress"] |= {"stage": 0, "clock": 0.0}
    tree |= {"failures": 0, "setbacks": 0, "baseline": None}


def _learner(old: Tree, group: str, practice: Tree | None) -> Tree:
    """Format 1 listed a learner's modules and optimisers. Now each is an attribute."""

    def module(name: str, prefix: str = "") -> Tree:
        pairs = ((key.partition("."), value) for key, value in old["modules"].items())
        return {prefix + rest: value for (first, _, rest), value in pairs if first == name}

    def listed(*items: Any, kind: str = "$tuple") -> Tree:
        return {kind: {str(index): item for index, item in enumerate(items)}}

    optimisers, unused = old["optimisers"], {"steps": 0, "arrays": {}}
    new = {name: old[name] for name in ("sampler", "rng", "updates")}
    new |= {
        "policies": {group: module("net")},
        "target": module("target"),
        "logged": old["figures"],
    }
    if "actor" in optimisers:
        new |= {name: module(name) for name in ("critics", "target_critics")}
        new |= {"others": module("others", "owned."), "noise": {"level": old["noise"]}}
        new["actor_optimizer"] = listed(unused, optimisers["actor"])
        new["critic_optimizer"] = listed(optimisers["encoder"], optimisers["critic"])
    else:
        last = optimisers.get("q") or optimisers["value"]
        new["optimizer"] = listed(optimisers.get("encoder", unused), last)
    if practice:
        pretraining = {f"{name}_optimizer": saved for name, saved in practice.items()}
        pretraining["predictor"] = module("predictor")
        new["pretraining"] = listed(pretraining, kind="$list")
    return new
