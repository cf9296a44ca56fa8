"""How a study's measures and figures are written, on the terminal and in the report."""

import re

from marl.studies.study import Side, Study, Task

PLAYERS = {"random": "random play", "scripted": "the bot"}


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


def counts_wins(study: Study, task: Task, side: Side) -> bool:
    return bool(study.scores(task.name, f"versus/{side.name}/stats/won"))


def side_meaning(study: Study, task: Task, side: Side) -> str:
    """What a side's score is, without its opponent."""
    several = len(side.agents) > len(side.teams)
    what = "win rate" if counts_wins(study, task, side) else "mean return" if several else "return"
    return f"{what} as {side.name}" if len(task.sides) > 1 else what


def score_meaning(study: Study, task: Task) -> str:
    if not task.reference:
        agents = sum(len(side.agents) for side in task.sides)
        return "mean return over the trained agents" if agents > 1 else "return"
    against = f"against {PLAYERS[task.reference]}"
    if len(task.sides) == 1:
        return f"{side_meaning(study, task, task.sides[0])} {against}"
    what = "win rate" if counts_wins(study, task, task.sides[0]) else "return"
    return f"{what} {against}, as a mean over the trained sides"
