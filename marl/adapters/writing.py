"""Whole batches of observations as rows, and rows as whole batches of actions."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from marl._utils.errors import warn
from marl.spaces.actions import ActionCodec
from marl.spaces.nested import assemble, pick
from marl.spaces.observations import ObservationCodec
from marl_envs.batch import Array


def to_numpy(value: Any) -> Any:
    """A tensor's values, from any device. Anything else is left as it is."""
    return value.numpy(force=True) if hasattr(value, "detach") else value


def select(observations: Any, worlds: Any) -> Any:
    """Some worlds' entries, from each part of a batch of observations."""
    if isinstance(observations, Mapping):
        return {key: select(part, worlds) for key, part in observations.items()}
    if isinstance(observations, tuple):
        return tuple(select(part, worlds) for part in observations)
    return np.asarray(to_numpy(observations))[worlds]


def encode_observations(codec: ObservationCodec, observations: Any, axes: tuple[int, ...]) -> Array:
    """`ObservationCodec.encode`, for observations whose every part begins with `axes`."""
    wide = np.empty((*axes, codec.size), np.float32 if codec.packed else codec.dtype)
    for path, leaf, columns, hot in codec.parts:
        value = np.asarray(pick(observations, path))
        if value.shape[: len(axes)] != axes or value.size != np.prod(axes + (leaf.shape or ())):
            raise ValueError(f"the shape is {value.shape}, not {axes + (leaf.shape or ())}")
        value = value.reshape(*axes, -1)
        if not hot:
            wide[..., columns] = value
        for index, (first, values) in enumerate(hot):
            flags = value[..., index, None].astype(int) == np.array(values)
            wide[..., first : first + len(values)] = flags
            if not flags.any(-1).all():
                warn(f"observations stray past {leaf}, and match no value: widen the space")
    if not codec.packed:
        return wide
    pixels, rest = wide[..., : codec.packed], np.ascontiguousarray(wide[..., codec.packed :])
    return np.concatenate([pixels.astype(np.uint8), rest.view(np.uint8)], axis=-1)


def decode_observations(codec: ObservationCodec, rows: Array) -> Array:
    """The observations behind `rows`, for a space with one part."""
    ((_, leaf, _, hot),) = codec.parts
    if hot:
        picks = [rows[:, first : first + len(of)].argmax(1) + of.start for first, of in hot]
        rows = np.stack(picks, axis=1)
    return rows.astype(leaf.dtype).reshape(len(rows), *leaf.shape or ())


def decode_actions(codec: ActionCodec, rows: Array, convert: Callable[[Array], Any]) -> Any:
    """`ActionCodec.decode`, with one array for each part of the space, given to `convert`."""
    return assemble(codec.space, {p.path: convert(p.values(rows)) for p in codec.parts})
