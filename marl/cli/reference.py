"""Describes the settings from their definitions, for `--help` and for `docs/settings.md`."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from typer.core import TyperCommand

from marl.algorithms import classes
from marl.settings.base import Settings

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

    found = dict.fromkeys(base for leaf in _leaves() for base in reversed(leaf.__mro__))
    return [kind for kind in found if issubclass(kind, Settings) and kind.__doc__]


def entries(kind: type[Settings]) -> Iterator[Entry]:
    """The described settings that `kind` itself defines. Only stored runs have the others."""
    chosen = {name for leaf in _leaves() if issubclass(leaf, kind) for name in leaf.chosen()}
    for name, field in kind.model_fields.items():
        if name not in kind.__annotations__ or not field.description:
            continue
        default = "chosen" if name in chosen else json.dumps(field.default, separators=(",", ":"))
        limits = [
            f"{sign} {getattr(rule, key):,}"
            for rule in field.metadata
            for key, sign in LIMITS.items()
            if hasattr(rule, key)
        ]
        options = [a for a in getattr(field.annotation, "__args__", ()) if isinstance(a, str)]
        yield Entry(name, default, ", ".join(limits + options), field.description)


def _leaves() -> list[type[Settings]]:
    from marl.config.sizes import Sizes  # which imports torch

    return [Sizes, *(kind.Settings for kind in classes().values())]


class TrainCommand(TyperCommand):
    """A command whose help lists the settings. Finding them imports torch, so it is done late."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        formatter.write_paragraph()
        formatter.write_text(SETTINGS_HELP)
        for kind in kinds():
            rows = [(f"{e.name}={e.default}", e.meaning.replace("`", "")) for e in entries(kind)]
            with formatter.section(f"Settings: {kind.__doc__}".replace("`", "")):
                formatter.write_dl(rows, col_max=26)
