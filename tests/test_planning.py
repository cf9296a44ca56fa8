"""What the planner chooses, accepts, refuses and warns about."""

import re
import warnings

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import AECEnv

import marl
import toys
from marl.adapters.batches import open_batch, probe_env
from marl.algorithms import DQN
from marl.config.given import given_for
from marl.config.plan import make_plan
from marl.config.request import make_request
from marl.learners import rule
from marl.storage.config import Behaviour
from marl.storage.trust import trusting
from marl.storage.upgrade.settings import upgrade_settings


def plan(target, algo=None, env_args=None, budget=None, **settings):
    request = make_request(target, algo, env_args, settings, **budget or {"steps": 10_000})
    with open_batch(request.env_spec, 1) as one:
        return make_plan(request, one, probe_env(one))


def again(folder, first, *arguments, **settings):
    """The plan for repeating a run, which was planned with the arguments `first`."""
    request = make_request(*first, steps=10_000)
    config = plan(*first[:2], **first[3] if first[3:] else {}).config
    seen = Behaviour(env=config.env, env_args={}, totals=[])
    config = config.model_copy(update={"auto": request.auto(config.settings), "behaviour": seen})
    (folder / "config.json").write_text(config.dumps())
    with trusting(True):
        return plan(folder / "config.json", *arguments, **settings)


@pytest.mark.parametrize(
    ("given", "name"),
    [("MADDPG", "maddpg"), ("ippo", "ppo"), ("iql", "dqn"), ("IDDPG", "ddpg"), ("isac", "sac")],
)
def test_other_spellings_of_an_algorithm(given, name):
    assert plan(toys.Quiz, given).config.algo == name


def test_values_as_people_give_them():
    given = {"gamma": np.float32(0.5), "batch_size": np.int64(8), "lr": np.array([[0, 1], [1, 0]])}
    found = plan(toys.Quiz, "dqn", hidden="64,32", **given).learners["agent"]
    assert (found.gamma, found.batch_size, found.hidden) == (0.5, 8, (64, 32))
    assert found.lr == [[0, 1], [1, 0]]
    assert plan(toys.Quiz, "dqn", hidden=7).learners["agent"].hidden == (7,)
    with pytest.raises(marl.MarlError, match="'learning_rate'; try lr"):
        plan(toys.Quiz, learning_rate=0.1)


@pytest.mark.parametrize(
    ("target", "algo", "settings", "needs"),
    [
        ("CartPole-v1", "maddpg", {"critic": "pooled"}, "several agents"),
        (toys.Quiz, "maddpg", {"noise": 0.5}, "continuous actions"),
        (toys.Salary, "maddpg", {"agent.epsilon": 0.5}, "discrete actions"),
        ("marl/spread-v0", "dqn", {"workers": 2}, "an environment that is not batched"),
        (toys.Quiz, "dqn", {"replay_on_device": True}, "a GPU"),
        (toys.Quiz, "ppo", {"window": 5}, "rnn=gru"),
        (toys.Quiz, "dqn", {"pool_share": 0.5}, "pool_size"),
    ],
)
def test_a_setting_without_effect_gets_a_warning(target, algo, settings, needs):
    with pytest.warns(
        UserWarning, match=f"{next(iter(settings))}' has no effect here: it needs {needs}"
    ):
        plan(target, algo, **settings)


def test_settings_that_have_an_effect_get_none():
    with warnings.catch_warnings(action="error"):
        plan(toys.Quiz, "dqn", prioritized=True, rnn="gru", window=5, tau=0.1)


def test_afterstate_does_not_ignore_an_encoder_silently():
    with pytest.raises(marl.MarlError, match="'encoder' does not apply to afterstate"):
        plan("marl/settlers-v0", "afterstate", {"afterstates": True}, encoder=toys.Quiz)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (toys.Salary, "qmix needs discrete actions.*; try maddpg, .* masac or sac$"),
        (
            "marl/tag-v0",
            "adversary_0 and agent_0 are on different teams; try maddpg, .* dqn or pqn$",
        ),
    ],
)
def test_an_algorithm_that_does_not_suit_is_refused_with_those_that_do(target, message):
    with pytest.raises(marl.MarlError, match=message):
        plan(target, "qmix")


@pytest.mark.parametrize(
    ("algo", "task", "steps", "expected"),
    [
        ("qmix", "spread", 3_000_000, (True, 0.03)),
        ("qmix", "spread", 100_000, (True, 0.1)),
        ("vdn", "spread", 3_000_000, (False, 0)),
        ("qmix", "foraging", 3_000_000, (False, 0)),
    ],
)
def test_qmix_is_regularised_where_its_rate_is_large(algo, task, steps, expected):
    settings = plan(f"marl/{task}-v0", algo, budget={"steps": steps}).learners["agent"]
    assert (settings.layer_norm, settings.weight_decay) == expected


