"""A study's record, `study.json`, with each run's final scores or error, and what they show."""

import json
import re
from collections import Counter
from collections.abc import Collection, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field

from marl._utils.errors import MarlError
from marl._utils.text import one_line
from marl.evaluation.arena import Scores, Side, caveats
from marl.storage.archive import DamagedError, write_table, write_text
from marl.storage.folder import Folder
from marl.storage.upgrade import FORMAT, upgrade
from marl.studies.statistics import ENOUGH_SEEDS, compare_all, estimate, iqm

RECORD = "study.json"
PLAYERS = {"random": "random play", "scripted": "the bot"}
MOST_SHOWN = 12  # of a wide sweep, only the best are plotted, paired and filmed
M = TypeVar("M", bound=BaseModel)


class Task(BaseModel):
    """One target of a study."""

    name: str
    env: str
    env_args: dict[str, Any]
    sides: list[Side]
    has_bot: bool
    reference: str | None  # the fixed opponent in final scores; None on a cooperative task
    files: dict[str, str] = {}  # SHA-256 of its sources, in studies whose runs do not record them


class Entry(BaseModel):
    """One run. It has `scores` once it has finished, or else may have an `error`."""

    task: str
    method: str
    seed: int
    folder: str  # within the study's
    trained: bool = True  # or it is a heuristic or a saved run
    scores: Scores | None = None
    error: str | None = None

    @property
    def title(self) -> str:
        return f"{self.task}, {self.method}, seed {self.seed}"

    @property
    def labels(self) -> dict[str, Any]:
        return {"target": self.task, "method": self.method, "seed": self.seed}


class Study(BaseModel):
    """What `compare` returns.

    Attributes:
        folder: The study's folder.
    """

    folder: Path = Field(exclude=True)
    command: str
    episodes: int
    which: str  # the snapshot that was scored
    curves: list[str] = []  # further columns of the metrics to plot
    tasks: list[Task]
    runs: list[Entry]

    @property
    def failed(self) -> list[Entry]:
        return [run for run in self.runs if run.error]

    @property
    def table(self) -> list[dict[str, Any]]:
        """A row for each run, with its final scores or its error."""
        blank = dict.fromkeys(name for run in self.runs for name in run.scores or ())
        return [
            {**run.labels, "folder": run.folder, **blank, **(run.scores or {})}
            | {"error": cause(run.error) or None}
            for run in self.runs
        ]

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """A row for each evaluation of each run."""
        folders = ((run, Folder(self.folder / run.folder)) for run in self.runs)
        return [run.labels | row for run, folder in folders for row in folder.read_metrics()]

    def finished(self, task: str | None = None) -> dict[str, list[Entry]]:
        """The finished runs of each method, in one task or in all."""
        runs = [run for run in self.runs if task in (None, run.task)]
        found: dict[str, list[Entry]] = {run.method: [] for run in runs}
        for run in runs:
            if run.scores is not None:
                found[run.method].append(run)
        return {method: runs for method, runs in found.items() if runs}

    def failures(self, task: str) -> Counter[str]:
        """How many runs of each method have failed."""
        return Counter(run.method for run in self.failed if run.task == task)

    def scores(self, task: str | None = None, measure: str = "score") -> dict[str, list[float]]:
        """`{method: [one value for each finished seed]}`."""
        found = {
            method: [run.scores[measure] for run in runs if run.scores and measure in run.scores]
            for method, runs in self.finished(task).items()
        }
        return {method: values for method, values in found.items() if values}

    def ranked(self, task: str | None = None, measure: str = "score") -> dict[str, list[float]]:
        """`scores`, with the highest interquartile mean first."""
        return dict(sorted(self.scores(task, measure).items(), key=lambda row: -iqm(row[1])))

    def meaning(self, task: Task, side: Side | None = None) -> str:
        """Of the task's score, or of one side's."""
        if not task.reference:
            agents = sum(len(side.agents) for side in task.sides)
            return "mean return over the trained agents" if agents > 1 else "return"
        by_wins = any(self.scores(task.name, f"versus/{s.name}/stats/won") for s in task.sides)
        what, against = "win rate" if by_wins else "return", f"against {PLAYERS[task.reference]}"
        if len(task.sides) == 1:
            return f"{what} {against}"
        if side:
            return f"{what} as {side.name} {against}"
        return f"{what} {against}, as a mean over the trained sides"

    def caveats(self, task: Task) -> list[str]:
        finished = self.finished(task.name).items()
        lines = caveats({method: [run.scores or {} for run in runs] for method, runs in finished})
        if failed := [f"{count} of {method}" for method, count in self.failures(task.name).items()]:
            lines.append(f"Runs failed, and are left out: {', '.join(failed)}.")
        return lines

    def summary(self, with_verdict: bool = True) -> str:
        """The table with which a study ends on the terminal."""
        lines = []
        for task in self.tasks:
            if not (scores := self.ranked(task.name)):
                continue
            lines += ["", f"{task.name}: {self.meaning(task)}"]
            for method, values in scores.items():
                value, low, high, seeds = estimate(values)
                span = f"{number(low)} to {number(high)}, {seeds} seeds" if seeds > 1 else "1 seed"
                lines.append(f"  {method:{max(map(len, scores))}}  {number(value):>8}  ({span})")
            remarks = verdict(scores, self.failures(task.name)) if with_verdict else []
            lines += [f"  {remark}" for remark in self.caveats(task) + remarks]
        if self.failed:
            lines += ["", f"{len(self.failed)} failed; the same command tries them again:"]
            lines += [f"  {run.title}: {cause(run.error)}" for run in self.failed]
        return "\n".join(lines)

    def save(self) -> None:
        write_record(self.folder / RECORD, self)
        write_table(self.folder / "scores.csv", self.table)


def read_study(folder: str | PathLike[str]) -> Study:
    path = Path(folder).expanduser() / RECORD
    if not path.is_file():
        what = f"has no {RECORD}" if path.parent.exists() else "does not exist"
        raise MarlError(f"{path.parent} is not a folder made by marl compare: it {what}")
    return read_record(path, Study)


def read_record(path: Path, model: type[M]) -> M:
    try:
        tree = upgrade(json.loads(path.read_bytes()))
        return model.model_validate(tree | {"folder": path.parent})
    except MarlError as error:
        raise MarlError(f"{path}: {error}") from None
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DamagedError(f"{path} is damaged ({one_line(error, 200)})") from None


def write_record(path: Path, record: BaseModel) -> None:
    write_text(path, json.dumps({"format": FORMAT} | record.model_dump(), indent=2) + "\n")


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


def number(value: float | None, like: float | None = None) -> str:
    """Three or four significant digits, or as many decimals as `like` gets."""
    if value is None:
        return "–"
    size = abs(like or value)
    if 0 < size < 1e-3 or size >= 1e9:
        return f"{value:.2e}"
    return f"{value + 0:,.{sum(size < limit for limit in (1, 100, 1000))}f}"


def slug(*words: str) -> str:
    """A name that is safe for a file."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", " ".join(words))[:80].strip("-.") or "run"


def cause(error: str | None) -> str:
    """An error without its traceback, which ends with the exception and may have a line of ours."""
    lines = (error or "").splitlines()
    frames = [index for index, line in enumerate(lines) if line.startswith("  ")]
    return "; ".join(lines[frames[-1] + 1 :] if frames else lines)
