"""Any observation as one flat row: its images first, then its other parts in order."""

from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from marl.spaces.converters import LOST, Converter, Downsampled, OneHot, Padded, TextBits
from marl.spaces.masks import MASK, find_mask
from marl.spaces.nested import Leaf, Path, assemble, leaves, notes_on, pick
from marl_envs.batch import Array

SMALLEST_IMAGE = 16


class Image(NamedTuple):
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
    def is_matrix(self) -> bool:
        """Whether it is more likely rows of measurements, such as (30, 16) in [-1, 1]."""
        square = self.height == self.width and self.low >= 0
        grey = self.before == self.after == 1 and self.high != 255
        return grey and min(self.height, self.width) < 2 * SMALLEST_IMAGE and not square


def as_image(space: Leaf) -> Image | None:
    """Boards such as (3, 3, 2) int8 or (19, 19, 17) bool are not images."""
    if not isinstance(space, spaces.Box) or len(space.shape) < 2:
        return None
    shape, low, high = space.shape, float(space.low.min()), float(space.high.max())
    axis = _height_axis(shape)
    bytes_ = high == 255 and low == 0
    scaled = np.issubdtype(space.dtype, np.floating) and low >= -1 and high <= 1
    if min(shape[axis : axis + 2]) < SMALLEST_IMAGE or not (bytes_ or scaled) or low == high:
        return None
    height, width = shape[axis : axis + 2]
    return Image(prod(shape[:axis]), height, width, prod(shape[axis + 2 :]), low, high)


class _Part(NamedTuple):
    path: Path
    space: spaces.Box | spaces.MultiBinary  # of what is stored
    columns: slice
    converter: Converter | None  # from the declared space to `space`


