"""What every built-in environment promises, whatever its rules."""

import os
import pickle
import shutil
import subprocess
import sys
from contextlib import nullcontext
from copy import deepcopy
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pettingzoo
import pygame
import pytest
from gymnasium import spaces
from pettingzoo import test as zoo

import marl_envs
from marl_envs import make_batch
from marl_envs.catalog import CATALOG

SIMULTANEOUS = [env_id for env_id, entry in CATALOG.items() if not entry.turn_based]
WITHOUT_CHANCE = ["marl/kitchen-v0"]
LONGEST_EPISODE = 20_000

every_env = pytest.mark.parametrize("env_id", CATALOG)
# PettingZoo's tests offer advice, such as to bound every observation, as warnings.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pettingzoo")


def random_moves(game, rng):
    actions = {}
    for group in game.groups:
        space, each = group.action_space, (game.worlds, group.size)
        if isinstance(space, spaces.Box):
            actions[group.name] = rng.uniform(space.low, space.high, each + space.shape)
        else:
            legal = game.now.masks.get(group.name, True)
            actions[group.name] = (rng.uniform(1, 2, (*each, space.n)) * legal).argmax(axis=-1)
    return actions


def shown(game):
    """A copy of all that a trainer may read, each array with worlds first."""
    now = game.now
    ended = now.terminated | now.truncated
    arrays = [now.rewards, now.acting, now.terminated, now.truncated, now.first, now.done]
    arrays += [*now.observations.values(), *now.masks.values(), game.state()]
    return deepcopy(arrays + [np.where(ended, values, 0) for values in now.stats.values()])


def future(game, steps=60):
    rng, seen = np.random.default_rng(5), []
    for _ in range(steps):
        game.step(random_moves(game, rng))
        seen.append(shown(game))
    return seen


def under_way(env_id, worlds=3):
    game = make_batch(env_id, worlds, seed=1)
    game.reset()
    future(game, steps=7)
    return game


@every_env
def test_pettingzoo_aec_tests(env_id):
    make = partial(pettingzoo.make, "aec", env_id)
    zoo.api_test(make(), num_cycles=60)
    zoo.seed_test(make, num_cycles=30)


@pytest.mark.parametrize("env_id", SIMULTANEOUS)
def test_pettingzoo_parallel_tests(env_id):
    make = partial(pettingzoo.make, "parallel", env_id)
    zoo.parallel_api_test(make(), num_cycles=60)
    zoo.parallel_seed_test(make, num_cycles=30)


@every_env
def test_pettingzoo_render_test(env_id, monkeypatch):
    monkeypatch.setattr(pygame.time, "Clock", lambda: SimpleNamespace(tick=lambda fps: 0))
    zoo.render_test(partial(pettingzoo.make, "aec", env_id))


@every_env
def test_frames_show_the_game_even_after_another_environment_quits_pygame(env_id):
    game = under_way(env_id)
    before = game.frame()
    assert len(np.unique(before[::5, ::5].reshape(-1, 3), axis=0)) > 20
    pygame.quit()
    future(game, steps=5)
    after = game.frame()
    assert after.shape == before.shape and (after != before).any()


@every_env
def test_state_is_in_its_space(env_id):
    env = pettingzoo.make("aec", env_id)
    env.reset(seed=0)
    assert env.state_space.contains(env.state())
    states = under_way(env_id).state()
    assert len(states) == 3 and all(env.state_space.contains(state) for state in states)


@every_env
def test_teams_hold_every_agent_once(env_id):
    env = pettingzoo.make("aec", env_id)
    members = [agent for team in env.metadata["teams"] for agent in team]
    assert sorted(members) == sorted(env.possible_agents)
    assert make_batch(env_id).turn_based == CATALOG[env_id].turn_based


@every_env
def test_a_seed_decides_the_future(env_id):
    used, fresh = under_way(env_id), make_batch(env_id, 3)
    used.reset(seed=2), fresh.reset(seed=2)
    expected = future(fresh)
    np.testing.assert_equal(future(used), expected)
    used.reset(seed=3)
    with nullcontext() if env_id in WITHOUT_CHANCE else pytest.raises(AssertionError):
        np.testing.assert_equal(future(used), expected)


@every_env
def test_snapshots_and_copies_have_the_same_future(env_id):
    game, other = under_way(env_id), make_batch(env_id, 3, seed=9)
    snapshot, copies = game.snapshot(), [deepcopy(game), pickle.loads(pickle.dumps(game))]
    expected = future(game)
    game.restore(snapshot), other.restore(snapshot)
    for restored in game, other, *copies:
        np.testing.assert_equal(future(restored), expected)


@every_env
def test_worlds_are_independent(env_id):
    """World 1 goes the same way whatever is played in its neighbours, and though they restart."""
    calm, stirred = make_batch(env_id, 3, seed=0), make_batch(env_id, 3, seed=0)
    calm.reset(), stirred.reset()
    rng = np.random.default_rng(0)
    for index in range(100):
        actions, others = random_moves(calm, rng), random_moves(stirred, rng)
        for name in actions:
            others[name][1] = actions[name][1]
        calm.step(actions), stirred.step(others)
        np.testing.assert_equal([a[1] for a in shown(calm)], [a[1] for a in shown(stirred)])
        if calm.now.done[1]:
            break
        if index == 3:
            stirred.now.cut(np.array([True, False, False]))


