"""The report's plots. Each is drawn for a wide screen, for a phone, and for a paper."""

import io
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from math import ceil
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure  # not pyplot, whose state belongs to the user
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, NullLocator

from marl._utils.text import printable
from marl.studies.statistics import Band, Estimate

# Okabe and Ito's colours, with a darker yellow, and then four more.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a6f00", "#222222"]
COLOURS += ["#882255", "#332288", "#88bb44", "#aa4499"]
MARKERS = dict(zip(COLOURS, "os^DvP" * 2, strict=True))  # so that colour is not the only sign
GREY = "#667085"
DASHES = [(0, (1, 2)), (0, (5, 3)), (0, (6, 2, 1, 2)), (0, (2, 1)), "solid"]  # of reference lines
MOST_MARKERS = 12  # on one curve
MOST_BANDS = 4  # more would hide each other, so each then gets a panel of its own
LOG_RATIO = 4  # of the longest curve to the shortest, from which their axis is logarithmic


class Size(NamedTuple):
    inches: float
    letters: int  # that fit across it
    panels: int  # small ones, in a row
    points: float = 10  # the size of its text


# On a phone of 390 pixels, the narrow plot's text is about 12 pixels high.
WIDE, NARROW = Size(10.0, 110, 4), Size(3.8, 42, 2)
COLUMN = Size(3.25, 50, 2, 7)  # of a paper with two columns


class Plot(NamedTuple):
    wide: str
    narrow: str
    pdf: bytes


def curves(
    bands: Mapping[str, Mapping[str, Band]],
    colours: Mapping[str, str],
    references: Mapping[str, float],
    meaning: str,
) -> Plot:
    """A panel for each of `bands[clock][method]`, with every method in it."""

    def draw(figure: Figure, size: Size) -> None:
        shown = dict(list(bands.items())[:1]) if size is COLUMN else bands
        names = [*next(iter(bands.values())), *references]
        names = [_label(name, min(44, size.letters - 6)) for name in names]
        across = max(min(len(names), size.letters // (max(map(len, names), default=0) + 6)), 1)
        legend = (
            0.23 * ceil(len(names) / across) * max((n.count("\n") + 1 for n in names), default=1)
        )
        down = 1 if size is WIDE else len(shown)
        figure.set_figheight(legend + (3.7 if size is WIDE else 3.0 * down))
        panels = figure.subplots(down, len(shown) // down, sharey=True, squeeze=False)
        lines: list[Line2D] = []
        for axes, (clock, methods) in zip(panels.flat, shown.items(), strict=True):
            shaded = len(methods) <= MOST_BANDS
            lines = [_curve(axes, band, colours[m], shaded) for m, band in methods.items()]
            lines += _reference_lines(axes, references)
            _time_axis(axes, clock, list(methods.values()))
        for axes in panels[:, 0]:
            axes.set_ylabel(_label(meaning, 36))
        style = {"frameon": False, "columnspacing": 1.0, "handletextpad": 0.5}
        figure.legend(lines, names, loc="outside upper center", ncols=across, **style)

    return _plot(draw)


def each_curve(
    bands: Mapping[str, Band],
    colours: Mapping[str, str],
    references: Mapping[str, float],
    meaning: str,
) -> Plot:
    """A small panel for each method's band against steps, with the other methods in grey."""

    def draw(figure: Figure, size: Size) -> None:
        down = ceil(len(bands) / size.panels)
        figure.set_figheight(0.5 + down * (1.9 if size is WIDE else 1.55))
        first = None
        for index, (method, band) in enumerate(bands.items()):
            axes = figure.add_subplot(down, size.panels, index + 1, sharex=first, sharey=first)
            first = first or axes
            for other in bands.values():
                axes.plot(other.x, other.middle, color="#d5d9e0", lw=0.8, zorder=1)
            _curve(axes, band, colours[method], shaded=True)
            _reference_lines(axes, references)
            title = _label(method, size.letters // size.panels - 5)
            axes.set_title(title, loc="left", size="medium", weight="bold", color=colours[method])
            lowest = index + size.panels >= len(bands)
            axes.tick_params(labelleft=index % size.panels == 0, labelbottom=lowest)
            axes.locator_params(nbins=3)
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            _tidy(axes, "y")
        figure.supxlabel("steps", fontsize="medium")
        figure.supylabel(_label(meaning, 20 * down), fontsize="medium")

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
        for (name, value), dashes in zip(references.items(), cycle(DASHES)):
            axes.axvline(value, color=GREY, lw=1.3, ls=dashes, label=name)
        if references:
            figure.legend(loc="outside upper right", ncols=2, frameon=False)
        axes.use_sticky_edges = False
        axes.set_yticks(range(len(names)), names)
        axes.set_ylim(len(names) - 0.4, -0.6)
        axes.locator_params("x", nbins=2 * size.panels)
        figure.supxlabel(_label(meaning, size.letters), fontsize="medium")
        _tidy(axes, "x")

    return _plot(draw)


def _curve(axes: Axes, band: Band, colour: str, shaded: bool) -> Line2D:
    if shaded:
        axes.fill_between(band.x, band.low, band.high, color=colour, alpha=0.18, lw=0)
    every = slice(None, None, -ceil(len(band.x) / MOST_MARKERS))  # the last point always has one
    return axes.plot(band.x, band.middle, color=colour, marker=MARKERS[colour], markevery=every)[0]


def _reference_lines(axes: Axes, references: Mapping[str, float]) -> list[Line2D]:
    lines = zip(references.values(), cycle(DASHES))
    return [axes.axhline(y, color=GREY, lw=1.3, ls=dashes) for y, dashes in lines]


def _time_axis(axes: Axes, clock: str, bands: Sequence[Band]) -> None:
    label, ends = "seconds of training" if clock == "seconds" else clock, [b.x[-1] for b in bands]
    if ends and max(ends) >= LOG_RATIO * min(ends) > 0:
        label += " (log scale)"
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3), numticks=20))
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        axes.set_xlim(left=0)
        axes.locator_params("x", nbins=5)
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if clock == "steps" else "{x:g}")
    axes.set_xlabel(label)
    _tidy(axes, "y")


