"""The ids that PettingZoo and Gymnasium have registered, and advice where one is out of date."""

import importlib
import importlib.util
import re

import gymnasium
from pettingzoo.env_registry.registration import aec_registry, parallel_registry

from marl._utils.errors import MarlError, missing_extra, unknown

EXTRAS = {"mpe2": "mpe", "supersuit": "supersuit"}


def known_ids() -> list[str]:
    if importlib.util.find_spec("mpe2"):
        importlib.import_module("mpe2")
    return [*aec_registry, *gymnasium.registry]


def registered(name: str) -> str:
    """The full id for one that may have `_v3` or no version."""
    wanted = re.sub(r"_v(?=\d+$)", "-v", name)
    if wanted in aec_registry or wanted in parallel_registry or wanted in gymnasium.registry:
        return wanted
    if name.startswith(("mpe", "pettingzoo.mpe")) and not importlib.util.find_spec("mpe2"):
        raise missing_extra(name, "mpe")
    ids = known_ids()
    versions = [known for known in ids if wanted in (known, known.rpartition("-v")[0])]
    if versions:
        return max(versions, key=lambda known: (len(known), known))
    raise outdated(name)


def outdated(name: str) -> MarlError:
    """Points an old version or an import path at today's id."""
    ids = known_ids()

    def stem(text: str) -> str:
        return re.sub(r"[-_]v\d+$", "", re.split(r"[./]", text)[-1])

    if today := [known for known in ids if stem(known) == stem(name)]:
        return MarlError(f"there is no environment {name!r}; today's id is {today[-1]}")
    if name.startswith("pettingzoo.mpe"):
        return missing_extra(f"{name} is now in mpe2, as mpe/{stem(name)}, which", "mpe")
    return unknown("environment", name, ids)
