"""The flags that several commands share, and their values in the forms that people type."""

import ast
import json
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

from click import BadParameter, IntRange, Option

from marl._utils.errors import MarlError
from marl.adapters.arguments import portable
from marl.storage.edited import parse_json

PLAYERS = "random, scripted, a run, or file.py:function"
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


def pairs(texts: tuple[str, ...]) -> dict[str, Any]:
    """`K=V`, where V is JSON, a Python literal, or else text."""
    found = {}
    for text in texts:
        key, equals, given = text.partition("=")
        if not (key and equals):
            raise MarlError(f"{text!r} should have the form K=V")
        found[key] = _value(given)
    return found


def _settings(texts: tuple[str, ...]) -> dict[str, Any]:
    """As `pairs`, but 100k is a number. An environment's argument could mean it as text."""
    found = pairs(texts)
    for key, given in found.items():
        with suppress(BadParameter):
            found[key] = count(given) if isinstance(given, str) else given
    return found


def _sweep(texts: tuple[str, ...]) -> dict[str, Any]:
    if len(swept := pairs(texts)) < len(texts):
        raise MarlError("a name is swept twice: put all of its values in one list")
    return swept


def _value(text: str) -> Any:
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


def flag(names: str, about: str, metavar: str | None = None, **options: Any) -> Option:
    """`names` ends with that of the Python argument, if it differs from the flag's."""
    return Option(names.split(), help=about, metavar=metavar, show_default=True, **options)


def repeated(names: str, about: str, metavar: str) -> Option:
    return flag(names, about, metavar, multiple=True)


def whole(names: str, about: str, default: int | None = None) -> Option:
    return flag(names, about, "N", type=count, default=default)


READERS = {"env_args": pairs, "settings": _settings, "sweep": _sweep, "env_sweep": _sweep}

ALGO = flag("--algo", "A name from `marl list`, file.py:Class, or GROUP=ALGO,GROUP=PLAYER.")
SETTINGS = repeated("--set settings", "A setting; GROUP.K=V for one group.", "K=V")
DEVICE = flag("--device", "cpu, cuda or auto.")
OUT = flag("--out", "A new folder.", "PATH")
EPISODES = whole("--episodes", "How many episodes to evaluate on.", 100)
SEED = flag("--seed", "The random seed of the episodes.", "N", type=IntRange(0), default=0)
WHICH = flag("--which", "Which saved policy.", "best|last", default="best")
AGAINST = flag("--against", f"Who plays the other teams: {PLAYERS}.", "PLAYER")
GREEDY = flag("--greedy/--sample", "Take the likeliest actions, or sample them.", default=None)
JSON = flag("--json as_json", "Print one JSON object.", is_flag=True)
TRUST = flag("--trust", "Run the code that a folder from someone else names.", is_flag=True)
CURVES = repeated("--curve curves", "Plot it too.", "STAT")
ENV = [
    flag("--env", "Use this environment instead."),
    repeated("--env-arg env_args", "An argument for the environment.", "K=V"),
]
BUDGET = [
    whole("--steps", "The budget in steps. Such a run is reproducible."),
    flag("--seconds", "The budget in seconds of training.", type=float),
]
STUDY = [
    *(SETTINGS, *BUDGET, EPISODES, *ENV, DEVICE),
    whole("--jobs", "Local processes.  [default: one for each core]"),
    flag("--cluster", "A Dask scheduler.", "ADDRESS"),
    flag("--out", "A new folder, or one to continue.", "PATH"),
]
MATCH = [
    flag("--which", "Which saved policy.  [default: best, or last while it trains]", "best|last"),
    *(GREEDY, AGAINST, *ENV),
]
