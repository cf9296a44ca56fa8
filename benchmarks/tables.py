"""Rewrites the generated parts of the docs, from docstrings, settings and `results/`.

A part lies between `<!-- NAME -->` and `<!-- /NAME -->`. With `--check`, nothing is written and
the exit code says whether any is out of date. Pages that are named limit it to those.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

from docstrings import entry
from pydantic.fields import FieldInfo
from speed_parts.results import markdown
from study_tables import REFERENCES, references, study_rows

from marl.cli.app import described_settings

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "results"
PART = re.compile(r"(<!-- ([\w.:/ -]+) -->\n).*?(<!-- /\2 -->)", re.DOTALL)
HEADLINES = {  # by page: the task, its figure, and that figure in words
    "spread": ("spread, continuous actions", "return/agent", "Return"),
    "speaker_listener": ("speaker_listener", "target_reached", "Target reached"),
    "foraging": ("foraging, 8x8 cooperative", "collected", "Food collected"),
    "warehouse": ("warehouse, 4 robots", "deliveries", "Deliveries"),
    "battle": ("battle, SMAX's `2s3z`", "won", "Battles won"),
    "kitchen": ("kitchen, Overcooked's cramped room", "soups", "Soups served"),
    "tennis": ("tennis", "hits", "Hits in a rally"),
    "flappy": ("flappy", "pipes", "Pipes passed"),
    "racing": ("racing", "lap_completed", "Lap completed"),
}


def table(rows: list[dict[str, Any]]) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
        return f"{value:,}" if isinstance(value, int) else str(value)

    columns = list(dict.fromkeys(key for row in rows for key in row))
    lines = [
        columns,
        ["---"] * len(columns),
        *([cell(r.get(c, "")) for c in columns] for r in rows),
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def heading(figure: str) -> str:
    group = figure.removeprefix("return/")
    if " " in figure:
        return figure
    return f"`{figure}`" if group == figure else f"Mean return, `{group}`"


def scores_of(page: str) -> Any:
    return json.loads((RESULTS / "scores" / f"{page}.json").read_text())


def scores(page: str, *shown: str) -> str:
    """With the figures named in `shown`, or else all of them."""
    rows = scores_of(page)
    counts = {row["episodes"] for row in rows}
    text = table(
        [
            {"Player": row["label"]}
            | {heading(k): v for k, v in row["figures"].items() if not shown or k in shown}
            | (
                {"Training": f"{row['seconds']} s, {row['steps']:,} steps"}
                if "steps" in row
                else {}
            )
            | ({"Episodes": row["episodes"]} if len(counts) > 1 else {})
            for row in rows
        ]
    )
    episodes = f"\nMeans of {min(counts):,} episodes." if len(counts) == 1 else ""
    return (text + episodes + machines(rows)).rstrip() + "\n"


def headlines() -> str:
    """The first row of each page's scores, beside the bot and random play."""
    shown = []
    for page, (task, figure, measure) in HEADLINES.items():
        rows = scores_of(page)
        own = {row["label"]: row["figures"][figure] for row in rows if row["label"] in REFERENCES}
        found = own or references(page, f"stats/{figure}")  # the study of the same task has them
        shown.append(
            {"Task": task, "Measure": measure, "Training": f"{rows[0]['seconds']} s"}
            | {"Trained": rows[0]["figures"][figure]}
            | {label: found[label] for label in REFERENCES}
        )
    return table(shown)


def bots(page: str) -> str:
    found = json.loads((RESULTS / "bots.json").read_text())[page]
    name, stat = f"`{found['argument']}`", f"The bots' `{found['stat']}`"
    text = table([{name: f"`{key}`", stat: value} for key, value in found["figures"].items()])
    episodes = f", as means of {found['episodes']:,} episodes" if found["episodes"] > 1 else ""
    return f"{text}\nMeasured by `make bench`{episodes}.\n"


def defaults(kind: str) -> str:
    rows = [row for row in scores_of("defaults").values() if row["kind"] == kind]
    shown = [{key: value for key, value in row.items() if key[0].isupper()} for row in rows]
    return table(shown) + machines(rows)


def machines(rows: list[dict[str, Any]]) -> str:
    names = dict.fromkeys(row["machine"] for row in rows if "machine" in row)
    return f"\nTrained on {', and '.join(names)}.\n" if names else ""


def limits(field: FieldInfo) -> str:
    bounds = [
        f"{sign} {getattr(rule, key):,}"
        for rule in field.metadata
        for key, sign in {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}.items()
        if hasattr(rule, key)
    ]
    choices = [each for each in getattr(field.annotation, "__args__", ()) if isinstance(each, str)]
    return ", ".join(bounds + choices)


def settings() -> str:
    sections = []
    for kind, defaults in described_settings().items():
        head = [
            f"## {kind.__doc__}",
            "",
            "| Setting | Default | Range | Meaning |",
            "|---|---|---|---|",
        ]
        rows = [
            f"| `{name}` | {default if default == 'chosen' else f'`{default}`'} "
            f"| {limits(kind.model_fields[name])} | {kind.model_fields[name].description} |"
            for name, default in defaults.items()
        ]
        sections.append("\n".join(head + rows))
    return "\n\n".join(sections) + "\n"


def kernels() -> str:
    rates = json.loads((RESULTS / "kernels.json").read_text())
    return table(
        [
            {"Environment": f"`{env}`", "Million steps a second": rate / 1e6}
            for env, rate in rates.items()
        ]
    )


def speed(part: str) -> str:
    text = markdown(part, json.loads((RESULTS / "speed.json").read_text())[part])
    return text.strip().partition("\n")[2].strip() + "\n"  # without its heading


MAKERS = {
    "api": entry,
    "settings": settings,
    "scores": scores,
    "headlines": headlines,
    "bots": bots,
    "kernels": kernels,
    "speed": speed,
    "study": lambda *words: table(study_rows(*words)),
    "defaults": defaults,
    "paper": lambda task: table(json.loads((RESULTS / "paper.json").read_text())[task]),
}


def fill(found: re.Match[str]) -> str:
    maker, *arguments = found[2].split()
    return found[1] + MAKERS[maker](*arguments) + found[3]


if __name__ == "__main__":
    stale = []
    named = [Path(word).resolve() for word in sys.argv[1:] if word != "--check"]
    for path in named or [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *RESULTS.glob("*.md")]:
        before = path.read_text(encoding="utf-8")
        if (after := PART.sub(fill, before)) != before:
            stale.append(str(path.relative_to(ROOT)))
            if "--check" not in sys.argv:
                path.write_text(after, encoding="utf-8")
    if stale and "--check" in sys.argv:
        sys.exit(f"Out of date, so run `make tables`: {', '.join(stale)}")
