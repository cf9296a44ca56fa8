"""Odd habits of users' environments: each is understood, or named with its fix."""

import warnings

import numpy as np
import pytest
from pettingzoo.utils.conversions import turn_based_aec_to_parallel

import marl
import sloppy
from marl._utils.errors import EnvError, EnvWarning
from marl.adapters.batches import RandomPlay, assumptions, open_batch, probe_env
from marl.adapters.spec import EnvSpec
from marl.config.check import check, explain


@pytest.fixture(autouse=True)
def quick_checks(monkeypatch):
    monkeypatch.setattr("marl.config.check.TIMED_SECONDS", 0.01)
    monkeypatch.setattr("marl.adapters.batches.MOST_STEPS", 400)
    monkeypatch.setattr("marl.adapters.batches.SLOW_STEP", 1)


def opened(factory):
    return open_batch(EnvSpec.of(factory, {}), 1)


def episode(factory):
    """Each step as one letter for each agent, and each agent's return."""
    with opened(factory) as batch:
        play, step, letters, returns = RandomPlay(batch), batch.reset(0), [], 0
        while not step.done[0]:
            step = batch.step(play())
            states = [step.acting[0], step.terminated[0], step.truncated[0]]
            letters.append("".join(np.select(states, ["A", "T", "C"], "-")))
            returns = returns + step.rewards[0]
    return " ".join(letters), returns.tolist()


BOTH = ["a", "b"]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (  # sits out, comes back and is paid
            [(["b"], {}, {}), (BOTH, {"a": 2}, {}), ([], {}, {"a": True, "b": True})],
            ("-A AA TT", [2, 0]),
        ),
        ([(["b"], {"a": 1}, {}), ([], {}, {"b": True})], ("-A TT", [1, 0])),  # never comes back
        ([(["b"], {}, {"a": True}), ([], {"a": 3}, {"b": True})], ("TA -T", [3, 0])),  # paid dead
        ([(BOTH, {}, {"__all__": False}), (BOTH, {}, {"__all__": True})], ("AA TT", [0, 0])),
        ([(BOTH, {}, {}, {"__all__": True})], ("CC", [0, 0])),
        ([(BOTH, {}, {"__all__": True}, {"b": True})], ("TC", [0, 0])),
        ([(BOTH, [1, 2], [False, False]), (BOTH, np.ones(2), True)], ("AA TT", [2, 3])),
    ],
)
def test_what_a_parallel_environment_means(script, expected):
    assert episode(lambda: sloppy.Scripted(script)) == expected


def test_final_rewards_arrive_without_last_turns():
    with pytest.warns(EnvWarning, match="_was_dead_step"):
        assert episode(lambda: sloppy.Turns("last turns")) == ("-A A- -A A- -A TT", [3, 3])


def test_a_turn_based_game_made_parallel_is_played_in_turns():
    assert episode(lambda: turn_based_aec_to_parallel(sloppy.Turns())) == episode(sloppy.Turns)


@pytest.mark.parametrize(
    ("factory", "mistake", "words"),
    [
        (sloppy.Turns, "zero", "_cumulative_rewards"),
        (sloppy.Turns, "clear", "_clear_rewards"),
        (sloppy.Turns, "accumulate", "_accumulate_rewards"),
        (sloppy.Slip, "fractions", "dtype, int64"),
        (sloppy.Slip, "overflow", "dtype, int8"),
        (sloppy.Slip, "choices", "fractions"),
        (sloppy.Slip, "class state", "share state"),
        (sloppy.Slip, "class state and a global generator", "share state"),
        (sloppy.Slip, "one list", r"list\(self.possible_agents\)"),
        (sloppy.Slip, "info", "avail_actions.* looks like a mask"),
        (sloppy.Slip, "moves", "legal_moves.* looks like a mask"),
        (sloppy.Slip, "method", r"action_masks\(\) looks like a mask"),
        (sloppy.Slip, "selector", "import AgentSelector"),
        (sloppy.Slip, "gym", "from gymnasium import spaces"),
    ],
)
def test_check_and_train_name_the_mistake(tmp_path, factory, mistake, words):
    problems = check(lambda: factory(mistake))["problems"]
    with warnings.catch_warnings(), pytest.raises(Exception, match=words) as caught:
        warnings.simplefilter("error", EnvWarning)
        marl.train(lambda: factory(mistake), steps=50, out=tmp_path / "run", quiet=True)
    assert any(problem.splitlines()[-1] in str(caught.value) for problem in problems)
    assert not (tmp_path / "run").exists()


def test_sound_environments_raise_no_alarm():
    assert check(sloppy.Slip)["problems"] == []
    assert ["render" in problem for problem in check(sloppy.Turns)["problems"]] == [True]
    (problem,) = check(lambda: sloppy.Slip("global generator"))["problems"]
    assert problem.startswith("unseeded")


def test_check_says_if_nothing_is_paid_and_whether_there_is_a_mask():
    report = check(lambda: sloppy.Slip("unpaid"))
    assert "every reward was 0" in report["problems"][0]
    assert "with no action mask" in explain(report)
    assert "with an action mask" in explain(check("classic/tictactoe-v3"))


