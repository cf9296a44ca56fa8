"""Numbers that change between replays, such as the count of updates or a schedule's value."""

import operator
from collections.abc import Callable
from functools import partialmethod
from typing import Any, TypeVar

import torch
from torch import Tensor

from marl.ops.calls import listener

N = TypeVar("N", int, float)
INEXACT = "floordiv", "mod", "pow"  # torch computes these differently with a tensor


def live(read: Callable[[], N]) -> N:
    """`read()`, in such a way that a recording which uses the number reads it anew."""
    tape = listener.get()
    number: N = tape.live(read) if tape else read()
    return number


class Live:
    """Stands in for such a number in a trial run, and follows what is computed from it.

    With a tensor it becomes a tensor, which each replay fills. A branch on it becomes a
    condition of the recording. Any other use fails, and with it only the trial.
    """

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, read: Callable[[], Any]) -> None:
        self.read = read

    def __bool__(self) -> bool:
        tape = listener.get()
        return bool(tape.condition(lambda: bool(self.read())) if tape else self.read())

    def __float__(self) -> float:
        if listener.get():
            raise TypeError("a Live number is no float")
        return float(self.read())

    def __repr__(self) -> str:
        return str(float(self))

    def __neg__(self) -> "Live":
        return Live(lambda: -self.read())

    def _with(self, name: str, other: Any, reflected: bool = False) -> Any:
        def apply(ours: Any, theirs: Any) -> Any:
            return getattr(operator, name)(*((theirs, ours) if reflected else (ours, theirs)))

        if not isinstance(other, Tensor):
            read_other = other.read if isinstance(other, Live) else lambda: other
            return Live(lambda: apply(self.read(), read_other()))
        if name in INEXACT:
            return NotImplemented
        with (tape := listener.get()).paused():
            dtype = torch.result_type(other, self.read())
        tape.fill(number := torch.empty((), dtype=dtype), self.read)
        if name == "truediv" and not reflected:  # as torch divides a number
            return other.reciprocal() * number
        return apply(number, other)


for _name in "add", "sub", "mul", "truediv", *INEXACT:
    setattr(Live, f"__{_name}__", partialmethod(Live._with, _name))
    setattr(Live, f"__r{_name}__", partialmethod(Live._with, _name, reflected=True))
for _name in "lt", "le", "gt", "ge", "eq", "ne":
    setattr(Live, f"__{_name}__", partialmethod(Live._with, _name))
