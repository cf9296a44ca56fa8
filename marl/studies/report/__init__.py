"""`marl report`: one offline page about a study, with its plots and figures beside it."""

import json
import re
from base64 import b64encode
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from marl._utils import user_code
from marl.storage.archive import replacing, write_table, write_text
from marl.studies.report import latex
from marl.studies.report.findings import Findings, across_tasks
from marl.studies.statistics import ENOUGH_SEEDS
from marl.studies.study import PLAYERS, Study, cause, number, slug
from marl.training.display import Display

OUR_PLOTS = r"(.*-(scores|curves)-\d+|overall-(iqm|improvement|profiles))\.(svg|pdf)"


def write_report(study: Study, display: Display, clips: bool = True) -> None:
    """Writes `report.html` and the files beside it."""
    folder = study.folder
    display.say(f"\nWriting the report of {folder}")
    findings = [Findings(study, task, clips) for task in study.tasks]
    overall, plots = across_tasks(study)
    slugs = [slug(task.name) for task in study.tasks]
    for index, (name, found) in enumerate(zip(slugs, findings, strict=True), 1):
        name = f"{name}-{index}" if slugs.count(name) > 1 else name
        plots |= {f"{name}-scores-{n}": each.plot for n, each in enumerate(found.measures, 1)}
        plots |= {f"{name}-curves-{n}": plot for n, plot in enumerate(found.curves, 1)}
        for note in found.notes:
            display.say(f"{found.task.name}: {note}")

    shown = {"study": study, "findings": findings, "overall": overall, "plots": plots}
    write_text(folder / "report.html", _page(**shown, players=PLAYERS, enough=ENOUGH_SEEDS))
    write_text(folder / "table.tex", latex.table(study, findings, overall.get("iqm", {})))
    summary = {found.task.name: found.summary() for found in findings}
    for name, tree in {"summary.json": summary, "overall.json": overall}.items():
        write_text(folder / name, json.dumps(_plain(tree), indent=2) + "\n")
    write_table(folder / "scores.csv", study.table)
    for stale in folder.glob("plots/*"):
        if re.fullmatch(OUR_PLOTS, stale.name):
            stale.unlink()
    for name, plot in plots.items():
        for kind, data in {"svg": plot.wide, "pdf": plot.pdf}.items():
            with replacing(folder / "plots" / f"{name}.{kind}") as partial:
                partial.write_bytes(data)
    display.say(f"Wrote {folder / 'report.html'}")


def _page(**values: Any) -> str:
    pages = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        extensions=["jinja2.ext.do"],
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"number": number, "cause": cause, "without_folders": _without_folders}
    pages.filters["json"] = lambda value: json.dumps(_without_folders(value), ensure_ascii=False)
    pages.filters["embedded"] = lambda data, kind: f"data:{kind};base64,{b64encode(data).decode()}"
    return pages.get_template("report.html.j2").render(values)


def _without_folders(value: Any) -> Any:
    """A page is passed on, so it names code by its file and not by its place on this machine."""
    if isinstance(value, dict):
        return {key: _without_folders(part) for key, part in value.items()}
    return Path(value).name if isinstance(value, str) and user_code.split(value) else value


def _plain(value: Any) -> Any:
    """With named tuples as dicts, and arrays as lists."""
    value = value._asdict() if hasattr(value, "_asdict") else value
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | np.ndarray) else value
