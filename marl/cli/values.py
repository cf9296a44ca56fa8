"""Reads values from the command line, in the forms that people type."""

import ast
import json
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

from typer import BadParameter

from marl._utils.errors import MarlError
from marl.adapters.arguments import portable

MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}
# "none" stays text, since it is the name of a choice in many settings.
CONSTANTS = {"true": True, "false": False, "null": None}


def count(text: str | int) -> int:
    """A whole number, which may be written as 1e6, 1M, 100k, 1_000 or 1,000."""
    digits = r"-?(?:\d{1,3}(?:,\d{3})+|[\d_]*\.?\d+(?:e\+?\d{1,2})?)"
    if found := re.fullmatch(f"({digits})([kmg]?)", str(text).strip().lower()):
        number = Decimal(found[1].replace(",", "")) * MULTIPLES[found[2]]
        if number == int(number):
            return int(number)
    raise BadParameter(f"{text!r} is not a whole number, such as 5000, 100k or 1e6")


def pairs(texts: list[str] | None) -> dict[str, Any]:
    """`K=V`, where V is JSON, a Python literal, or else text."""
    found = {}
    for text in texts or []:
        key, equals, given = text.partition("=")
        if not (key and equals):
            raise MarlError(f"{text!r} should have the form K=V")
        found[key] = value(given)
    return found


def settings(texts: list[str] | None) -> dict[str, Any]:
    """As `pairs`, but 100k is a number. An environment's argument could mean it as text."""
    found = pairs(texts)
    for key, given in found.items():
        if isinstance(given, str):
            with suppress(BadParameter):
                found[key] = count(given)
    return found


def value(text: str) -> Any:
    from marl.storage.edited import parse_json

    with suppress(json.JSONDecodeError):
        return parse_json(text)
    if "#" not in text:  # which Python would drop, as a comment
        with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            found = ast.literal_eval(_Constants().visit(ast.parse(text.strip(), mode="eval")))
            portable(found)  # which refuses sets, bytes and complex numbers
            return found
    return text


class _Constants(ast.NodeTransformer):
    """Takes JSON's constants in any case: as text, FALSE would be true to an environment."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        word = node.id.lower()
        return ast.Constant(CONSTANTS[word]) if word in CONSTANTS else node