class ObservationCodec:
    """Rows keep the observation's own dtype. Discrete parts become one-hot; masks are left out.

    Where uint8 images come with wider numbers, a row is bytes: `packed` of them are pixels,
    and the rest hold float32 values. Every method takes any leading axes.
    """

    def __init__(self, space: Space[Any]) -> None:
        side = notes_on(space).get("image_size")
        if isinstance(space, spaces.Dict) and MASK in space.spaces:
            space = spaces.Dict([(key, part) for key, part in space.items() if key != MASK])
        self.space = space
        found = []
        for path, declared in leaves(space, also=(spaces.Sequence, spaces.Text)):
            converter = _converter(declared, side)
            found.append((path, converter.space if converter else declared, converter))
        found.sort(key=lambda item: as_image(item[1]) is None)
        self.images = [image for _, leaf, _ in found if (image := as_image(leaf))]
        self.parts: list[_Part] = []
        self.size = 0
        for path, leaf, converter in found:
            start, self.size = self.size, self.size + prod(leaf.shape)
            self.parts.append(_Part(path, leaf, slice(start, self.size), converter))
        self.pixels = sum(image.size for image in self.images)

        kinds = [np.dtype(part.space.dtype) for part in self.parts]
        # Torch cannot index the wider unsigned types, so those move up to a signed one.
        widest = np.result_type(np.bool_, *kinds)
        unsigned = widest.kind == "u" and widest.itemsize > 1
        self.dtype = np.promote_types(widest, np.int8) if unsigned else widest
        self.packed = 0
        if set(kinds[: len(self.images)]) == {np.dtype(np.uint8)} and self.dtype != np.uint8:
            self.dtype, self.packed = np.dtype(np.uint8), self.pixels
        self.length = self.packed + 4 * (self.size - self.packed) if self.packed else self.size
        # The two commonest spaces skip the general way, which takes as long as a simple step.
        self._values = range(0)
        if isinstance(space, spaces.Discrete):
            self._values = range(int(space.start), int(space.start) + int(space.n))
        self._plain = isinstance(space, spaces.Box) and self.dtype.kind == "f" and not side

    def measured(self) -> Array:
        """Which columns after the images hold measurements, as opposed to flags."""
        found = np.zeros(self.size, bool)
        for _, box, columns, _ in self.parts:
            if isinstance(box, spaces.Box):
                found[columns] = box.dtype.kind == "f" or box.high.max() > 1 or box.low.min() < -1
        return found[self.pixels :]

    def bounds(self) -> Array:
        """The declared range of each column after the images, as `[low or high, column]`."""
        found = np.repeat([[-np.inf], [np.inf]], self.size, axis=1)
        for _, box, columns, converter in self.parts:
            if isinstance(box, spaces.Box) and not converter:
                found[:, columns] = box.low.ravel(), box.high.ravel()
        return found[:, self.pixels :]

    def encode(self, observation: Any, rows: Array, final: bool = False) -> None:
        """Writes into `rows`. Raises ValueError, KeyError or TypeError if anything would be lost.

        A `final` observation is one on which nobody will act.
        """
        if self._plain and getattr(observation, "shape", None) == rows.shape:
            rows[...] = observation
            return
        if isinstance(observation, int | np.integer) and int(observation) in self._values:
            rows.fill(0)
            rows[int(observation) - self._values.start] = 1
            return
        observation, axes, packed = self._declared_part(observation), rows.shape[:-1], self.packed
        rest = np.empty((*axes, self.size - packed), np.float32) if packed else rows
        for path, space, columns, converter in self.parts:
            given, shape = pick(observation, path), axes + space.shape
            value = converter.pack(given) if converter else np.asarray(given)
            if value.size != prod(shape) or value.shape[: len(axes)] != axes:
                raise ValueError(f"its shape is {value.shape}, not {shape}")
            row, skipped = (rows, 0) if columns.stop <= packed else (rest, packed)
            target = row[..., columns.start - skipped : columns.stop - skipped]
            target[...] = value = value.reshape(*axes, -1)
            if isinstance(converter, OneHot):
                if np.count_nonzero(value) < np.size(given) and not final:
                    converter.note_strays(given, value)
            elif target.dtype.kind != "f" and value.dtype != target.dtype:
                rounding = 1 if columns.stop <= self.pixels and value.max() > 1 else 1e-6
                if not (np.abs(value.astype(float) - target) < rounding).all():
                    raise ValueError(LOST.format(space.dtype))
        if packed:
            rows[..., packed:] = rest.view(np.uint8)

    def widen(self, rows: Array) -> Array:
        """Rows `[..., length]` as plain numbers `[..., size]`."""
        if not self.packed:
            return rows
        rest = np.ascontiguousarray(rows[..., self.packed :]).view(np.float32)
        return np.concatenate([rows[..., : self.packed], rest], axis=-1)

    def decode(self, wide: Array) -> Any:
        """The observation, less its mask, from widened rows."""
        parts = {}
        for path, space, columns, converter in self.parts:
            value = wide[..., columns].astype(space.dtype).reshape(wide.shape[:-1] + space.shape)
            parts[path] = converter.unpack(value) if converter else value
        return assemble(self.space, parts)

    def _declared_part(self, observation: Any) -> Any:
        """The space may describe only the entry that lies beside the mask."""
        if isinstance(observation, Mapping) and len(observation) == 2:
            mask = find_mask(observation, None)
            keys = [key for key, part in observation.items() if part is not mask]
            declared = self.space.spaces if isinstance(self.space, spaces.Dict) else ()
            if len(keys) == 1 and keys[0] not in declared:
                return observation[keys[0]]
        return observation


def _height_axis(shape: tuple[int, ...]) -> int:
    return max(range(len(shape) - 1), key=lambda i: min(shape[i : i + 2]))


def _converter(declared: Any, side: int | None) -> Converter | None:
    """Each side of an image is divided by the largest whole number that leaves `side` pixels."""
    if isinstance(declared, spaces.Discrete | spaces.MultiDiscrete):
        return OneHot(declared)
    if isinstance(declared, spaces.Sequence):
        return Padded(declared)
    if isinstance(declared, spaces.Text):
        return TextBits(declared)
    if side and (image := as_image(declared)) and not image.is_matrix:
        factors = max(image.height // side, 1), max(image.width // side, 1)
        if max(factors) > 1:
            return Downsampled(declared, _height_axis(declared.shape), factors)
    return None
