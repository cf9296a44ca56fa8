"""Files that are whole or absent: atomic writes, and trees of arrays as safetensors."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from marl.errors import MarlError, RunError
from marl.runs.config import FORMAT, check_format
from marl_envs.batch import Array

ARRAY = "$array"


class DamagedError(MarlError):
    """A file is cut short, or is not what its name says."""


@contextmanager
def replacing(path: Path, keep_as: Path | None = None) -> Iterator[Path]:
    """Gives a temporary name that becomes `path` once written. The old file becomes `keep_as`."""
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
            path.replace(keep_as)
        partial.replace(path)
    except (OSError, SafetensorError) as error:
        reason = getattr(error, "strerror", None) or error
        raise RunError(f"cannot write {path} ({reason}); what was saved before is intact") from None
    finally:
        if partial.exists():
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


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


def load_tree(path: Path, arrays: bool = True) -> dict[str, Any]:
    """Without `arrays`, only the header is read and they come back as None."""

    def fill(node: dict[str, Any]) -> Any:
        if ARRAY not in node:
            return node
        return file.get_tensor(node[ARRAY]) if arrays else None

    try:
        with safe_open(path, "np") as file:
            tree: dict[str, Any] = json.loads(file.metadata()["marl"], object_hook=fill)
            number = tree["format"]
    except FileNotFoundError:
        raise MarlError(f"{path} is missing") from None
    except (SafetensorError, OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise DamagedError(f"{path} is damaged ({error})") from None
    try:
        check_format(number)
    except MarlError as error:
        raise MarlError(f"{path}: {error}") from None
    return tree
