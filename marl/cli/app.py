"""What every command does with its flags, its errors and its output, and the help on settings."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import click

from marl._utils.errors import MarlError, RunError, readable_warnings
from marl._utils.text import say
from marl.algorithms import classes
from marl.cli.flags import READERS
from marl.settings.base import Settings
from marl.storage.trust import trusting

HELP = {"help_option_names": ["-h", "--help"]}
SETTINGS_HELP = (
    "Each setting below is given as --set NAME=VALUE, and is shown with its default. "
    '"chosen" means that the default depends on the environment and the budget.'
)


class Command(click.Command):
    """Its flags have the names of the Python function's arguments, so it can pass them on."""

    def invoke(self, context: click.Context) -> None:
        given = dict(context.params)
        try:
            with readable_warnings(), trusting(given.pop("trust", False)):
                given |= {
                    name: read(given[name]) for name, read in READERS.items() if name in given
                }
                assert self.callback
                self.callback(**given)
        except KeyboardInterrupt as stop:  # the shell's code for the signal that stopped a run
            sys.exit(128 + getattr(stop, "number", 2))
        except (MarlError, RunError) as error:
            *trace, message = str(error).split("\n")
            say("\n".join([*trace, f"marl: {message}"]), sys.stderr)
            sys.exit(2 if isinstance(error, MarlError) else 1)


class TrainCommand(Command):
    """Its help lists the settings. Finding them imports torch, so it is done late."""

    def format_epilog(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_epilog(context, formatter)
        formatter.write_paragraph()
        formatter.write_text(SETTINGS_HELP)
        for kind, defaults in described_settings().items():
            rows = [
                (f"{name}={default}", str(kind.model_fields[name].description).replace("`", ""))
                for name, default in defaults.items()
            ]
            with formatter.section(f"Settings: {kind.__doc__}".replace("`", "")):
                formatter.write_dl(rows, col_max=26)


def described_settings() -> dict[type[Settings], dict[str, str]]:
    """The defaults of each built-in group of settings that has a heading, with its bases first."""
    from marl.config.sizes import Sizes

    leaves: list[type[Settings]] = [Sizes, *(kind.Settings for kind in classes().values())]
    found = {}
    for kind in dict.fromkeys(base for leaf in leaves for base in reversed(leaf.__mro__)):
        if issubclass(kind, Settings) and kind.__doc__:
            auto = {name for leaf in leaves if issubclass(leaf, kind) for name in leaf.chosen()}
            found[kind] = {
                name: "chosen" if name in auto else json.dumps(field.default, separators=(",", ":"))
                for name, field in kind.model_fields.items()
                if name in kind.__annotations__ and field.description
            }
    return found


def show(result: dict[str, Any], describe: Callable[[Any], str], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result))
    else:
        say(describe(result))


@contextmanager
def chatter_to_stderr() -> Iterator[None]:
    """Keeps what an environment prints, from Python or from C, out of the command's result."""
    from marl._utils.runtime import announcing_compilation

    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr), announcing_compilation(print):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)
