"""Names for a user's code: environments, scripts, learners, networks, encoders and players.

A name is `/folder/file.py:attribute` or `package.module:attribute`. An object that cannot be
imported, like a lambda or a class in a notebook, is *live*, and its name is `<python>:attribute`.
"""

import hashlib
import importlib
import pickle
import re
import sys
import uuid
import zlib
from collections.abc import Iterable
from importlib.util import module_from_spec, spec_from_file_location
from os import PathLike, fspath
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from marl._utils.errors import MarlError, loading, unknown

BATCHED = "batch:"  # before the name of a function that is called on whole batches
UNNAMED = "<python>:"
OURS = ("marl", "marl_envs")
DIGESTED_BYTES = 1 << 26  # of a large data file; its size stands for the rest
live: dict[str, Any] = {}  # by name
loading_files: list[Path] = []  # those that `load_file` is running now
_loaded: dict[Path, str] = {}  # the digest that each file had when it was run


def name_for(thing: object) -> str:
    """A path or a name as it is, or the name of a class or of a player that takes batches."""
    if isinstance(thing, str | PathLike):
        return str(fspath(thing))
    if not callable(thing):
        raise MarlError(f"{thing!r} is not a name, a path, a class or a function")
    return code_name(thing) if isinstance(thing, type) else BATCHED + code_name(thing)


def code_name(thing: object) -> str:
    """A name under which `resolve` finds `thing`."""
    attribute = getattr(thing, "__name__", type(thing).__name__)
    module = sys.modules.get(getattr(thing, "__module__", None) or "")
    if module and getattr(module, attribute, None) is thing:
        file = file_of(module)
        if module.__name__ == "__main__" and file not in _loaded:
            live[UNNAMED + attribute] = thing  # defining it again takes over the name
            return UNNAMED + attribute
        if file:
            packaged = module.__package__ and module.__name__ != "__main__"
            return f"{module.__name__ if packaged else file}:{attribute}"
    name = next((name for name, known in live.items() if known is thing), None)
    # The suffix is random, so that another process never takes its own lambda for this one.
    name = name or f"{UNNAMED}{attribute}#{uuid.uuid4().hex[:8]}"
    live[name] = thing
    return name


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


def is_live(name: str) -> bool:
    return name.removeprefix(BATCHED).startswith(UNNAMED)


def absolute(name: str) -> str:
    """The name of some code, in a form that holds in any folder."""
    source, _ = split(name) or ("", "")
    if not source.endswith(".py"):
        return name
    return name.replace(source, str(Path(source).expanduser().resolve()), 1)


def resolve(name: str) -> Any:
    """The object that `name` stands for. An error in the user's file is reported as bad input."""
    if not (found := split(name)):
        raise MarlError(f"{name!r} should have the form file.py:name or package.module:name")
    with loading(found[0]):
        return load_object(*found)


def load_object(source: str, attribute: str) -> Any:
    """The function or class `attribute` of a file or a module, which is imported."""
    if source == UNNAMED:
        found = live.get(source + attribute, getattr(sys.modules["__main__"], attribute, None))
        if found is None:
            raise MarlError(
                f"{attribute.partition('#')[0]} had no import path: define it again in your "
                "script, or move it to a file of its own and name that in the run's config.json. "
                "An environment can also be given with --env or env="
            )
        return found
    found = load_file(Path(source)) if source.endswith(".py") else _load_module(source)
    for name in attribute.split("."):
        if not hasattr(found, name):
            public = [n for n, v in vars(found).items() if callable(v) and not n.startswith("_")]
            raise unknown(f"name in {source}:", name, public)
        found = getattr(found, name)
    if not callable(found):
        raise MarlError(f"{source}:{attribute} is not a function or a class")
    return found


def load_file(path: Path) -> ModuleType:
    """Imports a script, with its folder on `sys.path`. It is run again only after an edit."""
    if not path.is_file():
        raise MarlError(f"there is no file {path}")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # last, so that its neighbours hide no library
    name, now = _module_name(path), digest(path)
    if name in sys.modules and _loaded.get(path, now) == now:
        return sys.modules[name]
    spec = spec_from_file_location(name, path)
    assert spec
    sys.modules[name] = module = module_from_spec(spec)
    loading_files.append(path)
    try:
        # Not from cached bytecode, which misses an edit that is made within the same second.
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    finally:
        loading_files.pop()
    _loaded[path] = now
    return module


def adopt_main() -> Path | None:
    """Lets the running script stand for its file, which other processes will then import."""
    if path := file_of(main := sys.modules["__main__"]):
        sys.modules[_module_name(path)], _loaded[path] = main, digest(path)
    return path


def is_imported(name: str) -> bool:
    """Whether `resolve` would run no new code."""
    source, _ = split(name) or ("", "")
    return source == UNNAMED or source in sys.modules or Path(source) in users_modules()


def users_modules() -> dict[Path, str]:
    """The imported modules that are the user's own and not installed ones, by their files."""
    others = {*OURS, *sys.stdlib_module_names} - {"__main__"}
    return {
        file: name
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] not in others
        and "-packages" not in str(getattr(module, "__dict__", {}).get("__file__"))
        and (file := file_of(module))
    }


def digest(path: Path) -> str:
    """Of a file's contents, or "" if it cannot be read."""
    try:
        with path.open("rb") as file:
            start = file.read(DIGESTED_BYTES)
        return hashlib.sha256(start + str(path.stat().st_size).encode()).hexdigest()[:16]
    except OSError:
        return ""


class Payload:
    """The live objects among some names. A process that unpickles it can `resolve` them."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = names = [name.removeprefix(BATCHED) for name in names if is_live(name)]
        try:
            self.pickled = cloudpickle.dumps({name: resolve(name) for name in names})
        except (pickle.PicklingError, TypeError, RuntimeError) as error:
            raise MarlError(
                f"{' or '.join(names)} cannot be sent to a worker ({error}): "
                "define it at the top level of a file of its own"
            ) from None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        live.update(pickle.loads(self.pickled))


def _load_module(name: str) -> ModuleType:
    top = Path(name.partition(".")[0]).absolute()
    if (top.is_dir() or top.with_suffix(".py").is_file()) and str(top.parent) not in sys.path:
        sys.path.insert(0, str(top.parent))  # as `python -m` has it
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        problem = f"there is no module {name!r}; for a file, write path/to/file.py:name"
        raise MarlError(problem) from None


def _module_name(path: Path) -> str:
    """The file's own name if that is free, so that its neighbours import the same module."""
    free = path.stem not in sys.modules or file_of(sys.modules[path.stem]) == path
    return path.stem if free else f"{path.stem}_{zlib.crc32(bytes(path)):x}"


def file_of(module: object) -> Path | None:
    # Not by `getattr`, which makes some libraries' lazy modules load.
    file = getattr(module, "__dict__", {}).get("__file__")
    return Path(file).resolve() if isinstance(file, str) else None
