"""Puts the commands together, and turns errors into a message and an exit code."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import metadata
from inspect import signature
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from marl._utils.errors import MarlError, RunError, readable_warnings
from marl._utils.text import say
from marl.cli import commands, reference, studies, viewing
from marl.config.scenario import Scenario

HELP = {"help_option_names": ["-h", "--help"]}


def _typer(**options: Any) -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings=HELP,
        **options,
    )


app = _typer(name="marl", help="Fast multi-agent reinforcement learning.", no_args_is_help=True)
app.command("train", cls=reference.TrainCommand)(commands.train)
app.command("resume")(commands.resume)
app.command("eval")(commands.evaluate)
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
    _run(app, arguments, "marl")


def run_scenario(scenario: Scenario) -> NoReturn:
    """`marl train` for a scenario script that is being run, which is not imported again."""
    script = sys.modules["__main__"]

    name = getattr(scenario.env, "__name__", "")
    if getattr(script, name, None) is scenario.env and script.__file__:
        # Recording the script's own factory by its file lets later commands rebuild it.
        path = Path(script.__file__).resolve()
        sys.modules.setdefault(path.stem, script)
        scenario = replace(
            scenario, env=f"{path}:{name}", settings={"workers": 0, **scenario.settings}
        )

    def train(**options: Any) -> None:
        commands.train(scenario, **options)  # type: ignore[arg-type]

    flags = list(signature(commands.train).parameters.values())[1:]
    train.__signature__ = signature(train).replace(parameters=flags)  # type: ignore[attr-defined]
    train.__annotations__ = {flag.name: flag.annotation for flag in flags}
    single = _typer()
    single.command(help=script.__doc__, cls=reference.TrainCommand, context_settings=HELP)(train)
    _run(single, None, None)


def _run(command: typer.Typer, arguments: Sequence[str] | None, name: str | None) -> NoReturn:
    try:
        with _notes_on_stderr(), readable_warnings():
            command(arguments, prog_name=name)
    except (MarlError, RunError) as error:
        *trace, message = str(error).split("\n")
        say("\n".join([*trace, f"marl: {message}"]), sys.stderr)
        sys.exit(2 if isinstance(error, MarlError) else 1)
    sys.exit(0)


@contextmanager
def _notes_on_stderr() -> Iterator[None]:
    """Shows each of the package's log messages, such as what it imports, once."""
    seen: set[str] = set()

    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            # The runs of a study all name the same code.
            if (subject := getattr(record, "subject", record.getMessage())) not in seen:
                seen.add(subject)
                say(record.getMessage(), sys.stderr)

    log, handler = logging.getLogger("marl"), Notes()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
