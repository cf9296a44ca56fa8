"""Entities: the parts of a flat observation that are lists of like things, such as teammates."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError, model_validator

from marl_envs.validation import first_problem


class Part(BaseModel):
    """`size` values in a row or, with a `count`, that many entities of `size` values each."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    size: NonNegativeInt
    count: NonNegativeInt | None = None
    name: str = ""
    position: tuple[NonNegativeInt, ...] = ()  # an entity's columns that say where it is
    origin: tuple[NonNegativeInt, ...] = ()  # the observation's, if `position` is not relative
    mask: NonNegativeInt | None = None  # an entity's column that is above 0 when it is present
    mask_of: str | None = None  # these values are the mask of the entities with that name
    first_action: NonNegativeInt | None = None  # from this Discrete action on, each picks an entity
    ignore: bool = False  # these values say nothing, and their number may vary

    @property
    def length(self) -> int:
        return self.size * (1 if self.count is None else self.count)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        columns = [*self.position, *(() if self.mask is None else (self.mask,))]
        if self.count is None and (columns or self.first_action is not None):
            raise ValueError("position, mask and first_action need a count")
        if any(column >= self.size for column in columns):
            raise ValueError(f"an entity of size {self.size} has no column {max(columns)}")
        if self.origin and len(self.origin) != len(self.position):
            raise ValueError("origin needs one column for each column of position")
        return self


Layout = tuple[Part, ...]


def parse_layout(given: Sequence[Part | Mapping[str, Any]], size: int) -> Layout:
    """The parts of an observation of `size` values, in order, or a ValueError of one line."""
    if not isinstance(given, list | tuple):
        raise ValueError('give a list of parts, like [{"size": 4}, {"size": 2, "count": 3}]')
    try:
        layout = tuple(map(Part.model_validate, given))
    except ValidationError as error:
        raise ValueError(str(first_problem(error))) from None
    if (total := sum(part.length for part in layout)) != size:
        raise ValueError(f"its parts hold {total} values, but the observation has {size}")
    counts = {part.name: part.count for part in layout}
    for part in layout:
        if any(column >= size for column in part.origin):
            raise ValueError(f"an observation of {size} values has no column {max(part.origin)}")
        if part.mask_of is not None and counts.get(part.mask_of) != part.length:
            raise ValueError(f"there is no list {part.mask_of!r} of {part.length} entities to mask")
    return layout
