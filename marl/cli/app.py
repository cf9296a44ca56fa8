"""Puts the commands together, and turns errors into a message and an exit code."""

import sys
from collections.abc import Sequence
from importlib import metadata
from typing import Annotated, Any, NoReturn

import typer

from marl._utils.errors import MarlError, RunError, readable_warnings
from marl._utils.text import say
from marl.cli import commands, reference, studies, viewing

HELP = {"help_option_names": ["-h", "--help"]}


def new_app(**options: Any) -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings=HELP,
        **options,
    )


app = new_app(name="marl", help="Fast multi-agent reinforcement learning.", no_args_is_help=True)
app.command("train", cls=reference.TrainCommand)(commands.train)
app.command("resume")(commands.resume)
app.command("eval")(commands.evaluate)
app.command("exploit")(commands.exploit)
app.command("watch")(viewing.watch)
app.command("play")(viewing.play)
app.command("check")(commands.check)
app.command("compare")(studies.compare)
app.command("tune")(studies.tune)
app.command("report")(studies.report)
app.command("export")(commands.export)
app.command("list")(commands.list_targets)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"marl-suite {metadata.version('marl-suite')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    run(app, arguments, "marl")


def run(command: typer.Typer, arguments: Sequence[str] | None, name: str | None) -> NoReturn:
    try:
        with readable_warnings():
            command(arguments, prog_name=name)
    except (MarlError, RunError) as error:
        *trace, message = str(error).split("\n")
        say("\n".join([*trace, f"marl: {message}"]), sys.stderr)
        sys.exit(2 if isinstance(error, MarlError) else 1)
    sys.exit(0)
