"""Only the command line and config.json may name code to run."""

import shutil
from pathlib import Path

import pytest
import torch

import marl
from marl.learners import Network
from marl.policies.saved import SavedPolicy
from marl.storage.archive import load_tree, save_tree
from runs import train

pytestmark = pytest.mark.usefixtures("no_curves")
BOT = "def still(observation):\n    return 0\n"


@pytest.fixture
def project(tmp_path):
    """A run with a fixed bot, beside a file that says when it has been imported."""
    (tmp_path / "project/bots").mkdir(parents=True)
    (tmp_path / "project/bots/bot.py").write_text(BOT)
    (tmp_path / "other.py").write_text(f"raise KeyError('it was imported')\n{BOT}")
    algo = {"agent": f"{tmp_path}/project/bots/bot.py:still"}
    train(tmp_path / "project/runs/a", "marl/push-v0", steps=80, algo=algo)
    return tmp_path / "project"


def rewrite(source, target, **facts):
    save_tree(target, load_tree(source) | facts)
    return target


def test_a_lone_file_names_no_code(project, tmp_path):
    best, lone = project / "runs/a/best.safetensors", tmp_path / "lone.safetensors"
    for env in (f"{tmp_path}/other.py:still", "this:s", "this:Zen-v0"):
        rewrite(best, lone, env=env, fixed={"agent": "random"})
        with pytest.raises(marl.MarlError, match="name it yourself with --env"):
            marl.evaluate(lone, 2)
    assert marl.evaluate(lone, 2, env="marl/push-v0")["episodes"] == 2

    rewrite(best, lone, fixed={"agent": f"{tmp_path}/other.py:still"})
    for call in (
        lambda: marl.evaluate(lone, 2),
        lambda: marl.evaluate("marl/push-v0", 2, against=lone),
        lambda: train(tmp_path / "b", "marl/push-v0", algo={"agent": lone}),
    ):
        with pytest.raises(marl.MarlError, match="weights may not name code"):
            call()


def test_a_runs_bot_is_the_one_in_its_config(project, tmp_path):
    run = project / "runs/a"
    expected = marl.evaluate(run, 4), marl.evaluate("marl/push-v0", 4, against=run)
    best = run / "best.safetensors"
    rewrite(best, best, fixed={"agent": f"{tmp_path}/other.py:still"})
    assert (marl.evaluate(run, 4), marl.evaluate("marl/push-v0", 4, against=run)) == expected


def test_a_project_that_has_been_moved_still_works(project, tmp_path):
    expected = marl.evaluate(project / "runs/a", 4)
    run = Path(shutil.move(project, tmp_path / "renamed"), "runs/a")
    assert marl.evaluate(run, 4) == expected
    assert marl.train(run, out=tmp_path / "again", quiet=True).metrics
    assert "renamed" in marl.resume(run, 120, quiet=True).config["algo"]["agent"]


def test_a_given_network_stands_only_for_the_groups_that_used_it(tmp_path):
    class Plain(Network):
        def __init__(self, inputs, outputs, settings):
            super().__init__(inputs, outputs, settings)
            self.layer = torch.nn.Linear(inputs, outputs)

        def forward(self, x, state):
            return self.layer(x), state

    class Other(Plain):
        pass

    networks = {"agent.network": Plain, "adversary.network": Other}
    run = train(tmp_path, "marl/push-v0", steps=80, algo="dqn", **networks)
    nets = SavedPolicy.load(run.folder / "best.safetensors", network=Plain).nets
    assert [Other in map(type, nets[g].modules()) for g in ("agent", "adversary")] == [False, True]
