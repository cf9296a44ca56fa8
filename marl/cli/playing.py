"""Opens the window for `watch` and `play`, and offers to go on with a saved game."""

import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from typer import get_app_dir

from marl._utils import bundle
from marl._utils.text import printable, say
from marl.cli.matches import open_match
from marl.policies.factory import full_name
from marl.viewer import display
from marl.viewer.match import Match
from marl.viewer.prompts import Choice, Prompt
from marl.viewer.saves import SavedGame, SaveFile, Table
from marl.viewer.window import Window
from marl_envs.drawing.scene import KeptScene


def show(stack: ExitStack, table: Table, seed: int) -> None:
    """Plays until the window is closed."""
    players, env = open_match(stack, table, seed)  # first, so that bad input is named at once
    stack.enter_context(display.opened())
    batch, cast, human = players.batch, players.cast(env), players.human
    if human is not None and batch.snapshot() is not None:
        batch.step(cast.act(batch.reset(seed)))  # compiles now, and not after the first key
    match = Match(batch, cast, seed, human)
    if human is None or not isinstance(match.scene, KeptScene):
        Window(match).run()
        return
    file = SaveFile(Path(get_app_dir("marl"), f"{Path(env).name}.json"))
    new = Choice("New game", "N", Window(match, partial(file.write, _portable(table))).run)
    question = _offer_saved_game(stack, file, env, [new, Choice("Quit", "Esc", lambda: None)])
    (display.ask(question) if question else new).do()


def _offer_saved_game(
    stack: ExitStack, file: SaveFile, env: str, others: list[Choice]
) -> Prompt | None:
    """The question to begin with, if `file` holds anything."""
    try:
        if not (saved := file.read()):
            return None
        match = _replayed(stack, saved, env)
    except ValueError as error:
        text = printable(f"{error}. The file is kept as {file.set_aside()}")
        say(f"marl: the saved game cannot be played: {text}", sys.stderr)
        return Prompt("The saved game cannot be played", text, others)
    go_on = Choice("Go on", "Enter", Window(match, partial(file.write, saved.table)).run)
    text = f"{match.seating.title}\n{saved.game.summary}"
    return Prompt("Go on with your saved game?", text, [go_on, *others])


def _replayed(stack: ExitStack, saved: SavedGame, env: str) -> Match:
    players, its_env = open_match(stack, saved.table, saved.seed)
    if players.human is None or its_env != env:
        raise ValueError(f"it is not a game of {env} with a seat for you")
    match = Match(players.batch, players.cast(env), saved.seed, players.human)
    match.replay(saved.game.model_dump())
    return match


def _portable(table: Table) -> Table:
    """`table` with its files named in full, so that it can be opened from any folder."""
    path, named = Path(table.target).expanduser(), table.target in bundle.scenarios()
    target = str(path.absolute()) if path.exists() and not named else table.target
    against = table.against and full_name(table.against)
    return table.model_copy(update={"target": target, "against": against})
