"""Upgrades a run's settings, or some of them. Their keys are `name` or `GROUP.name`."""

from collections.abc import Callable
from typing import Any

Values = dict[str, Any]
ACTORS = {"ddpg", "td3", "maddpg", "matd3"}
# What format 1 did not have: the value that keeps its runs as they were, and who needs it.
ADDED_IN_2 = {
    "network": ("cnn", {"dqn", *ACTORS}),
    "gumbel": (True, ACTORS),
    "mask_absent": (False, {"maddpg", "matd3"}),
}
ADDED_IN_3 = {"action_scale": None, "image_size": None}
# These only tuned exploration or optimisation, so a run goes on without them.
DROPPED_IN_3 = {"priority_beta", "priority_base", "practice_lr", "temperature", "target_noise_clip"}
DROPPED_IN_3 |= {"ou_mu", "ou_sigma", "ou_second_chance", "ou_second_mu", "ou_second_sigma"}


def upgrade_settings(settings: Values, algos: set[str], number: int) -> Values:
    if number < 2:
        settings = {k: value for k, (value, who) in ADDED_IN_2.items() if algos & who} | settings
    if number < 3:
        settings = {k: v for k, v in settings.items() if k.rpartition(".")[2] not in DROPPED_IN_3}
        settings = ADDED_IN_3 | settings
        for names, merge in MERGED_IN_3.items():
            settings = _merged(settings, names, merge)
    return settings


def _merged(settings: Values, names: tuple[str, ...], merge: Callable[..., Values]) -> Values:
    """Replaces `names` by what `merge` makes of them, for the run and for each group."""
    old = {key: value for key, value in settings.items() if key.rpartition(".")[2] in names}
    new = {key: value for key, value in settings.items() if key not in old}
    for prefix in dict.fromkeys("".join(key.rpartition(".")[:2]) for key in old):
        own = {n: old[key] for n in names for key in (n, prefix + n) if key in old}
        new |= {prefix + name: value for name, value in merge(**own).items()}
    return new


def _targets(target_update: str = "soft", target_every: int = 200, **tau: float) -> Values:
    every = {"target_every": target_every if target_update == "hard" else 1}
    return every | (tau if target_update == "soft" else {"tau": 1.0})


def _priorities(prioritized: bool = False, priority_alpha: float = 0.6) -> Values:
    # With an exponent of 0 the checkpoint still holds priorities, which must be loaded.
    return {"prioritized": max(priority_alpha, 1e-9) if prioritized else 0.0}


def _noise(noise_kind: str = "gaussian", ou_theta: Any = 0.15) -> Values:
    theta = min(ou_theta) if isinstance(ou_theta, list) else ou_theta
    return {"ou_theta": min(max(theta, 1e-3), 1.0) if noise_kind == "ou" else 1.0}


MERGED_IN_3: dict[tuple[str, ...], Callable[..., Values]] = {
    ("target_update", "target_every", "tau"): _targets,
    ("prioritized", "priority_alpha"): _priorities,
    ("noise_kind", "ou_theta"): _noise,
    ("recurrent",): lambda recurrent: {"legacy_lstm": recurrent},
    ("mask_absent",): lambda mask_absent: {"legacy_unmasked": not mask_absent},
}
