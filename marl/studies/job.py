"""One run of a study as a worker gets it, the result that it leaves, and when that still holds."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, ValidationError

from marl._utils import user_code
from marl._utils.errors import MarlError
from marl.evaluation.arena import Scores
from marl.evaluation.loaded import changes_since
from marl.storage.archive import write_text
from marl.storage.config import Config
from marl.storage.folder import WHICH, Folder, Row
from marl.storage.sources import named_code

RESULT = "scores.json"
PRUNED = "pruned"  # among the scores of a trial that was stopped early
LOST = "it was cut off"  # begins an error that is no fault of the run's own


class Scoring(BaseModel):
    """How a run's final scores are measured."""

    episodes: int
    reference: str | None
    which: str


class Result(BaseModel):
    """Written last, so a folder that has one is finished."""

    scoring: Scoring
    checksum: str  # of the configuration and the weights that were scored
    scores: Scores


@dataclass(frozen=True)
class Job:
    key: str  # the checksum of the request and the versions
    config: Config  # complete, so that every machine trains the same run
    scoring: Scoring
    payload: bytes  # the pickle of the user's objects that no worker could import
    files: dict[str, str]  # the checksums of the user's files, by absolute path
    roots: list[str]  # the folders from which the user's modules are imported
    behaviour: list[float]  # of the environment, in the process that asks
    keep_checkpoint: bool
    check_behaviour: bool = True  # whether a worker must see the same
    player: str | None = None  # one that is scored without training
    path: Path = Path()
    prune: Callable[[list[Row]], bool] | None = None  # whether to stop after these evaluations

    def seeded(self, seed: int) -> Self:
        config = self.config.model_copy(update={"seed": seed})
        return replace(self, key=checksum([self.key, seed]), config=config)

    def stored_scores(self) -> Scores | None:
        """A player is scored again each time, since it has no record of what it depends on."""
        result = None if self.player else read_result(self.path)
        return result.scores if result and result.scoring == self.scoring else None

    def store(self, scores: Scores) -> None:
        result = Result(scoring=self.scoring, checksum=run_checksum(self.path), scores=scores)
        write_text(self.path / RESULT, result.model_dump_json(indent=2) + "\n")
        for checkpoint in () if self.keep_checkpoint else self.path.glob("checkpoint*"):
            checkpoint.unlink()

    def set_aside_if_outdated(self) -> str | None:
        """Renames a run that this job would no longer give, and says why."""
        if not Folder(self.path).config.exists() or not (reasons := self._differences()):
            return None
        names = (self.path.with_name(f"{self.path.name}.altered{n}") for n in count(1))
        aside = self.path.rename(next(name for name in names if not name.exists()))
        return f"Training again, since {reasons[0]}. The old run is now {aside}"

    def _differences(self) -> list[str]:
        try:
            stored = Folder(self.path).read_config()
        except MarlError as error:
            return [str(error)]
        # A worker trusts the run, so it must name no code but what the user has just asked for.
        asked = [(c.steps, c.seconds, set(named_code(c))) for c in (stored, self.config)]
        result = read_result(self.path)
        if asked[0] != asked[1] or (result and result.checksum != run_checksum(self.path)):
            return ["the run has been extended or edited"]
        return changes_since(stored, self.behaviour)


class Outcome(NamedTuple):
    job: Job
    scores: Scores | None
    error: str | None


def read_result(path: Path) -> Result | None:
    try:
        return Result.model_validate_json((path / RESULT).read_bytes())
    except (OSError, ValidationError):
        return None


def run_checksum(path: Path) -> str:
    folder = Folder(path)
    return checksum([user_code.digest(f) for f in (folder.config, *map(folder.weights, WHICH))])


def checksum(value: Any) -> str:
    """A short name for bytes, or for a value that JSON can hold."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:12]
