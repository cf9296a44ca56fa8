"""A user's own code reaches the workers, and a change to it trains again."""

import importlib
import json
import os
import subprocess
import sys

import pandas
import pytest
import torch

import marl
import toys
from marl.evaluation.arena import caveats
from marl.learners import Network
from marl.storage.config import Config
from marl.studies.cluster import Bundle
from marl.studies.jobs import Job
from marl.studies.workers import Workers
from studies.helpers import LEARNER, TINY, exit_code

QUICK = {"seeds": 1, "steps": 80, "settings": TINY, "episodes": 4, "report": False, "quiet": True}
SCENARIO = """
import marl, toys
toys.Quiz.pay = lambda *_: {pay}
scenario = marl.Scenario(toys.Quiz, settings={{"competitive": False}})
"""


def test_two_scenarios_that_differ_only_in_code_are_both_trained(
    real_workers, tmp_path, monkeypatch
):
    monkeypatch.setattr(toys.Quiz, "pay", toys.Quiz.pay)
    for pay in (3, 5):
        (tmp_path / f"pays_{pay}.py").write_text(SCENARIO.format(pay=pay))
    study = marl.compare(sorted(tmp_path.glob("*.py")), "dqn", out=tmp_path / "s", **QUICK)
    table = pandas.DataFrame(study.table)
    assert dict(zip(table["target"], table["score"], strict=True)) == {"pays_3": 3, "pays_5": 5}
    assert len(pandas.DataFrame(study.metrics).query("target == 'pays_3'")) == 2


def test_an_edit_to_a_learners_file_trains_again(real_workers, tmp_path):
    def marks(mark):
        (tmp_path / "marked.py").write_text(LEARNER.format(mark=mark))
        algo = f"{tmp_path}/marked.py:Marked"
        study = marl.compare("marl/spread-v0", algo, out=tmp_path / "s", **QUICK)
        return study.metrics[-1]["mark/agent"]

    assert [marks(1), marks(22), marks(22)] == [1, 22, 22]
    assert len(list(tmp_path.glob("s/runs/*"))) == 2


def test_a_users_network_and_torch_opponent_reach_the_workers(real_workers, tmp_path, bid):
    class Linear(Network):
        def __init__(self, inputs, outputs, settings):
            super().__init__(inputs, outputs, settings)
            self.layer = torch.nn.Linear(inputs, outputs)

        def forward(self, x, state):
            return self.layer(x), state

    call = QUICK | {"settings": TINY | {"network": Linear, "opponent": torch.nn.Linear(1, 3)}}
    study = marl.compare(bid, "dqn", out=tmp_path, **call)
    assert study.table[0]["error"] is None and "win_rate" in study.metrics[-1]
    assert marl.evaluate(tmp_path / study.table[0]["folder"], 2)["episodes"] == 2


def test_objects_without_a_file_reach_the_workers(real_workers, tmp_path):
    def study(mark, action):
        names = {"__name__": "__main__"}  # as in a notebook
        exec(LEARNER.format(mark=mark), names)

        class Pair(toys.Quiz):
            names = ("learner", "bot")

            def pay(self, agent, actions):
                return float(actions["bot"])

        algo = {"learner": names["Marked"], "bot": lambda seen: [action] * len(seen)}
        quick = QUICK | {"settings": TINY | {"competitive": False}}
        found = marl.compare(Pair, algo, out=tmp_path, **quick)
        return found.table[0]["error"] or (
            found.metrics[-1]["mark/learner"],
            found.table[0]["score"],
        )

    assert [study(1, 2), study(1, 2), study(7, 2), study(7, 1)] == [(1, 2), (1, 2), (7, 2), (7, 1)]
    assert len(list(tmp_path.glob("runs/*"))) == 3


PAID = """
import toys
from pathlib import Path

PAY = 1


class Paid(toys.Quiz):
    bonus = 0

    def pay(self, agent, actions):
        return PAY * float(Path(__file__).with_name("rate.txt").read_text()) + self.bonus
"""
TEAM = QUICK | {"settings": TINY | {"competitive": False}}


@pytest.fixture
def paid(tmp_path, monkeypatch):
    """A module whose reward depends on a constant, and on a file that it opens by itself."""
    (tmp_path / "paid.py").write_text(PAID)
    (tmp_path / "rate.txt").write_text("2")
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("paid")
    del sys.modules["paid"]


def references(out):
    (found,) = json.loads((out / "summary.json").read_text()).values()
    return {name: scores["score"] for name, scores in found["references"].items()}, found["notes"]


