"""From a script of methods to a page of LaTeX."""

import json
import re
import shutil
import subprocess

import pytest

import marl
from marl.studies.report import latex, plots
from marl.studies.report.findings import Measure
from marl.studies.statistics import Estimate
from marl.studies.study import read_study
from studies.helpers import TINY, exit_code

ODD = r"[50%] R&D_1 #$ ~^{\input} <γ> é 方"
METHODS = """
from marl.algorithms import DQN

class Ours(DQN):
    pass

def still(observation):
    return 0

methods = {{
    {odd!r}: {{"algo": Ours, "settings": {tiny} | {{"dueling": True}}}},
    "PPO": {{"algo": "ppo", "settings": {{"evaluations": 2, "eval_episodes": 4, "num_envs": 4}}}},
    "Still": lambda seen: [0] * len(seen),
    "Still too": __file__ + ":still",
}}
"""
PAGE = r"""\documentclass[twocolumn]{article}\usepackage{graphicx}\begin{document}
\includegraphics{plots/overall-iqm.pdf}
\begin{table*}\input{table}\end{table*}\end{document}"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    (folder / "ours.py").write_text(METHODS.format(odd=ODD, tiny=TINY), encoding="utf-8")
    words = ["--env-sweep", "N=[2,3]", "--curve", "collisions", "--curve", "colisions"]
    words += ["--seeds", 1, "--steps", 200, "--episodes", 6, "--out", folder / "s"]
    assert exit_code("compare", "marl/spread-v0", "--methods", folder / "ours.py", *words) == 0
    return read_study(folder / "s")


def test_methods_have_their_own_names_and_settings_on_each_variant(study):
    assert [task.name for task in study.tasks] == ["spread-v0 N=2", "spread-v0 N=3"]
    for task, agents in zip(study.tasks, (2, 3), strict=True):
        runs = study.finished(task.name)
        assert list(runs) == [ODD, "PPO", "Still", "Still too"]
        config = marl.open_run(study.folder / runs[ODD][0].folder).config
        assert config["settings"]["dueling"] and config["env_args"] == {"N": agents}
        assert runs["Still"][0].scores == runs["Still too"][0].scores


def test_the_page_names_a_learner_without_its_folder(study):
    page = (study.folder / "report.html").read_text(encoding="utf-8")
    (name,) = set(re.findall(r"algo=<b>&#34;(.*?:Ours)&#34;", page))
    assert re.fullmatch(r"\w+\.py:Ours", name)


def test_a_saved_run_as_a_method_gets_its_own_score(study, tmp_path):
    (run,) = study.finished("spread-v0 N=3")["PPO"]
    methods = {"Saved": study.folder / run.folder}
    again = marl.compare("marl/spread-v0", methods=methods, seeds=1, episodes=6, out=tmp_path)
    assert again.runs[0].scores == run.scores and not again.metrics


def test_any_stat_has_a_curve_and_a_wrong_name_is_mentioned(study):
    curves = (study.folder / "plots/spread-v0-N-2-curves-2.svg").read_text(encoding="utf-8")
    assert ">collisions<" in curves and ">Still<" in curves
    notes = json.loads((study.folder / "summary.json").read_text())["spread-v0 N=2"]["notes"]
    assert "try stats/collisions" in notes[0]


def test_the_methods_are_compared_across_tasks(study):
    found = json.loads((study.folder / "overall.json").read_text())
    assert found["iqm"]["Still"] == found["iqm"]["Still too"] and len(found["profiles"]) == 4
    assert found["improvement"]["Still"]["Still too"]["value"] == 0.5


def test_every_figure_is_a_column_wide(study):
    files = list(study.folder.glob("plots/*.pdf"))
    widths = {re.search(rb"MediaBox \[ 0 0 (\S+)", file.read_bytes())[1] for file in files}
    assert len(files) == 9 and widths == {b"234"}


@pytest.mark.skipif(not all(map(shutil.which, ["pdflatex", "pdftotext"])), reason="needs TeX")
def test_the_table_compiles_and_names_stay_text(study):
    (study.folder / "page.tex").write_text(PAGE)
    subprocess.run(["pdflatex", "-halt-on-error", "page"], cwd=study.folder, check=True)
    text = subprocess.check_output(["pdftotext", "page.pdf", "-"], cwd=study.folder, text=True)
    assert all(part in text for part in ("[50%] R&D", "{\\input} <γ>", "[U+65B9]"))


@pytest.mark.parametrize(
    ("value", "high", "cell"),
    [
        (17.18, 17.901, r"$17.18 \pm 0.72$"),
        (1234.0, 1290.3, r"$1{,}234 \pm 56$"),
        (2e-5, 3e-5, r"$2.00 \cdot 10^{-5} \pm 1.00 \cdot 10^{-5}$"),
    ],
)
def test_a_cell_gives_its_score_and_its_interval_equally_exactly(value, high, cell):
    estimates = {"Ours": Estimate(value, 0, high, 2)}
    assert latex._cells(Measure("score", "", estimates, [], [], None)) == {"Ours": cell}


def scores_plot(name, references):
    cells = {name: Estimate(2.0, 1.0, 3.0, 5)}
    return plots.intervals(cells, {}, {name: plots.COLOURS[0]}, references, "return")


def test_a_far_reference_is_named_and_does_not_squeeze_the_scores(with_plots):
    svg = scores_plot("Ours", {"random play": -500.0, "the bot": 4.0}).wide.decode()
    assert ">random play: -500.0<" in svg and ">the bot<" in svg
    ticks = [float(text) for text in re.findall(r">([\d.]+)</text>", svg)]
    assert len(ticks) > 2 and min(ticks) >= 0.5 and max(ticks) == 4


def test_a_letter_that_the_usual_font_lacks_comes_from_an_installed_one(with_plots, monkeypatch):
    monkeypatch.setattr(plots, "CJK_FONTS", ["Not Installed", "STIXGeneral"])  # matplotlib has it
    assert b"STIXGeneral" in scores_plot("\N{MATHEMATICAL SCRIPT CAPITAL A}", {}).pdf