def test_a_team_may_span_groups():
    (job,) = plan("marl/speaker_listener-v0", "qmix", **{"speaker.hidden": [8]}).jobs
    assert [group.name for group in job.groups] == ["speaker", "listener"]
    with pytest.raises(marl.MarlError, match="need the same gamma"):
        plan("marl/speaker_listener-v0", "qmix", **{"speaker.gamma": 0.5})


def test_a_setting_of_another_algorithm_is_refused_with_those_that_have_it():
    with pytest.raises(marl.MarlError, match=r"'clip' does not apply to dqn; .* are mappo, .*ppo"):
        plan(toys.Quiz, clip=0.1)


def test_repeating_a_run_with_one_new_algorithm_keeps_the_other_groups_settings(tmp_path):
    first = "marl/tag-v0", "matd3", {}, {"actor_delay": 5}
    for algo, twins in (("dqn", None), ("ddpg", False)):
        found = again(tmp_path, first, f"agent={algo}").learners
        assert (found["adversary"].actor_delay, found["adversary"].twin_critics) == (5, True)
        assert getattr(found["agent"], "twin_critics", None) is twins


def test_pictures_are_priced_by_their_features(monkeypatch):
    class Pistons(toys.Quiz):
        names = tuple(f"piston_{i}" for i in range(20))
        sees = spaces.Box(0, 255, (457, 120, 3), np.uint8)
        frame = sees.sample()

        def see(self, agent):
            return self.frame

    for module in ("marl_envs.machine", "marl.config.sizes"):
        monkeypatch.setattr(f"{module}.memory", lambda: 8e9)
    assert plan(lambda: Pistons(200), "dqn").learners["piston"].hidden


class Lopsided(toys.Quiz):
    names = ("boss_0", *(f"worker_{i}" for i in range(6)))

    def pay(self, agent, actions):
        return 1000.0 * (agent != "boss_0")


def test_a_team_gets_one_set_of_defaults_which_can_be_planned_again(tmp_path):
    first = plan(Lopsided, "vdn")
    assert {s.batch_size for s in first.learners.values()} == {64}
    assert again(tmp_path, (Lopsided, "vdn")).learners == first.learners


def test_repeating_an_on_policy_run_off_policy_chooses_afresh(tmp_path):
    found, fresh = again(tmp_path, (toys.Quiz, "ppo"), "dqn"), plan(toys.Quiz, "dqn")
    assert (found.run.replay_size, found.learners) == (fresh.run.replay_size, fresh.learners)


def test_repeating_a_run_with_another_gamma_chooses_its_rates_afresh(tmp_path):
    found = again(tmp_path, ("marl/spread-v0", "maddpg"), gamma=0.99)
    assert found.learners == plan("marl/spread-v0", "maddpg", gamma=0.99).learners


def test_summing_the_rewards_of_rivals_gets_a_warning():
    class Duel(toys.Quiz):
        def pay(self, agent, actions):
            return float(2 * actions[agent] - sum(actions.values()))

    with pytest.warns(UserWarning, match="move against each other"):
        plan(lambda: Duel(), "qmix")


@pytest.mark.parametrize(
    ("name", "instead"),
    [("temperature", "attribute"), ("noise_kind", "ou_theta"), ("target_update", "target_every")],
)
def test_a_removed_setting_is_refused_with_its_replacement(name, instead):
    for target, given in (toys.Quiz, {name: 1}), (marl.Scenario(toys.Quiz, settings={name: 1}), {}):
        with pytest.raises(marl.MarlError, match=f"{name}'; try .*{instead}"):
            plan(target, "maddpg", **given)


def test_recurrent_means_a_gru_and_prioritized_the_usual_exponent():
    found = plan(toys.Quiz, "ddpg", recurrent=True, prioritized=True).learners["agent"]
    assert (found.rnn, found.legacy_lstm, found.prioritized) == ("gru", False, 0.6)


def test_stored_settings_keep_their_meaning_for_each_group():
    stored = {"a.target_update": "hard", "b.target_update": "soft", "tau": 0.1, "target_every": 50}
    stored |= {"noise_kind": "gaussian", "ou_theta": 0.15, "a.recurrent": True, "temperature": 1}
    stored |= {"prioritized": True, "a.priority_alpha": 0.3, "b.priority_alpha": 0.6}
    found = upgrade_settings(stored, {"ddpg"}, 2)
    same = {"ou_theta": 1, "action_scale": None, "image_size": None}
    a = {"tau": 1, "target_every": 50, "prioritized": 0.3, "legacy_lstm": True}
    assert given_for("a", found) == a | same
    assert given_for("b", found) == {"tau": 0.1, "target_every": 1, "prioritized": 0.6} | same


