"""Rates that change over a run's budget, as a function of its progress from 0 to 1."""

from itertools import pairwise
from math import isfinite
from typing import Annotated, Any

from pydantic import PlainValidator

FORMS = 'a number, [[progress, value], ...] or {"start": 1, "half_life": 0.1, "floor": 0.05}'
_Forms = float | list[list[float]] | dict[str, float]


def rate(schedule: _Forms, progress: float) -> float:
    """A constant, a line through points, or a decay that halves each `half_life` to a floor."""
    if isinstance(schedule, dict):
        decayed: float = schedule["start"] * 0.5 ** (progress / schedule["half_life"])
        return max(decayed, schedule["floor"])
    if not isinstance(schedule, list):
        return schedule
    for (start, before), (end, after) in pairwise(schedule):
        if start <= progress < end:
            return before + (after - before) * (progress - start) / (end - start)
    return schedule[0 if progress < schedule[0][0] else -1][1]


def line(start: float, end: float, until: float = 1.0) -> list[list[float]]:
    return [[0.0, start], [until, end]]


def _parse(given: Any, most: float) -> _Forms:
    def number(value: Any, most: float = most) -> float:
        if isinstance(value, bool) or not isinstance(value, int | float) or not isfinite(value):
            raise ValueError(f"should be {FORMS}")
        if not 0 <= value <= most:
            raise ValueError(f"{value} is not between 0 and {most:g}")
        return float(value)

    if isinstance(given, dict):
        if not {"start", "half_life"} <= given.keys() <= {"start", "half_life", "floor"}:
            raise ValueError(f"should be {FORMS}")
        if not number(given["half_life"], 1000):
            raise ValueError("half_life should be above 0")
        start, floor = number(given["start"]), number(given.get("floor", 0))
        return {"start": start, "half_life": float(given["half_life"]), "floor": floor}
    if not isinstance(given, list | tuple):
        return number(given)
    if not given or not all(isinstance(p, list | tuple) and len(p) == 2 for p in given):
        raise ValueError(f"should be {FORMS}")
    points = [[number(progress, 1), number(value)] for progress, value in given]
    if points != sorted(points, key=lambda point: point[0]):
        raise ValueError("its points should be in order of progress")
    return points


Schedule = Annotated[_Forms, PlainValidator(lambda v: _parse(v, 1e12), json_schema_input_type=Any)]
Chance = Annotated[_Forms, PlainValidator(lambda v: _parse(v, 1), json_schema_input_type=Any)]
