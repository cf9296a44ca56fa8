"""Saves an object's attributes as a tree of arrays and JSON, without their being listed."""

import inspect
from collections import deque
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from marl._utils.errors import caution
from marl.networks.legacy import IMAGE_STATISTICS

SCALARS = (bool, int, float, str, type(None))
UNSAVED = {"$unsaved": True}
REBUILT = ("marl", "marl_envs", "gymnasium")  # packages whose other objects hold no state of a run


def save_attributes(owner: object, skipped: Collection[str]) -> dict[str, Any]:
    seen = {id(owner)}

    def saved(value: Any, name: str) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, (*SCALARS, np.ndarray)):
            return value
        if isinstance(value, Tensor):
            return {"$tensor": value}
        if isinstance(value, np.random.Generator):
            return value.bit_generator.state
        if hasattr(value, "load_state_dict"):
            if id(value) in seen:  # under a second name
                return UNSAVED
            seen.add(id(value))
            state = value.state_dict()
            return dict(state) if isinstance(value, nn.Module) else saved(state, name)
        if isinstance(value, dict):
            if all(isinstance(key, str) for key in value):
                return {key: saved(item, name) for key, item in value.items()}
            return {"$dict": saved(list(value.items()), name)}
        if isinstance(value, list | tuple | deque):
            items = {str(index): saved(item, name) for index, item in enumerate(value)}
            return {"$tuple" if isinstance(value, tuple) else "$list": items}
        is_code = inspect.isroutine(value) or isinstance(value, type | partial)
        if is_code or _package(value) in REBUILT or id(value) in seen:
            return UNSAVED
        if _package(value) == _package(owner) and hasattr(value, "__dict__"):
            seen.add(id(value))
            return {"$object": saved(vars(value), name)}
        caution(
            f"{type(owner).__name__}.{name} is left out of checkpoints: "
            f"give {type(value).__name__} the methods state_dict and load_state_dict"
        )
        return UNSAVED

    return {name: saved(x, name) for name, x in vars(owner).items() if name not in skipped}


def _package(value: object) -> str:
    return type(value).__module__.partition(".")[0]


def load_attributes(owner: object, state: dict[str, Any]) -> None:
    for name, saved in state.items():
        setattr(owner, name, _loaded(getattr(owner, name, None), saved))


def load_into(part: Any, state: dict[str, Any]) -> None:
    """`part.load_state_dict`, where a module's tensors may have come back as arrays."""
    if isinstance(part, nn.Module):
        state = {key: torch.as_tensor(x) for key, x in state.items()}
    part.load_state_dict(state)


def _loaded(current: Any, saved: Any) -> Any:
    """`current` with its saved contents where it can hold them, or else a new value."""
    if isinstance(current, np.random.Generator):
        current.bit_generator.state = saved
        return current
    match saved:
        case {"$unsaved": _}:
            return current
        case {"$object": attributes}:
            if current is None:
                caution("an object that its learner did not make in __init__ cannot be restored")
            else:
                vars(current).update(_loaded(vars(current), attributes))
            return current
        case {"$tensor": array}:
            if isinstance(current, Tensor) and current.shape == array.shape:
                current.detach().copy_(torch.as_tensor(array))
                return current
            return torch.as_tensor(array)
        case {"$dict": pairs}:
            return dict(_loaded(list(current.items()) if current else None, pairs))
        case {"$list": items} | {"$tuple": items}:
            old = dict(enumerate(current or ()))
            new = [_loaded(old.get(int(index)), item) for index, item in items.items()]
            if isinstance(current, deque):
                return deque(new, current.maxlen)
            return new if "$list" in saved else getattr(current, "_make", tuple)(new)
        case dict() if hasattr(current, "load_state_dict"):
            load_into(current, _loaded(None, saved))
            return current
        case dict():
            return {key: _loaded((current or {}).get(key), item) for key, item in saved.items()}
    return saved


def fitting(saved: dict[str, Any], like: dict[str, Any]) -> dict[str, Any]:
    """The saved attributes whose arrays all have the shapes that they have in `like`."""

    def shapes(node: Any) -> Any:
        if not isinstance(node, dict):
            return getattr(node, "shape", None)
        kept = (key for key in node if not IMAGE_STATISTICS.search(key))
        return {key: found for key in kept if (found := shapes(node[key]))}

    return {name: x for name, x in saved.items() if shapes(x) == shapes(like.get(name))}
