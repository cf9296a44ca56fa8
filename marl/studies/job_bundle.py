"""Carries a job and its run folder to a machine that shares no disk, and back.

The user's files are laid out there under a `mirror` folder, at their own absolute paths. Paths
in the job and in the run's files gain that prefix on arrival, and lose it before they return.
"""

import json
import ntpath
import re
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any, Self

from marl._utils import user_code
from marl._utils.errors import RunError
from marl.storage.archive import load_tree, save_tree
from marl.storage.config import Config
from marl.storage.folder import Folder
from marl.studies.job import Job, read_receipt, write_receipt

Contents = dict[str, bytes]  # by path within a folder
Move = Callable[[str], str]


@dataclass(frozen=True)
class JobBundle:
    job: Job
    files: Contents  # by their paths at home
    run: Contents  # what there is of it so far
    cwd: str
    windows: bool = sys.platform == "win32"  # whether those paths are
    _home: dict[str, str] = field(default_factory=dict)  # what each text was before it was moved

    @classmethod
    def of(cls, job: Job, path: Path, files: dict[str, bytes]) -> Self:
        """`files` keeps what has been read, so that a study's bundles share it."""
        files |= {name: Path(name).read_bytes() for name in job.files.keys() - files.keys()}
        return cls(job, {name: files[name] for name in job.files}, pack(path), str(Path.cwd()))

    def place(self, mirror: Path, name: str) -> Path:
        """Where an absolute path at home lies under `mirror`."""
        path = self._parse(name)
        return mirror.joinpath(re.sub(r"\W", "", path.drive), *path.parts[1:])

    def open(self, mirror: Path, path: Path) -> Job:
        """Unpacks it, and gives the job as it is to be run here."""

        def inward(text: str) -> str:
            moved = self._inward(mirror, text)
            self._home[moved] = text
            return moved

        _write({str(self.place(mirror, name)): data for name, data in self.files.items()}, mirror)
        self.place(mirror, self.cwd).mkdir(parents=True, exist_ok=True)
        unpack(self.run, path)
        _relocate(self.job, path, inward)
        files = {inward(name): digest for name, digest in self.job.files.items()}
        return Job.model_validate(_moved(self.job.model_dump(), inward) | {"files": files})

    def close(self, path: Path) -> Contents:
        """The run folder, as if it had been trained at home."""
        _relocate(self.job, path, lambda text: self._home.get(text, text))
        return pack(path)

    def _inward(self, mirror: Path, text: str) -> str:
        """Any text that names a file that was sent, or a folder above one, or code in one."""
        source = (user_code.split(text) or [""])[0]
        name = source if source.endswith(".py") else text
        place, sent = self._parse(name), list(map(self._parse, self.files))
        if place.is_absolute() and place.name and any(f.is_relative_to(place) for f in sent):
            return text.replace(name, str(self.place(mirror, name)), 1)
        if self.windows and self._parse(ntpath.normpath(ntpath.join(self.cwd, text))) in sent:
            return place.as_posix()
        return text

    def _parse(self, name: str) -> PurePath:
        return PureWindowsPath(name) if self.windows else PurePosixPath(name)


def pack(path: Path) -> Contents:
    files = (file for file in path.rglob("[!.]*") if file.is_file())
    return {file.relative_to(path).as_posix(): file.read_bytes() for file in files}


def unpack(contents: Contents, path: Path) -> None:
    """Replaces the folder `path`, which is never seen half written."""
    partial = path.with_name(f".{path.name}.arriving")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    _write(contents, partial)
    shutil.rmtree(path, ignore_errors=True)
    partial.rename(path)


def _write(contents: Contents, path: Path) -> None:
    for name, data in contents.items():
        if not (file := (path / name).resolve()).is_relative_to(path.resolve()):
            raise RunError(f"the file {name!r} would land outside {path}")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)


def _moved(value: Any, move: Move) -> Any:
    if isinstance(value, dict):
        return {key: _moved(part, move) for key, part in value.items()}
    if isinstance(value, list):
        return [_moved(part, move) for part in value]
    return move(value) if isinstance(value, str) else value


def _relocate(job: Job, path: Path, move: Move) -> None:
    """Rewrites the paths that a run folder records."""
    folder = Folder(path)
    if not job.files or not folder.config.exists():
        return

    def move_player(name: str) -> str:
        if folder.player(name).exists():  # its copy is filed under its name
            folder.player(name).rename(folder.player(move(name)))
        return move(name)

    config = json.loads(folder.read_config().dumps())
    folder.write_config(Config.model_validate(_moved(config, move_player)))
    for file in (folder.weights("best"), folder.weights("last"), *path.glob("snapshots/[!.]*")):
        if file.exists():
            save_tree(file, _moved(load_tree(file), move))
    if receipt := read_receipt(path):
        scored = {"episodes": receipt.episodes, "reference": receipt.reference}
        write_receipt(job.model_copy(update=scored), path, receipt.scores)
