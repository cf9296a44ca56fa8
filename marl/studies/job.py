"""One run of a study, as plain data for a worker, and the scores that the worker leaves."""

from itertools import count
from pathlib import Path

from pydantic import BaseModel, ValidationError

from marl._utils.errors import MarlError
from marl.storage.archive import write_text
from marl.storage.config import Config
from marl.storage.folder import Folder
from marl.studies.files import digest, digests
from marl.studies.study import Scores

SCORES = "scores.json"
PRUNED = "pruned"  # among the scores of a run that fell below its bar


class Job(BaseModel):
    key: str  # the digest of the whole request
    config: Config  # complete, so that every machine trains the same run
    factory: str | None  # the name of an environment that is among the `objects`
    encoder: str | None
    script: str | None  # the user's scenario, whose own code is run first
    roots: list[str]  # the folders from which the user's packages import
    objects: bytes  # the pickle of those that cannot be imported, by name
    files: dict[str, str]  # the digest of each of the user's files, by absolute path
    episodes: int
    reference: str | None
    keep_checkpoint: bool
    bar: list[tuple[float, float]] = []  # by share of the budget: a run below it is stopped


class Receipt(BaseModel):
    """Written last, so a folder that has one is finished."""

    episodes: int
    reference: str | None
    seal: str  # of the configuration and the weights that were scored
    scores: Scores


def write_receipt(job: Job, path: Path, scores: Scores) -> None:
    receipt = Receipt(
        episodes=job.episodes, reference=job.reference, seal=seal(path), scores=scores
    )
    write_text(path / SCORES, receipt.model_dump_json(indent=2) + "\n")


def read_receipt(path: Path) -> Receipt | None:
    try:
        return Receipt.model_validate_json((path / SCORES).read_bytes())
    except (OSError, ValidationError):
        return None


def seal(path: Path) -> str:
    folder = Folder(path)
    return digest(list(digests([folder.config, folder.weights("best")]).values()))


def scores_of(job: Job, path: Path) -> Scores | None:
    """The run's final scores, if it has those that `job` asks for."""
    receipt = read_receipt(path)
    fits = receipt and (receipt.episodes, receipt.reference) == (job.episodes, job.reference)
    return receipt.scores if receipt and fits else None


def set_aside_if_altered(job: Job, path: Path) -> Path | None:
    """Renames a run that has been extended or edited by hand, since it is no longer `job`'s."""
    if not path.exists() or _untouched(job, path):
        return None
    names = (path.with_name(f"{path.name}.altered{number}") for number in count(1))
    return path.rename(next(name for name in names if not name.exists()))


def _untouched(job: Job, path: Path) -> bool:
    folder = Folder(path)
    try:
        if receipt := read_receipt(path):
            return receipt.seal == seal(path)
        config = folder.read_config() if folder.config.exists() else job.config
    except MarlError:
        return False
    return (config.steps, config.seconds) == (job.config.steps, job.config.seconds)
