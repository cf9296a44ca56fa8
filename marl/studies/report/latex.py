"""A study's scores as a LaTeX table, which needs no package."""

import re
import unicodedata
from collections.abc import Sequence

from marl._utils.text import one_line, printable
from marl.studies.report.findings import Findings, Measure
from marl.studies.statistics import ENOUGH_SEEDS, Estimate
from marl.studies.study import Study, number

COMMANDS = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum", "`": "asciigrave"}
COMMANDS |= {"<": "less", ">": "greater", "|": "bar"}
# Latin letters with the accents that every font encoding has, once decomposed.
LATIN = re.compile("[ -~][\u0300-\u0303\u0308\u030a\u030c\u0327]?|[ßæøœłÆØŒŁ–—×±]")
RULES = "".join(rf"\providecommand\{place}rule{{\hline}}" for place in ("top", "mid", "bottom"))


def table(study: Study, findings: Sequence[Findings], overall: dict[str, Estimate]) -> str:
    """A row for each method, and a column for each task or side."""
    columns = {}
    for found in findings:
        for measure in found.measures:
            side = f", {measure.key.split('/')[1]}" if len(found.measures) > 1 else ""
            columns[found.task.name + side] = _cells(measure)
    if overall:
        columns["Normalised IQM"] = {
            method: f"${value:.2f}$" + (f" $[{low:.2f}, {high:.2f}]$" if seeds > 1 else "")
            for method, (value, low, high, seeds) in overall.items()
        }
    rows = [
        " & ".join([text(method), *(cells.get(method, "--") for cells in columns.values())])
        + r" \\"
        for method in study.finished()
    ]
    notes = [
        rf"\multicolumn{{{len(columns) + 1}}}{{p{{0.9\linewidth}}}}"
        rf"{{\footnotesize {text(f'{found.task.name}: {caveat}')}}} \\"
        for found in findings
        for caveat in found.caveats
    ]
    heading = " & ".join(map(text, ["Method", *columns])) + r" \\"
    lines = [RULES + "%", rf"\begin{{tabular}}{{l{'r' * len(columns)}}}", r"\toprule", heading]
    return "\n".join([*lines, r"\midrule", *rows, r"\bottomrule", *notes, r"\end{tabular}", ""])


def text(name: str) -> str:
    """In braces, so that a bracket or a star at its start is no argument of the command before."""
    signs = unicodedata.normalize("NFC", printable(one_line(name)))
    return "{" + "".join(map(_character, signs)) + "}"


def _character(sign: str) -> str:
    if sign in COMMANDS:
        return rf"\text{COMMANDS[sign]}{{}}"
    if sign in "#$%&_{}":
        return f"\\{sign}"
    if LATIN.fullmatch(unicodedata.normalize("NFD", sign)):
        return "-{}" if sign == "-" else sign  # two hyphens would become a dash
    if "α" <= sign <= "ω" and sign not in "\u03bf\u03c2":  # omicron and final sigma have no command
        return "$\\" + unicodedata.name(sign).split()[-1].lower().replace("lamda", "lambda") + "$"
    return rf"\ifdefined\Umathcode {sign}\else[U+{ord(sign):04X}]\fi{{}}"  # pdfLaTeX lacks it


def _cells(measure: Measure) -> dict[str, str]:
    """With enough seeds, a method is bold if it was compared and no other clearly beats it."""
    compared = {method for pair in measure.comparisons for method in pair[:2]}
    unbeaten = compared - {pair.worse for pair in measure.comparisons if pair.clear}
    enough = all(cell.seeds >= ENOUGH_SEEDS for cell in measure.estimates.values())
    cells = {}
    for method, (value, _, high, seeds) in measure.estimates.items():
        shown = rf"\mathbf{{{number(value)}}}" if enough and method in unbeaten else number(value)
        reach = rf" \pm {number(high - value, like=value)}" if seeds > 1 else ""
        cell = re.sub(r"e\+?(-?)0?(\d+)", r" \\cdot 10^{\1\2}", shown + reach)
        cells[method] = f"${cell}$".replace(",", "{,}")
    return cells
