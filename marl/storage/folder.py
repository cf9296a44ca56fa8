"""A run folder and the files in it. `docs/run-folder.md` describes them."""

import csv
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from marl._utils.errors import MarlError, unknown
from marl.storage.archive import DamagedError, load_tree, save_tree, write_table, write_text
from marl.storage.config import Config, read_config
from marl.storage.sources import placed

Row = dict[str, float]
RUNS = Path("results", "runs")
LOCK = ".lock"
WHICH = ("best", "last")


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.json"
        self.metrics = path / "metrics.csv"
        self.curves = path / "curves.png"
        self.checkpoint = path / "checkpoint.safetensors"
        self.previous = path / "checkpoint.previous.safetensors"

    @classmethod
    def open(cls, run: str | PathLike[str]) -> Self:
        path = Path(run).expanduser()
        folder = cls(path.parent if path.name == "config.json" else path)
        if not folder.config.is_file():
            what = "has no config.json" if folder.path.exists() else "does not exist"
            raise MarlError(f"{folder.path} is not a run folder: it {what}")
        return folder

    @classmethod
    def holding(cls, weights: Path) -> Self | None:
        """The run that a weights file is part of, unless it has been copied out."""
        numbered = weights.parent.name == "snapshots"
        folder = cls(weights.parent.parent if numbered else weights.parent)
        return folder if folder.config.is_file() and (numbered or weights.stem in WHICH) else None

    @classmethod
    def create(cls, out: Path | None, name: str) -> Self:
        """`out`, or the first free `results/runs/NAME-N`."""
        try:
            if out:
                out.mkdir(parents=True, exist_ok=True)
                return cls(out)
            RUNS.mkdir(parents=True, exist_ok=True)
            for number in count(1):
                with suppress(FileExistsError):
                    path = RUNS / f"{re.sub(r'[^A-Za-z0-9_]+', '-', name).strip('-')}-{number}"
                    path.mkdir()
                    break
        except OSError as error:
            raise MarlError(f"cannot make the folder {out or RUNS}: {error.strerror}") from None
        return cls(path)

    def refuse_if_used(self) -> None:
        if self.config.exists():
            raise MarlError(f"{self.path} already holds a run: resume it, or choose another --out")
        # A run that was killed as it began may have left hidden files and copied players.
        if self.path.exists() and (
            not self.path.is_dir()
            or any(p.name[0] != "." and p.name != "players" for p in self.path.iterdir())
        ):
            raise MarlError(f"{self.path} exists and is not an empty folder: choose another --out")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock when its process ends, however that happens."""
        lock = FileLock(self.path / LOCK, timeout=0.2)  # `in_use` holds it for a moment
        try:
            lock.acquire()
        except Timeout:
            raise MarlError(f"another process is training in {self.path}") from None
        except OSError as error:
            raise MarlError(f"cannot write in {self.path}: {error.strerror}") from None
        try:
            for leftover in (*self.path.glob(".*.partial"), *self.path.glob(".tmp??????")):
                leftover.unlink()
            yield
        finally:
            lock.release()

    @property
    def in_use(self) -> bool:
        """Whether some process is training here."""
        try:
            with FileLock(self.path / LOCK, blocking=False):
                return False
        except OSError as error:  # a folder that cannot be written is not in use
            return isinstance(error, Timeout)

    def weights(self, which: str) -> Path:
        if which not in WHICH:
            raise unknown("snapshot", which, WHICH)
        return self.path / f"{which}.safetensors"

    def snapshot(self, steps: int) -> Path:
        return self.path / "snapshots" / f"{steps:012}.safetensors"

    def keep(self, which: str) -> Path:
        """Copies the best or last policy among the numbered snapshots."""
        tree = load_tree(self.weights(which))
        save_tree(path := self.snapshot(tree["steps"]), tree)
        return path

    def player(self, name: str) -> Path:
        """Where the run keeps its own copy of another run's policy."""
        return self.path / "players" / f"{zlib.crc32(name.encode()):08x}.safetensors"

    def read_config(self) -> Config:
        return read_config(self.config)

    def write_config(self, config: Config) -> None:
        write_text(self.config, placed(config, self.config).dumps())

    def read_metrics(self) -> list[Row]:
        if not self.metrics.exists():
            return []
        try:
            with self.metrics.open(newline="", encoding="utf-8-sig") as file:
                rows = list(csv.DictReader(file))
            return [
                {k: int(v) if v.isdigit() else float(v) for k, v in r.items() if v} for r in rows
            ]
        except (ValueError, AttributeError, csv.Error) as error:
            raise DamagedError(f"{self.metrics} is damaged ({error})") from None

    def write_metrics(self, rows: list[Row]) -> None:
        write_table(self.metrics, rows)

    def write_checkpoint(self, state: dict[str, Any]) -> None:
        save_tree(self.checkpoint, state, keep_as=self.previous)

    def find_checkpoint(self, say: Callable[[str], None]) -> Path | None:
        """The newest whole checkpoint. A damaged one is set aside, never deleted."""
        try:
            if self.checkpoint.exists():
                load_tree(self.checkpoint, arrays=False)
                return self.checkpoint
        except DamagedError as error:
            if not self.previous.exists():
                raise MarlError(
                    f"{error}; the policies do not need it, and init_from starts from them"
                ) from None
            load_tree(self.previous, arrays=False)
            say(f"{error}; using the previous checkpoint")
            self.checkpoint.replace(self.path / "checkpoint.damaged")
        return self.previous if self.previous.exists() else None
