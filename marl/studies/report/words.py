"""How a study's measures and figures are written, on the terminal and in the report."""

import re
from collections.abc import Collection, Mapping

from marl.evaluation.arena import Side, caveats
from marl.studies.job import Outcome
from marl.studies.statistics import ENOUGH_SEEDS, compare_all, estimate
from marl.studies.study import Study, Task, cause

PLAYERS = {"random": "random play", "scripted": "the bot"}
MOST_SHOWN = 12  # of a wide sweep, only the best are plotted, paired and filmed


def number(value: float | None) -> str:
    """Three or four significant digits."""
    if value is None:
        return "–"
    size = abs(value)
    if 0 < size < 1e-3 or size >= 1e9:
        return f"{value:.2e}"
    return f"{value + 0:,.{sum(size < limit for limit in (1, 100, 1000))}f}"


def slug(*words: str) -> str:
    """A name that is safe for a file."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", " ".join(words))[:80].strip("-.") or "run"


def score_meaning(study: Study, task: Task, side: Side | None = None) -> str:
    """Of the task's score, or of one side's."""
    if not task.reference:
        agents = sum(len(side.agents) for side in task.sides)
        return "mean return over the trained agents" if agents > 1 else "return"
    by_wins = any(study.scores(task.name, f"versus/{s.name}/stats/won") for s in task.sides)
    what, against = "win rate" if by_wins else "return", f"against {PLAYERS[task.reference]}"
    if len(task.sides) == 1:
        return f"{what} {against}"
    if side:
        return f"{what} as {side.name} {against}"
    return f"{what} {against}, as a mean over the trained sides"


def news(outcome: Outcome) -> str:
    if outcome.scores is None:
        return f"failed: {cause(outcome.error)}"
    return f"score {number(outcome.scores.get('score'))}"


def task_caveats(study: Study, task: Task) -> list[str]:
    runs = study.finished(task.name)
    lines = caveats({method: [run.scores or {} for run in runs[method]] for method in runs})
    if failed := [f"{count} of {method}" for method, count in study.failures(task.name).items()]:
        lines.append(f"Runs failed, and are left out: {', '.join(failed)}.")
    return lines


def verdict(scores: Mapping[str, list[float]], failed: Collection[str] = ()) -> list[str]:
    """Whom the first of `scores` clearly beats."""
    if min(map(len, scores.values())) < ENOUGH_SEEDS:
        return [f"Too few seeds to conclude: that takes at least {ENOUGH_SEEDS}."]
    best, *rest = shown = list(scores)[:MOST_SHOWN]
    pairs = compare_all({method: scores[method] for method in shown}, failed)
    beaten = [pair.worse for pair in pairs if pair.clear and pair.better == best]
    lines = [f"{best} clearly beats {', '.join(beaten)}."] if beaten else []
    if level := [method for method in rest if method not in beaten]:
        lines.append(f"These seeds do not show that {best} beats {', '.join(level)}.")
    return lines


def summary(study: Study, with_verdict: bool = True) -> str:
    """The table with which a study ends on the terminal."""
    lines = []
    for task in study.tasks:
        if not (scores := study.ranked(task.name)):
            continue
        lines += ["", f"{task.name}: {score_meaning(study, task)}"]
        width = max(map(len, scores))
        for method, values in scores.items():
            value, low, high, seeds = estimate(values)
            span = f"{number(low)} to {number(high)}, {seeds} seeds" if seeds > 1 else "1 seed"
            lines.append(f"  {method:{width}}  {number(value):>8}  ({span})")
        remarks = task_caveats(study, task)
        remarks += verdict(scores, study.failures(task.name)) if with_verdict else []
        lines += [f"  {remark}" for remark in remarks]
    if study.failed:
        lines += ["", f"{len(study.failed)} failed; the same command tries them again:"]
        lines += [f"  {run.title}: {cause(run.error)}" for run in study.failed]
    return "\n".join(lines)
