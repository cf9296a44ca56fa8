"""A search's record, `tuning.json`: its trials, and the check of the winner."""

import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from marl._utils.errors import MarlError
from marl._utils.text import one_line
from marl.storage.archive import DamagedError, write_table, write_text
from marl.studies.study import cause

RECORD = "tuning.json"


class Trial(BaseModel):
    number: int
    params: dict[str, Any]  # as Optuna has them
    settings: dict[str, Any]
    bar: list[tuple[float, float]] = []  # by share of the budget: below it, the trial is pruned
    state: Literal["running", "complete", "pruned", "failed"] = "running"
    curve: list[tuple[float, float]] = []  # the share of the budget, and the score there
    score: float | None = None
    error: str | None = None

    @property
    def ended(self) -> bool:
        return self.state != "running"

    @property
    def name(self) -> str:
        return f"trial-{self.number}"


class Tuning(BaseModel):
    """What `tune` returns.

    Attributes:
        folder: The search's folder.
        settings: The settings of the best trial.
        scores: The scores of the final check by method, with one for each seed.
        better: Whether the best trial was clearly better than the defaults in that check.
        verdict: The result of the check, in words.
    """

    folder: Path = Field(exclude=True)
    format: Literal[1] = 1
    key: str  # the digest of what is being tuned
    trials: list[Trial] = []
    settings: dict[str, Any] = {}
    scores: dict[str, list[float]] = {}
    better: bool = False
    verdict: str = ""

    @classmethod
    def open(cls, folder: Path, key: str) -> Self:
        """The search in `folder`, or a new one."""
        if not (path := folder / RECORD).exists():
            return cls(folder=folder, key=key)
        try:
            found = cls.model_validate(json.loads(path.read_bytes()) | {"folder": folder})
        except (ValueError, TypeError) as error:
            reason = one_line(error, 200)
            raise DamagedError(f"{path} is damaged ({reason}): choose another --out") from None
        if found.key != key:
            raise MarlError(
                f"{folder} holds a search with another target, budget, settings or code: "
                "choose another --out"
            )
        return found

    @property
    def script(self) -> Path:
        """The scenario script that has the best trial's settings."""
        return self.folder / "tuned.py"

    @property
    def table(self) -> list[dict[str, Any]]:
        """A row for each trial."""
        return [
            {"trial": t.number, "state": t.state, "score": t.score, **t.settings}
            | {"error": cause(t.error) or None}
            for t in self.trials
        ]

    def save(self) -> None:
        write_text(self.folder / RECORD, self.model_dump_json(indent=2) + "\n")
        write_table(self.folder / "trials.csv", self.table)
