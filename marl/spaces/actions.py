"""Any action as one flat row: an index for each action branch, then the continuous values."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from marl.spaces.nested import Leaf, Path, assemble, leaves, notes_on, pick
from marl_envs.batch import Array

MOST_VALUES = 64  # an integer Box with more values than this is rounded from a continuous one
NO_LIMIT = 1e9  # bounds such as float32's largest value mean "none"
STRETCH = 4.0  # an unlimited action reaches sinh(STRETCH), or about 27, times its scale
FAR_WIDER = 30  # bounds that are more scales apart than this are not filled evenly


class _Part(NamedTuple):
    path: Path
    space: Leaf
    columns: slice
    start: Array | None  # of a discrete part: the values that index 0 stands for

    def values(self, rows: Array) -> Array:
        """This part of real actions `[..., size]`, in its space's shape and dtype."""
        space, found = self.space, rows[..., self.columns]
        if self.start is not None:
            found = found.astype(np.int64) + self.start
        elif isinstance(space, spaces.Box):
            found = found if space.dtype.kind == "f" else found.round()
            found = np.minimum(np.maximum(found, space.low.ravel()), space.high.ravel())
        return found.astype(space.dtype).reshape(*rows.shape[:-1], *space.shape or ())

    def each(self, rows: Array) -> list[Any]:
        """The same for each row, with a plain int where the space is a usual Discrete."""
        values = self.values(rows)
        if isinstance(self.space, spaces.Discrete):
            return list(values.tolist() if values.dtype == np.int64 else values)
        return list(values if self.space.shape else map(np.array, values))


