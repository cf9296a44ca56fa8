"""A run is one experiment, whoever opens it, and a stranger's folder runs no code unasked."""

import json
import os
import shutil
import subprocess
import sys
import uuid
from itertools import pairwise
from pathlib import Path

import pytest

import marl
import toys
from marl._utils.errors import RunWarning
from marl.cli import main
from marl.storage import trust
from marl.storage.archive import load_tree
from runs import train

pytestmark = pytest.mark.usefixtures("no_curves")
GAME = """
from pathlib import Path
import gymnasium
import numpy as np

PAY, RIGHT = 1, 0
Path(__file__).with_suffix(".imported").touch()


class Game(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)

    def __init__(self, data=None):
        self.bonus = float(Path(data, "bonus.txt").read_text()) if data else 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, PAY * (action == RIGHT) + self.bonus, True, False, {}
"""
SCRIPT = """
import {name} as game
from marl import Scenario

game.PAY = 100
scenario = Scenario(game.Game, algo="dqn", steps=400, settings={settings})
scenario.main()
"""


@pytest.fixture
def game(tmp_path):
    """Each has its own name, since a process imports a module once."""
    path = tmp_path / "project" / "code" / f"game_{uuid.uuid4().hex}.py"
    path.parent.mkdir(parents=True)
    path.write_text(GAME)
    return path


@pytest.fixture
def run(game):
    return train(game.parents[1] / "runs" / "a", f"{game}:Game", algo="dqn", lr=0.02).folder


@pytest.fixture
def stranger(monkeypatch, tmp_path):
    """Becomes another user, who has seen none of the runs so far."""
    return lambda: monkeypatch.setattr(trust, "get_app_dir", lambda _: tmp_path / "their home")


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.filterwarnings("error:since")
def test_a_scenario_scripts_own_code_reaches_every_later_process(game):
    script = game.with_name("high.py")
    script.write_text(SCRIPT.format(name=game.stem, settings=toys.QUICK | {"lr": 0.02}))
    subprocess.run([sys.executable, script, "--out", "run"], cwd=game.parent, check=True)
    run = marl.resume(game.parent / "run", 600, quiet=True)  # this process is the later one
    assert [row["score"] for row in run.metrics] == [100] * 3
    assert marl.evaluate(run, 2)["mean_return"] == 100


def test_after_a_reward_is_mended_best_and_random_play_are_scored_again(game, capsys):
    edit(game, "PAY, RIGHT = 1, 0", "PAY, RIGHT = 1000, 1")
    run = train(game.parent / "run", f"{game}:Game", algo="dqn", lr=0.02, reward_scale=1)
    assert run.metrics[-1]["score"] == 1000
    edit(game, "PAY, RIGHT = 1000, 1", "PAY, RIGHT = 10, 0")
    with pytest.warns(RunWarning, match="the environment has changed"):
        assert marl.evaluate(run, 2)["mean_return"] == 0

    last = marl.resume(run, 4000).metrics[-1]
    assert f"{game} has changed" in capsys.readouterr().out
    assert (last["score"], last["env_changes"]) == (10, 1) and 2 < last["random/mean_return"] < 8
    assert marl.evaluate(run, 2)["mean_return"] == 10
    assert [load_tree(path)["rank"] for path in run.folder.glob("snapshots/*400.*")] == [[1000]]


def test_a_change_that_no_file_explains_is_not_resumed_unasked(game, run):
    sys.modules[game.stem].PAY = 100
    with pytest.raises(marl.MarlError, match="though its files and arguments have not"):
        marl.resume(run, 600, quiet=True)
    assert marl.resume(run, 600, env=f"{game}:Game", quiet=True).metrics[-1]["score"] == 100


def test_a_run_records_its_data_files_and_its_commit(game):
    (data := game.parent / "data").mkdir()
    (data / "bonus.txt").write_text("1")
    git = ["git", "-C", game.parent, "-c", "user.name=x", "-c", "user.email=x@example.org"]
    for words in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "Begin"]):
        subprocess.run([*git, *words], check=True)
    run = train(game.parent / "run", f"{game}:Game", 40, env_args={"data": str(data)})
    head = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert run.config["commit"] == head
    paths = [source["path"] for source in run.config["code"].values()]
    assert paths == [f"../{game.name}", "../data/bonus.txt"]
    (data / "bonus.txt").write_text("2")
    with pytest.warns(RunWarning, match=r"bonus\.txt has changed"):
        marl.evaluate(run, 2)


