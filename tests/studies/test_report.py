import csv
import json
import os
import re
import shlex
import shutil
import subprocess
from base64 import b64decode
from xml.etree import ElementTree

import pytest

from marl import compare
from marl.studies.report import write_report
from marl.studies.statistics import iqm
from marl.studies.study import read_study
from marl.training.display import Display
from studies.helpers import MARKUP, TINY, exit_code, written

QUIET = Display(quiet=True)
CHROMIUM = shutil.which("chromium")
PHONE_PLOT = 'srcset="data:image/svg\\+xml;base64,(.*?)"'
# What the page, or a table in it, is wider than its place by.
OVERFLOW = """<script>onload = () => document.title = [0, 1].map(page => Math.max(...
    [...frames[page].document.querySelectorAll("html, .wide, .beside, .cards")]
    .map(box => box.scrollWidth - box.clientWidth)))</script>"""
OFFLINE = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --enable-logging=stderr --dump-dom "
    "--allow-file-access-from-files"
)


def summary(study):
    (found,) = json.loads((study.folder / "summary.json").read_text()).values()
    return found


def test_the_page_holds_everything_and_fetches_nothing(spread):
    page = (spread.folder / "report.html").read_text()
    for words in ("Too few seeds", "random play", "the bot", "stats/collisions", "400 steps"):
        assert words in page
    assert page.count("<video") == page.count("<img") == 2 and len(page) < 400_000
    assert all(
        link.startswith(("data:", "#")) for link in re.findall('(?:src|srcset|href)="(.*?)"', page)
    )
    curves = (spread.folder / "plots/spread-curves-1.svg").read_text()
    assert all(
        f">{text}<" in curves for text in ("steps", "seconds of training", "the bot", "ddpg")
    )


def test_the_figures_are_those_of_the_runs(spread):
    found = summary(spread)
    with (spread.folder / "scores.csv").open() as file:
        scores = [float(row["score"]) for row in csv.DictReader(file) if row["method"] == "ddpg"]
    assert found["estimates"]["score"]["ddpg"]["value"] == pytest.approx(iqm(scores))
    assert found["references"]["scripted"]["score"] > found["references"]["random"]["score"] + 5
    assert not found["notes"]


def test_a_cooperative_report_has_every_seed_with_every_other(spread):
    table = summary(spread)["cross_play"]["ddpg"]
    assert list(table) == list(table["seed 1"]) == ["seed 0", "seed 1", "seed 2"]
    assert len({cell["value"] for row in table.values() for cell in row.values()}) == 9
    assert "with seed 2" in (spread.folder / "report.html").read_text()


def test_the_command_on_the_page_names_the_same_runs(spread, tmp_path):
    out = shutil.copytree(spread.folder, tmp_path / "copy")
    before = written(out)
    assert exit_code(*shlex.split(spread.command)[1:], "--out", out) == 0
    assert read_study(out).runs == spread.runs and written(out) == before


def test_competitors_are_scored_against_a_fixed_player_and_each_other(bidding):
    found = summary(bidding)
    assert list(bidding.ranked()) == ["keen", MARKUP]
    for side, other in (("left", "right"), ("right", "left")):
        # The top bid beats two of random play's three, and never loses.
        assert found["estimates"][f"versus/{side}/return"]["keen"]["value"] == pytest.approx(
            2 / 3, abs=0.15
        )
        assert found["cross_play"][side]["keen"]["keen"]["value"] == 0
        gain = found["cross_play"][side]["keen"][MARKUP]["value"]
        assert 0 <= gain == -found["cross_play"][other][MARKUP]["keen"]["value"]
    assert any(table["keen"][MARKUP]["value"] for table in found["cross_play"].values())
    assert list(found["references"]) == ["random"]
    assert [note.partition(":")[0] for note in found["notes"]] == ["No clips"]


