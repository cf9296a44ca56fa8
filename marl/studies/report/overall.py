"""What a study of several tasks shows across all of them, after Agarwal et al. (2021)."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from marl.studies import statistics
from marl.studies.report import plots
from marl.studies.report.findings import colours_of
from marl.studies.report.words import MOST_SHOWN
from marl.studies.statistics import Band, Estimate
from marl.studies.study import Study

THRESHOLDS = np.linspace(0, 1, 51)


class Overall(NamedTuple):
    iqm: dict[str, Estimate]  # best first
    improvement: dict[tuple[str, str], Estimate]
    profiles: dict[str, Band]
    plots: dict[str, plots.Plot]


def across_tasks(study: Study) -> Overall | None:
    scores = statistics.normalised([study.scores(task.name) for task in study.tasks])
    if len(study.tasks) < 2 or len(scores) < 2:
        return None
    iqm = {method: statistics.overall_iqm(own) for method, own in scores.items()}
    iqm = dict(sorted(iqm.items(), key=lambda row: -row[1].value))
    best, *rest = shown = list(iqm)[:MOST_SHOWN]
    chances = {
        (a, b): statistics.improvement(scores[a], scores[b]) for a, b in combinations(shown, 2)
    }
    profiles = {method: statistics.profile(scores[method], THRESHOLDS) for method in shown}

    colours, beaten = colours_of(study, shown), {other: chances[best, other] for other in rest}
    drawn = {
        "iqm": plots.intervals(
            {m: iqm[m] for m in shown}, {}, colours, {}, "normalised score (IQM)"
        ),
        "improvement": plots.intervals(
            beaten, {}, colours, {}, f"probability that {best} is better"
        ),
        "profiles": plots.curves(
            {"normalised score": profiles}, colours, {}, "fraction of runs above"
        ),
    }
    return Overall(iqm, chances, profiles, drawn)
