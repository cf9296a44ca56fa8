"""The manual's snippets run, its links lead somewhere, and its tables are current."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import marl
from marl.cli import main
from marl.studies.report.plots import Plot
from studies.helpers import InThisProcess

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BRIEF = "--set evaluations=1 --set eval_episodes=2"
# A later flag overrides an earlier one, so these only shorten each command.
SHORTER = {
    "train": f"{BRIEF} --set update_every=500",
    "resume": "--steps 1000",
    "compare": f"{BRIEF} --seeds 1 --steps 40 --episodes 2",
    "tune": f"{BRIEF} --trials 2 --seeds 1 --steps 40 --episodes 2",
    "exploit": f"{BRIEF} --steps 40 --episodes 2",
    "watch": "--frames 3",
}
TINY_STUDY = {"seeds": 1, "steps": 40, "episodes": 2, "settings": {"evaluations": 1}}


def snippets(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def shortened(function, **changes):
    return lambda *arguments, **named: function(*arguments, **named | changes)


@pytest.fixture
def briefly(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("marl.training.recorder.draw_curves", lambda *_: None)
    monkeypatch.setattr("marl.training.evaluator.FRESH_EPISODES", 10)
    monkeypatch.setattr("marl.config.check.TIMED_SECONDS", 0.01)
    monkeypatch.setattr("marl.studies.compare.Workers", InThisProcess)
    monkeypatch.setattr("marl.studies.report.plots._plot", lambda _: Plot(b"", b"", b""))
    monkeypatch.setattr("marl.studies.report.findings.CLIP_FRAMES", 2)
    monkeypatch.setattr("marl.viewer.window.Window.run", lambda _: None)  # it waits for a person
    monkeypatch.setattr("marl.viewer.display._has_display", lambda: True)
    monkeypatch.setattr("marl.viewer.display.ask", lambda _: None)  # so does the start screen
    monkeypatch.setattr("marl.cli.playing.get_app_dir", lambda _: tmp_path)  # no saved game
    monkeypatch.setattr(marl, "compare", shortened(marl.compare, **TINY_STUDY))
    monkeypatch.setattr(marl, "tune", shortened(marl.tune, **TINY_STUDY, trials=1))


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.stem)
def test_the_snippets_run(page, briefly, tmp_path, capsys, monkeypatch):
    if page.stem in ("README", "getting-started"):  # whose programs check nothing that is learnt
        monkeypatch.setattr(marl, "train", shortened(marl.train, steps=500, seconds=None))
    for example in ("meeting", "hysteretic", "reinforce"):
        shutil.copy(ROOT / "scenarios" / "examples" / f"{example}.py", tmp_path)
    names = {"__name__": "snippet"}
    for code in snippets(page, "python"):
        if file := re.match(r"# (\w+\.py)\n", code):  # the reader is told to save it
            Path(file[1]).write_text(code, encoding="utf-8")
        else:
            exec(code, names)
    for line in "".join(snippets(page, "sh")).replace("\\\n", "").splitlines():
        if line.startswith("marl "):
            words = shlex.split(line, comments=True)[1:]
            words += SHORTER.get(words[0], "").split()
            with pytest.raises(SystemExit) as stop:
                main(words)
            assert stop.value.code == 0, line
    if page.stem == "tutorial":  # the figures vary, but the words that begin its output do not
        shown = re.findall(r"^[A-Z][a-z ,]+", "".join(snippets(page, "text")), re.MULTILINE)
        printed = "".join(capsys.readouterr())
        assert shown and [words for words in shown if words not in printed] == []


def test_the_notebook_runs(briefly, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("MPLBACKEND", "agg")
    names = {"__name__": "notebook"}
    for cell in json.loads((ROOT / "docs" / "notebook.ipynb").read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
            names["STEPS"] = 200
    assert [row["error"] for row in names["study"].table] == [None, None]


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "CONTRIBUTING.md", *ROOT.glob("results/*.md")],
    ids=lambda page: page.stem,
)
def test_the_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_generated_tables_are_current():
    command = [sys.executable, ROOT / "benchmarks" / "tables.py", "--check"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
