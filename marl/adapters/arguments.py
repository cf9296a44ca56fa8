"""An environment's arguments as JSON that keeps their types, so a rebuilt one is the same."""

from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from marl._utils.errors import MarlError


def portable(value: Any) -> Any:
    """What JSON lacks becomes `{"$type": contents}`. Portable values pass through unchanged."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value):
            return {key: portable(item) for key, item in value.items()}
        return {"$dict": [portable(list(pair)) for pair in value.items()]}
    if isinstance(value, list | tuple):
        items = [portable(item) for item in value]
        return items if isinstance(value, list) else {"$tuple": items}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {"$ndarray": [value.tolist(), value.dtype.name]}
    if isinstance(value, PathLike):
        return {"$path": fspath(value)}
    raise MarlError(
        f"a {type(value).__name__} cannot be saved as an argument: pass it inside your factory"
    )


def restored(value: Any) -> Any:
    """A fresh copy of what `portable` was given."""
    match value:
        case {"$dict": pairs}:
            return dict(restored(pairs))
        case {"$tuple": items}:
            return tuple(restored(items))
        case {"$ndarray": [items, dtype]}:
            return np.array(items, dtype)
        case {"$path": path}:
            return Path(path)
        case dict():
            return {key: restored(item) for key, item in value.items()}
        case list():
            return [restored(item) for item in value]
    return value
