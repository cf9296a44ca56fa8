"""Shows a match, after a start screen if its game is saved as it goes. A save has every move."""

import sys
import uuid
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Self

from click import get_app_dir
from pydantic import BaseModel, Field, ValidationError

from marl._utils.runtime import announcing_compilation, torch_threads
from marl._utils.text import printable, say
from marl.cli.matches import MatchRequest as MatchRequest
from marl.cli.matches import open_cast
from marl.storage import trust
from marl.storage.archive import write_text
from marl.storage.edited import read_json
from marl.storage.upgrade import FORMAT, upgrade
from marl.viewer import display
from marl.viewer.video import record
from marl.viewer.window import Window
from marl_envs.drawing.scene import KeptScene
from marl_envs.drawing.start import Delete, Listed, NewGame, StartScreen
from marl_envs.validation import first_problem


class Progress(BaseModel, extra="allow"):
    """What `KeptScene.saved` gives."""

    summary: str
    moves: list[Any]
    won: bool | None = None


class SavedGame(BaseModel, extra="forbid"):
    format: int = FORMAT
    table: MatchRequest
    seed: int = Field(ge=0)
    game: Progress

    @classmethod
    def read(cls, path: Path) -> Self:
        """It runs no code. A ValueError says what is wrong with the file."""
        tree = read_json(path)
        try:
            return cls.model_validate(upgrade(tree) if isinstance(tree, dict) else tree)
        except ValidationError as error:
            raise ValueError(f"{path}: {first_problem(error)}") from None


def present(
    request: MatchRequest, seed: int, video: Path | None = None, frames: int | None = None
) -> None:
    """Records a video, or plays until the window is closed."""
    announcing = announcing_compilation(partial(print, file=sys.stderr))
    with announcing, torch_threads(1), ExitStack() as stack:
        cast = open_cast(stack, request, seed)  # first, so that bad input is named at once
        if video:
            return say(f"Wrote {record(cast, video, seed, frames)} frames to {video}")
        stack.enter_context(display.opened())
        match = display.prepared(cast, seed)
        if cast.human is None or not isinstance(match.scene, KeptScene):
            return Window(match).run()
        env, _, level = str(cast.opponent).partition(":")
        level = level if env == cast.env else ""
        screen = match.scene.start_screen(request.opponents, level or None, request.env_args)
        while window := _choose(stack, screen, request, cast.env, seed):
            window.run()
            if not window.back_to_start:
                return
            seed = max(seed, window.match.seed) + 1


def _choose(
    stack: ExitStack, screen: StartScreen, request: MatchRequest, env: str, seed: int
) -> Window | None:
    """Shows the start screen until a game opens, or the window is closed."""
    folder = Path(get_app_dir("marl"))
    while True:
        files = filter(Path.is_file, folder.glob(f"{Path(env).name}*.json"))
        screen.saved = [*map(_listed, sorted(files, key=lambda path: -path.stat().st_mtime))]
        if not (choice := display.ask(screen)):
            return None
        screen.notice = ""
        try:
            if isinstance(choice, NewGame):
                own = request.anywhere(
                    level=choice.level, seat=choice.seat, env_args=choice.arguments
                )
                return _open(stack, own, seed)
            if not isinstance(choice, Delete):
                return _resume(stack, folder / choice.name, env)
            (folder / choice.name).unlink(missing_ok=True)
        except (ValueError, OSError) as error:
            screen.notice = printable(str(error))
            say(f"marl: {screen.notice}", sys.stderr)


def _listed(path: Path) -> Listed:
    try:
        saved = SavedGame.read(path)
    except ValueError:
        return Listed(path.name, None, path.name)
    return Listed(path.name, saved.table.opponents, saved.game.summary, saved.game.won)


def _open(stack: ExitStack, request: MatchRequest, seed: int, path: Path | None = None) -> Window:
    """A window that keeps its first game at `path`, and each other in a file of its own."""
    match = display.prepared(open_cast(stack, request, seed), seed)
    stem = Path(get_app_dir("marl"), Path(match.cast.env).name)
    paths = defaultdict(
        lambda: Path(f"{stem}.{uuid.uuid4().hex[:12]}.json"), {1: path} if path else {}
    )

    def save(scene: KeptScene) -> None:
        saved = SavedGame(table=request, seed=match.seed, game=Progress(**scene.saved()))
        write_text(paths[match.episode], saved.model_dump_json())
        trust.remember(paths[match.episode], request.code(), request.env_args)

    return Window(match, save)


def _resume(stack: ExitStack, path: Path, env: str) -> Window:
    saved = SavedGame.read(path)
    trust.require(path, saved.table.code(), saved.table.env_args)
    window = _open(stack, saved.table, saved.seed, path)
    match = window.match
    if match.seat is None or match.cast.env != env or not isinstance(match.scene, KeptScene):
        raise ValueError(f"{path.name} is not a game of {env} with a seat for you")
    match.scene.replay(saved.game.model_dump())
    match.steps, match.begun = len(saved.game.moves), True
    return window
