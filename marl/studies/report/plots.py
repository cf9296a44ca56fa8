"""The report's plots. Each is drawn for a wide screen, and for a column of a paper."""

import io
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import cycle
from math import ceil
from typing import NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure  # not pyplot, whose state belongs to the user
from matplotlib.font_manager import get_font_names
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator

from marl._utils.text import printable
from marl.studies.statistics import Band, Estimate
from marl.studies.study import number

# Okabe and Ito's colours, with a darker yellow, and then four more.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a6f00", "#222222"]
COLOURS += ["#882255", "#332288", "#88bb44", "#aa4499"]
MARKERS = dict(zip(COLOURS, "os^DvP" * 2, strict=True))  # so that colour is not the only sign
GREY = "#667085"
DASHES = [(0, (1, 2)), (0, (5, 3)), (0, (6, 2, 1, 2)), (0, (2, 1)), "solid"]  # of reference lines
MOST_MARKERS = 12  # on one curve
MOST_BANDS = 4  # more would hide each other, so each then gets a panel of its own
LOG_RATIO = 4  # of the longest curve to the shortest, from which their axis is logarithmic
FAR = 3  # times the range of the scores; a reference line beyond that would squeeze them
# For Chinese, Japanese and Korean. They are TrueType fonts: Noto's would be blank in a PDF.
CJK_FONTS = ["WenQuanYi Micro Hei", "Arial Unicode MS", "Microsoft YaHei", "Malgun Gothic"]
STYLE = {
    "svg.fonttype": "none",  # text stays text, and the file small
    "svg.hashsalt": "marl",
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "legend.columnspacing": 1.0,
    "axes.edgecolor": "#c5cad3",
    "axes.axisbelow": True,
    "grid.color": "#e7e9ee",
    **{f"axes.spines.{side}": False for side in ("top", "right", "left")},
    **{f"{axis}tick.major.size": 0 for axis in "xy"},
    **{f"{axis}tick.major.pad": 6 for axis in "xy"},
}


class Size(NamedTuple):
    inches: float
    points: float  # the size of its text
    letters: int  # that fit across it
    panels: int  # in a row


WIDE = Size(10.0, 10, 110, 4)
COLUMN = Size(3.25, 8, 44, 2)  # of a paper with two columns; it suits a phone too


class Plot(NamedTuple):
    wide: bytes  # SVG
    narrow: bytes  # SVG
    pdf: bytes


