"""A study and a search that release 0.2.0 stored. Never write `stored/` again."""

import json
import shutil
from pathlib import Path

import pytest

import marl
from marl.studies.study import read_study
from studies.helpers import exit_code, written

SETTINGS = {"evaluations": 2, "eval_episodes": 4, "num_envs": 2, "hidden": [4], "batch_size": 8}
SETTINGS |= {"replay_size": 64, "snapshot_every": 0}
CALL = {"steps": 40, "episodes": 4, "env_args": {"max_cycles": 5}, "settings": SETTINGS}


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("stored"), tmp_path / "stored")


def test_a_stored_study_opens_whole_and_reports_again(stored):
    study = read_study(stored / "study")
    assert study.scores()["vdn"] == [-4.914236798882484, -5.030380646387736]
    assert len(study.table) == 4 and len(study.metrics) == 8
    for folder in (study.folder, stored / "search/check"):
        assert exit_code("report", folder) == 0
        found = json.loads((folder / "summary.json").read_text())["spread-v0"]
        assert list(found["references"]) == ["random", "scripted"] and not found["notes"]
    assert found["estimates"]["score"]["tuned"]["value"] == -4.880959965288639


def test_a_stored_study_continues_and_keeps_its_runs(stored):
    out, before = stored / "study", written(stored / "study")
    study = marl.compare("marl/spread-v0", "dqn", seeds=3, out=out, report=False, **CALL)
    assert len(study.scores()["dqn"]) == 3 and before.items() <= written(out).items()


def test_a_stored_search_continues_with_its_trials(stored):
    out, before = stored / "search", written(stored / "search")
    tuning = marl.tune("marl/spread-v0", "dqn", trials=4, seeds=1, out=out, **CALL)
    assert [row["state"] for row in tuning.table] == ["complete"] * 4
    assert [row["tau"] for row in tuning.table[1:3]] == [0.0106, 0.00821]
    assert before.items() <= written(out).items()
