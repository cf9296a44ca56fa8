"""The user's files that a run depends on: recording them, finding them again, and what changed.

Only `config.json` may name code, and never a weights file.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from marl._utils import user_code
from marl._utils.errors import MarlError
from marl.storage import trust
from marl.storage.config import Config, Source

MOST_DATA_FILES = 1000  # in one folder that an argument names
NAMING = {"env", "script", "algo", "settings"}  # the keys of a config that can name code


def named_code(config: Config, with_env: bool = True) -> list[str]:
    names = list(filter(user_code.split, _texts([config.algo, config.settings])))
    if with_env and ":" in config.env:  # Gymnasium imports the module of `module:Name-v0` too
        names.append(config.env)
    return [*names, config.script] if config.script else names


def with_sources(config: Config) -> Config:
    """`config` with today's digests. Its code must have been imported."""
    modules, code = user_code.users_modules(), dict[str, Source]()
    by_name = {name: file for file, name in modules.items()}
    roots = set[Path]()
    for source in map(_source_of, named_code(config)):
        if source.endswith(".py"):
            roots.add(Path(source).parent)
            code[source] = Source(sha256=user_code.digest(Path(source)))
        elif source == user_code.UNNAMED:
            roots.add(by_name["__main__"].parent if "__main__" in by_name else Path.cwd())
        elif file := by_name.get(source):
            roots.add(root_of(file, source))
            code[str(file)] = Source(sha256=user_code.digest(file), module=source)
    # What those import may change a result too. The program that started the run does not.
    neighbours = [f for f, name in modules.items() if name != "__main__" and roots & {*f.parents}]
    for file in sorted([*neighbours, *_data_files(config.env_args)]):
        code.setdefault(str(file), Source(sha256=user_code.digest(file)))
    return config.model_copy(update={"code": code, "commit": _commit(min(roots, default=None))})


def changed_files(config: Config) -> list[str]:
    """Those of an opened config's files whose contents differ from when it was written."""
    known = {name: source.sha256 for name, source in config.code.items() if source.sha256}
    return [name for name, digest in known.items() if user_code.digest(Path(name)) != digest]


def placed(config: Config, path: Path) -> Config:
    """`config` as it is to be written to `path`, where it counts as the user's own."""
    for with_env in (True, False):
        trust.remember(path, *_signed(config, with_env))
    config = config.model_copy(deep=True)
    for name, source in config.code.items():
        with suppress(ValueError):  # it is on another drive
            source.path = Path(os.path.relpath(name, path.resolve().parent)).as_posix()
    return config


def open_config(config: Config, path: Path, with_env: bool = True) -> Config:
    """`config` as read from `path`, about to be run: its files are found, and it must be trusted.

    Without `with_env`, the environment is not needed, or the user is replacing it.
    """
    places = {name: _find(name, source, path) for name, source in config.code.items()}

    def moved(text: str) -> str:
        source = _source_of(text)
        return text.replace(source, places.get(source, source), 1)

    changes = {key: _mapped(getattr(config, key), moved) for key in NAMING}
    changes["code"] = {places[name]: source for name, source in config.code.items()}
    if seen := config.behaviour:
        changes["behaviour"] = seen.model_copy(update={"env": moved(seen.env)})
    config = config.model_copy(update=changes)
    names, contents = _signed(config, with_env)
    for name in {config.env, config.script or ""} & {*names}:  # any other may not be needed
        if (file := _source_of(name)).endswith(".py") and not Path(file).exists():
            raise MarlError(f"there is no file {file}: put it back, or correct its path in {path}")
    trust.require(path, names, contents)
    for name, source in config.code.items() if names else ():
        if source.module and (root := str(root_of(Path(name), source.module))) not in sys.path:
            sys.path.append(root)
    return config


def _signed(config: Config, with_env: bool) -> tuple[list[str], Any]:
    """The code that a config runs, and the rest of what decides its effect."""
    names = named_code(config, with_env)
    python = [name for name, source in config.code.items() if source.module or name.endswith(".py")]
    digests = sorted(user_code.digest(Path(name)) for name in python) if names else []
    return names, [config.env_args, digests]


def _find(name: str, source: Source, path: Path) -> str:
    """A file is where it was or, if its project has moved, at the same place relative to the run.

    The one with the recorded contents comes first. Another user's file is never taken for it.
    """
    if not source.path:
        return _search(Path(name), path)
    beside = Path(os.path.normpath(path.resolve().parent / source.path))
    ours = beside.exists() and beside.stat().st_uid == path.stat().st_uid
    if ours and (user_code.digest(beside) == source.sha256 or not Path(name).exists()):
        return str(beside)
    return name


def _search(file: Path, path: Path) -> str:
    """With no relative path, a moved project is known by the end of the file's old path."""
    for folder in () if file.exists() else path.resolve().parent.parents:
        if file.is_relative_to(folder):  # from here up nothing has moved, so the file is gone
            break
        for found in (folder.joinpath(*file.parts[start:]) for start in range(1, len(file.parts))):
            if found.exists() and found.stat().st_uid == path.stat().st_uid:
                return str(found)
    return str(file)


def _source_of(name: str) -> str:
    """The file or module that is imported for a name, a script or a `module:Name-v0`."""
    if found := user_code.split(name):
        return found[0]
    return name if name.endswith(".py") else name.partition(":")[0]


def root_of(file: Path, module: str) -> Path:
    """The folder from which `module` is imported."""
    return file.parents[module.count(".") + (file.name == "__init__.py")]


def _data_files(arguments: Any) -> Iterator[Path]:
    """The files that an environment's arguments name, and those in the folders that they name."""
    for place in (Path(text).absolute() for text in _texts(arguments) if os.path.exists(text)):
        if place.is_file():
            yield place
        elif not Path.cwd().is_relative_to(place.resolve()):  # such as ".", which holds the runs
            yield from filter(Path.is_file, islice(place.rglob("[!.]*"), MOST_DATA_FILES))


def _commit(folder: Path | None) -> str | None:
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "rev-parse", "HEAD"]
        found = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
        return found.stdout.strip()
    return None


def _texts(value: Any) -> Iterable[str]:
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [text for part in parts for text in _texts(part)]
    return [value] if isinstance(value, str) else []


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(part, change) for key, part in value.items()}
    if isinstance(value, list):
        return [_mapped(part, change) for part in value]
    return change(value) if isinstance(value, str) else value
