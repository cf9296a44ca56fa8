"""Draws `curves.png` from a run's metrics."""

from math import ceil
from pathlib import Path

from marl.storage.archive import replacing
from marl.storage.folder import Row

TOTALS = ("steps", "seconds", "episodes", "updates", "env_changes")
UNPLOTTED = (*TOTALS, "score", "eval_episodes", "horizon", "random", "unused_action", "value_error")
TITLES = {"return": "return in evaluation", "mean_return": "mean return over the trained agents"}
MOST_PANELS, MOST_NAMED = 28, 8


def draw_curves(rows: list[Row], path: Path, title: str) -> None:
    from matplotlib.figure import Figure  # not pyplot, whose state belongs to the user

    panels: dict[str, dict[str, str]] = {}
    # In self-play the mean is earned against oneself, and in a zero-sum game it is always 0.
    hidden = (*UNPLOTTED, "mean_return") if "rating" in rows[-1] else UNPLOTTED
    if horizon := rows[-1].get("horizon"):
        title += f", scored on the first {horizon:,} steps of an episode"
    for column in dict.fromkeys(name for row in rows for name in row):
        kind, _, name = column.partition("/")
        if kind not in hidden:
            panel, line = _place(kind, name)
            panels.setdefault(panel, {})[line] = column
    shown = list(panels.items())[:MOST_PANELS]
    across = 4 if len(shown) > 9 else 3
    down = ceil(len(shown) / across) or 1
    figure = Figure(figsize=(3.8 * across, 2.6 * down + 0.6), dpi=80)
    margin = 0.6 / figure.get_figheight()
    figure.subplots_adjust(0.06, margin, 0.98, 1 - 1.3 * margin, wspace=0.3, hspace=0.55)
    figure.suptitle(title, parse_math=False, y=1 - 0.2 * margin)
    for index, (panel, lines) in enumerate(shown, 1):
        axes = figure.add_subplot(down, across, index)
        for column in lines.values():
            points = [(row["steps"], row[column]) for row in rows if column in row]
            axes.plot(*zip(*points, strict=True), marker=".", markersize=4)
        chance = f"random/{next(iter(lines.values()))}"
        if points := [(row["steps"], row[chance]) for row in rows if chance in row]:
            style = {"color": "grey", "linestyle": "--", "marker": "_", "drawstyle": "steps-pre"}
            axes.plot(*zip(*points, strict=True), label="random play", **style)  # type: ignore[arg-type]
            axes.legend(fontsize=7, frameon=False)
        axes.set_title(panel.replace("_", " "), fontsize=10, parse_math=False)
        axes.set_xlabel("steps", fontsize=8)
        axes.tick_params(labelsize=8)
        axes.locator_params(nbins=5)
        axes.ticklabel_format(axis="x", scilimits=(0, 4))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        if 1 < len(lines) <= MOST_NAMED or panel.endswith("_against"):
            for text in axes.legend(axes.lines, list(lines), fontsize=7, frameon=False).get_texts():
                text.set_parse_math(False)
    with replacing(path, derived=True) as partial:
        figure.savefig(partial, format="png")


def _place(kind: str, name: str) -> tuple[str, str]:
    """The panel and the line of a column `kind/name`. Each of the stats has its own panel."""
    if kind == "stats":
        return name, "mean"
    if kind == "agent_stats":
        stat, _, agent = name.partition("/")
        return stat, agent
    if kind.removeprefix("action_").lstrip("-").isdigit():
        return f"actions of {name}", kind.removeprefix("action_")
    if kind in ("mean_q", "real_return"):
        return f"values of {name}", kind.replace("_", " ")
    return TITLES.get(kind, kind), name