def test_names_stay_text(bidding):
    page = (bidding.folder / "report.html").read_text()
    assert "<script" not in page and "=&lt;script&gt;" in page
    with (bidding.folder / "scores.csv").open() as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert f"'{MARKUP}" in cells and not any(cell.startswith("=") for cell in cells)
    plots = list(bidding.folder.glob("plots/*.svg"))
    assert len(plots) == 4 and all(
        MARKUP in ElementTree.parse(p).getroot().itertext() for p in plots
    )


def test_a_run_with_an_opponent_has_a_curve_of_its_win_rate(with_plots, tmp_path):
    grid = {"seeds": 1, "steps": 40, "episodes": 4, "env_args": {"competitive": True}}
    settings = TINY | {"opponent": "scripted"}
    study = compare("marl/tennis-v0", "ddpg", settings=settings, out=tmp_path, report=False, **grid)
    write_report(study, QUIET, clips=False)
    (scores,) = (run.scores for run in study.runs)
    assert [scores[key] for key in scores if key.endswith("/win_rate")] == [scores["score"]]
    assert "win rate against the bot" in next(tmp_path.glob("plots/*-curves-1.svg")).read_text()
    assert "<video" not in (tmp_path / "report.html").read_text()


def test_eleven_methods_are_all_plotted_and_fit_a_phone(spread, with_plots, tmp_path):
    out, run = shutil.copytree(spread.folder, tmp_path / "many"), spread.runs[0]
    runs = [
        run.model_copy(update={"method": f"m{m}", "seed": s, "scores": {"score": m + s / 2}})
        for m in range(11)
        for s in range(5)
    ]
    write_report(spread.model_copy(update={"folder": out, "runs": runs}), QUIET, clips=False)
    page = (out / "report.html").read_text()
    assert "m10 clearly beats m8, m7," in page and "do not show that m10 beats m9." in page
    narrow = [ElementTree.fromstring(b64decode(svg)) for svg in re.findall(PHONE_PLOT, page)]
    assert len(narrow) == 3  # the scores, all curves together, and a band for each
    for svg in narrow:
        assert {f"m{m}" for m in range(11)} <= set(svg.itertext())
        sizes = re.findall(
            r"font(?:-size)?: (?:700 )?([\d.]+)px", ElementTree.tostring(svg, "unicode")
        )
        assert min(map(float, sizes)) * 340 / float(svg.get("width").removesuffix("pt")) > 11


def test_a_study_in_which_nothing_finished_has_a_report(spread, tmp_path):
    runs = [run.model_copy(update={"scores": None, "error": "no luck"}) for run in spread.runs]
    write_report(spread.model_copy(update={"folder": tmp_path, "runs": runs}), QUIET)
    page = (tmp_path / "report.html").read_text()
    assert "6 runs failed" in page and "No run has finished" in page


def test_report_refuses_what_is_not_a_study(spread, tmp_path, capsys):
    assert exit_code("report", spread.folder, tmp_path) == 2
    (tmp_path / "study.json").write_text('{"format": 1')
    assert exit_code("report", tmp_path) == 2
    missing, damaged = capsys.readouterr().err.splitlines()
    assert "has no study.json" in missing and "damaged" in damaged


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
def test_a_browser_has_no_complaint_and_no_overflow_at_390_pixels(spread, bidding, tmp_path):
    # A last frame that does complain shows that the console is being heard.
    (tmp_path / "loud.html").write_text("<script>console.error('heard')</script>")
    pages = [spread.folder / "report.html", bidding.folder / "report.html", tmp_path / "loud.html"]
    frames = "".join(f'<iframe width="390" src="{page.as_uri()}"></iframe>' for page in pages)
    (tmp_path / "all.html").write_text(OVERFLOW + frames)
    command = [CHROMIUM, *OFFLINE.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    command += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    done = subprocess.run(
        [*command, (tmp_path / "all.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    (message,) = (line for line in done.stderr.splitlines() if "CONSOLE" in line)
    assert "heard" in message and "<title>0,0</title>" in done.stdout
