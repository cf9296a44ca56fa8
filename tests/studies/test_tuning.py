import shutil
import subprocess
import sys

import pandas
import pytest

import marl
import toys
from marl.storage.config import Config
from marl.studies.jobs import LOST, Job, Outcome
from marl.studies.search import pruning_thresholds, search_space
from marl.studies.tuning import Tuning
from marl.studies.workers import Workers
from studies.helpers import LEARNER, TINY, exit_code, written

POOR = """
from marl import Scenario
scenario = Scenario({env!r}, algo={algo!r}, steps=400, settings={settings!r})
"""
CAPPED = """
import gymnasium

PAY = 1


def make(cap):
    env = gymnasium.make("CartPole-v1", max_episode_steps=1)
    return gymnasium.wrappers.TransformReward(env, lambda _: min(PAY, cap))
"""
FIRST = """
import capped, marl
capped.PAY *= 9
scenario = marl.Scenario(capped.make, env_args={"cap": float("inf")})
"""
SPACE = """
    @classmethod
    def search_space(cls):
        return {"lr": (1e-3, 3e-2), "gamma": [0.5, 0.9], "batch_size": (4, 32)}
"""


def test_tuning_mends_poor_settings_resumes_and_writes_a_scenario(tmp_path, capsys):
    (tmp_path / "searched.py").write_text(LEARNER.format(mark=1) + SPACE)
    settings = TINY | {"lr": 0, "competitive": False, "evaluations": 4}
    names = {"env": f"{toys.__file__}:Quiz", "algo": f"{tmp_path}/searched.py:Marked"}
    (poor := tmp_path / "poor.py").write_text(POOR.format(settings=settings, **names))
    call = {"settings": {"batch_size": 16}, "episodes": 30, "out": tmp_path / "t"}

    first = marl.tune(poor, trials=2, seeds=1, **call)
    out = capsys.readouterr().out
    assert not first.better and "It takes 5 finished seeds" in out
    before = written(first.folder)
    found = marl.tune(poor, trials=6, **call)
    assert before.items() < written(found.folder).items()
    table = pandas.DataFrame(found.table)
    assert len(table) == 6 and {"lr", "gamma"} <= set(table) and "batch_size" not in table
    assert "clearly better than the target's own" in found.verdict
    assert found.verdict in found.script.read_text()

    run = marl.train(found.script, out=tmp_path / "run", quiet=True)
    wanted = found.settings | {"batch_size": 16, "hidden": [8]}
    assert wanted.items() <= run.config["settings"].items() and run.config["settings"]["lr"]
    with pytest.raises(marl.MarlError, match="another target, budget"):
        marl.tune(poor, steps=500, **call)


class Pretend(Workers):
    """24 slots that train nothing. The best rate is 0.01, and `lost` has trials to cut off."""

    def __init__(self, lost=()):
        super().__init__(24)
        self.lost, self.ended_before = list(lost), {}

    def run(self, queue):
        busy, ended = [], 0
        while busy or queue:
            while queue:
                busy.append(queue.popleft())
                self.ended_before.setdefault(busy[-1].config.seed % 1000, ended)
            job, ended = busy.pop(0), ended + 1
            if (number := job.config.seed - 10**6) in self.lost:
                self.lost.remove(number)
                yield [(job, Outcome(error=LOST))]
            else:
                lr = job.config.settings["lr"][0][1]
                yield [(job, Outcome({"score": -max(lr / 0.01, 0.01 / lr)}))]


@pytest.fixture
def pretend(tmp_path, monkeypatch):
    space = classmethod(lambda _: {"lr": (1e-6, 1.0)})
    monkeypatch.setattr(marl.algorithms.DQN, "search_space", space)

    def tune(runner, trials):
        monkeypatch.setattr("marl.studies.compare.Workers", lambda _: runner)
        call = {"steps": 1000, "seeds": 1, "out": tmp_path, "quiet": True}
        return marl.tune("marl/spread-v0", "dqn", trials=trials, **call)

    return tune