def curves(
    panels: Sequence[tuple[str, Mapping[str, Band]]],
    colours: Mapping[str, str],
    references: Mapping[str, float],
    meaning: str,
) -> Plot:
    """Each panel has the name of its x-axis, and a band for each method."""

    def draw(figure: Figure, size: Size) -> None:
        shown = [panel for panel in panels if size is WIDE or panel[0] == panels[0][0]]
        across = min(len(shown), size.panels)
        down = ceil(len(shown) / across)
        lines, first, titled = {}, None, len(panels) > MOST_BANDS
        for index, (label, bands) in enumerate(shown):
            axes = figure.add_subplot(down, across, index + 1, sharey=first)
            first = first or axes
            for method, band in bands.items():
                lines[method] = _curve(axes, band, colours[method], len(bands) <= MOST_BANDS)
            for (name, y), dashes in zip(references.items(), cycle(DASHES)):
                lines[name] = axes.axhline(y, color=GREY, lw=1.3, ls=dashes)
            _x_axis(axes, label, [band.x[-1] for band in bands.values()])
            axes.tick_params(labelleft=index % across == 0)
            if titled:
                axes.set_title(_label(", ".join(bands), size.letters // across - 5), size="medium")
            axes.grid(axis="y")
        in_legend = references if titled else {**colours, **references}
        order = [name for name in in_legend if name in lines]
        names = [_label(name, size.letters - 6, lines=1) for name in order]
        columns = max(size.letters // (max(map(len, names), default=0) + 4), 1)
        height = 3.2 if down == 1 else 2.0 * down
        figure.set_figheight(height + 0.23 * ceil(len(names) / columns))
        figure.supylabel(_label(meaning, 36), fontsize="medium")
        figure.legend([lines[n] for n in order], names, loc="outside upper center", ncols=columns)

    return _plot(draw)


def intervals(
    estimates: Mapping[str, Estimate],
    scores: Mapping[str, Sequence[float]],
    colours: Mapping[str, str],
    references: Mapping[str, float],
    meaning: str,
) -> Plot:
    """A row for each method: its interval as a bar, its estimate, and a dot for each score."""

    def draw(figure: Figure, size: Size) -> None:
        names = [_label(method, size.letters * 2 // 5, lines=3) for method in estimates]
        row_height = 0.17 * max(2, *(name.count("\n") + 1 for name in names))
        figure.set_figheight(1.2 + row_height * len(estimates))
        axes = figure.subplots()
        for row, (method, (value, low, high, _)) in enumerate(estimates.items()):
            values, colour = scores.get(method, []), colours[method]
            axes.barh(row, high - low, 0.62, low, color=colour, alpha=0.25, lw=0)
            axes.vlines(value, row - 0.31, row + 0.31, color=colour, lw=2.5)
            axes.plot(values, row + np.resize([0, -0.12, 0.12], len(values)), "o", color=colour)
        left, right = axes.dataLim.intervalx
        for (name, value), dashes in zip(references.items(), cycle(DASHES)):
            if max(left - value, value - right) > FAR * (right - left) > 0:
                axes.plot([], [], " ", label=f"{name}: {number(value)}")
            else:
                axes.axvline(value, color=GREY, lw=1.3, ls=dashes, label=name)
        if references:
            figure.legend(loc="outside upper right", ncols=2)
        axes.use_sticky_edges = False
        axes.set_yticks(range(len(names)), names)
        axes.set_ylim(len(names) - 0.4, -0.6)
        axes.locator_params("x", nbins=2 * size.panels)
        figure.supxlabel(_label(meaning, size.letters), fontsize="medium")
        axes.grid(axis="x")

    return _plot(draw)


def _curve(axes: Axes, band: Band, colour: str, shaded: bool) -> Line2D:
    if shaded:
        axes.fill_between(band.x, band.low, band.high, color=colour, alpha=0.18, lw=0)
    every = slice(None, None, -ceil(len(band.x) / MOST_MARKERS))  # the last point always has one
    return axes.plot(band.x, band.middle, color=colour, marker=MARKERS[colour], markevery=every)[0]


def _x_axis(axes: Axes, label: str, ends: Sequence[float]) -> None:
    if ends and max(ends) >= LOG_RATIO * min(ends) > 0:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3), numticks=20))
        axes.minorticks_off()
        axes.set_xlabel(f"{label} (log scale)")
    else:
        axes.set(xlim=(0, None), xlabel=label)
        axes.locator_params("x", nbins=3)
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if label == "steps" else "{x:g}")


def _plot(draw: Callable[[Figure, Size], None]) -> Plot:
    def drawn(size: Size, *formats: str) -> Iterator[bytes]:
        matplotlib.rcParams["font.size"] = size.points
        draw(figure := Figure(figsize=(size.inches, 1), layout="constrained"), size)
        figure.set_figheight(figure.get_figheight() * size.points / WIDE.points)
        for kind in formats:
            undated = {"Date" if kind == "svg" else "CreationDate": None}
            figure.savefig(file := io.BytesIO(), format=kind, metadata=undated)
            figure.set_layout_engine("none")  # the layout takes most of the time
            yield file.getvalue()

    fonts = {"font.family": ["sans-serif", *(x for x in CJK_FONTS if x in get_font_names())]}
    with matplotlib.style.context(["default", STYLE, fonts]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # it is the browser that finds the fonts
        return Plot(*drawn(WIDE, "svg"), *drawn(COLUMN, "svg", "pdf"))


def _label(text: str, width: int, lines: int = 2) -> str:
    return textwrap.fill(printable(text), width, max_lines=lines, placeholder="…")
