"""A study's record, `study.json`: its grid, and each run's final scores or error."""

import json
from collections import Counter
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field

from marl._utils.errors import MarlError
from marl._utils.text import one_line
from marl.evaluation.arena import Scores, Side
from marl.storage.archive import DamagedError, write_table, write_text
from marl.storage.folder import Folder
from marl.storage.upgrade import FORMAT, upgrade
from marl.studies.statistics import iqm

RECORD = "study.json"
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
        measures = dict.fromkeys(name for run in self.runs for name in run.scores or ())
        return [
            run.labels
            | {"folder": run.folder}
            | measures
            | (run.scores or {})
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
        return model.model_validate(
            upgrade(json.loads(path.read_bytes())) | {"folder": path.parent}
        )
    except MarlError as error:
        raise MarlError(f"{path}: {error}") from None
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DamagedError(f"{path} is damaged ({one_line(error, 200)})") from None


def write_record(path: Path, record: BaseModel) -> None:
    write_text(path, json.dumps({"format": FORMAT} | record.model_dump(), indent=2) + "\n")


def cause(error: str | None) -> str:
    """An error without its traceback, which ends with the exception and may have a line of ours."""
    lines = (error or "").splitlines()
    frames = [number for number, line in enumerate(lines) if line.startswith("  ")]
    return "; ".join(lines[frames[-1] + 1 :] if frames else lines)
