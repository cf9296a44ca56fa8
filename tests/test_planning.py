"""What the planner chooses, accepts, refuses and warns about."""

import re
import warnings

import numpy as np
import pytest
from gymnasium import spaces

import marl
import toys
from marl.adapters.batches import open_batch, probe_env
from marl.config.plan import make_plan
from marl.config.request import make_request


def plan(target, algo=None, env_args=None, encoder=None, **settings):
    request = make_request(target, algo, env_args, settings, steps=10_000, encoder=encoder)
    with open_batch(request.env_spec, 1) as one:
        return make_plan(request, one, probe_env(one))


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
        (toys.Quiz, "dqn", {"priority_alpha": 0.5}, "prioritized"),
        (toys.Quiz, "maddpg", {"noise": 0.5}, "continuous actions"),
        (toys.Salary, "maddpg", {"agent.epsilon": 0.5}, "discrete actions"),
        (toys.Salary, "ddpg", {"ou_theta": 0.5}, "noise_kind=ou"),
        (toys.Quiz, "dqn", {"target_every": 5}, "target_update=hard"),
        (toys.Quiz, "ppo", {"window": 5}, "recurrent or rnn"),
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
        plan(toys.Quiz, "dqn", prioritized=True, priority_alpha=0.5, rnn="gru", window=5, tau=0.1)


def test_afterstate_does_not_ignore_an_encoder_silently():
    with pytest.raises(marl.MarlError, match="'encoder' does not apply"):
        plan("marl/settlers-v0", "afterstate", {"afterstates": True}, encoder=toys.Quiz)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (toys.Salary, "qmix needs discrete actions.*; try maddpg, .* masac or sac$"),
        ("marl/tag-v0", "adversary_0 and agent_0 are on different teams; try maddpg, .* or dqn$"),
    ],
)
def test_an_algorithm_that_does_not_suit_is_refused_with_those_that_do(target, message):
    with pytest.raises(marl.MarlError, match=message):
        plan(target, "qmix")


def test_a_team_may_span_groups():
    (job,) = plan("marl/speaker_listener-v0", "qmix", **{"speaker.hidden": [8]}).jobs
    assert [group.name for group in job.groups] == ["speaker", "listener"]
    with pytest.raises(marl.MarlError, match="need the same gamma"):
        plan("marl/speaker_listener-v0", "qmix", **{"speaker.gamma": 0.5})


@pytest.mark.parametrize(
    ("settings", "algo"), [({"double": False}, "dqn"), ({"epochs": 2, "clip": 0.1}, "ppo")]
)
def test_settings_without_an_algorithm_get_one_to_which_they_apply(settings, algo):
    assert plan(toys.Quiz, **settings).config.algo.endswith(algo)


def test_repeating_a_run_with_one_new_algorithm_keeps_the_other_groups_settings(tmp_path):
    first = plan("marl/tag-v0", "matd3", actor_delay=5).config
    (tmp_path / "config.json").write_text(first.dumps())
    for algo, twins in (("dqn", None), ("ddpg", False)):
        again = plan(tmp_path / "config.json", f"agent={algo}").learners
        assert (again["adversary"].actor_delay, again["adversary"].twin_critics) == (5, True)
        assert getattr(again["agent"], "twin_critics", None) is twins


def test_pictures_are_priced_by_their_features(monkeypatch):
    class Pistons(toys.Quiz):
        names = tuple(f"piston_{i}" for i in range(20))
        sees = spaces.Box(0, 255, (457, 120, 3), np.uint8)
        frame = sees.sample()

        def see(self, agent):
            return self.frame

    for module in ("marl_envs.machine", "marl.config.defaults"):
        monkeypatch.setattr(f"{module}.memory", lambda: 8e9)
    assert plan(lambda: Pistons(200), "dqn").learners["piston"].hidden


class Lopsided(toys.Quiz):
    names = ("boss_0", *(f"worker_{i}" for i in range(6)))

    def pay(self, agent, actions):
        return 1000.0 * (agent != "boss_0")


def test_a_team_gets_one_set_of_defaults_which_can_be_planned_again(tmp_path):
    first = plan(Lopsided, "vdn")
    assert {(s.reward_scale, s.batch_size) for s in first.learners.values()} == {(0.001, 64)}
    (tmp_path / "config.json").write_text(first.config.dumps())
    assert plan(tmp_path / "config.json").learners == first.learners


def test_repeating_an_on_policy_run_off_policy_chooses_afresh(tmp_path):
    (tmp_path / "config.json").write_text(plan(toys.Quiz, "ppo").config.dumps())
    again, fresh = plan(tmp_path / "config.json", "dqn"), plan(toys.Quiz, "dqn")
    assert (again.run.replay_size, again.learners) == (fresh.run.replay_size, fresh.learners)


def test_summing_the_rewards_of_rivals_gets_a_warning():
    class Duel(toys.Quiz):
        def pay(self, agent, actions):
            return float(2 * actions[agent] - sum(actions.values()))

    with pytest.warns(UserWarning, match="move against each other"):
        plan(lambda: Duel(), "qmix")


def test_a_temperature_brings_the_gumbel_softmax():
    assert plan(toys.Quiz, "maddpg", temperature=0.5).learners["agent"].gumbel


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
