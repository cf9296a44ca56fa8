"""`marl report`: one offline page about a study, with its plots and figures beside it."""

import json
import re
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from marl.storage.archive import replacing, write_table, write_text
from marl.storage.trust import trusting
from marl.studies.report import latex
from marl.studies.report.findings import Findings
from marl.studies.report.overall import Overall, across_tasks
from marl.studies.report.words import PLAYERS, number, slug
from marl.studies.statistics import ENOUGH_SEEDS
from marl.studies.study import Study, cause
from marl.training.display import Display

OUR_PLOTS = r"(.*-(scores|curves)-\d+|overall-(iqm|improvement|profiles))\.(svg|pdf)"


def write_report(study: Study, display: Display, trust: bool = False, clips: bool = True) -> None:
    """Writes `report.html` and the files beside it."""
    display.say(f"\nWriting the report of {study.folder}")
    with trusting(trust):
        findings = [Findings(study, task, clips) for task in study.tasks]
    overall = across_tasks(study)

    pages = Environment(
        loader=PackageLoader("marl.studies.report", "."),
        autoescape=True,
        extensions=["jinja2.ext.do"],
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"number": number, "cause": cause, "embedded": _embedded}
    pages.filters["json"] = lambda value: json.dumps(value, ensure_ascii=False)
    page = pages.get_template("report.html.j2").render(
        study=study, findings=findings, overall=overall, players=PLAYERS, enough=ENOUGH_SEEDS
    )
    write_text(study.folder / "report.html", page)
    write_text(study.folder / "table.tex", latex.table(study, findings, overall))
    _write_json(study.folder / "summary.json", {f.task.name: _summary(f) for f in findings})
    across = (
        {key: value for key, value in overall._asdict().items() if key != "plots"}
        if overall
        else {}
    )
    _write_json(study.folder / "overall.json", across)
    write_table(study.folder / "scores.csv", study.table)
    _write_plots(study.folder / "plots", findings, overall)
    for found in findings:
        for note in found.notes:
            display.say(f"{found.task.name}: {note}")
    display.say(f"Wrote {study.folder / 'report.html'}")


def _write_plots(folder: Path, findings: Sequence[Findings], overall: Overall | None) -> None:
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


def _summary(found: Findings) -> dict[str, Any]:
    return {
        "estimates": found.figures,
        "references": found.references,
        "comparisons": {measure.key: measure.comparisons for measure in found.measures},
        "cross_play": found.cross_play,
        "notes": found.caveats + found.notes,
    }


def _write_json(path: Path, tree: dict[str, Any]) -> None:
    def plain(value: Any) -> Any:
        value = value._asdict() if hasattr(value, "_asdict") else value
        if isinstance(value, dict):
            return {key: plain(part) for key, part in value.items()}
        return list(map(plain, value)) if isinstance(value, list | np.ndarray) else value

    write_text(path, json.dumps(plain(tree), indent=2) + "\n")


def _embedded(data: str | bytes, kind: str) -> str:
    encoded = b64encode(data.encode() if isinstance(data, str) else data)
    return f"data:{kind};base64,{encoded.decode()}"
