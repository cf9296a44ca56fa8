"""The file in which a human's game is kept: how it was started, and every move since."""

from itertools import count
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from marl._utils.errors import RunError
from marl.storage.archive import write_text
from marl.viewer.match import Match
from marl_envs.drawing.scene import KeptScene
from marl_envs.validation import first_problem


class Table(BaseModel):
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


class Game(BaseModel):
    model_config = ConfigDict(extra="allow")

    summary: str
    moves: list[Any]


class SavedGame(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal[1] = 1
    table: Table
    seed: int = Field(ge=0)
    game: Game


class SaveFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> SavedGame | None:
        """The saved game, if there is one, or a ValueError that says what is wrong with it."""
        try:
            return SavedGame.model_validate_json(self.path.read_text(encoding="utf-8-sig"))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise ValueError(error.strerror) from None
        except ValidationError as error:
            raise ValueError(str(first_problem(error))) from None

    def write(self, table: Table, match: Match) -> None:
        """Keeps a game that is under way, and forgets one that is over."""
        assert isinstance(match.scene, KeptScene)
        try:
            if match.over:
                self.path.unlink(missing_ok=True)
            else:
                saved = SavedGame(table=table, seed=match.seed, game=Game(**match.scene.saved()))
                write_text(self.path, saved.model_dump_json())
        except OSError as error:
            raise RunError(f"cannot write {self.path} ({error.strerror})") from None

    def set_aside(self) -> Path:
        """Moves a file that cannot be played to a name that no later game will take."""
        names = (self.path.with_suffix(f".refused-{number}.json") for number in count(1))
        try:
            return self.path.rename(next(name for name in names if not name.exists()))
        except OSError as error:
            raise RunError(f"cannot move {self.path} aside ({error.strerror})") from None
