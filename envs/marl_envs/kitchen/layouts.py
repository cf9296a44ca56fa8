"""Kitchens as text: the five classic ones of Overcooked-AI, and any that a user types."""

import re
from collections import Counter
from textwrap import dedent
from typing import NamedTuple

import numpy as np

from marl_envs.batch import Array

FLOOR, COUNTER, HATCH, POT, PLATES, ONIONS = range(6)  # soup is served at a hatch
COOK = "A"
TILES = {" ": FLOOR, COOK: FLOOR, "W": COUNTER, "X": HATCH, "P": POT, "B": PLATES, "O": ONIONS}
TILES["0"] = ONIONS  # as overcooked_v2 also writes it
ESSENTIAL = {
    POT: "pot (P)",
    ONIONS: "pile of onions (O)",
    PLATES: "pile of plates (B)",
    HATCH: "serving hatch (X)",
}
LONGEST_SIDE = 32
LINE_BREAK = re.compile(r"\r?\n|/|\\n")  # the last two are easier to type in a shell

CLASSIC = {
    "cramped_room": "WWPWW/OA AO/W   W/WBWXW",
    "asymm_advantages": "WWWWWWWWW/O WXWOW X/W   P   W/W A PA  W/WWWBWBWWW",
    "coord_ring": "WWWPW/W A P/BAW W/O   W/WOXWW",
    "forced_coord": "WWWPW/O WAP/OAW W/B W W/WWWXW",
    "counter_circuit": "WWWPPWWW/W A    W/B WWWW X/W     AW/WWWOOWWW",
}
LAST_COOK_FIRST = "cramped_room", "counter_circuit"  # elsewhere they are numbered as one reads


class FloorPlan(NamedTuple):
    """A cell's number is `y * width + x`, from the top left."""

    tiles: Array  # [y, x]
    starts: Array  # [cook]: its cell
    reach: Array  # bool [cook, cell]: it can stand on that cell, or next to it


def floor_plan(layout: str) -> FloorPlan:
    """The kitchen with this name or text, or a ValueError that says what is wrong, and where."""
    if layout not in CLASSIC and not LINE_BREAK.search(layout.strip()):
        raise ValueError(f"unknown layout; try {', '.join(CLASSIC)}, or type a layout's lines")
    rows = _rows(CLASSIC.get(layout, layout))
    _check_shape(rows)
    tiles = np.array([[TILES[symbol] for symbol in row] for row in rows], np.uint8)
    starts = np.array([cell for cell, symbol in enumerate("".join(rows)) if symbol == COOK])
    if layout in LAST_COOK_FIRST:
        starts = starts[::-1].copy()
    if len(starts) != 2:
        where = _line(rows, starts[2] // len(rows[0])) if len(starts) > 2 else _all_lines(rows)
        raise ValueError(f"{where}: a kitchen needs 2 cooks ({COOK}), but it has {len(starts)}")
    reach = np.array([_reach(tiles, start) for start in starts])
    for tile, name in ESSENTIAL.items():
        cells = np.flatnonzero(tiles == tile)
        if not cells.size:
            raise ValueError(f"{_all_lines(rows)}: there is no {name}")
        if not reach[:, cells].any():
            raise ValueError(f"{_line(rows, cells[0] // len(rows[0]))}: no cook can reach a {name}")
    return FloorPlan(tiles, starts, reach)


def _rows(text: str) -> list[str]:
    """The lines, without the blank lines and spaces around them."""
    lines = LINE_BREAK.split(text.removeprefix("\ufeff"))
    rows = dedent("\n".join(lines)).strip("\n").split("\n")
    width = Counter(len(row.rstrip()) for row in rows).most_common(1)[0][0]
    return [row[:width] + row[width:].rstrip() for row in rows]


def _check_shape(rows: list[str]) -> None:
    width = Counter(map(len, rows)).most_common(1)[0][0]
    if max(width, len(rows)) > LONGEST_SIDE:
        raise ValueError(f"it has {width} by {len(rows)} cells; a side may have {LONGEST_SIDE}")
    for y, row in enumerate(rows):
        if strange := [symbol for symbol in row if symbol not in TILES]:
            known = ", ".join(symbol for symbol in TILES if symbol != " ")
            raise ValueError(f"{_line(rows, y)}: {strange[0]!r} is not one of {known} or a space")
        if len(row) != width:
            raise ValueError(f"{_line(rows, y)}: it has {len(row)} cells, and others have {width}")
        edge = row if y in (0, len(rows) - 1) else row[:1] + row[-1:]
        if any(TILES[symbol] == FLOOR for symbol in edge):
            raise ValueError(
                f"{_line(rows, y)}: the kitchen is open; put a counter (W) at its edge"
            )


def _reach(tiles: Array, start: int) -> Array:
    width, reached, frontier = tiles.shape[1], np.zeros(tiles.size, bool), [start]
    while frontier:
        cell = frontier.pop()
        if not reached[cell] and tiles.flat[cell] == FLOOR:
            frontier += [cell + 1, cell + width, cell - 1, cell - width]
        reached[cell] = True
    return reached


def _line(rows: list[str], y: int) -> str:
    return f"line {y + 1}, {rows[y]!r}"


def _all_lines(rows: list[str]) -> str:
    return f"lines 1 to {len(rows)}"
