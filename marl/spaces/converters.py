"""Parts of an observation that change form when stored: discrete values, images, lists, text.

Each converter has the `space` of what is stored. `pack` raises ValueError if a value does not fit.
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import iterate

from marl._utils.errors import UnsupportedSpace, warn
from marl_envs.batch import Array

MOST_ITEMS = 32  # of a Sequence, unless it is given a `max_length`
LONGEST_TEXT = 256
LOST = "it holds fractions, NaN or large numbers that its dtype, {}, loses: use a Box of float32"


class OneHot:
    """A Discrete or a MultiDiscrete, as a flag for each value of each entry."""

    def __init__(self, whole: spaces.Discrete | spaces.MultiDiscrete) -> None:
        counts = np.ravel(whole.n if isinstance(whole, spaces.Discrete) else whole.nvec).astype(int)
        self.whole, self.firsts = whole, counts.cumsum() - counts
        self.entries = np.arange(len(counts)).repeat(counts)
        self.values = np.arange(counts.sum()) + (np.ravel(whole.start) - self.firsts)[self.entries]
        self.space = spaces.Box(0, 1, self.values.shape, np.uint8)
        self._strays: set[float] = set()

    def pack(self, value: Any) -> Array:
        value = np.asarray(value)
        axes = value.shape[: max(value.ndim - len(self.whole.shape or ()), 0)]
        entries = value.reshape(*axes, len(self.firsts)).take(self.entries, -1)
        return np.asarray(entries == self.values).view(np.uint8)

    def unpack(self, stored: Array) -> Any:
        values = np.add.reduceat(stored * self.values, self.firsts, -1).astype(self.whole.dtype)
        return values.reshape(stored.shape[:-1] + (self.whole.shape or ()))[()]

    def note_strays(self, value: Any, flags: Array) -> None:
        """One whole value outside the space is a row of zeros. Two would look the same."""
        shown = np.logical_or.reduceat(flags, self.firsts, -1)
        self._strays.update(np.ravel(value)[~shown.ravel()].tolist())
        if any(stray % 1 for stray in self._strays):
            raise ValueError(LOST.format(self.whole.dtype))
        if len(self._strays) > 1:
            raise ValueError(f"{self.whole} does not hold {sorted(self._strays)}")
        warn(f"observations stray past {self.whole}: widen the space")


class Downsampled:
    """An image, averaged over blocks of `factors` pixels. Its height is the `axis`."""

    def __init__(self, whole: spaces.Box, axis: int, factors: tuple[int, int]) -> None:
        self.whole, self.axis, self.factors = whole, axis - len(whole.shape), factors
        shape = list(whole.shape)
        shape[axis : axis + 2] = shape[axis] // factors[0], shape[axis + 1] // factors[1]
        self.space = spaces.Box(whole.low.min(), whole.high.max(), shape, whole.dtype.type)

    def pack(self, value: Any) -> Array:
        total, dtype = np.asarray(value), self.space.dtype
        if total.shape[-len(self.whole.shape) :] != self.whole.shape:
            raise ValueError(f"its shape is {total.shape}, not {self.whole.shape}")
        if dtype.kind != "f" and total.dtype.kind == "f" and 0 < total.max() <= 1:
            raise ValueError(LOST.format(dtype))
        for axis, factor in enumerate(self.factors, self.axis):
            lines = total.swapaxes(0, axis)[: self.space.shape[axis] * factor]
            total = lines[::factor].astype(np.float32)
            for offset in range(1, factor):
                total += lines[offset::factor]
            total = total.swapaxes(0, axis)
        total /= self.factors[0] * self.factors[1]
        return (total if dtype.kind == "f" else total.round()).astype(dtype)

    def unpack(self, stored: Array) -> Any:
        for axis, factor in enumerate(self.factors, self.axis):
            stored = stored.take(np.arange(self.whole.shape[axis]) // factor, axis, mode="clip")
        return stored


class Padded:
    """A Sequence, as rows of entities. The last column numbers them from 1, and is 0 for none."""

    def __init__(self, whole: spaces.Sequence) -> None:
        self.whole, self.item = whole, whole.feature_space
        if not self.item.is_np_flattenable:
            raise UnsupportedSpace(f"a Sequence of {type(self.item).__name__} is not supported")
        count = getattr(whole, "max_length", MOST_ITEMS)
        self.space = spaces.Box(-np.inf, np.inf, (count, spaces.flatdim(self.item) + 1))

    def pack(self, value: Any) -> Array:
        whole, rows = self.whole, np.zeros(self.space.shape, np.float32)
        items = list(iterate(whole.stacked_feature_space, value) if whole.stack else value)
        if len(items) > len(rows):
            raise ValueError(f"it has {len(items)} items, so set the Sequence's max_length higher")
        for number, item in enumerate(items, 1):
            rows[number - 1] = *spaces.flatten(self.item, item), number
        return rows

    def unpack(self, stored: Array) -> Any:
        rows = stored[stored[:, -1] > 0, :-1]
        return spaces.unflatten(self.whole, rows if self.whole.stack else tuple(rows))


class TextBits:
    """Text, as the bits of each character's code."""

    def __init__(self, whole: spaces.Text) -> None:
        if whole.max_length > LONGEST_TEXT:
            raise UnsupportedSpace(f"Text of over {LONGEST_TEXT} characters is not supported")
        self.bits = np.arange(max(ord(max(whole.characters)).bit_length(), 8))
        self.space = spaces.Box(0, 1, (whole.max_length * len(self.bits),), np.uint8)

    def pack(self, value: Any) -> Array:
        bits = np.zeros(self.space.shape, np.uint8).reshape(-1, len(self.bits))
        codes = np.array([ord(character) for character in value], np.int64)
        if len(codes) > len(bits) or (codes >> len(self.bits)).any():
            raise ValueError(f"{value!r} is too long for its Text space, or has other characters")
        bits[: len(codes)] = codes[:, None] >> self.bits & 1
        return bits.ravel()

    def unpack(self, stored: Array) -> Any:
        codes = stored.reshape(-1, len(self.bits)) @ (1 << self.bits)
        return "".join(map(chr, codes)).rstrip("\0")


Converter = OneHot | Downsampled | Padded | TextBits
