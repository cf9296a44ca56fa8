"""The reference describes what the commands really print."""

import re
from pathlib import Path

import marl
from marl.config.check import check
from marl.evaluation.ratings import rate

ROOT = Path(__file__).parents[1]


def documented(section):
    """`(thing, name)` for each name in a table of the reference."""
    page = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\|(.*?)\|(.*?)\|", page.split(f"## {section}")[1].split("## ")[0], re.M)
    thing = None
    for first, names in rows[2:]:
        thing = first.strip(" `") or thing
        yield from ((thing, name) for name in re.findall(r"`(\w+)", names))


def test_the_json_keys_are_the_documented_ones(monkeypatch):
    monkeypatch.setattr("marl.config.check.TIMED_SECONDS", 0.01)
    results = {
        "eval": marl.evaluate("marl/push-v0", 2, "random"),
        "eval --ratings": rate(["marl/push-v0"], 2),
        "exploit": marl.exploit("marl/push-v0", 8, 2, quiet=True),
        "check": check("marl/push-v0"),
    }
    found = {(command, key) for command, result in results.items() for key in result}
    assert found == set(documented("JSON"))
