"""The table and the verdict with which a study ends, on the terminal."""

from collections.abc import Mapping

from marl.studies.report.words import number, score_meaning
from marl.studies.statistics import ENOUGH_SEEDS, compare_all, estimate
from marl.studies.study import Study, cause


def summary(study: Study, with_verdict: bool = True) -> str:
    lines = []
    for task in study.tasks:
        if not (scores := study.scores(task.name)):
            continue
        lines += ["", f"{task.name}: {score_meaning(study, task)}"]
        width = max(map(len, scores))
        for method in study.ranking(task.name):
            value, low, high, seeds = estimate(scores[method])
            span = f"{number(low)} to {number(high)}, {seeds} seeds" if seeds > 1 else "1 seed"
            lines.append(f"  {method:{width}}  {number(value):>8}  ({span})")
        if min(map(len, scores.values())) < ENOUGH_SEEDS:
            lines.append(f"  Too few seeds to conclude: that takes at least {ENOUGH_SEEDS}.")
        elif with_verdict:
            lines += verdict({method: scores[method] for method in study.ranking(task.name)})
    if study.failed:
        lines += ["", f"{len(study.failed)} failed; the same command tries them again:"]
        lines += [f"  {run.title}: {cause(run.error)}" for run in study.failed]
    return "\n".join(lines)


def verdict(scores: Mapping[str, list[float]]) -> list[str]:
    """Whether the first of `scores` clearly beats the others, by the same test as the report."""
    from marl.studies.report.findings import MOST_SHOWN  # it imports matplotlib

    best, *rest = shown = list(scores)[:MOST_SHOWN]
    pairs = compare_all({method: scores[method] for method in shown})
    beaten = [pair.worse for pair in pairs if pair.clear and pair.better == best]
    lines = [f"  {best} clearly beats {', '.join(beaten)}."] if beaten else []
    if level := [method for method in rest if method not in beaten]:
        lines.append(f"  These seeds do not show that {best} beats {', '.join(level)}.")
    return lines
