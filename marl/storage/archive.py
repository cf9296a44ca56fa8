"""Files that are whole or absent: atomic writes, and trees of arrays as safetensors."""

import csv
import io
import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from marl._utils.errors import MarlError, RunError, caution
from marl.storage.upgrade import FORMAT, upgrade
from marl_envs.batch import Array

ARRAY = "$array"
RETRY_SECONDS = (0.01, 0.1, 0.4)


class DamagedError(MarlError):
    """A file is cut short, or is not what its name says."""


class StoredArray:
    """An array that stays in its file, and is read one slice of rows at a time.

    The library maps a whole file to read any part, which a limit on address space forbids.
    """

    def __init__(self, path: Path, name: str) -> None:
        with path.open("rb") as file:
            size = int.from_bytes(file.read(8), "little")
            entry = json.loads(file.read(size))[name]
        kind, bits = entry["dtype"][0].lower(), entry["dtype"][1:]  # as in F32, U8 and BOOL
        self.dtype = np.dtype(bool if kind == "b" else f"<{kind}{int(bits) // 8}")
        self.path, self.offset = path, 8 + size + entry["data_offsets"][0]
        self.shape: list[int] = entry["shape"]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Array:
        (start, stop, _), width = rows.indices(len(self)), prod(self.shape[1:])
        offset = self.offset + start * width * self.dtype.itemsize
        values = np.fromfile(self.path, self.dtype, (stop - start) * width, offset=offset)
        return values.reshape(stop - start, *self.shape[1:])


@contextmanager
def replacing(path: Path, keep_as: Path | None = None, derived: bool = False) -> Iterator[Path]:
    """Gives a temporary name that becomes `path` once written. The old file becomes `keep_as`.

    A `derived` file can be written again from the others, so it is no error if it is in use.
    """
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        mode = partial.stat().st_mode  # as the umask has it; some writers make their own file
        yield partial
        partial.chmod(mode)
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        if keep_as and path.exists():
            _rename(path, keep_as)
        try:
            _rename(partial, path)
        except PermissionError:
            if not derived:
                raise
            caution(f"{path} is out of date, because another program has it open: close it there")
    except (OSError, SafetensorError) as error:
        reason = getattr(error, "strerror", None) or error
        raise RunError(f"cannot write {path} ({reason}); what was saved before is intact") from None
    finally:
        with suppress(OSError):
            partial.unlink()


def _rename(old: Path, new: Path) -> None:
    """Windows refuses while either file is open elsewhere, which is often only for a moment."""
    for wait in RETRY_SECONDS:
        with suppress(PermissionError):
            return os.replace(old, new)
        time.sleep(wait)
    os.replace(old, new)


def write_text(path: Path, text: str, derived: bool = False) -> None:
    with replacing(path, derived=derived) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def write_table(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """As CSV, in which no text can pass for a spreadsheet's formula."""

    def as_text(cell: object) -> object:
        formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if formula else cell

    names = list(dict.fromkeys(name for row in rows for name in row))
    lines: list[Sequence[object]] = [names, *([row.get(name) for name in names] for row in rows)]
    text = io.StringIO()
    csv.writer(text).writerows(map(as_text, line) for line in lines)
    write_text(path, text.getvalue(), derived=True)


def save_tree(path: Path, tree: dict[str, Any], keep_as: Path | None = None) -> None:
    """Saves nested dicts whose leaves are arrays, tensors or JSON. Nothing is pickled."""
    arrays: dict[str, Array] = {}

    def outline(node: Any, name: str) -> Any:
        if isinstance(node, dict):
            return {key: outline(value, f"{name}/{key}") for key, value in node.items()}
        if hasattr(node, "detach"):
            node = node.detach().cpu().numpy()
        if not isinstance(node, np.ndarray):
            return node
        arrays[name[1:]] = np.require(node, requirements="C")
        return {ARRAY: name[1:]}

    header = json.dumps(outline({"format": FORMAT} | tree, ""))
    with replacing(path, keep_as) as partial:
        save_file(arrays, partial, metadata={"marl": header})


def load_tree(path: Path, arrays: bool = True, stored: tuple[str, ...] = ()) -> dict[str, Any]:
    """Without `arrays`, only the header is read and they come back as None.

    Arrays whose names begin with one of `stored` come back as a `StoredArray`.
    """

    def fill(node: dict[str, Any]) -> Any:
        if ARRAY not in node:
            return node
        if node[ARRAY].startswith(stored):
            return StoredArray(path, node[ARRAY])
        return file.get_tensor(node[ARRAY]) if arrays else None

    try:
        with safe_open(path, "np") as file:
            return upgrade(json.loads(file.metadata()["marl"], object_hook=fill))
    except MarlError as error:
        raise MarlError(f"{path}: {error}") from None
    except FileNotFoundError:
        raise MarlError(f"{path} is missing") from None
    except (SafetensorError, OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise DamagedError(f"{path} is damaged ({error})") from None