class ActionCodec:
    """Learners keep continuous values in *unit* form, in [-1, 1]; a batch takes real ones.

    Between finite bounds the two forms are linear in each other. Where a bound is infinite, or
    the space has a note of an `action_scale` far below its bounds, real values are evenly spaced
    only up to about that scale, and by ratios beyond it.
    """

    def __init__(self, space: Space[Any]) -> None:
        self.space = space
        self.parts: list[_Part] = []
        self.branches: list[int] = []  # the number of discrete actions in each
        low, high = np.empty(0), np.empty(0)
        self.size = 0
        for path, leaf in sorted(leaves(space), key=lambda item: _branches(item[1]) is None):
            columns = slice(self.size, self.size + prod(leaf.shape or ()))
            start = None
            if branches := _branches(leaf):
                start = branches[0]
                self.branches += branches[1].tolist()
            elif isinstance(leaf, spaces.Box):
                low, high = np.append(low, leaf.low), np.append(high, leaf.high)
            self.parts.append(_Part(path, leaf, columns, start))
            self.size = columns.stop
        self.continuous = len(low)
        self.discrete = sum(self.branches)  # the length of a mask
        starts = (part.start for part in self.parts if part.start is not None)
        self.starts = np.concatenate([np.zeros(0, np.int64), *starts])  # what index 0 stands for
        self.firsts = np.cumsum([0, *self.branches])[:-1]
        self._map_units(low, high, notes_on(space).get("action_scale"))

    def _map_units(self, low: Array, high: Array, scale: float | None) -> None:
        """real = centre + half * unit + scale * sinh(slope * unit + shift), with one term used."""
        below, above = low > -NO_LIMIT, high < NO_LIMIT
        low, high = np.where(below, low, 0), np.where(above, high, 0)
        bounded = below & above
        self.widths = np.where(bounded, high - low, np.inf)
        self.origin = np.where(bounded, np.zeros_like(low).clip(low, high), low + high)
        self.scale = scale or 1.0
        linear = self.widths <= FAR_WIDER * scale if scale else bounded
        first = np.where(below, np.arcsinh((low - self.origin) / self.scale), -STRETCH)
        last = np.where(above, np.arcsinh((high - self.origin) / self.scale), STRETCH)
        self.centre = np.where(linear, (low + high) / 2, self.origin)
        self.half = np.where(linear, (high - low) / 2, 0)
        self.slope = np.where(linear, 0, (last - first) / 2)
        self.shift = np.where(linear, 0, (last + first) / 2)

    def from_unit(self, unit: Array) -> Array:
        if not self.continuous:
            return unit
        picks, values = unit[..., : len(self.branches)], unit[..., len(self.branches) :]
        real = self.centre + self.half * values
        if self.slope.any():
            real += self.scale * np.sinh(self.slope * values + self.shift)
        return np.concatenate([picks, real], axis=-1) if self.branches else real

    def to_unit(self, real: Array) -> Array:
        unit = real.astype(np.float32)
        offset = real[..., len(self.branches) :] - self.centre
        linear = offset / np.where(self.half == 0, 1, self.half)
        bent = np.arcsinh(offset / self.scale) - self.shift
        bent /= np.where(self.slope == 0, 1, self.slope)
        unit[..., len(self.branches) :] = np.where(self.slope == 0, linear, bent).clip(-1, 1)
        return unit

    def decode(self, real: Array) -> Any:
        """An action that the space contains."""
        return self.decode_all(real[None])[0]

    def decode_all(self, rows: Array) -> Sequence[Any]:
        """One for each of `rows`, at little more than the cost of one."""
        parts = {part.path: part.each(rows) for part in self.parts}
        if () in parts:
            return parts[()]
        each = zip(*parts.values(), strict=True)
        return [assemble(self.space, dict(zip(parts, row, strict=True))) for row in each]

    def encode(self, action: Any) -> Array:
        real = np.empty(self.size)
        for path, _, columns, start in self.parts:
            real[columns] = np.ravel(pick(action, path)) - (0 if start is None else start)
        return real

    def flat_mask(self, mask: Any, axes: tuple[int, ...] = ()) -> Array:
        """Flags `[*axes, discrete action]`, from an array or from masks nested as the space is."""
        if isinstance(mask, Mapping):
            mask = [
                np.ones((*axes, branches[1].sum()), bool) if given is None else given
                for path, leaf, _, _ in self.parts
                if (branches := _branches(leaf))
                for given in [mask.get(path[0]) if len(path) == 1 else pick(mask, path)]
            ]
        flat = _joined(mask, axes)
        if axes and flat.dtype == object:  # how a VectorEnv holds each world's list or tuple
            each = (np.ones(self.discrete) if one is None else one for one in mask)
            return np.stack([self.flat_mask(one) for one in each])
        if flat.shape[-1] != self.discrete:
            raise ValueError(f"it has {flat.shape[-1]} entries for {self.discrete} actions")
        flags = flat.astype(bool)
        if flat.dtype != bool and (flags != flat).any():
            raise ValueError("it must hold 1 for each legal action, and 0 for the others")
        return flags

    def playable(self, masks: Array) -> Array:
        """Whether masks `[..., discrete action]` leave something legal in every branch."""
        return np.asarray(np.logical_or.reduceat(masks, self.firsts, axis=-1).all(-1))

    def random(
        self, rng: np.random.Generator, shape: tuple[int, ...], masks: Array | None
    ) -> Array:
        """Uniformly random legal actions `[*shape, size]`, in unit form."""
        unit = rng.random((*shape, self.size), np.float32)
        picks, values = unit[..., : len(self.branches)], unit[..., len(self.branches) :]
        values[...] = 2 * values - 1
        if masks is None or masks.all():
            picks[...] = (picks * np.array(self.branches)).astype(int)
            return unit
        # With all masks in one row, each branch owns a run of the legal positions.
        legal = np.append(np.flatnonzero(masks), 0)
        firsts = np.arange(0, masks.size, self.discrete).reshape(*shape, 1) + self.firsts
        start, stop = legal[:-1].searchsorted([firsts, firsts + self.branches])
        drawn = legal[start + (picks * (stop - start)).astype(int)]
        picks[...] = np.where(stop > start, drawn - firsts, 0)
        return unit


def _joined(mask: Any, axes: tuple[int, ...]) -> Array:
    if isinstance(mask, tuple | list) and any(part is None or np.iterable(part) for part in mask):
        return np.concatenate([_joined(part, axes) for part in mask if part is not None], -1)
    return np.asarray(mask).reshape(*axes, -1)


def _branches(leaf: Leaf) -> tuple[Array, Array] | None:
    """The first value and the number of values of each branch, or None if it is continuous."""
    if isinstance(leaf, spaces.Discrete):
        return np.array([leaf.start]), np.array([leaf.n])
    if isinstance(leaf, spaces.MultiDiscrete):
        return leaf.start.ravel().astype(np.int64), leaf.nvec.ravel().astype(np.int64)
    if isinstance(leaf, spaces.MultiBinary):
        return np.zeros(prod(leaf.shape), np.int64), np.full(prod(leaf.shape), 2)
    counts = leaf.high.ravel().astype(float) - leaf.low.ravel() + 1
    if leaf.dtype.kind == "f" or counts.max() > MOST_VALUES:
        return None
    return leaf.low.ravel().astype(np.int64), counts.astype(np.int64)
