"""`marl report`: one offline page about a study, with its plots and figures beside it."""

import json
import re
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from marl.storage.archive import replacing, write_table, write_text
from marl.storage.trust import trusting
from marl.studies.report import latex
from marl.studies.report.findings import CrossPlay, ReportData, examine
from marl.studies.report.overall import Overall, across_tasks
from marl.studies.report.words import PLAYERS, number, slug
from marl.studies.statistics import ENOUGH_SEEDS, Estimate
from marl.studies.study import Study, cause
from marl.training.display import Display

OUR_PLOTS = r"(.*-(scores|curves)-\d+|overall-(iqm|improvement|profiles))\.(svg|pdf)"


def write_report(study: Study, display: Display, trust: bool = False, clips: bool = True) -> None:
    """Writes `report.html` and the files beside it."""
    display.say(f"\nWriting the report of {study.folder}")
    with trusting(trust):
        findings = [examine(study, task, clips) for task in study.tasks]
    overall = across_tasks(study)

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
        study=study, findings=findings, overall=overall, players=PLAYERS, enough=ENOUGH_SEEDS
    )
    write_text(study.folder / "report.html", page)
    summary = {found.task.name: _summary(found) for found in findings}
    write_text(study.folder / "summary.json", json.dumps(summary, indent=2) + "\n")
    write_text(study.folder / "table.tex", latex.table(study, findings, overall))
    _write_overall(study.folder / "overall.json", overall)
    write_table(study.folder / "scores.csv", study.table)
    _write_plots(study.folder / "plots", findings, overall)
    for found in findings:
        for note in found.notes:
            display.say(f"{found.task.name}: {note}")
    display.say(f"Wrote {study.folder / 'report.html'}")


def _write_plots(folder: Path, findings: Sequence[ReportData], overall: Overall | None) -> None:
    files = {f"overall-{kind}": plot for kind, plot in overall.plots.items()} if overall else {}
    slugs = [slug(found.task.name) for found in findings]
    for index, (name, found) in enumerate(zip(slugs, findings, strict=True), 1):
        name = f"{name}-{index}" if slugs.count(name) > 1 else name
        drawn = {"scores": [measure.plot for measure in found.measures], "curves": found.curves}
        for kind, plots in drawn.items():
            files |= {f"{name}-{kind}-{count}": plot for count, plot in enumerate(plots, 1)}
    for stale in folder.glob("*"):
        if re.fullmatch(OUR_PLOTS, stale.name):
            stale.unlink()
    for name, plot in files.items():
        write_text(folder / f"{name}.svg", plot.wide)
        with replacing(folder / f"{name}.pdf") as partial:
            partial.write_bytes(plot.pdf)


def _write_overall(path: Path, overall: Overall | None) -> None:
    if not overall:
        return path.unlink(missing_ok=True)
    found = {
        "iqm": {method: cell._asdict() for method, cell in overall.iqm.items()},
        "improvement": [
            {"of": a, "over": b} | e._asdict() for (a, b), e in overall.improvement.items()
        ],
        "profiles": {method: band._asdict() for method, band in overall.profiles.items()},
    }
    write_text(path, json.dumps(found, default=lambda array: array.tolist()) + "\n")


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
        "notes": found.caveats + found.notes,
    }


def _embedded(data: str | bytes, kind: str) -> str:
    return (
        f"data:{kind};base64,{b64encode(data.encode() if isinstance(data, str) else data).decode()}"
    )


def _heat(cell: Estimate, table: CrossPlay) -> float:
    """Where a cell lies between its table's lowest, 0, and its highest, 1."""
    values = [other.value for row in table.cells.values() for other in row.values()]
    return (cell.value - min(values)) / (max(values) - min(values) or 1)