SMOOTH = {"continuous_actions": True}


@pytest.mark.parametrize(
    ("given", "rates"), [({}, (6e-3, 0.1, 1, 3, 3)), ({"gamma": 0.99}, (2e-3, 0.04, 0.5, 2, 5))]
)
def test_rules_read_the_gamma_that_is_used(given, rates):
    s = plan("marl/spread-v0", "maddpg", SMOOTH, **given).learners["agent"]
    assert (s.lr[0][1], s.tau, s.noise[0][1], len(s.hidden), s.n_step) == rates


@pytest.mark.parametrize("algo", ["maddpg", "mappo", "masac"])
def test_giving_any_chosen_value_changes_no_other(algo):
    first = plan("marl/spread-v0", algo, SMOOTH)
    for key, value in first.chosen.items():
        # A discount that is given holds from the start, unless it is told to grow.
        growth = {"first_gamma": first.chosen["first_gamma"]} if key == "gamma" else {}
        again = plan("marl/spread-v0", algo, SMOOTH, **{key: value} | growth)
        assert again.config.settings == first.config.settings and key not in again.chosen


@pytest.mark.parametrize("budget", [{"steps": 200_000}, {"seconds": 5}])
def test_a_learners_defaults_do_not_depend_on_its_opponent(budget):
    others = "dqn", "ppo", "masac", "scripted"
    plans = [plan("marl/tag-v0", {"adversary": "dqn", "agent": x}, {}, budget) for x in others]
    found = [(p.learners["adversary"], p.run.num_envs, p.run.warmup_steps) for p in plans]
    assert found == found[:1] * len(others)


def test_each_choice_has_a_reason_and_only_those_that_apply_are_told():
    discrete, smooth = plan("marl/spread-v0"), plan("marl/spread-v0", None, SMOOTH, gamma=0.9)
    assert {"epsilon", "gamma"} <= discrete.chosen.keys() - smooth.chosen.keys()
    assert smooth.chosen.keys() - discrete.chosen.keys() == {"noise"}
    assert not {"replay_on_device", "workers"} & discrete.chosen.keys()
    assert discrete.choices["gamma"][:2] == (0.96, "horizon")
    assert discrete.choices["first_gamma"][:2] == (0.76, "growing_horizon")
    assert discrete.choices["algo"].value == "maddpg"
    assert all(choice.reason.endswith(".") for choice in discrete.choices.values())


class Patient(DQN):
    class Settings(DQN.Settings):
        gamma: float = 0.999

        @rule("double")
        def alone(self, facts):
            """One agent needs no double target."""
            return {"double": facts.agents > 1}


def test_a_users_learner_adds_rules_and_a_field_declared_again_is_not_chosen():
    found = plan("marl/spread-v0", Patient, {"N": 1})
    s = found.learners["agent"]
    assert (s.gamma, s.tau, s.double, found.choices["double"].rule) == (0.999, 0.04, False, "alone")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (lambda s: {"tau": s.tau / 2}, "reads a setting that it chooses"),
        (lambda s: {"lr": 1}, "lr"),
    ],
)
def test_a_faulty_rule_is_reported(values, message):
    class Faulty(DQN):
        class Settings(DQN.Settings):
            @rule("tau")
            def faulty(self, facts):
                return values(self)

    with pytest.raises(marl.MarlError, match=message):
        plan(toys.Quiz, Faulty)


@pytest.mark.parametrize(
    "space", [spaces.Discrete(10**6), spaces.Box(0, 1, (10**6,)), spaces.MultiDiscrete([10**6, 2])]
)
def test_a_million_actions_are_refused(space):
    class Vast(toys.Salary):
        does = space

    with pytest.raises(marl.MarlError, match=r"1,000,00\d actions"):
        plan(Vast)


@pytest.mark.parametrize(
    ("algo", "seats"),
    [
        ("agent_0=scripted", {"agent_0": "scripted"}),
        ("agent=random,agent_1=maddpg", {"agent_0": "random", "agent_2": "random"}),
    ],
)
def test_a_single_agent_can_have_a_player_of_its_own(algo, seats, tmp_path):
    found = plan("marl/spread-v0", algo)
    assert (found.fixed, found.config.algo["agent"]) == (seats, "maddpg")
    assert again(tmp_path, ("marl/spread-v0", algo)).fixed == seats


