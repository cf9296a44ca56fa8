"""The factory that a name stands for: an id of PettingZoo's or Gymnasium's, or a user's code."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import gymnasium
import pettingzoo
from pettingzoo.env_registry.registration import aec_registry, parallel_registry

from marl._utils import bundle, user_code
from marl._utils.errors import MarlError, missing_extra, unknown

Factory = Callable[..., Any]
LIMIT = "max_episode_steps"


def known_ids() -> list[str]:
    if find_spec("mpe2"):
        import_module("mpe2")  # which registers its ids
    return [*aec_registry, *gymnasium.registry]


def full_name(name: str) -> str:
    """An id may have `_v3` or no version. A file's path becomes absolute."""
    wanted = re.sub(r"_v(?=\d+$)", "-v", name)
    if wanted in aec_registry or wanted in parallel_registry or wanted in gymnasium.registry:
        return wanted
    if name.startswith(("mpe/", "mpe2.", "pettingzoo.mpe")) and not find_spec("mpe2"):
        raise missing_extra(name, "mpe")
    if ":" in name and not name.startswith("pettingzoo.mpe"):  # which has moved to mpe2
        return user_code.absolute(name)
    ids = known_ids()
    if versions := [known for known in ids if wanted in (known, known.rpartition("-v")[0])]:
        return max(versions, key=lambda known: (len(known), known))
    if today := [known for known in ids if _stem(known) == _stem(name)]:
        raise MarlError(f"there is no environment {name!r}; today's id is {today[-1]}")
    raise unknown("target", name, [*bundle.scenarios(), *ids])


def find_factory(name: str) -> Factory:
    if code := user_code.split(name):
        factory: Factory = user_code.load_object(*code)
        return factory
    if name.startswith("mpe/"):
        import_module("mpe2")
    for kind, registry in (("parallel", parallel_registry), ("aec", aec_registry)):
        if name in registry:
            return partial(pettingzoo.make, kind, name)
    return partial(_make_gymnasium, name)


def _make_gymnasium(name: str, /, **args: Any) -> Any:
    """`gymnasium.make` would keep the limit to itself, and the environment's own would stand."""
    module, _, env_id = name.rpartition(":")
    if module:
        import_module(module)
    found = gymnasium.registry.get(env_id)
    if found and LIMIT in args and LIMIT in found.kwargs:
        found = replace(found, kwargs={**found.kwargs, LIMIT: args[LIMIT]})
    return gymnasium.make(found or name, disable_env_checker=True, **args)  # we check it


def _stem(name: str) -> str:
    """What an id has in common with its old versions and import paths."""
    return re.sub(r".*[./]|[-_]v\d+$", "", name.partition(":")[0])
