"""What a study of several tasks shows across all of them, after Agarwal et al. (2021)."""

from typing import NamedTuple

import numpy as np

from marl.studies.report import plots
from marl.studies.report.findings import colours_of
from marl.studies.report.words import MOST_SHOWN
from marl.studies.statistics import Band, Estimate, improvement, normalised, overall_iqm, profile
from marl.studies.study import Study

THRESHOLDS = np.linspace(0, 1, 51)


class Overall(NamedTuple):
    iqm: dict[str, Estimate]  # best first
    improvement: dict[str, dict[str, Estimate]]  # of one method, over each that ranks below it
    profiles: dict[str, Band]
    plots: dict[str, plots.Plot]


def across_tasks(study: Study) -> Overall | None:
    scores = normalised([study.scores(task.name) for task in study.tasks])
    if len(study.tasks) < 2 or len(scores) < 2:
        return None
    iqm = {method: overall_iqm(own) for method, own in scores.items()}
    iqm = dict(sorted(iqm.items(), key=lambda row: -row[1].value))
    shown = list(iqm)[:MOST_SHOWN]
    chances = {
        method: {other: improvement(scores[method], scores[other]) for other in shown[rank:]}
        for rank, method in enumerate(shown[:-1], 1)
    }
    profiles = {method: profile(scores[method], THRESHOLDS) for method in shown}

    colours, best = colours_of(study, shown), shown[0]
    bars, above = {method: iqm[method] for method in shown}, [("normalised score", profiles)]
    drawn = {
        "iqm": plots.intervals(bars, {}, colours, {}, "normalised score (IQM)"),
        "improvement": plots.intervals(chances[best], {}, colours, {}, f"P({best} is better)"),
        "profiles": plots.curves(above, colours, {}, "fraction of runs above"),
    }
    return Overall(iqm, chances, profiles, drawn)