@pytest.mark.parametrize(
    ("algo", "message"),
    [
        ("agent_0=ppo,agent_1=dqn", "share one learner"),
        ("agent=vdn,agent_0=random", "whole team"),
        ("agent_0=random,agent_1=random,agent_2=scripted", "nothing to train"),
        ("agent_3=random", "unknown group or agent"),
    ],
)
def test_seats_that_cannot_be_filled(algo, message):
    with pytest.raises(marl.MarlError, match=message):
        plan("marl/spread-v0", algo)


def test_a_rollout_has_room_for_a_repeated_action_in_an_endless_episode():
    with toys.looping(toys.Quiz, "ppo", {"length": 10**9}, 300, action_repeat=10) as loop:
        assert loop.learners["agent"].updates


@pytest.mark.parametrize("line", ["1 / 0", "def broken(:"])
def test_an_error_in_a_scenario_shows_only_the_users_lines(tmp_path, line):
    (script := tmp_path / "faulty_scenario.py").write_text(line)
    with pytest.raises(marl.MarlError, match="failed to load") as caught:
        marl.train(script)
    assert re.findall(r'File "(.*)"', str(caught.value)) == [str(script)]


@pytest.mark.parametrize(("varying", "algo"), [(0, "dqn"), (1, "maddpg")])
def test_a_fixed_cost_for_each_step_is_not_a_dense_reward(varying, algo):
    class Toll(toys.Quiz):
        def pay(self, agent, actions):
            return -1 - varying * self.draw

        def step(self, actions):
            self.draw = self.rng.random()
            return super().step(actions)

    assert plan(Toll).config.algo == algo


@pytest.mark.parametrize(
    ("env_args", "critic"),
    [({"N": 3}, "factored"), ({"N": 2}, "joint"), ({"N": 3, "max_cycles": 200}, "joint")],
)
def test_a_team_with_prompt_dense_rewards_gets_a_factored_critic(env_args, critic):
    assert plan("mpe/simple_spread-v4", None, env_args).learners["agent"].critic == critic


class Hand(AECEnv):
    """Two players take 1 or 2 from a pile of 5, and who takes the last wins. One may see less."""

    def __init__(self, hidden=None):
        self.possible_agents, self.metadata, self.hidden = ["player_0", "player_1"], {}, hidden

    def observation_space(self, agent):
        return spaces.Discrete(7)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return self.turn if self.hidden == "moves" else max(self.pile, 0)

    def reset(self, seed=None, options=None):
        self.rng, self.pile, self.turn = np.random.default_rng(seed), 5, 0
        self.agents, self.agent_selection = self.possible_agents[:], "player_0"
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "ab")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "ab")
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            return self._was_dead_step(action)
        self.pile -= 1 + action + (self.rng.integers(2) if self.hidden == "dice" else 0)
        self.turn += 1
        self.agent_selection = self.agents[self.turn % 2]
        if self.pile <= 0:
            self.rewards = {agent: 1 if agent == mover else -1 for agent in self.agents}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()


@pytest.mark.parametrize(("hidden", "pure"), [(None, True), ("moves", False), ("dice", False)])
def test_a_game_is_played_with_a_mixed_strategy_unless_all_is_seen(hidden, pure):
    found = plan(Hand, None, {"hidden": hidden}, {"steps": 500_000})
    s = found.learners["player"]
    assert (found.config.algo, s.greedy, s.magnet > 0) == ("ppo", pure, not pure)
    assert plan(Hand, None, {"hidden": hidden}).config.algo == ("dqn" if pure else "ppo")


@pytest.mark.parametrize(("settings", "frames"), [({}, 3), ({"rnn": "gru"}, 1)])
def test_images_are_stacked_unless_the_network_remembers(settings, frames):
    found = plan("marl/flappy-v0", None, {"pixels": True}, **settings)
    assert [s.frame_stack for s in found.learners.values()] == [frames]


def test_negamax_is_chosen_for_a_zero_sum_game_of_turns_and_refused_elsewhere():
    assert plan("classic/tictactoe-v3", "ppo").learners["player"].negamax
    with pytest.raises(marl.MarlError, match="negamax needs"):
        plan("marl/spread-v0", "ppo", negamax=True)


def test_a_team_that_sees_images_trains_on_policy():
    class Watching(toys.Quiz):
        sees = toys.spaces.Box(0, 255, (32, 32, 3), np.uint8)

        def see(self, agent):
            return np.full(self.sees.shape, self.cue, np.uint8)

        def pay(self, agent, actions):
            return float(actions["agent_0"] == self.cue)

    assert plan(Watching).choices["algo"].value == "ppo"
