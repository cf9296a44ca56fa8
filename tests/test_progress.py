"""What a run records of its progress: in self-play, where episodes never end, and by the clock."""

import time

import numpy as np
import pytest

import marl
import toys
from marl.evaluation.episodes import Episodes
from marl.policies.lineup import Lineup
from marl.storage.archive import load_tree
from marl.training import strength
from marl.training.loop import Loop
from marl.training.recorder import Recorder
from runs import train

pytestmark = pytest.mark.usefixtures("no_curves")


def match(returns):
    """Of two players, where the one that is scored takes the two seats in turn."""
    seats, n = np.eye(2, dtype=bool), len(returns)
    lineup, never = Lineup([("a", "b"), ("b", "a")], seats, seats, True), np.zeros(n, bool)
    facts = np.arange(n), np.array(returns, float), np.ones(n), never, never, np.arange(n)
    return Episodes(lineup, ["first", "second"], seats, None, n, {}, *facts)


def test_the_expected_score_is_the_win_rate_and_heeds_roles_and_stakes():
    first, second = [1, -1], [-1, 1]  # who wins
    assert strength.expected_score(match([first, second] * 3 + [second, first])) == 0.75
    # The first seat always earns more, but by less when the other player has it.
    assert strength.expected_score(match([[9, -9], [5, -5]])) == 1
    # Three small wins and one large loss in each seat.
    assert strength.expected_score(match([first, second] * 3 + [[-9, 9], [9, -9]])) < 0.5


def test_self_play_records_its_strength_and_a_collapse_is_not_best(tmp_path, monkeypatch):
    def advance(loop, progress, advance=Loop.advance):
        advance(loop, progress)
        if loop.steps >= 5000:  # from here on it prefers its worst moves
            for net in loop.trained.values():
                *_, weight, bias = net.parameters()
                weight.data.neg_(), bias.data.neg_()
                net.requires_grad_(False)
            monkeypatch.setattr(Loop, "advance", lambda loop, _: setattr(loop.clock, "steps", 6000))

    monkeypatch.setattr(Loop, "advance", advance)
    settings = {"evaluations": 6, "eval_episodes": 200, "snapshot_every": 1, "optimizer": "adam"}
    run = marl.train(Higher, "dqn", settings=settings, steps=6000, out=tmp_path, quiet=True)
    *rows, last = run.metrics
    assert rows[0]["rating"] == 0 and "score" not in last
    assert rows[-2]["win_rate_against/random"] > 0.6 > last["win_rate_against/random"]
    assert last["rating"] < rows[-2]["rating"] - 200
    assert load_tree(tmp_path / "best.safetensors")["steps"] < 5000


class Higher(toys.Quiz):
    """Of two players, the one who answers the quiz wins."""

    def __init__(self):
        super().__init__()
        self.metadata = {"teams": [[agent] for agent in self.possible_agents]}

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        mean = np.mean(list(rewards.values()))
        return observations, {agent: r - mean for agent, r in rewards.items()}, *rest


def test_self_play_is_measured_against_the_bot(tmp_path):
    run = train(tmp_path, "marl/push-v0", steps=80)
    wanted = {"rating", "return_against/bot", "return_against/random", "win_rate_against/bot"}
    assert wanted <= run.metrics[-1].keys()


def test_every_output_names_the_horizon_of_episodes_that_are_cut(tmp_path, capsys):
    settings = toys.QUICK | {"max_episode_steps": 7}
    run = marl.train("marl/spread-v0", settings=settings, steps=80, out=tmp_path)
    scores = [line for line in capsys.readouterr().out.splitlines() if "return" in line.lower()]
    assert len(scores) >= 4 and all("in the first 7 steps" in line for line in scores)
    assert {row["horizon"] for row in run.metrics} == {7}


def test_slow_evaluations_stay_within_a_third_of_a_budget_of_seconds(tmp_path, monkeypatch):
    now = [0.0]

    class Slow(toys.Quiz):
        def step(self, actions):
            now[0] += 0.01
            return super().step(actions)

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    begun = []

    def begin(*arguments, begin=Recorder.begin):
        begun.append(now[0])
        begin(*arguments)

    monkeypatch.setattr(Recorder, "begin", begin)
    settings = {"workers": 0, "update_every": 100}
    run = marl.train(lambda: Slow(50), settings=settings, seconds=60, out=tmp_path)
    assert 60 < now[0] - begun[0] < 80 and len(run.metrics) > 1
