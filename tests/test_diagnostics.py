"""What a run records of its learners, and the symptoms that it names."""

import pytest

import marl
import toys
from marl.training.diagnostics import symptoms
from runs import train

pytestmark = pytest.mark.usefixtures("no_curves")


class Habit(toys.Quiz):
    """One action is always right, so a policy has no need to look."""

    def pay(self, agent, actions):
        return float(actions[agent] == 1)


def test_a_policy_that_beats_only_random_play_is_told_why(tmp_path, capsys):
    settings = toys.QUICK | toys.BRISK
    row = marl.train(Habit, "dqn", settings=settings, steps=300, out=tmp_path / "run").metrics[-1]
    assert [row[f"action_{i}/agent"] for i in range(3)] == [0, 1, 0]
    assert row["gradient_norm/agent"] > 0 < row["seconds_in/learning"]
    assert row["real_return/agent"] == pytest.approx(0.7, abs=0.2)  # with its random moves
    said = capsys.readouterr().out
    assert "The best constant action gets: return 1.00" in said
    assert "no better than the best constant action" in said and "never takes action 0" in said


def test_actions_at_their_limit_and_each_agents_stats_are_recorded(tmp_path):
    class Greedy(toys.Salary):
        def pay(self, agent, actions):
            return float(actions[agent][0])

        def info(self, agent):
            return {"stats": {"number": int(agent[-1])}}

    row = train(tmp_path / "run", Greedy, 600, "ddpg", output_penalty=0, **toys.BRISK).metrics[-1]
    assert row["at_limit/agent"] == 1
    assert [row[f"agent_stats/number/agent_{i}"] for i in range(2)] == [0, 1]


def test_only_the_symptoms_that_are_present_are_named():
    healthy = {"updates": 5000, "at_limit/a": 0.2, "value_error/a": -0.5, "clip_fraction/b": 0.1}
    assert not list(symptoms(healthy))
    (said,) = symptoms(healthy | {"value_error/a": 40})
    assert said.startswith("The values of 'a' are far above")


def test_no_real_return_is_made_up_from_single_steps(tmp_path):
    class Fined(toys.Quiz):
        def pay(self, agent, actions):
            return [0.0, 1.0, -1e6][actions[agent]]

    row = train(tmp_path / "run", Fined, 200, "dqn", {"length": 3}).metrics[-1]
    assert "mean_q/agent" in row and "real_return/agent" not in row
