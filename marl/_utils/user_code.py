"""Names for a user's learners, networks and players, and the objects behind those names.

A name is `/folder/file.py:attribute` or `package.module:attribute`. An object that has no such
name, like a lambda or a class in a notebook, gets one that holds only in this process.
"""

import re
import sys
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from marl._utils.errors import MarlError, loading
from marl.adapters.importing import import_path, load_object

BATCHED = "batch:"  # before the name of a function that is called on whole batches
UNNAMED = "<python>:"
live: dict[str, Any] = {}  # by name: the objects that no other process could import


def name_for(thing: object) -> str:
    """A path or a name as it is, or a name under which `resolve` finds an object."""
    if isinstance(thing, str | PathLike):
        return str(fspath(thing))
    if not callable(thing):
        raise MarlError(f"{thing!r} is not a name, a path, a class or a function")
    name = import_path(thing)
    if name is None:
        # A class that is defined again, as in a notebook, takes over its old name.
        name = base = UNNAMED + getattr(thing, "__name__", type(thing).__name__)
        while not isinstance(thing, type) and live.get(name, thing) is not thing:
            name = f"{base}#{len(live)}"
        live[name] = thing
    return name if isinstance(thing, type) else BATCHED + name


def split(name: str) -> tuple[str, str] | None:
    """The file or module and the attribute, if `name` names code."""
    name = name.removeprefix(BATCHED)
    if name.startswith(UNNAMED):
        return UNNAMED, name.removeprefix(UNNAMED)
    found = re.fullmatch(r"(.+\.py|[A-Za-z_][\w.]+):([\w.]+)", name)
    return (found[1], found[2]) if found else None


def is_code(name: str) -> bool:
    """Whether `name` names code, and not a folder whose name has a colon."""
    found = split(name)
    return found is not None and (found[0].endswith(".py") or not Path(name).exists())


def absolute(name: str) -> str:
    """The name of some code, in a form that holds in any folder."""
    source, attribute = split(name) or ("", "")
    if not source.endswith(".py"):
        return name
    prefix = BATCHED * name.startswith(BATCHED)
    return f"{prefix}{Path(source).expanduser().resolve()}:{attribute}"


def resolve(name: str) -> Any:
    """The object that `name` stands for. Its file or module is imported."""
    source, attribute = split(name) or ("", "")
    if source == UNNAMED:
        found = live.get(source + attribute, getattr(sys.modules["__main__"], attribute, None))
        if found is None:
            raise MarlError(
                f"{attribute} has no file to import it from: define it again in your script, "
                "or move it to a file of its own and name that in the run's config.json"
            )
        return found
    if not source:
        raise MarlError(f"{name!r} should have the form file.py:name or package.module:name")
    with loading(source):
        return load_object(source, attribute)


def is_imported(name: str) -> bool:
    """Whether `resolve` would run no new code."""
    source, _ = split(name) or ("", "")
    files = (getattr(module, "__file__", None) for module in list(sys.modules.values()))
    return source == UNNAMED or source in sys.modules or source in files
