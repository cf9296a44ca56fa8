"""A study's record, `study.json`: its grid, and each run's final scores or error."""

import json
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from marl._utils.errors import MarlError, unknown
from marl.storage.archive import DamagedError, write_table, write_text
from marl.storage.config import check_format
from marl.storage.folder import Folder
from marl_envs.validation import first_problem

RECORD = "study.json"
Scores = dict[str, float]


class Side(BaseModel):
    """Teams that play the same role."""

    name: str
    teams: list[int]
    agents: list[str]


class Task(BaseModel):
    """One target of a study."""

    name: str
    env: str
    env_args: dict[str, Any]
    sides: list[Side]
    has_bot: bool
    reference: str | None  # the fixed opponent in final scores; None on a cooperative task
    factory: str | None = None  # the name of an environment that has no import path
    encoder: str | None  # the name of the user's class
    files: dict[str, str]  # the digests of the user's files that make the environment


class Entry(BaseModel):
    """One run. It has `scores` once it has finished, or else may have an `error`."""

    task: str
    method: str
    seed: int
    folder: str  # within the study's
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
    format: Literal[1] = 1
    command: str
    episodes: int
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
        """The finished runs of each method. `task` may be left out if there is only one."""
        names = [known.name for known in self.tasks]
        if task is None and len(names) > 1:
            raise MarlError(f"this study has several targets: name one of {', '.join(names)}")
        if task is not None and task not in names:
            raise unknown("target", task, names)
        runs = [run for run in self.runs if task in (None, run.task)]
        found: dict[str, list[Entry]] = {run.method: [] for run in runs}
        for run in runs:
            if run.scores is not None:
                found[run.method].append(run)
        return {method: runs for method, runs in found.items() if runs}

    def scores(self, task: str | None = None, measure: str = "score") -> dict[str, list[float]]:
        """`{method: [one value for each finished seed]}`."""
        found = {
            method: [run.scores[measure] for run in runs if run.scores and measure in run.scores]
            for method, runs in self.finished(task).items()
        }
        return {method: values for method, values in found.items() if values}

    def ranking(self, task: str | None = None, measure: str = "score") -> list[str]:
        """The methods by interquartile mean, highest first."""
        from marl.studies.statistics import iqm  # SciPy is slow to import, and workers need none

        scores = self.scores(task, measure)
        return sorted(scores, key=lambda method: -float(iqm(scores[method])))

    def save(self) -> None:
        write_text(self.folder / RECORD, self.model_dump_json(indent=2) + "\n")
        self.save_scores()

    def save_scores(self) -> None:
        write_table(self.folder / "scores.csv", self.table)


def read_study(folder: str | PathLike[str]) -> Study:
    path = Path(folder).expanduser() / RECORD
    if not path.is_file():
        what = f"has no {RECORD}" if path.parent.exists() else "does not exist"
        raise MarlError(f"{path.parent} is not a folder made by marl compare: it {what}")
    try:
        data = json.loads(path.read_bytes())
        check_format(data["format"])
        return Study.model_validate(data | {"folder": path.parent})
    except MarlError as error:
        raise MarlError(f"{path}: {error}") from None
    except ValidationError as error:
        reason = str(first_problem(error))
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        reason = str(error)
    raise DamagedError(f"{path} is damaged ({reason}): run the same marl compare again")


def cause(error: str | None) -> str:
    """An error without its traceback, which ends with the exception and may have a line of ours."""
    lines = (error or "").splitlines()
    frames = [number for number, line in enumerate(lines) if line.startswith("  ")]
    return "; ".join(lines[frames[-1] + 1 :] if frames else lines)
