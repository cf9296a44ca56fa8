"""The rows of the tables in `results/README.md`, from what `studies.py` publishes."""

import json
from pathlib import Path
from typing import Any, NamedTuple

PUBLISHED = Path(__file__).parents[1] / "results" / "studies"
REFERENCES = {"Bot": "scripted", "Random": "random"}


class Column(NamedTuple):
    study: str
    label: str
    measure: str = "score"  # by which the report compares the methods
    shown: str = ""  # a figure in the units that papers use, if that is another


TABLES = {
    "particles": [
        Column("spread", "spread"),
        Column("speaker_listener", "speaker_listener"),
        Column("tag", "tag, predators", "versus/adversary/score"),
        Column("tag", "tag, prey", "versus/agent/score"),
    ],
    "benchmarks": [
        Column("foraging", "foraging, collected", shown="stats/collected"),
        Column("warehouse", "warehouse, deliveries", shown="stats/deliveries"),
        Column("battle", "battle, won", shown="stats/won"),
        Column("kitchen", "kitchen, soups", shown="stats/soups"),
    ],
    "sharing": [
        Column("sharing-spread", "spread"),
        Column("sharing-tennis", "tennis, hits", shown="stats/hits"),
    ],
    "memory": [Column("memory-racing", "racing")],
}


def study_rows(table: str) -> list[dict[str, Any]]:
    columns = {f"[{c.label}](studies/{c.study}/report.html)": _cells(c) for c in TABLES[table]}
    methods = dict.fromkeys(method for cells in columns.values() for method in cells)
    return [
        {"Method": method} | {heading: cells.get(method, "") for heading, cells in columns.items()}
        for method in methods
    ]


def references(study: str, figure: str) -> dict[str, float]:
    return {label: _summary(study)["references"][key][figure] for label, key in REFERENCES.items()}


def _cells(column: Column) -> dict[str, Any]:
    """By method. Those that no other method clearly beats are bold."""
    summary = _summary(column.study)
    beaten = {pair["worse"] for pair in summary["comparisons"][column.measure] if pair["clear"]}
    figure, cells = column.shown or column.measure, {}
    for method, cell in summary["estimates"][figure].items():
        mark = "" if method in beaten else "**"
        cells[method] = f"{mark}{cell['value']:.3g}{mark} ± {cell['high'] - cell['value']:.2g}"
    return cells | references(column.study, figure)


def _summary(study: str) -> Any:
    (summary,) = json.loads((PUBLISHED / study / "summary.json").read_text()).values()
    return summary
