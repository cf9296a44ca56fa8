"""Finds action masks, and recognises those that are given in a form which is not read."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

MASK = "action_mask"
# Names that can only mean one flag for each action, which is set where the action is legal.
PLAIN_NAMES = (MASK, "action_masks", "avail_actions", "legal_action_mask", "legal_actions_mask")
_ABOUT_LEGALITY = re.compile("mask|legal|avail|valid|allowed|possible", re.IGNORECASE)
_ABOUT_ACTIONS = re.compile("action|move", re.IGNORECASE)
_BARE_NAMES = ("mask", "masks", "legal", "valid", "avail", "available", "allowed")
_METHODS = ("action_masks", "action_mask", "get_action_mask", "get_avail_actions")


def find_mask(observation: Any, info: Any) -> Any:
    """The action mask in the observation, else in the info, else None."""
    for place in (observation, info):
        if not hasattr(place, "get") or not place:
            continue
        for name in PLAIN_NAMES:
            if (mask := place.get(name)) is not None:
                return mask
        if place is observation and "obs" in place and "mask" in place:  # Tianshou's layout
            return place["mask"]
    return None


def unread_masks(observation: Any, info: Any, env: Any, actions: int) -> Iterator[str]:
    """The places that seem to say which of so many `actions` are legal."""
    yield from _entries(observation, "observation", actions)
    yield from _entries(info, "info", actions)
    yield from (f"{name}()" for name in _METHODS if callable(getattr(env, name, None)))


def _entries(value: Any, place: str, actions: int) -> Iterator[str]:
    for key, part in value.items() if isinstance(value, Mapping) else ():
        name = str(key)
        yield from _entries(part, f'{place}["{name}"]', actions)
        # A VectorEnv marks the worlds that gave an entry under its name with an underscore.
        if name.startswith("_") or not isinstance(part, list | tuple | set | np.ndarray):
            continue
        length = part.shape[-1] if isinstance(part, np.ndarray) and part.ndim else None
        fits = actions == (len(part) if isinstance(part, list | tuple) else length)
        named = _ABOUT_LEGALITY.search(name) and _ABOUT_ACTIONS.search(name)
        if named or (fits and name.lower().removesuffix("_mask") in _BARE_NAMES):
            yield f'{place}["{name}"]'
