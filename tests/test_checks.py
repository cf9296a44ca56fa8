"""Mistakes in users' environments: each is understood, or named with its fix."""

import json
import re
from dataclasses import asdict

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.utils.conversions import turn_based_aec_to_parallel

import marl
import sloppy
import toys
from marl._utils.errors import EnvError, EnvWarning
from marl.adapters.batches import assumptions, open_batch, probe_env
from marl.adapters.probing import RandomPlay
from marl.adapters.spec import EnvSpec
from marl.config.check import check, explain
from marl.spaces.actions import ActionCodec
from marl.spaces.nested import from_json, to_json


@pytest.fixture(autouse=True)
def quick_checks(monkeypatch):
    monkeypatch.setattr("marl.config.check.TIMED_SECONDS", 0.01)
    monkeypatch.setattr("marl.adapters.probing.TEAM_STEPS", (300, 400))
    monkeypatch.setattr("marl.adapters.probing.SLOW_STEP", 1)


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
    assert episode(lambda: sloppy.Turns("last turns")) == ("-A A- -A A- -A TT", [3, 3])


def test_a_turn_based_game_made_parallel_is_played_in_turns():
    assert episode(lambda: turn_based_aec_to_parallel(sloppy.Turns())) == episode(sloppy.Turns)


@pytest.mark.parametrize(
    ("factory", "mistake", "words"),
    [
        (sloppy.Turns, "clear", "_clear_rewards"),
        (sloppy.Slip, "fractions", "dtype, int64"),
        (sloppy.Slip, "overflow", "dtype, int8"),
        (sloppy.Slip, "choices", "fractions"),
        (sloppy.Slip, "strays", r"does not hold \[2, 3\]"),
        (sloppy.Slip, "moves", "legal_moves.* looks like a mask"),
        (sloppy.Slip, "bare name", 'info."mask". looks like a mask'),
        (sloppy.Slip, "additive", "1 for each legal action"),
        (sloppy.Slip, "method", r"action_masks\(\) looks like a mask"),
        (sloppy.Slip, "selector", "import AgentSelector"),
        (sloppy.Slip, "gym", "from gymnasium import spaces"),
    ],
)
def test_what_would_be_learnt_wrongly_is_refused(tmp_path, factory, mistake, words):
    report = check(lambda: factory(mistake))
    assert not report["trainable"] and re.search(words, report["problems"][0])
    with pytest.raises((EnvError, marl.MarlError), match=words):
        marl.train(lambda: factory(mistake), steps=50, out=tmp_path / "run", quiet=True)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("line", ["zero", "accumulate"])
def test_rewards_that_last_plainly_miscounts_are_counted_rightly(line):
    with pytest.warns(EnvWarning, match="_cumulative_rewards"):
        assert episode(lambda: sloppy.Turns(line))[1] == [3, 3]


def test_an_environments_own_last_is_believed():
    class Doubled(sloppy.Turns):
        def last(self, observe=True):
            seen, reward, *rest = super().last(observe)
            return seen, 2 * reward, *rest

    assert episode(Doubled)[1] == [6, 6]


def test_an_agent_that_left_the_one_list_plays_the_next_episode():
    with opened(lambda: sloppy.Slip("one list")) as batch:
        batch.reset(0), batch.step(RandomPlay(batch)())
        assert batch.step(RandomPlay(batch)()).acting.all()


def test_a_mask_with_another_plain_name_is_obeyed():
    class Tianshou(toys.Quiz):
        def see(self, agent):
            return {"obs": self.cue, "mask": [True, False, True]}

    for factory, legal in (lambda: sloppy.Slip("info"), [1, 0]), (Tianshou, [1, 0, 1]):
        with opened(factory) as batch:
            assert all(masks[0, 0].tolist() == legal for masks in batch.reset(0).masks.values())


def test_a_mask_of_other_things_is_left_alone():
    class Scouted(toys.Quiz):
        def info(self, agent):
            return {"enemy_mask": [1, 0, 1], "mask": [1, 0], "invalid_move": False}

    assert episode(Scouted)[0] == "TT"


def test_a_truncation_without_an_observation_keeps_its_reward():
    with pytest.warns(EnvWarning, match="no final observation"):
        letters, returns = episode(lambda: toys.Faulty("unseen end"))
    assert letters.endswith("TT") and len(returns) == 2


@pytest.mark.usefixtures("uncompared_workers")
def test_copies_that_share_state_get_a_process_each():
    env_spec = EnvSpec.of(sloppy.Slip, {"slip": "class state and a global generator"})
    with pytest.warns(EnvWarning, match="share state"), open_batch(env_spec, 2) as batch:
        batch.reset(0)
        rewards = batch.step(RandomPlay(batch)()).rewards
        assert rewards[0, 0] != rewards[1, 0] and probe_env(batch).process_per_world


