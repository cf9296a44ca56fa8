"""Sorts the settings that were given by group, and finds those that can have no effect."""

from collections.abc import Mapping
from typing import Any

from marl import algorithms
from marl._utils.errors import MarlError, unknown
from marl.settings.facts import Facts
from marl.settings.learners import LearnerSettings
from marl.settings.run import RunSettings

Kinds = Mapping[str, type[LearnerSettings]]  # by group that is trained
RACING = "a subclass of Noise, as in scenarios/racing.py"
INSTEAD = {
    # Other libraries' names.
    "learning_rate": "lr",
    "buffer_size": "replay_size",
    "discount": "gamma",
    "ent_coef": "entropy",
    "learning_starts": "warmup_steps",
    "max_grad_norm": "grad_clip",
    "n_envs": "num_envs",
    "n_steps": "n_step or rollout_length",
    # Those of earlier releases.
    "target_update": "target_every=200 for a hard target, or tau=1 for none",
    "priority_alpha": "prioritized=EXPONENT",
    "noise_kind": "ou_theta=0.15 for Ornstein-Uhlenbeck noise",
    "mask_absent": "without it: a critic never sees an absent agent",
    "practice_lr": "without it: pretraining uses 0.001",
    **dict.fromkeys(["ou_mu", "ou_sigma", "ou_second_chance", "ou_second_mu"], RACING),
    "ou_second_sigma": RACING,
    **dict.fromkeys(
        ["temperature", "target_noise_clip", "priority_beta", "priority_base"],
        "the attribute of that name, in a subclass of the algorithm",
    ),
}


def split_key(key: object) -> tuple[str, str]:
    """The group, or "" for all of them, and the setting's name."""
    group, _, name = str(key).rpartition(".")
    return group, "rnn" if name == "recurrent" else name


def given_for(group: str, *layers: Mapping[str, Any]) -> dict[str, Any]:
    """What reaches `group`. A later layer wins, and within one, `GROUP.name` wins."""
    return {
        split_key(key)[1]: value
        for layer in layers
        for owner in dict.fromkeys(("", group))
        for key, value in layer.items()
        if split_key(key)[0] == owner
    }


def reached(key: str, kinds: Kinds) -> list[str]:
    """The groups whose learner has this setting."""
    group, name = split_key(key)
    return [g for g, kind in kinds.items() if group in ("", g) and name in kind.model_fields]


def check_name(key: str, kinds: Kinds, algos: Mapping[str, str], must_apply: bool) -> None:
    """Refuses a setting of an unknown group and, if it `must_apply`, one that reaches none."""
    group, name = split_key(key)
    if group and group not in algos:
        raise unknown("group", group, algos)
    if name in RunSettings.model_fields and group:
        raise MarlError(f"{name!r} holds for the whole run, so it takes no group", key=name)
    if name in RunSettings.model_fields or reached(key, kinds):
        return
    if name in INSTEAD:
        raise MarlError(f"unknown setting {name!r}; try {INSTEAD[name]}", key=name)
    if not must_apply:
        return
    stock = {algo: kind.Settings for algo, kind in algorithms.classes().items()}
    known = {name for kind in (*stock.values(), *kinds.values()) for name in kind.model_fields}
    if name not in known:
        raise unknown("setting", name, [*RunSettings.model_fields, *sorted(known)])
    where = algos[group] if group else " or ".join(dict.fromkeys(algos[g] for g in kinds))
    users = ", ".join(algo for algo, kind in stock.items() if name in kind.model_fields)
    hint = f"; the algorithms that have it are {users}" if users else ""
    raise MarlError(f"the setting {name!r} does not apply to {where}{hint}", key=name)


def without_effect(s: Mapping[str, Any], facts: Facts) -> dict[str, str]:
    """Those of the run's and a learner's settings `s` that change nothing, with what each needs."""
    remembers = s.get("rnn") or s.get("legacy_lstm") or ":" in s.get("network", "")
    needs: list[tuple[Any, ...]] = [
        (facts.discrete_actions, "discrete actions", "epsilon", "gumbel", "greedy"),
        (facts.continuous_actions, "continuous actions", "noise", "ou_theta", "target_noise"),
        (remembers, "rnn=gru", "window", "burn_in"),
        (facts.agents > 1, "several agents", "critic"),
        (s["pool_size"] or s["league"], "pool_size or league", "pool_share"),
        (facts.device != "cpu", "a GPU", "replay_on_device"),
        (not facts.batched, "an environment that is not batched", "workers"),
        (not s["max_episode_steps"], "max_episode_steps to be unset", "eval_max_episode_steps"),
    ]
    return {name: need for met, need, *names in needs if not met for name in names}
