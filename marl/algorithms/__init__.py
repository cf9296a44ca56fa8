"""The built-in algorithms by name. A module, and torch, load only when its algorithm is used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from marl.learners import Learner

ALGORITHMS = {
    "maddpg": "ddpg:MADDPG",
    "matd3": "ddpg:MATD3",
    "ddpg": "ddpg:DDPG",
    "td3": "ddpg:TD3",
    "mappo": "ppo:MAPPO",
    "ppo": "ppo:PPO",
    "happo": "happo:HAPPO",
    "masac": "sac:MASAC",
    "sac": "sac:SAC",
    "qmix": "qmix:QMIX",
    "vdn": "qmix:VDN",
    "dqn": "dqn:DQN",
    "pqn": "pqn:PQN",
    "afterstate": "afterstate:Afterstate",
}
ALIASES = {"iddpg": "ddpg", "ippo": "ppo", "isac": "sac", "iql": "dqn"}  # "independent"


def built_in(name: str) -> str | None:
    """The usual name of a built-in algorithm, from any of its spellings."""
    name = ALIASES.get(name.lower(), name.lower())
    return name if name in ALGORITHMS else None


def find(name: str) -> "type[Learner] | None":
    """The class of a built-in algorithm or a user's, or None if `name` is not a learner's."""
    from marl._utils import user_code
    from marl.learners import Learner

    if known := built_in(name):
        module, attribute = ALGORITHMS[known].split(":")
        found = getattr(import_module(f"{__name__}.{module}"), attribute)
    else:
        found = user_code.resolve(name) if user_code.is_code(name) else None
    return found if isinstance(found, type) and issubclass(found, Learner) else None


def classes() -> "dict[str, type[Learner]]":
    return {name: kind for name in ALGORITHMS if (kind := find(name))}


def is_learner(name: str) -> bool:
    """Whether `name` stands for an algorithm, and not for a fixed player."""
    return find(name) is not None


def __getattr__(name: str) -> Any:
    """The classes, as in `from marl.algorithms import DQN`."""
    if not ALGORITHMS.get(name.lower(), "").endswith(f":{name}"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return find(name)