@pytest.mark.parametrize("old", [False, True])
def test_an_unrelated_file_of_the_same_name_is_never_taken(game, run, old):
    if old:
        as_format_2(run)
    game.parent.rename(game.parent.with_name("renamed"))
    (game.parents[1] / game.name).write_text(GAME.replace("PAY, RIGHT = 1,", "PAY, RIGHT = 1000,"))
    with pytest.raises(marl.MarlError, match=f"there is no file .*code/{game.name}"):
        marl.evaluate(run, 2)


@pytest.mark.parametrize("moved", ["project", "project/runs"])
def test_a_users_own_run_opens_after_a_move(game, run, tmp_path, moved):
    (tmp_path / "else" / "code").mkdir(parents=True)
    (tmp_path / "else" / "code" / game.name).write_text("raise KeyError('unrelated')")
    target = shutil.move(tmp_path / moved, tmp_path / "else")
    assert marl.evaluate(next(Path(target).rglob("a")), 2)["mean_return"] == 1


@pytest.mark.parametrize("moved", [False, True])
def test_a_package_is_found_again_from_another_folder(game, tmp_path, monkeypatch, moved):
    (game.parent / "__init__.py").touch()
    package = game.parent.rename(game.parent.with_name(f"package_{game.stem}"))
    module, project = f"{package.name}.{game.stem}", package.parent
    with monkeypatch.context() as patch:  # which leaves no more behind than another process
        patch.chdir(project)
        patch.setattr(sys, "path", list(sys.path))
        train("run", f"{module}:Game", 80)
        del sys.modules[package.name], sys.modules[module]
    project = project.rename(tmp_path / "moved") if moved else project
    assert marl.evaluate(project / "run", 2)["episodes"] == 2


def test_someone_elses_run_needs_trust_once(game, run, stranger, capsys):
    stranger()
    del sys.modules[game.stem]
    game.with_suffix(".imported").unlink()
    for call in (
        lambda: marl.evaluate(run, 2),
        lambda: marl.resume(run, 600),
        lambda: marl.train(run / "config.json", out=run.parent / "b"),
        lambda: marl.check(run),
    ):
        with pytest.raises(marl.MarlError, match=f"would run this code: {game}:Game.*--trust"):
            call()
    assert marl.load(run).act({"agent_0": 0}) == {"agent_0": 0}
    assert not game.with_suffix(".imported").exists()
    with pytest.raises(SystemExit) as stop:
        main(["eval", str(run), "--trust", "--episodes", "2"])
    assert stop.value.code == 0 and marl.evaluate(run, 2)["mean_return"] == 1


@pytest.mark.parametrize(("answer", "code"), [("y", 0), ("n", 2)])
def test_a_terminal_is_asked(run, stranger, monkeypatch, answer, code):
    stranger()
    monkeypatch.setattr(trust, "_can_ask", lambda: True)
    monkeypatch.setattr(trust, "confirm", lambda *_, **__: answer == "y")
    with pytest.raises(SystemExit) as stop:
        main(["eval", str(run), "--episodes", "2"])
    assert stop.value.code == code


def test_a_copy_that_comes_back_with_other_code_is_not_the_users_own(game, run, tmp_path):
    returned = Path(shutil.move(tmp_path / "project", tmp_path / "returned"))
    edit(returned / "code" / game.name, "import gymnasium", "raise KeyError('it was imported')")
    with pytest.raises(marl.MarlError, match="--trust"):
        marl.evaluate(returned / "runs" / "a", 2)


def test_a_registered_environment_needs_no_trust_but_any_other_name_does(tmp_path, stranger):
    run = train(tmp_path / "run", steps=80).folder
    stranger()
    assert marl.evaluate(run, 2)["episodes"] == 2
    for old, new in pairwise(["marl/spread-v0", "os:getcwd", "this:Zen-v0", "<python>:main"]):
        edit(run / "config.json", json.dumps(old), json.dumps(new))
        with pytest.raises(marl.MarlError, match=f"{new}.*--trust"):
            marl.evaluate(run, 2)


def test_a_run_of_an_earlier_release_opens_with_trust_after_a_move(run, stranger, tmp_path):
    as_format_2(run)
    stranger()
    os.rename(tmp_path / "project", tmp_path / "moved")
    run = tmp_path / "moved" / "runs" / "a"
    with pytest.raises(marl.MarlError, match="--trust"):
        marl.evaluate(run, 2)
    with trust.trusting(True):
        assert marl.evaluate(run, 2)["mean_return"] == 1


def as_format_2(run):
    config = json.loads((run / "config.json").read_text()) | {"format": 2, "env_root": None}
    new = ("script", "auto", "code", "commit", "behaviour")
    (run / "config.json").write_text(json.dumps({k: config[k] for k in config.keys() - new}))