@every_env
def test_steps_keep_the_rules_of_a_batch(env_id):
    game, rng = make_batch(env_id, 8, seed=0), np.random.default_rng(0)
    step = game.reset()
    assert step.first.all() and not step.done.any() and not step.rewards.any()
    for _ in range(150):
        was_done = step.done.copy()
        step = game.step(random_moves(game, rng))
        ended = step.terminated | step.truncated
        assert (step.first == was_done).all()
        assert (step.done == ~step.acting.any(axis=1)).all()
        assert not (step.terminated & step.truncated).any() and not (ended & step.acting).any()
        assert not step.rewards[step.first].any() and not ended[step.first].any()
        assert np.isfinite(step.rewards).all() and np.isfinite(game.state()).all()


@every_env
def test_bots_play_legally_and_stats_come_last(env_id):
    env, other = pettingzoo.make("aec", env_id), make_batch(env_id)  # which has no state to peek at
    seats = {agent: (g.name, seat) for g in other.groups for seat, agent in enumerate(g.agents)}
    env.reset(seed=0)
    reported = {}
    for agent in env.agent_iter(LONGEST_EPISODE * len(seats)):
        seen, _, terminated, truncated, info = env.last()
        if terminated or truncated:
            reported[agent] = info["stats"]
            env.step(None)
            continue
        assert "stats" not in info
        (group, seat), mask = seats[agent], None
        if isinstance(seen, dict):
            seen, mask = seen["observation"], seen["action_mask"][None].astype(bool)
        (action,) = other.bot(group, np.array([seat]), seen[None], mask)
        space = env.action_space(agent)
        assert space.contains(action.astype(space.dtype)) and (mask is None or mask[0, action])
        env.step(action)
    assert set(reported) == set(env.possible_agents)
    for stats in reported.values():
        assert stats and set(stats) <= set(other.stat_names)
        assert all(type(value) is float and np.isfinite(value) for value in stats.values())


@every_env
def test_bad_arguments_get_one_line(env_id):
    bad = [({"colour": 1}, "unknown argument 'colour'"), ({"render_mode": "3d"}, "render_mode")]
    bad += [({name: {"a": 1}}, name) for name in make_batch(env_id).accepts.model_fields]
    for arguments, cause in bad:
        with pytest.raises(ValueError, match=cause) as error:
            pettingzoo.make("aec", env_id, **arguments)
        assert "\n" not in str(error.value)
    with pytest.raises(ValueError, match="worlds=0"):
        make_batch(env_id, worlds=0)


@every_env
def test_illegal_actions_are_refused_and_change_nothing(env_id):
    game = make_batch(env_id, seed=0)
    slot = game.reset().acting[0].argmax()
    group = next(group for group in game.groups if game.agents[slot] in group.agents)
    seat, before = slot - group.slots.start, shown(game)
    illegal = [np.nan]
    if isinstance(group.action_space, spaces.Discrete):
        illegal += [-1, group.action_space.n, 0.5, 1e30]
    if game.strict_masks and group.name in game.now.masks:
        illegal += np.flatnonzero(~game.now.masks[group.name][0, seat])[:1].tolist()
    actions = {
        name: a.astype(float) for name, a in random_moves(game, np.random.default_rng(0)).items()
    }
    for action in illegal:
        actions[group.name][0, seat] = action
        with pytest.raises(ValueError, match=f"{game.agents[slot]} may not play"):
            game.step(actions)
    for misshapen in {}, actions | {group.name: np.zeros(999)}, actions | {group.name: "left"}:
        with pytest.raises(ValueError, match="needs numbers of shape"):
            game.step(misshapen)
    np.testing.assert_equal(shown(game), before)


def test_a_parallel_view_names_the_agent_whose_action_is_missing_or_malformed():
    env = pettingzoo.make("parallel", "marl/spread-v0", N=2)
    with pytest.raises(RuntimeError, match="call reset"):
        env.step({})
    env.reset()
    for others in {}, {"agent_1": "left"}, {"agent_1": [1, 2]}:
        with pytest.raises(ValueError, match="agent_1 needs an action in Discrete"):
            env.step({"agent_0": 0} | others)


def test_actions_are_clipped_though_those_of_idle_agents_are_not_numbers():
    game = make_batch("marl/spread-v0", 2, continuous_actions=True)
    game.reset().cut(np.array([True, False]))
    actions = np.full((2, 3, 5), np.inf)
    actions[0] = np.nan
    assert np.isfinite(game.step({"agent": actions}).observations["agent"]).all()
    assert (game.actions["agent"][1] == 1).all()


def test_an_unknown_id_gets_the_nearest():
    with pytest.raises(ValueError, match="try marl/spread-v0"):
        make_batch("marl/spred-v0")


def test_kernels_are_cached_from_a_read_only_install(tmp_path):
    install = tmp_path / "site" / "marl_envs"
    source = Path(marl_envs.__file__).parent
    shutil.copytree(source, install, ignore=shutil.ignore_patterns("__pycache__"))
    (install / "__pycache__").touch()  # permissions do not stop root, but a file in the way does
    script = (
        "import numpy; from marl_envs import compiled;"
        "compiled.uniform(numpy.zeros(1, numpy.uint64), 0);"
        "print(len(compiled.uniform.stats.cache_hits), compiled.__file__)"
    )

    def cache_hits(home):
        env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
        env |= {"PYTHONPATH": str(install.parent), "HOME": str(home), "XDG_CACHE_HOME": str(home)}
        command = [sys.executable, "-c", script]
        hits, module = subprocess.check_output(command, env=env, text=True).split(maxsplit=1)
        assert Path(module.strip()).parent == install
        return int(hits)

    assert [cache_hits(tmp_path / "home") for _ in range(2)] == [0, 1]
    assert cache_hits(install / "__pycache__") == 0  # with nowhere to write, it still runs