class Timed(toys.Quiz):
    """Terminates after 12 steps."""

    def __init__(self):
        super().__init__(length=12)


class Clocked(Timed):
    sees = spaces.Discrete(39)

    def see(self, agent):
        return 3 * self.t + self.cue


class Counting(Timed):
    sees = spaces.Box(-np.inf, np.inf, (1,))

    def see(self, agent):
        return np.float32([self.t + self.rng.normal(0, 0.2)])


class PaidAtTheEnd(Timed):
    def pay(self, agent, actions):
        return float(self.t == 11 and actions[agent] == self.cue)


@pytest.mark.parametrize(
    ("factory", "ending"), [(Timed, "CC"), (Clocked, "TT"), (Counting, "TT"), (PaidAtTheEnd, "TT")]
)
def test_a_termination_that_nothing_foretells_is_a_time_limit(factory, ending):
    assert episode(factory)[0] == "AA " * 11 + ending


def test_a_time_limit_is_dropped_once_an_episode_outlives_it():
    with opened(Timed) as batch:
        assert "step 12" in assumptions(batch)[-1]
        for length in 13, 12:
            batch.shards[0].env.length = length
            step = batch.reset(0)
            while not step.done[0]:
                step = batch.step(RandomPlay(batch)())
            assert step.terminated.all()


@pytest.mark.parametrize(("args", "steps"), [({}, 50), ({"max_episode_steps": 100}, 100)])
def test_lbforaging_has_a_time_limit_that_can_be_set(args, steps):
    pytest.importorskip("lbforaging")
    with open_batch(EnvSpec.of("lbforaging:Foraging-8x8-2p-2f-coop-v3", args), 1) as batch:
        facts = probe_env(batch)
    assert facts.time_limited and facts.longest_episode == steps and len(facts.teams) == 1
    assert json.loads(json.dumps(asdict(facts))) == asdict(facts)


def test_a_long_episode_is_followed_to_its_end(monkeypatch):
    monkeypatch.setattr("marl.adapters.probing.PROBE_STEPS", 100)
    with opened(lambda: toys.Quiz(length=130)) as batch:
        assert (probe_env(batch).episode_steps, probe_env(batch).longest_episode) == (None, 130)


@pytest.mark.parametrize(
    ("bounds", "goal", "scale"),
    [
        ((-np.inf, np.inf), 2, None),
        ((-np.inf, np.inf), -500, 100),
        ((0, np.inf), 60, 10),
        ((0, 10_000), 60, 10),
        ((0, 1000), 600, None),
    ],
)
def test_actions_reach_the_size_that_pays(bounds, goal, scale):
    class Aim(toys.Quiz):
        does = spaces.Box(*bounds, (1,))

        def pay(self, agent, actions):
            return -abs(actions[agent][0] - goal)

    with opened(Aim) as batch:
        codec = ActionCodec(from_json(to_json(batch.groups[0].action_space)))
        assert probe_env(batch).action_scale == scale
    unit = codec.to_unit(np.array([goal], float))
    assert abs(unit) < 0.7 and codec.from_unit(unit) == pytest.approx(goal, rel=1e-4)


@pytest.mark.usefixtures("uncompared_workers")
def test_numbers_in_info_are_given_by_step():
    class Costly(sloppy.Slip):
        def step(self, actions):
            *outcome, _ = super().step(actions)
            return *outcome, {"b": {"cost": 2.5, "note": "text"}} if self.t == 1 else {}

    for workers in 0, 1:
        with open_batch(EnvSpec.of(Costly, {}), 2, workers) as batch:
            batch.keep_info(["cost"])
            costs = [batch.reset(0).info["cost"].tolist()]
            costs += [batch.step(RandomPlay(batch)()).info["cost"].tolist() for _ in range(2)]
            assert costs == [[[0, 0]] * 2, [[0, 2.5]] * 2, [[0, 0]] * 2]
            with pytest.raises(ValueError, match="no number 'note'; it has cost"):
                batch.keep_info(["note"])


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
    monkeypatch.setattr("marl.adapters.behaviour.FEWEST_STEPS", 2)
    monkeypatch.setattr("marl.adapters.probing.FEWEST_STEPS", 30)
    monkeypatch.setattr("marl.adapters.probing.TEAM_STEPS", (30, 30))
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
        (lambda rng, t: [-1] * 4, [FOUR], False),
        (lambda rng, t: [0] * 4, [FOUR], False),
        (lambda rng, t: (rng.random() < 0.005) * np.array([3, -1, -1, -1]), ALONE, True),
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


def test_one_team_for_want_of_evidence_is_given_up_at_a_zero_sum_reward():
    with opened(lambda: sloppy.Paid(lambda rng, t: [0] * 4, FOUR)) as batch:
        batch.reset(0)
        batch.shards[0].env.pay = pairs
        with pytest.raises(EnvError, match="taken for one team"):
            batch.step(RandomPlay(batch)())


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
