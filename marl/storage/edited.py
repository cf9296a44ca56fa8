"""Reads JSON that a person may have edited, and points at the line of a mistake."""

import json
import re
from pathlib import Path
from typing import Any

from marl._utils.errors import MarlError

MOST_BYTES = 1 << 20
MOST_NESTING = 32


def read_json(path: Path) -> Any:
    text = _read_text(path)
    try:
        return parse_json(text)
    except json.JSONDecodeError as error:
        before, found = text[: error.pos].rstrip(), text[error.pos : error.pos + 12]
        if before.endswith(",") and found.startswith(("]", "}")):
            raise _at(path, before, "remove the trailing comma") from None
        raise _at(path, text[: error.pos], f"{error.msg}, at {found!r}") from None
    except MarlError as error:
        raise located(error, path) from None


def located(error: MarlError, path: Path) -> MarlError:
    """`error` with the line of `path` that holds its key, if there is one."""
    found = error.key and re.search(rf'["\.]{re.escape(error.key)}"\s*:', _read_text(path))
    if not found:
        return MarlError(f"{path}: {error}")
    return _at(path, found.string[: found.start()], str(error))


def parse_json(text: str) -> Any:
    depth = 0
    for token in re.findall(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]', text):
        depth += (token in "[{") - (token in "]}")
        if depth > MOST_NESTING:
            raise MarlError(f"values are nested deeper than the limit of {MOST_NESTING}")
    return json.loads(text, object_pairs_hook=_unique, parse_int=_integer)


class _Text(json.JSONDecoder):
    """Has `json.loads` turn bytes into text, and stop there."""

    def decode(self, s: str, *_: Any) -> str:
        return s


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MOST_BYTES + 1)
        if len(raw) > MOST_BYTES:
            raise MarlError(f"{path} is larger than the limit of 1 MiB")
        return str(json.loads(raw, cls=_Text))
    except OSError as error:
        raise MarlError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise MarlError(f"{path}, line {line}: this is not UTF-8; save it as UTF-8") from None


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


def _integer(digits: str) -> int:
    if len(digits) > 100:
        raise MarlError(f"the number {digits[:12]}... is too long")
    return int(digits)
