"""Finds the user's own files that a run depends on, and takes their digests."""

import ast
import hashlib
import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from os.path import abspath, isfile
from pathlib import Path
from typing import Any

from marl._utils.errors import MarlError

OURS = ("marl", "marl_envs")


def digest(value: Any) -> str:
    """A short name for a value that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def digests(paths: Iterable[Path]) -> dict[str, str]:
    found = {}
    for path in sorted(set(paths)):
        try:
            with path.open("rb") as file:
                found[str(path)] = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise MarlError(f"cannot read {path}: {error.strerror}") from None
    return found


def check_unchanged(files: Mapping[str, str]) -> None:
    for name, now in digests(map(Path, files)).items():
        if now != files[name]:
            raise MarlError(f"{name} has changed since the study began")


def sources(name: str, root: str | None = None) -> set[Path]:
    """The source of `file.py:object` or `module:object`, and the neighbours that it imports.

    Imports are read from the text, so that the answer does not depend on what has been run.
    """
    source = name.rpartition(":")[0]
    if source.endswith(".py"):
        top, waiting = Path(source).parent, [Path(source)]
    elif source and root:
        top, waiting = Path(root), list(_module_files(Path(root), source))
    else:
        return set()
    found: set[Path] = set()
    while waiting:
        if (path := waiting.pop()) not in found:
            found.add(path)
            waiting += _imports(path, top)
    return found


def has_own_code(script: Path | None) -> bool:
    """Whether a scenario script does more than describe a scenario."""
    for node in ast.walk(ast.parse(script.read_bytes())) if script else ():
        match node:
            case ast.ImportFrom("marl") | ast.Import([ast.alias("marl")]):
                pass
            case ast.Call(ast.Name("Scenario" | "dict") | ast.Attribute(attr="Scenario" | "main")):
                pass
            case ast.Import() | ast.ImportFrom() | ast.Call() | ast.Attribute(ctx=ast.Store()):
                return True
    return False


def is_users(module: str) -> bool:
    """Whether a module that is imported is the user's own, and not an installed one."""
    top = module.partition(".")[0]
    if top in OURS or top in sys.stdlib_module_names - {"__main__"}:
        return False
    file = getattr(sys.modules.get(module), "__file__", None)
    if module == "__main__" or not file:  # a notebook, or code that was run from text
        return module == "__main__" or module not in sys.modules
    return not any(part.endswith("-packages") for part in Path(file).parts)


def root_of(name: str) -> str | None:
    """The folder from which the user's own `package.module:object` has been imported."""
    module = name.rpartition(":")[0]
    file = getattr(sys.modules.get(module), "__file__", None)
    if not file or not is_users(module):
        return None
    return str(Path(file).parents[module.count(".") + file.endswith("__init__.py")])


def named_in(value: Any) -> Iterator[Path]:
    """The files that the strings in an environment's arguments name."""
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from named_in(part)
    elif isinstance(value, str) and isfile(value):
        yield Path(abspath(value))


def _imports(path: Path, top: Path) -> Iterator[Path]:
    try:
        tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return  # whatever imports it will say what is wrong
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _module_files(top, alias.name)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
            base = path.parents[node.level - 1] if node.level else top
            for alias in node.names:
                yield from _module_files(base, f"{node.module or ''}.{alias.name}".lstrip("."))


def _module_files(base: Path, module: str) -> Iterator[Path]:
    """`a.b` may need `a.py`, `a/__init__.py`, `a/b.py` and `a/b/__init__.py`."""
    parts = module.split(".")
    for part in parts if parts[0] not in OURS else ():
        yield from filter(Path.is_file, (base / f"{part}.py", base / part / "__init__.py"))
        base /= part