def test_a_search_with_many_jobs_still_learns_and_keeps_the_shape_of_a_schedule(pretend):
    table = pretend(runner := Pretend(), 30).table
    assert all(runner.ended_before[number] >= 8 for number in range(8, 30))
    assert sorted(row["score"] for row in table[-11:])[5] > -10  # at random, it would be -32
    ratios = [row["lr"][-1][1] / row["lr"][0][1] for row in table[1:]]
    assert "lr" not in table[0] and ratios == pytest.approx([ratios[0]] * 29, rel=0.02)


def test_a_killed_trial_is_tried_again_at_once_and_by_the_next_call(pretend):
    first = pretend(Pretend(lost=[1, 2, 2]), 3).table
    assert [row["state"] for row in first] == ["complete", "complete", "failed"]
    second = pretend(runner := Pretend(), 3).table
    assert second[2]["state"] == "complete" and second[2]["lr"] == first[2]["lr"]
    assert 1 not in runner.ended_before


def test_an_edited_script_is_kept(pretend):
    script = pretend(Pretend(), 2).script
    assert pretend(Pretend(), 3).script == script
    script.write_text("# mine")
    assert pretend(Pretend(), 3).script.name == "tuned_2.py" and script.read_text() == "# mine"


def test_the_script_moves_with_its_project_and_holds_any_value(tmp_path):
    (project := tmp_path / "here").mkdir()
    (project / "capped.py").write_text(CAPPED)
    (project / "first.py").write_text(FIRST)
    call = {"steps": 40, "settings": TINY, "episodes": 2, "out": project / "search"}
    script = marl.tune(project / "first.py", "dqn", trials=1, seeds=1, **call).script
    assert str(tmp_path) not in script.read_text()
    moved = shutil.move(project, tmp_path / "there")
    subprocess.run([sys.executable, moved / "search/tuned.py", "--out", tmp_path / "r"], check=True)
    assert marl.open_run(tmp_path / "r").metrics[-1]["mean_return"] == 9


def test_a_trial_below_the_median_is_pruned_but_not_at_its_start_or_end():
    done = [[{"score": n}] * 10 for n in range(5)]

    def pruned(*scores, finished=done):
        job = Job(*[None] * 8, prune_below=pruning_thresholds(finished, evaluations=10))
        return job.prunes([{"score": score} for score in scores])

    assert not pruned(*[-9] * 5, finished=done[:3])
    assert pruned(*[1.9] * 5) and not pruned(*[2.1] * 5)
    assert not any([pruned(-9, -9), pruned(*[-9] * 9), pruned(3, 0, 0, 0, 0)])


@pytest.mark.parametrize(
    ("tuned", "better", "words"),
    [(10, True, "clearly better"), (0.5, False, "not clearly"), (-10, False, "clearly worse")],
)
def test_the_verdict_is_honest(tuned, better, words):
    scores = {"tuned": [tuned + n for n in range(5)], "defaults": list(range(5))}
    tuning = Tuning(folder="", scores=scores, settings={"lr": 1})
    tuning.judge(["defaults"])
    assert tuning.better == better and words in tuning.verdict


def test_groups_with_different_algorithms_are_tuned_apart():
    config = Config(env="", algo={"a": "dqn", "b": "ddpg", "c": "random"})
    space = search_space(config, {"gamma", "b.lr"})
    assert "a.lr" in space and not {"b.lr", "a.gamma", "c.lr", "lr"} & space.keys()


@pytest.mark.parametrize(
    ("words", "message"),
    [("spred", "try spread"), ("spread --trials 0", "trials=0"), ("spread --set gama=1", "gamma")],
)
def test_bad_input_is_refused_before_anything_is_made(words, message, tmp_path, capsys):
    assert exit_code("tune", *words.split(), "--out", tmp_path / "out") == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()
