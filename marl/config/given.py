"""Sorts the settings that were given by group, and says which of them can have no effect."""

from collections.abc import Mapping, Sequence
from typing import Any

from marl import algorithms
from marl._utils.errors import MarlError, caution, unknown
from marl.settings.learners import LearnerSettings
from marl.settings.run import RunSettings
from marl.spaces.actions import ActionCodec
from marl_envs.batch import Group

Kinds = Mapping[str, type[LearnerSettings]]  # by group that is trained
SYNONYMS = {  # other libraries' names
    "learning_rate": "lr",
    "buffer_size": "replay_size",
    "discount": "gamma",
    "ent_coef": "entropy",
    "learning_starts": "warmup_steps",
    "max_grad_norm": "grad_clip",
    "n_envs": "num_envs",
    "n_steps": "n_step or rollout_length",
}


def split_key(key: object) -> tuple[str, str]:
    """The group, or "" for all of them, and the setting's name."""
    group, _, name = str(key).rpartition(".")
    return group, name


def given_for(group: str, *layers: Mapping[str, Any]) -> dict[str, Any]:
    """What reaches `group`. A later layer wins, and within one, `GROUP.name` wins."""
    return {
        split_key(key)[1]: value
        for layer in layers
        for owner in dict.fromkeys(("", group))
        for key, value in layer.items()
        if split_key(key)[0] == owner
    }


def check_names(
    settings: Mapping[str, Any], kinds: Kinds, algos: Mapping[str, str], must_apply: bool
) -> None:
    """Refuses a name that no algorithm has and, if it `must_apply`, one that reaches no group."""
    stock = (kind.Settings for name in algorithms.ALGORITHMS if (kind := algorithms.find(name)))
    known = {name for kind in (*stock, *kinds.values()) for name in kind.model_fields}
    for group, name in map(split_key, settings):
        if group and group not in algos:
            raise unknown("group", group, algos)
        if name in RunSettings.model_fields:
            if group:
                raise MarlError(f"{name!r} holds for the whole run, so it takes no group", key=name)
        elif must_apply and name not in known:
            if name in SYNONYMS:
                raise MarlError(f"unknown setting {name!r}; try {SYNONYMS[name]}", key=name)
            raise unknown("setting", name, [*RunSettings.model_fields, *sorted(known)])
        elif must_apply and not _reached(group, name, kinds):
            where = algos[group] if group else " or ".join(dict.fromkeys(algos[g] for g in kinds))
            raise MarlError(f"the setting {name!r} does not apply to {where}", key=name)


def warn_without_effect(
    settings: Mapping[str, Any],
    run: RunSettings,
    groups: Sequence[Group],
    learners: Mapping[str, LearnerSettings],
) -> None:
    """Warns of each of `settings` that changes nothing in this run."""
    idle = {"": run.without_effect(dict(run))}
    for group in (group for group in groups if group.name in learners):
        own = learners[group.name]
        codec = ActionCodec(group.action_space)
        facts = {"discrete actions": codec.choices, "continuous actions": codec.continuous}
        custom = {"network": ":" in getattr(own, "network", "")}  # which may have a state
        idle[group.name] = own.without_effect(dict(run) | dict(own) | facts | custom)
    kinds = {name: type(own) for name, own in learners.items()}
    for key in settings:
        owner, name = split_key(key)
        needs = [idle[reached].get(name) for reached in _reached(owner, name, kinds) or [""]]
        if all(needs):
            caution(f"the setting {key!r} has no effect here: it needs {needs[0]}")


def _reached(group: str, name: str, kinds: Kinds) -> list[str]:
    return [g for g, kind in kinds.items() if group in ("", g) and name in kind.model_fields]