def test_a_changed_data_file_trains_again_and_never_mixes_scores(paid, tmp_path):
    out = tmp_path / "s"
    assert marl.compare(paid.Paid, "dqn", out=out, **TEAM).scores() == {"dqn": [2]}
    (tmp_path / "rate.txt").write_text("270")
    assert exit_code("report", out) == 0
    found, notes = references(out)
    assert not found and "the environment has changed" in notes[0]

    study = marl.compare(paid.Paid, "dqn", out=out, **TEAM | {"report": True})
    assert study.scores() == {"dqn": [270]} and references(out)[0] == {"random": 270}
    assert len(list(out.glob("runs/*/best.safetensors"))) == 2


def test_a_value_that_only_this_program_has_set_is_refused(paid, real_workers, tmp_path):
    paid.PAY = 100
    with pytest.raises(marl.MarlError, match=r"paid\.PAY is 100"):
        marl.compare(paid.Paid, "dqn", out=tmp_path / "s", **TEAM)
    paid.PAY, paid.Paid.bonus = 1, 50
    (row,) = marl.compare(paid.Paid, "dqn", out=tmp_path / "s", **TEAM).table
    assert "behaves differently in a new process" in row["error"]


def test_a_report_runs_the_scenarios_code_and_a_strangers_only_with_trust(paid, tmp_path):
    script, out = tmp_path / "generous.py", tmp_path / "s"
    script.write_text(
        "import marl, paid\npaid.PAY = 100\nopen(__file__ + '.ran', 'w')\n"
        "scenario = marl.Scenario(paid.Paid)"
    )
    assert marl.compare(script, "dqn", out=out, **TEAM).scores() == {"dqn": [200]}
    (ran := tmp_path / "generous.py.ran").unlink()
    stranger = os.environ | {"XDG_CONFIG_HOME": str(tmp_path / "other")}
    stranger["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, "-m", "marl", "report", out]
    subprocess.run(command, env=stranger, check=True, stdin=subprocess.DEVNULL)
    assert "--trust" in references(out)[1][0] and not ran.exists()
    subprocess.run([*command, "--trust"], env=stranger, check=True)
    assert references(out)[0] == {"random": 200}


def test_cut_and_failed_episodes_are_named_everywhere(tmp_path, capsys):
    class Endless(toys.Quiz):
        def step(self, actions):
            agents = self.agents
            seen, rewards, *_, infos = super().step(actions)
            self.agents, going = agents, dict.fromkeys(agents, False)
            return seen, rewards, going, going, infos

    settings = TEAM["settings"] | {"max_episode_steps": 7}
    call = TEAM | {"settings": settings, "report": True, "quiet": False}
    assert marl.compare(Endless, "dqn", out=tmp_path, **call).table[0]["horizon"] == 7
    files = [(tmp_path / name).read_text() for name in ("report.html", "table.tex", "summary.json")]
    assert all("cut at 7 steps for dqn" in text for text in [capsys.readouterr().out, *files])
    failed = {"a": [{"failed_episodes": 2}, {"failed_episodes": 1}], "b": [{}]}
    assert caveats(failed) == ["Episodes failed, and count as the worst: 3 for a."]


def test_each_job_sizes_its_replay_to_its_share_of_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("marl.studies.workers.memory", lambda: 8_000_000)
    assert Workers(8).memory_for_each(4) == 2_000_000
    monkeypatch.setattr("marl.studies.workers.memory", lambda: 400_000)
    study = marl.compare("marl/spread-v0", "dqn", out=tmp_path, **QUICK)
    settings = marl.open_run(tmp_path / study.table[0]["folder"]).config["settings"]
    assert 80 < settings["replay_size"] < 100_000 / (3 * 18 * 4)  # three agents' observations


def test_a_windows_clients_paths_work_on_a_cluster(tmp_path):
    files = {r"C:\my work\game.py": b"game", r"C:\my work\data\map.txt": b"map", r"D:\bot.py": b"b"}
    config = {"env": r"C:\my work\game.py:Game", "algo": {"a": "dqn", "b": r"batch:D:\bot.py:f"}}
    config["env_args"] = {"map": r"data\map.txt", "name": r"a\b"}
    job = Job("k", Config(**config), {}, b"", dict.fromkeys(files, ""), [], [], True)
    bundle = Bundle(job, files, {}, r"C:\my work", windows=True, version="")
    places = bundle.places(mirror := tmp_path / "files")
    there = bundle.open(tmp_path, places)
    game, bot = mirror / "C/my work/game.py", mirror / "D/bot.py"
    assert (there.config.env, there.config.algo["b"]) == (f"{game}:Game", f"batch:{bot}:f")
    assert there.config.env_args == {"map": "data/map.txt", "name": r"a\b"}
    assert (mirror / "C/my work/data/map.txt").read_text() == "map"
