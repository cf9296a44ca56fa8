"""`marl report`: one offline page about a study, with its plots and figures beside it."""

import json
from base64 import b64encode
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from marl.storage.archive import write_text
from marl.studies.report.findings import CrossPlay, ReportData, examine
from marl.studies.report.words import PLAYERS, number, slug
from marl.studies.statistics import ENOUGH_SEEDS, Estimate
from marl.studies.study import cause, read_study


def write_report(folder: str | PathLike[str], clips: bool = True) -> Path:
    """Writes `report.html`, `summary.json`, `scores.csv` and `plots/`, and gives the first."""
    study = read_study(folder)
    findings = [examine(study, task, clips) for task in study.tasks]

    pages = Environment(
        loader=PackageLoader("marl.studies.report", "."),
        autoescape=True,
        extensions=["jinja2.ext.do"],
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"number": number, "cause": cause, "embedded": _embedded, "heat": _heat}
    pages.filters |= {"sentence": lambda text: text[0].upper() + text[1:], "json": json.dumps}
    page = pages.get_template("report.html.j2").render(
        study=study, findings=findings, players=PLAYERS, enough=ENOUGH_SEEDS
    )
    write_text(study.folder / "report.html", page)
    summary = {found.task.name: _summary(found) for found in findings}
    write_text(study.folder / "summary.json", json.dumps(summary, indent=2) + "\n")
    study.save_scores()
    _write_plots(study.folder / "plots", findings)
    return study.folder / "report.html"


def _write_plots(folder: Path, findings: Sequence[ReportData]) -> None:
    for stale in (*folder.glob("*-scores-*.svg"), *folder.glob("*-curves-*.svg")):
        stale.unlink()
    slugs = [slug(found.task.name) for found in findings]
    for index, (name, found) in enumerate(zip(slugs, findings, strict=True), 1):
        name = f"{name}-{index}" if slugs.count(name) > 1 else name
        drawn = {"scores": [measure.plot for measure in found.measures], "curves": found.curves}
        for kind, plots in drawn.items():
            for count, plot in enumerate(plots, 1):
                write_text(folder / f"{name}-{kind}-{count}.svg", plot.wide)


def _summary(found: ReportData) -> dict[str, Any]:
    def plain(table: dict[str, dict[str, Estimate]]) -> dict[str, Any]:
        return {key: {k: cell._asdict() for k, cell in row.items()} for key, row in table.items()}

    return {
        "estimates": plain(found.figures),
        "references": found.references,
        "comparisons": {
            measure.key: [c._asdict() | {"chance": c.chance._asdict()} for c in measure.comparisons]
            for measure in found.measures
        },
        "cross_play": {table.side: plain(table.cells) for table in found.cross_play},
        "notes": found.notes,
    }


def _embedded(data: str | bytes, kind: str) -> str:
    return (
        f"data:{kind};base64,{b64encode(data.encode() if isinstance(data, str) else data).decode()}"
    )


def _heat(cell: Estimate, table: CrossPlay) -> float:
    """Where a cell lies between its table's lowest, 0, and its highest, 1."""
    values = [other.value for row in table.cells.values() for other in row.values()]
    return (cell.value - min(values)) / (max(values) - min(values) or 1)
