"""Walks nested Gymnasium spaces, and writes them as JSON so that a policy can carry its own."""

from collections.abc import Iterator
from copy import copy
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from marl._utils.errors import UnsupportedSpace

Path = tuple[Any, ...]
Leaf = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


def leaves(
    space: Space[Any], path: Path = (), also: tuple[type, ...] = ()
) -> Iterator[tuple[Path, Any]]:
    """The plain spaces inside `space` and those of the kinds `also`, each with its keys."""
    if isinstance(space, spaces.Dict):
        for key, part in space.items():
            yield from leaves(part, (*path, key), also)
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space):
            yield from leaves(part, (*path, index), also)
    elif isinstance(space, (Leaf, *also)):
        yield path, space
    else:
        raise UnsupportedSpace(
            f"{type(space).__name__} spaces are not supported: use Box, Discrete, MultiDiscrete, "
            "MultiBinary, or a Dict or Tuple of them. An observation may also be a Sequence or Text"
        )


def pick(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def assemble(space: Space[Any], parts: dict[Path, Any], path: Path = ()) -> Any:
    """The inverse of picking every leaf."""
    if isinstance(space, spaces.Dict):
        return {key: assemble(part, parts, (*path, key)) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(assemble(part, parts, (*path, i)) for i, part in enumerate(space))
    return parts[path]


def notes_on(space: Space[Any]) -> dict[str, Any]:
    """What a run has decided about a space. The codecs obey it, and it is saved with the space."""
    return getattr(space, "marl_notes", {})


def noted(space: Space[Any], **notes: Any) -> Space[Any]:
    """A copy of `space` that carries `notes`, or the space itself if there are none."""
    if notes:
        space = copy(space)
        vars(space)["marl_notes"] = notes
    return space


def to_json(space: Space[Any]) -> dict[str, Any]:
    notes = notes_on(space)
    return _written(space) | ({"notes": notes} if notes else {})


def from_json(data: dict[str, Any]) -> Space[Any]:
    return noted(_read(data), **data.get("notes", {}))


def _written(space: Space[Any]) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "parts": [[key, to_json(part)] for key, part in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [to_json(part) for part in space]}
    if isinstance(space, spaces.Sequence):
        limit = {key: value for key, value in vars(space).items() if key == "max_length"}
        item = to_json(space.feature_space)
        return {"type": "Sequence", "item": item, "stack": space.stack, "limit": limit}
    if isinstance(space, spaces.Text):
        lengths = {"min_length": space.min_length, "max_length": space.max_length}
        return {"type": "Text", "lengths": lengths, "charset": space.characters}
    common = {"dtype": str(space.dtype), "shape": list(space.shape or ())}
    if isinstance(space, spaces.Box):
        low, high = (np.unique(a) if (a == a.max()).all() else a for a in (space.low, space.high))
        return {"type": "Box", "low": low.tolist(), "high": high.tolist(), **common}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), **common}
    if isinstance(space, spaces.MultiDiscrete):
        n, start = space.nvec.tolist(), space.start.tolist()
        return {"type": "MultiDiscrete", "n": n, "start": start, **common}
    return {"type": "MultiBinary", **common}


def _read(data: dict[str, Any]) -> Space[Any]:
    match data["type"]:
        case "Dict":
            return spaces.Dict([(key, from_json(part)) for key, part in data["parts"]])
        case "Tuple":
            return spaces.Tuple([from_json(part) for part in data["parts"]])
        case "Sequence":
            sequence = spaces.Sequence(from_json(data["item"]), stack=data["stack"])
            vars(sequence).update(data["limit"])
            return sequence
        case "Text":
            return spaces.Text(**data["lengths"], charset=data["charset"])
        case "Box":
            dtype, shape = np.dtype(data["dtype"]).type, tuple(data["shape"])
            low, high = (np.resize(np.array(data[k], dtype), shape) for k in ("low", "high"))
            return spaces.Box(low, high, shape, dtype)
        case "Discrete":  # Gymnasium 1.2.0 has only int64
            other = {} if data["dtype"] == "int64" else {"dtype": data["dtype"]}
            return spaces.Discrete(data["n"], start=data["start"], **other)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["n"], data["dtype"], start=data["start"])
        case _:
            shape = data["shape"]
            return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
