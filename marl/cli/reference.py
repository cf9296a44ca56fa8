"""Describes the settings from their definitions, for `--help` and for `docs/settings.md`."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from typer.core import TyperCommand

from marl.algorithms import ALGORITHMS, find
from marl.settings.base import Settings
from marl.settings.run import RunSettings

LIMITS = {"ge": "≥", "gt": ">", "le": "≤"}
SETTINGS_HELP = (
    "Each setting below is given as --set NAME=VALUE, and is shown with its default. "
    '"chosen" means that the default depends on the environment and the budget.'
)


class Entry(NamedTuple):
    name: str
    default: str
    limits: str
    meaning: str


def kinds() -> list[type[Settings]]:
    """Every built-in group of settings that has a heading, with each one's bases before it."""
    leaves: list[type] = [
        RunSettings,
        *(kind.Settings for name in ALGORITHMS if (kind := find(name))),
    ]
    found = dict.fromkeys(base for leaf in leaves for base in reversed(leaf.__mro__))
    return [kind for kind in found if issubclass(kind, Settings) and kind.__doc__]


def entries(kind: type[Settings]) -> Iterator[Entry]:
    """The settings that `kind` itself defines."""
    for name in (name for name in kind.__annotations__ if name in kind.model_fields):
        field = kind.model_fields[name]
        default = json.dumps(field.default, separators=(",", ":"))
        default = "chosen" if name in kind.chosen() else default
        limits = [
            f"{sign} {getattr(rule, key):,}"
            for rule in field.metadata
            for key, sign in LIMITS.items()
            if hasattr(rule, key)
        ]
        options = [a for a in getattr(field.annotation, "__args__", ()) if isinstance(a, str)]
        yield Entry(name, default, ", ".join(limits + options), field.description or "")


class TrainCommand(TyperCommand):
    """A command whose help lists the settings. Finding them imports torch, so it is done late."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        formatter.write_paragraph()
        formatter.write_text(SETTINGS_HELP)
        for kind in kinds():
            rows = [(f"{e.name}={e.default}", e.meaning.replace("`", "")) for e in entries(kind)]
            with formatter.section(f"Settings: {kind.__doc__}".replace("`", "")):
                formatter.write_dl(rows, col_max=26)
