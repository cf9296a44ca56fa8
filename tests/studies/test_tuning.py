import pandas
import pytest
from optuna.distributions import FloatDistribution

import marl
import toys
from marl.storage.config import Config
from marl.studies.search import Search, search_space
from marl.studies.trials import Trial
from marl.studies.tuning import _judge
from marl.studies.worker import Pruner
from studies.helpers import LEARNER, TINY, exit_code, written

POOR = """
from marl import Scenario
scenario = Scenario({env!r}, algo={algo!r}, steps=400, settings={settings!r})
"""
SPACE = """
    @classmethod
    def search_space(cls):
        return {"lr": (1e-3, 3e-2), "gamma": [0.5, 0.9], "batch_size": (4, 32)}
"""


def test_tuning_mends_poor_settings_resumes_and_writes_a_scenario(tmp_path, worker, capsys):
    (tmp_path / "searched.py").write_text(LEARNER.format(mark=1) + SPACE)
    settings = TINY | {"lr": 0, "competitive": False, "evaluations": 4}
    names = {"env": f"{toys.__file__}:Quiz", "algo": f"{tmp_path}/searched.py:Marked"}
    (poor := tmp_path / "poor.py").write_text(POOR.format(settings=settings, **names))
    call = {"settings": {"batch_size": 16}, "episodes": 30, "jobs": worker, "out": tmp_path / "t"}

    first = marl.tune(poor, trials=2, seeds=1, **call)
    out = capsys.readouterr().out
    assert not first.better and "It takes 5 finished seeds" in out and "on a new seed" in out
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


def test_the_search_closes_in_and_keeps_the_shape_of_a_schedule():
    search, trials = (
        Search({"lr": FloatDistribution(1e-6, 1, log=True)}, {"lr": [[0, 1], [1, 0.1]]}),
        [],
    )
    for _ in range(30):
        trial = search.next_trial(trials)
        trial.state, trial.score = (
            "complete",
            -max(trial.params["lr"] / 1e-3, 1e-3 / trial.params["lr"]),
        )
        trials.append(trial)
    assert (trials[0].params, trials[0].settings) == ({"lr": 1}, {})
    assert sorted(trial.score for trial in trials[-11:])[5] > -10  # at random, it would be -32
    (_, start), (_, end) = trials[-1].settings["lr"]
    assert (start, end) == pytest.approx([trials[-1].params["lr"], start / 10], rel=0.01)


def test_a_trial_below_the_median_is_pruned_but_not_at_its_start_or_end():
    done = [
        Trial(
            number=n, params={}, settings={}, state="complete", score=n, curve=[(0, 0), (1, 2 * n)]
        )
        for n in range(5)
    ]
    bar = Search({}, {}).next_trial(done).bar
    job = type("Job", (), {"bar": bar, "config": Config(env="", steps=100)})

    def pruned(*rows):
        pruner = Pruner(job, [])
        return [pruner({"steps": at, "seconds": 0, "score": score})["stop"] for at, score in rows][
            -1
        ]

    assert pruned((50, 1.9)) and not pruned((50, 2.1))
    assert not any([pruned((10, -9)), pruned((95, -9)), pruned((20, 3), (50, 0))])


@pytest.mark.parametrize(
    ("tuned", "better", "words"),
    [(10, True, "clearly better"), (0.5, False, "not clearly"), (-10, False, "clearly worse")],
)
def test_the_verdict_is_honest(tuned, better, words):
    scores = {"tuned": [tuned + n for n in range(5)], "defaults": list(range(5))}
    found = _judge(scores, Trial(number=1, params={}, settings={"lr": 1}), ["defaults"])
    assert found[0] == better and words in found[1]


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
