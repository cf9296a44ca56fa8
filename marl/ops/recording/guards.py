"""Guards: things that were read once, and that must still be the same before each replay."""

from collections.abc import Callable
from contextlib import suppress
from operator import eq, getitem, is_
from typing import Any

BY_IDENTITY = (dict.get, getitem, getattr)  # what any other reader gives is compared by value
GONE = (LookupError, ValueError)  # an item has been deleted, or a variable


class Guards:
    """There are hundreds, so those of each reader lie in columns, and C loops over them."""

    def __init__(self) -> None:
        # By reader: the names, the values, and then each of the reader's arguments.
        self._columns: dict[Callable[..., Any], list[list[Any]]] = {}
        self._rows: dict[tuple[int, ...], tuple[Any, ...]] = {}

    def add(self, name: str, read: Callable[..., Any], *arguments: Any) -> Any:
        """Guards what `read(*arguments)` gives now, and returns that."""
        value, key = read(*arguments), (id(read), *map(id, arguments))
        if key not in self._rows:
            self._rows[key] = row = name, read, *arguments
            columns = self._columns.setdefault(read, [[] for _ in row])
            for column, item in zip(columns, (name, value, *arguments), strict=True):
                column.append(item)
        return value

    def update(self, others: "Guards") -> None:
        for row in others._rows.values():
            self.add(*row)

    def changed(self) -> str | None:
        """The name of something that is no longer as it was."""
        for read, (names, values, *arguments) in self._columns.items():
            agree = is_ if read in BY_IDENTITY else eq
            with suppress(*GONE):
                if all(map(agree, map(read, *arguments), values)):
                    continue
            for name, value, *given in zip(names, values, *arguments, strict=True):
                with suppress(*GONE):
                    if agree(read(*given), value):
                        continue
                return str(name)
        return None
