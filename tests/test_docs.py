"""The manual's snippets run, its links lead somewhere, and its tables are current."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from marl.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# These, like all of studies.md, need a window or take minutes, and have tests of their own.
ELSEWHERE = re.compile(r"marl (play|compare|report)|marl watch(?!.*--video)")
BRIEF = "--set evaluations=1 --set eval_episodes=2 --set update_every=500"


def snippets(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if p.stem != "studies"], ids=lambda p: p.stem)
def test_the_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("marl.training.recorder.draw_curves", lambda *_: None)
    monkeypatch.setattr("marl.training.check.TIMED_SECONDS", 0.01)
    shutil.copy(ROOT / "scenarios" / "examples" / "meeting.py", tmp_path)
    names = {"__name__": "snippet"}
    for code in snippets(page, "python"):
        exec(code, names)
    for line in "".join(snippets(page, "sh")).replace("\\\n", "").splitlines():
        if line.startswith("marl ") and not ELSEWHERE.match(line):
            words = shlex.split(line, comments=True)[1:]
            words += {"train": BRIEF.split(), "watch": ["--frames", "3"]}.get(words[0], [])
            with pytest.raises(SystemExit) as stop:
                main(words)
            assert stop.value.code == 0, line


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.stem)
def test_the_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_generated_tables_are_current():
    command = [sys.executable, ROOT / "benchmarks" / "tables.py", "--check"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