def _plot(draw: Callable[[Figure, Size], None]) -> Plot:
    def drawn(size: Size, kind: str, date: str) -> bytes:
        scale = size.points / WIDE.points
        matplotlib.rcParams["font.size"] = size.points
        matplotlib.rcParams["lines.linewidth"] = 1.8 * scale
        matplotlib.rcParams["lines.markersize"] = 4.2 * scale
        figure, file = Figure(figsize=(size.inches, 1), layout="constrained"), io.BytesIO()
        draw(figure, size)
        figure.set_figheight(figure.get_figheight() * scale)
        figure.savefig(file, format=kind, metadata={date: None})
        return file.getvalue()

    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams["svg.fonttype"] = "none"  # text stays text, and the file small
        matplotlib.rcParams["svg.hashsalt"] = "marl"
        matplotlib.rcParams["pdf.fonttype"] = 42  # publishers refuse Type 3 fonts
        matplotlib.rcParams["text.parse_math"] = False
        warnings.filterwarnings("ignore", "Glyph")  # it is the browser that finds the fonts
        wide, narrow = (drawn(size, "svg", "Date").decode() for size in (WIDE, NARROW))
        return Plot(wide, narrow, drawn(COLUMN, "pdf", "CreationDate"))


def _tidy(axes: Axes, grid: str) -> None:
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color("#c5cad3")
    axes.tick_params(length=0, pad=6, labelcolor="#344054")
    (axes.xaxis if grid == "x" else axes.yaxis).grid(color="#e7e9ee")
    axes.set_axisbelow(True)


def _label(text: str, width: int, lines: int = 2) -> str:
    return textwrap.fill(printable(text), width, max_lines=lines, placeholder="…")
