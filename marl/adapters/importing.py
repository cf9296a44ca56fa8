"""Imports a user's code by name, and finds the name under which an object can be imported."""

import importlib
import importlib.util
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from marl._utils.errors import MarlError, unknown
from marl.adapters.ids import EXTRAS, outdated

Factory = Callable[..., Any]


def load_file(path: Path) -> ModuleType:
    """Imports a script once, with its folder on `sys.path`."""
    if not path.is_file():
        raise MarlError(f"there is no file {path}")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # last, so that its neighbours hide no library
    # Under its own name if that is free, so that its neighbours import the same module.
    name = path.stem
    if _file_of(name) not in (None, path):
        name = f"{path.stem}_{zlib.crc32(bytes(path)):x}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def load_object(source: str, attribute: str) -> Factory:
    """`attribute` of a module or of a `.py` file."""
    if source.startswith("pettingzoo.mpe"):
        raise outdated(source)
    try:
        found: Any = (
            load_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
        )
    except ModuleNotFoundError as error:
        if error.name in EXTRAS or not f"{source}.".startswith(f"{error.name}."):
            raise
        raise (outdated(source) if source.startswith("mpe2.") else _no_module(source)) from None
    for name in attribute.split("."):
        if not hasattr(found, name):
            public = [n for n, v in vars(found).items() if callable(v) and not n.startswith("_")]
            raise unknown(f"name in {source}:", name, public)
        found = getattr(found, name)
    if not callable(found):
        raise MarlError(f"{source}:{attribute} is not a function or a class")
    function: Factory = found
    return function


def import_path(factory: Factory) -> str | None:
    module = sys.modules.get(getattr(factory, "__module__", None) or "")
    name, file = getattr(factory, "__qualname__", ""), getattr(module, "__file__", None)
    if not module or not file or module.__name__ == "__main__":
        return None
    if getattr(module, name, None) is not factory:
        return None
    in_package = bool(module.__package__) and package_root(module.__name__) != ""
    return f"{module.__name__ if in_package else file}:{name}"


def package_root(module: str) -> str | None:
    """Where an imported package lies, unless it is installed; "" if nothing could import it."""
    top = sys.modules.get(module.split(".")[0])
    if top is None:
        return None
    place = Path(next(iter(getattr(top, "__path__", [])), getattr(top, "__file__", None) or ""))
    if not place.name:
        return ""
    return None if place.parent.name.endswith("-packages") else str(place.parent)


def _file_of(module: str) -> Path | None:
    """The file behind a module that is already imported."""
    if module not in sys.modules:
        return None
    return Path(getattr(sys.modules[module], "__file__", None) or "").resolve()


def _no_module(source: str) -> MarlError:
    return MarlError(f"there is no module {source!r}; for a file, write path/to/file.py:factory")
