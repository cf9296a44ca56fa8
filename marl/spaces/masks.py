"""Finds action masks, and refuses those that are given in a form which is not read."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from marl._utils.errors import EnvError

MASK = "action_mask"
# Names that can only mean one flag for each action, which is set where the action is legal.
PLAIN_NAMES = (MASK, "action_masks", "avail_actions", "legal_action_mask", "legal_actions_mask")
_NAMES_ACTIONS = re.compile(
    r"(legal|avail|valid|allowed|possible)\w*(action|move)s?(_mask)?$"
    r"|(action|move)(s?_?masks?$|s_?(legal|avail|valid|allowed))",
    re.IGNORECASE,
)
_VAGUE_NAME = re.compile(r"(masks?|legal|valid|avail(able)?|allowed)(_mask)?$", re.IGNORECASE)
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


def refuse_unread_masks(observation: Any, info: Any, env: Any, shape: tuple[int, ...]) -> None:
    """Looks for whatever seems to say which actions are legal, where a mask would have `shape`."""
    bare = getattr(env, "unwrapped", env)
    places = [*_entries(observation, "observation", shape), *_entries(info, "info", shape)]
    places += [f"{name}()" for name in _METHODS if callable(getattr(bare, name, None))]
    for place in places:
        raise EnvError(
            f"{place} looks like a mask, but is not read, so illegal moves would be played. Give "
            f'one flag for each action as observation["{MASK}"] or info["{MASK}"], with all of '
            "them set if every action is legal"
        )


def _entries(value: Any, place: str, shape: tuple[int, ...]) -> Iterator[str]:
    for key, part in value.items() if isinstance(value, Mapping) else ():
        yield from _entries(part, f'{place}["{key}"]', shape)
        if isinstance(part, np.ndarray):  # of a batch, it may hold one number for each world
            several, fits = part.ndim >= len(shape) or part.dtype == object, part.shape == shape
        else:
            several = isinstance(part, list | tuple | set)
            fits = several and (len(part),) == shape
        if (several and _NAMES_ACTIONS.search(str(key))) or (fits and _VAGUE_NAME.match(str(key))):
            yield f'{place}["{key}"]'
