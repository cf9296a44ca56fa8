"""Reads JSON that a person may have edited, and points at the line of a mistake."""

import json
import re
from pathlib import Path
from typing import Any

from marl._utils.errors import MarlError

MOST_BYTES = 1 << 24


def read_json(path: Path) -> Any:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise OSError(0, "it is larger than the limit of 16 MiB")
        return parse_json(path.read_bytes())
    except OSError as error:
        raise MarlError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise MarlError(f"{path}, line {line}: this is not Unicode; save it as UTF-8") from None
    except json.JSONDecodeError as error:
        before, found = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 12]
        if before.endswith(",") and found.startswith(("]", "}")):
            raise _at(path, before, "remove the trailing comma") from None
        raise _at(path, error.doc[: error.pos], f"{error.msg}, at {found!r}") from None
    except MarlError as error:
        raise located(error, path) from None
    except ValueError as error:  # a number with thousands of digits
        raise MarlError(f"{path}: {error}") from None


def parse_json(text: str | bytes) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_unique)
    except RecursionError:
        raise MarlError("values are nested deeper than Python allows") from None


def located(error: MarlError, path: Path) -> MarlError:
    """`error` with the line of `path` that holds its key, if there is one."""
    raw = path.read_bytes()
    text = raw.decode(json.detect_encoding(raw))
    found = error.key and re.search(rf'["\.]{re.escape(error.key)}"\s*:', text)
    return _at(path, text[: found.start()], str(error)) if found else MarlError(f"{path}: {error}")


def _at(path: Path, before: str, problem: str) -> MarlError:
    """The error for the place that follows the text `before`."""
    return MarlError(f"{path}, line {len(f'{before}.'.splitlines())}: {problem}")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise MarlError(f"the key {key!r} is given twice", key)
        found[key] = value
    return found
