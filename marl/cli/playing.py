"""Opens the window for `watch` and `play`, after a start screen if the game has one."""

import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from marl._utils.text import printable, say
from marl.cli.matches import level_of, open_cast, opponents_of, portable
from marl.storage import trust
from marl.viewer import display
from marl.viewer.saves import MatchRequest, Progress, SavedGame, saved_games, unused_path
from marl.viewer.window import Window
from marl_envs.drawing.scene import KeptScene
from marl_envs.drawing.start import Delete, Listed, NewGame


def show(stack: ExitStack, request: MatchRequest, seed: int) -> None:
    """Plays until the window is closed."""
    cast = open_cast(stack, request, seed)  # first, so that bad input is named at once
    stack.enter_context(display.opened())
    match = display.prepared(cast, seed)
    if cast.human is None or not isinstance(match.scene, KeptScene):
        Window(match).run()
        return
    screen = match.scene.start_screen(opponents_of(request), level_of(cast), request.env_args)
    while True:
        paths = {path.name: path for path in saved_games(cast.env)}
        screen.saved = [_listed(path) for path in paths.values()]
        if not (choice := display.ask(screen)):
            return
        screen.notice = ""
        try:
            if isinstance(choice, Delete):
                paths[choice.name].unlink(missing_ok=True)
                continue
            if isinstance(choice, NewGame):
                changes = {"level": choice.level, "seat": choice.seat, "env_args": choice.arguments}
                window = _open(stack, portable(request).model_copy(update=changes), seed)
            else:
                window = _resume(stack, paths[choice.name], cast.env)
        except (ValueError, OSError) as error:
            screen.notice = printable(str(error))
            say(f"marl: {screen.notice}", sys.stderr)
            continue
        window.run()
        if not window.back_to_start:
            return
        seed = max(seed, window.match.seed) + 1


def _listed(path: Path) -> Listed:
    try:
        saved = SavedGame.read(path)
    except ValueError:
        return Listed(path.name, None, path.name)
    return Listed(path.name, opponents_of(saved.table), saved.game.summary, saved.game.won)


def _open(stack: ExitStack, request: MatchRequest, seed: int, path: Path | None = None) -> Window:
    """A window that keeps its first game at `path`, and each other in a file of its own."""
    match = display.prepared(open_cast(stack, request, seed), seed)
    paths = defaultdict(lambda: unused_path(match.cast.env), {1: path} if path else {})

    def save(scene: KeptScene) -> None:
        game = Progress(**scene.saved())
        SavedGame(table=request, seed=match.seed, game=game).write(paths[match.episode])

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