@pytest.mark.parametrize("name", ["red_{}", "unit{}"])
def test_check_is_short_with_many_agents(name, monkeypatch):
    monkeypatch.setattr("marl.config.check.REPLAYED_STEPS", 2)
    agents = [name.format(i) for i in range(162)]
    text = explain(check(lambda: sloppy.Paid(lambda rng, t: rng.random(162), agents)))
    assert len(text) < 1500 and "each of the 162 agents for itself" in text


def test_text_is_drawn_whether_it_is_printed_or_returned():
    class Returned(sloppy.Slip):
        def __init__(self, render_mode=None):
            super().__init__()
            assert render_mode in (None, "ansi")
            self.render_mode, self.metadata = render_mode, {"render_modes": ["ansi"]}

        def render(self):
            return self.render_mode and f"\x1b[31mstep\x1b[0m {self.t}"

    frames = []
    for factory in sloppy.Slip, Returned:
        with open_batch(EnvSpec.of(factory, {}), 1, render=True) as batch:
            batch.reset(0)
            first = batch.frame()
            batch.step(RandomPlay(batch)())
            frames.append((first, batch.frame()))
    np.testing.assert_equal(*frames)
    assert frames[0][0].shape == frames[0][1].shape and (frames[0][0] != frames[0][1]).any()


@pytest.mark.parametrize(
    ("factory", "agents", "rewards"),
    [
        (sloppy.Crew, ["agent_0", "agent_1"], [1, 2]),
        (sloppy.Stacked, ["agent_0", "agent_1"], [1, 2]),
        (lambda: sloppy.Crew(keys=("crew_0", "crew_1")), ["crew_0", "crew_1"], [1, 2]),
        (lambda: sloppy.Crew(pooled=True), ["agent_0"], [3]),
    ],
)
def test_a_gymnasium_environment_that_pays_each_agent_has_several(factory, agents, rewards):
    with opened(factory) as batch:
        batch.reset(0)
        step = batch.step({batch.groups[0].name: np.array([1, 2])})
        assert batch.teams == [agents] and step.rewards[0].tolist() == rewards
        assert step.terminated.all() and step.done.all()


def pairs(rng, t):
    gain = rng.normal()
    return [gain, -gain, gain, -gain]


FOUR = [f"p_{i}" for i in range(4)]
ALONE = [[agent] for agent in FOUR]


@pytest.mark.parametrize(
    ("pay", "teams", "rivals"),
    [
        (lambda rng, t: [rng.normal()] * 4, [FOUR], False),
        (lambda rng, t: rng.normal() + 0.2 * rng.normal(size=4), [FOUR], False),
        (lambda rng, t: [float(t == 10 and rng.random() < 0.1)] * 4, [FOUR], False),
        (lambda rng, t: rng.normal(size=4), ALONE, False),
        (lambda rng, t: [-1] * 4, ALONE, False),
        (pairs, [["p_0", "p_2"], ["p_1", "p_3"]], True),
        (lambda rng, t: (t == 10) * (rng.permutation(4) < 1) * 4 - (t == 10), ALONE, True),
        (lambda rng, t: (t == 10) * (10 + np.array(pairs(rng, t))), [FOUR[::2], FOUR[1::2]], True),
    ],
)
def test_teams_are_recognised(pay, teams, rivals):
    with opened(lambda: sloppy.Paid(pay, FOUR)) as batch:
        assert (batch.teams, batch.teams_declared) == (teams, False)
        assert probe_env(batch).rivals == rivals
        assert 'metadata["teams"]' in assumptions(batch)[1]


def test_declared_teams_stand():
    with opened(lambda: sloppy.Paid(pairs, FOUR, teams=[FOUR])) as batch:
        assert batch.teams == [FOUR] and assumptions(batch) == []


def test_teams_go_by_name_for_an_old_run_and_where_an_opponent_needs_them():
    env_spec = EnvSpec.of(lambda: sloppy.Paid(lambda rng, t: [rng.normal()] * 4, FOUR), {})
    contest = env_spec.for_run({"opponent": "random"})
    with pytest.warns(EnvWarning, match="one team"), open_batch(contest, 1) as batch:
        assert batch.teams == ALONE


def test_entities_are_read_for_everyone_or_by_name():
    def layouts(entities):
        with opened(lambda: sloppy.Paid(pairs, ["a", "b_0", "b_1", "c"], entities=entities)) as b:
            return [[part.count for part in group.layout] for group in b.groups]

    one = [{"size": 1, "count": 1}]
    assert layouts(one) == [[1], [1], [1]]
    assert layouts({"b": one}) == layouts({"b_0": one, "b_1": one}) == [[], [1], []]
    for entities, words in [
        ([{"size": 2, "count": 3}], "hold 6 values, but the observation has 1"),
        ({"b_0": one}, "the same parts"),
        ({"d": one}, "unknown group or agent"),
    ]:
        with pytest.raises(EnvError, match=words):
            layouts(entities)
