"""What a target says of a run, before the user's own arguments override it."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

Algo = str | type | Mapping[str, str | PathLike[str] | Callable[..., Any]] | None


@dataclass(frozen=True)
class Preset:
    """The values of a `marl.Scenario`, which describes them."""

    env: str | Callable[..., Any]
    _: KW_ONLY
    algo: Algo = None
    env_args: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    steps: int | None = None
    seconds: float | None = None
    encoder: Callable[..., Any] | None = None
    script: Path | None = field(default=None, repr=False)  # the file that defines it


def has_own_code(script: Path) -> bool:
    """Whether a script does more than describe a scenario, so that a run depends on it."""
    for node in ast.walk(ast.parse(script.read_bytes())):
        match node:
            case ast.ImportFrom("marl") | ast.Import([ast.alias("marl")]):
                pass
            case ast.Call(ast.Name("Scenario" | "dict") | ast.Attribute(attr="Scenario" | "main")):
                pass
            case ast.Import() | ast.ImportFrom() | ast.Call() | ast.Attribute(ctx=ast.Store()):
                return True
    return False
