"""The Python interface for experiments, and figures that can be trusted."""

import json
import signal

import numpy as np
import pandas
import pytest

import marl
import toys
from marl._utils.errors import RunWarning
from marl.evaluation.intervals import mean_interval, rate_interval
from marl.training.display import describe
from runs import outcome, train

pytestmark = pytest.mark.usefixtures("no_curves")


def test_callbacks_hear_each_evaluation_and_can_stop_the_run(tmp_path):
    heard = []
    hearers = [heard.append, lambda metrics: {"stop": metrics["steps"] >= 200}]
    run = train(tmp_path / "run", callbacks=hearers, evaluations=4)
    assert heard == run.metrics and [row["steps"] for row in heard] == [100, 200]
    assert {type(value) for row in heard for value in row.values()} <= {int, float}
    resumed = marl.resume(run, callbacks=heard.append, quiet=True)
    assert len(heard) == 4 and outcome(resumed) == outcome(train(tmp_path / "whole", evaluations=4))


@pytest.mark.parametrize(
    ("answer", "words"),
    [(True, "should return None"), ({"stpo": 1}, "try stop"), ({"env_args": {"N": 0}}, "N=0")],
)
def test_a_callbacks_bad_answer_costs_no_training(tmp_path, answer, words):
    with pytest.raises(marl.MarlError, match=words):
        train(tmp_path / "run", callbacks=lambda _: answer)
    resumed = marl.resume(tmp_path / "run", quiet=True)
    assert outcome(resumed) == outcome(train(tmp_path / "whole"))


def test_a_curriculum_is_kept_by_resume_and_repeated_by_its_config(tmp_path):
    def teacher(metrics):
        return {"env_args": {"max_cycles": 5 + metrics["steps"] // 100}}

    def interrupt(metrics):
        if metrics["steps"] == 200:
            signal.raise_signal(signal.SIGINT)

    task = {"env_args": {"max_cycles": 5}, "evaluations": 4}
    whole = train(tmp_path / "whole", callbacks=teacher, **task)
    assert whole.config["env_args"] == {"max_cycles": 8}
    assert [args["max_cycles"] for args in whole.config["curriculum"].values()] == [5, 6, 7, 8]
    episodes = np.diff([0, *(row["episodes"] for row in whole.metrics)])
    assert episodes[0] == 20 > episodes[-1]

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "cut", callbacks=[teacher, interrupt], **task)
    assert marl.open_run(tmp_path / "cut").config["env_args"] == {"max_cycles": 7}
    assert outcome(marl.resume(tmp_path / "cut", callbacks=teacher, quiet=True)) == outcome(whole)
    assert outcome(marl.train(whole.folder, out=tmp_path / "again", quiet=True)) == outcome(whole)


def test_a_curriculum_may_add_agents(tmp_path):
    def more(_):
        return {"env_args": {"N": 4}}

    run = train(tmp_path, env_args={"N": 2}, algo="maddpg", network="set", callbacks=more)
    assert ["return/agent_3" in row for row in run.metrics] == [False, True]
    assert len(marl.evaluate(marl.resume(run, 440, quiet=True), 2)["returns"]) == 4


def test_tables_go_into_pandas(tmp_path):
    run = marl.open_run(train(tmp_path, "marl/tag-v0"))
    assert list(pandas.DataFrame(run.metrics)["steps"]) == [200, 400]
    result = marl.evaluate(run, 10, against="random")
    table = pandas.DataFrame(result["episode_returns"])
    assert len(table) == 10 and table["agent_0"].count() == 5
    assert dict(table.mean()) == pytest.approx(result["returns"])
    assert json.loads(json.dumps(result, allow_nan=False)) == result


def test_a_runs_replay_comes_as_plain_arrays(tmp_path):
    found = marl.open_run(train(tmp_path, toys.Quiz, steps=40, warmup_steps=8).folder).transitions()
    right = found["observation"].argmax(-1).ravel() == found["action"].ravel()
    assert len(right) > 60 and 0 < right.mean() < 1
    assert found["reward"].ravel().tolist() == right.tolist()
    with pytest.raises(marl.MarlError, match="try agent"):
        marl.open_run(tmp_path).transitions("agnet")


def test_intervals_cover_the_truth_95_times_in_100():
    rng = np.random.default_rng(0)
    means = [mean_interval(rng.normal(size=5)) for _ in range(2000)]
    rates = [rate_interval(wins / 50, 50) for wins in rng.binomial(50, 0.84, 2000)]
    assert np.mean([low <= 0 <= high for low, high in means]) == pytest.approx(0.95, abs=0.015)
    assert np.mean([low <= 0.84 <= high for low, high in rates]) == pytest.approx(0.95, abs=0.02)
    assert rate_interval(1, 20) == pytest.approx([20 / (20 + 1.96**2), 1], abs=1e-4)
    assert mean_interval(np.array([3.0, np.nan])) is None


def test_greedy_players_that_repeat_a_game_count_it_once(tmp_path):
    run = train(tmp_path, "classic/tictactoe-v3", steps=80, algo="dqn")
    result = marl.evaluate(run, 40, against=run)
    low, high = result["intervals"]["win_rate"]
    assert result["distinct_games"] == 2 and high - low > 0.6
    assert "Only 2 games were distinct" in describe(result)
    assert marl.evaluate(run, 40, against="random")["distinct_games"] == 40


@pytest.mark.parametrize(("lr", "learns"), [(0.02, True), (0, False)])
def test_the_last_lines_compare_a_fresh_score_with_random_play(tmp_path, capsys, lr, learns):
    settings = toys.QUICK | {"lr": lr, "competitive": False, "optimizer": "adam"}
    run = marl.train(Coin, "dqn", settings=settings, steps=1200, out=tmp_path)
    out = capsys.readouterr().out
    assert "Random play gets" in out and "95% interval" in out
    assert ("better than random play. What to try" in out) != learns
    assert int(out.split("Returns over ")[1].split()[0]) > 10 * run.metrics[-1]["eval_episodes"]
    assert run.metrics[-1]["random/mean_return"] == pytest.approx(1 / 3, abs=0.2)


class Coin(toys.Quiz):
    """An untrained network could hit the quiz's answers by luck, but not so many copies of it."""

    sees = toys.spaces.Discrete(30)

    def see(self, agent):
        return self.cue + 3 * int(self.rng.integers(10))


def test_a_run_without_an_update_says_so(tmp_path):
    with pytest.warns(RunWarning, match="made no update in 8 steps"):
        train(tmp_path, steps=8)
