"""Reads JSON that a person may have edited, and points at the line of a mistake."""

import json
import re
from pathlib import Path
from typing import Any

from marl.errors import MarlError

MOST_BYTES = 1 << 20
MOST_NESTING = 32


def read_json(path: Path) -> Any:
    """In any Unicode encoding."""
    try:
        with path.open("rb") as file:
            raw = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise MarlError(f"cannot read {path}: {error.strerror}") from None
    if len(raw) > MOST_BYTES:
        raise MarlError(f"{path} is larger than the limit of 1 MiB")
    try:
        text = raw.decode(json.detect_encoding(raw)).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise MarlError(f"{path}, line {line}: this is not UTF-8; save it as UTF-8") from None
    try:
        return parse_json(text)
    except json.JSONDecodeError as error:
        before = text[: error.pos].rstrip()
        if before.endswith(",") and text[error.pos : error.pos + 1] in ("]", "}"):
            line = before.count("\n") + 1
            raise MarlError(f"{path}, line {line}: remove the trailing comma") from None
        found = text[error.pos : error.pos + 12].partition("\n")[0]
        raise MarlError(f"{path}, line {error.lineno}: {error.msg}, at {found!r}") from None
    except MarlError as error:
        raise located(error, path) from None


def located(error: MarlError, path: Path) -> MarlError:
    """`error` with the line of `path` that holds the key it is about, if there is one."""
    raw = path.read_bytes()
    lines = raw.decode(json.detect_encoding(raw)).splitlines()
    for quoted, assigned in re.findall(r"'([^']+)'|([\w.]+)=", str(error))[:1]:
        key = re.compile(rf'["\.]{re.escape(quoted or assigned)}"\s*:')
        for number, line in enumerate(lines, 1):
            if key.search(line):
                return MarlError(f"{path}, line {number}: {error}")
    return MarlError(f"{path}: {error}")


def parse_json(text: str) -> Any:
    depth = 0
    for token in re.findall(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]', text):
        depth += (token in "[{") - (token in "]}")
        if depth > MOST_NESTING:
            raise MarlError(f"values are nested deeper than the limit of {MOST_NESTING}")
    return json.loads(text, object_pairs_hook=_unique, parse_int=_integer)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise MarlError(f"the key {key!r} is given twice")
        found[key] = value
    return found


def _integer(digits: str) -> int:
    if len(digits) > 100:
        raise MarlError(f"the number {digits[:12]}... is too long")
    return int(digits)
