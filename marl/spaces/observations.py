"""Any observation as one flat row: its pictures first, then its other parts in order."""

from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from marl._utils.errors import warn
from marl.spaces.nested import Leaf, Path, assemble, leaves, pick
from marl_envs.batch import Array

MASK = "action_mask"
SMALLEST_PICTURE = 16


class Picture(NamedTuple):
    """The axes around height and width, such as stacked frames and colours, are channels."""

    before: int
    height: int
    width: int
    after: int
    low: float
    high: float

    @property
    def size(self) -> int:
        return self.before * self.height * self.width * self.after

    @property
    def is_table(self) -> bool:
        """Whether it is more likely rows of measurements, such as (30, 16) in [-1, 1]."""
        square = self.height == self.width and self.low >= 0
        grey = self.before == self.after == 1 and self.high != 255
        return grey and min(self.height, self.width) < 2 * SMALLEST_PICTURE and not square


def as_picture(space: Leaf) -> Picture | None:
    """Boards such as (3, 3, 2) int8 or (19, 19, 17) bool are not pictures."""
    if not isinstance(space, spaces.Box) or len(space.shape) < 2:
        return None
    shape, low, high = space.shape, float(space.low.min()), float(space.high.max())
    axis = max(range(len(shape) - 1), key=lambda i: min(shape[i : i + 2]))
    bytes_ = high == 255 and low == 0
    scaled = np.issubdtype(space.dtype, np.floating) and low >= -1 and high <= 1
    if min(shape[axis : axis + 2]) < SMALLEST_PICTURE or not (bytes_ or scaled) or low == high:
        return None
    height, width = shape[axis : axis + 2]
    return Picture(prod(shape[:axis]), height, width, prod(shape[axis + 2 :]), low, high)


class _Part(NamedTuple):
    path: Path
    space: Leaf
    columns: slice
    hot: list[tuple[int, range]]  # of a one-hot part: each choice's first column, and its values


class ObservationCodec:
    """Rows keep the observation's own dtype. Discrete parts become one-hot; masks are left out.

    Where uint8 pictures come with wider numbers, a row is bytes: `packed` of them are pixels,
    and the rest hold float32 values.
    """

    def __init__(self, space: Space[Any]) -> None:
        if isinstance(space, spaces.Dict) and MASK in space.spaces:
            space = spaces.Dict([(key, part) for key, part in space.items() if key != MASK])
        self.space = space
        found = sorted(leaves(space), key=lambda item: as_picture(item[1]) is None)
        self.pictures = [picture for _, leaf in found if (picture := as_picture(leaf))]
        self.parts: list[_Part] = []
        self.size = 0
        for path, leaf in found:
            start, hot = self.size, []
            for values in _choices(leaf):
                hot.append((self.size, values))
                self.size += len(values)
            self.size += 0 if hot else prod(leaf.shape or ())
            self.parts.append(_Part(path, leaf, slice(start, self.size), hot))
        self.pixels = sum(picture.size for picture in self.pictures)

        kinds = [np.dtype(np.uint8 if p.hot else p.space.dtype) for p in self.parts]
        # Torch cannot index the wider unsigned types, so those move up to a signed one.
        widest = np.result_type(np.bool_, *kinds)
        unsigned = widest.kind == "u" and widest.itemsize > 1
        self.dtype = np.promote_types(widest, np.int8) if unsigned else widest
        self.packed = 0
        if set(kinds[: len(self.pictures)]) == {np.dtype(np.uint8)} and self.dtype != np.uint8:
            self.dtype, self.packed = np.dtype(np.uint8), self.pixels
        self.length = self.packed + 4 * (self.size - self.packed) if self.packed else self.size
        self.flat = isinstance(space, spaces.Box) and self.dtype.kind == "f"  # so a plain copy

    def measured(self) -> Array:
        """Which columns after the pictures hold measurements, as opposed to flags."""
        found = np.zeros(self.size, bool)
        for _, leaf, columns, _ in self.parts:
            if isinstance(leaf, spaces.Box):
                found[columns] = (
                    leaf.dtype.kind == "f" or leaf.high.max() > 1 or leaf.low.min() < -1
                )
        return found[self.pixels :]

    def declared_part(self, observation: Any) -> Any:
        """The space may describe only the entry that lies beside the mask."""
        if isinstance(observation, Mapping) and MASK in observation and len(observation) == 2:
            (key,) = observation.keys() - {MASK}
            if not (isinstance(self.space, spaces.Dict) and key in self.space.spaces):
                return observation[key]
        return observation

    def encode(self, observation: Any, row: Array) -> None:
        """Writes into `row`. Raises ValueError, KeyError or TypeError if it does not fit."""
        if self.flat and getattr(observation, "shape", None) == row.shape:
            row[:] = observation
            return
        observation = self.declared_part(observation)
        wide = np.empty(self.size, np.float32) if self.packed else row
        for path, leaf, columns, hot in self.parts:
            value = np.asarray(pick(observation, path))
            if value.size != prod(leaf.shape or ()):
                raise ValueError(f"its shape is {value.shape}, not {leaf.shape}")
            if value.dtype.kind == "f" and leaf.dtype.kind != "f" and not np.isfinite(value).all():
                raise ValueError("it holds NaN or infinity")  # which whole numbers would hide
            if not hot:
                wide[columns] = value.reshape(-1)
                continue
            wide[columns] = 0
            for choice, (first, values) in zip(value.ravel().tolist(), hot, strict=True):
                if int(choice) in values:
                    wide[first + int(choice) - values.start] = 1
                else:
                    warn(f"observations stray past {leaf}, and match no value: widen the space")
        if self.packed:
            row[: self.packed] = wide[: self.packed]
            row[self.packed :] = wide[self.packed :].view(np.uint8)

    def widen(self, rows: Array) -> Array:
        """Rows `[..., length]` as plain numbers `[..., size]`."""
        if not self.packed:
            return rows
        rest = np.ascontiguousarray(rows[..., self.packed :]).view(np.float32)
        return np.concatenate([rows[..., : self.packed], rest], axis=-1)

    def decode(self, wide: Array) -> Any:
        """The observation, less its mask, from a widened row."""
        parts = {}
        for path, leaf, columns, hot in self.parts:
            picks = [values[wide[first : first + len(values)].argmax()] for first, values in hot]
            value = np.array(picks) if hot else wide[columns]
            shaped = value.astype(leaf.dtype).reshape(leaf.shape or ())
            parts[path] = shaped[()] if isinstance(leaf, spaces.Discrete) else shaped
        return assemble(self.space, parts)


def find_mask(observation: Any, info: Any) -> Any:
    """The action mask in the observation, else in the info, else None."""
    for place in (observation, info):
        if hasattr(place, "get") and place.get(MASK) is not None:
            return place[MASK]
    return None


def _choices(leaf: Leaf) -> list[range]:
    if not isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        return []
    counts = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
    pairs = zip(np.ravel(leaf.start).tolist(), np.ravel(counts).tolist(), strict=True)
    return [range(start, start + count) for start, count in pairs]
