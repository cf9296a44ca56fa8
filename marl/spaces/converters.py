"""Parts of an observation that are stored in another form: large images, lists and text.

Each converter has the `space` of what is stored. `pack` raises ValueError if a value does not fit.
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import iterate

from marl._utils.errors import UnsupportedSpace
from marl_envs.batch import Array

MOST_ITEMS = 32  # of a Sequence, unless it is given a `max_length`
LONGEST_TEXT = 256


class Shrunk:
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
            raise ValueError(f"it holds fractions that its dtype, {dtype}, loses")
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


class Spelled:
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


Converter = Shrunk | Padded | Spelled
