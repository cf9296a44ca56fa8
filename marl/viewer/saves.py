"""The files in which a human's games are kept: how each was started, and every move since."""

import uuid
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from typer import get_app_dir

from marl._utils import bundle
from marl.policies.saved import PLAIN
from marl.storage import trust
from marl.storage.archive import write_text
from marl.storage.edited import read_json
from marl.storage.upgrade import FORMAT, upgrade
from marl_envs.validation import first_problem


class MatchRequest(BaseModel):
    """What `watch` or `play` was asked for."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    target: str
    which: str | None = None
    greedy: bool | None = None
    against: str | None = None
    level: str | None = None
    env: str | None = None
    env_args: dict[str, Any] = {}
    seat: str | None = None  # the human's; "" is the first

    def code(self) -> list[str]:
        """The names that may lead to code: all but those of what comes with the package."""
        ours = {None, *PLAIN, *bundle.scenarios()}
        names = {self.target, self.against, self.env} - ours
        return [name for name in names if name and not bundle.shipped_policy(name)]


class Progress(BaseModel):
    """What `KeptScene.saved` gives."""

    model_config = ConfigDict(extra="allow")

    summary: str
    moves: list[Any]
    won: bool | None = None


class SavedGame(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: int = FORMAT
    table: MatchRequest
    seed: int = Field(ge=0)
    game: Progress

    @staticmethod
    def read(path: Path) -> "SavedGame":
        """It runs no code. A ValueError says what is wrong with the file."""
        tree = read_json(path)
        try:
            return SavedGame.model_validate(upgrade(tree) if isinstance(tree, dict) else tree)
        except ValidationError as error:
            raise ValueError(f"{path}: {first_problem(error)}") from None

    def write(self, path: Path) -> None:
        write_text(path, self.model_dump_json())
        trust.remember(path, self.table.code(), self.table.env_args)


def saved_games(env: str) -> list[Path]:
    """The newest first."""
    paths = Path(get_app_dir("marl")).glob(f"{Path(env).name}*.json")
    return sorted(filter(Path.is_file, paths), key=lambda path: -path.stat().st_mtime)


def unused_path(env: str) -> Path:
    return Path(get_app_dir("marl"), f"{Path(env).name}.{uuid.uuid4().hex[:12]}.json")
