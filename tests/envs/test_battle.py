"""The battle: its agreement with SMAX, its starts, its endings, the bot and the keys."""

import numpy as np
import pettingzoo
import pygame
import pytest

from envs.originals import battle_differences, recorded
from marl_envs import make_batch
from marl_envs.battle.units import ATTACK, MAPS, NORTH, STOP, WEST

BATTLE = "marl/battle-v0"


def arranged(places, health=45, **arguments):
    """Three marines on each side, in these places."""
    game = make_batch(BATTLE, seed=0, map="3m", **arguments)
    game.reset()
    units = game.arrays["units"][0]
    (units["x"], units["y"]), units["health"] = np.transpose(places), health
    game.show(np.array([0]))
    return game


def bots(game):
    now, moves = game.now, {}
    for name, seen in now.observations.items():
        seats = np.tile(np.arange(seen.shape[1]), game.worlds)
        moves[name] = game.bot(name, seats, np.vstack(seen), np.vstack(now.masks[name]))
    return moves


def first_results(game, policy):
    """The stats of each world's first battle, as `[world, slot, stat]`."""
    results, playing = np.zeros_like(game.stats), ~game.reset().done
    while playing.any():
        step = game.step(policy(game))
        for group in game.groups:
            space, seen = group.observation_space["observation"], step.observations[group.name]
            assert ((space.low <= seen) & (seen <= space.high)).all()
        results[playing & step.done] = game.stats[playing & step.done]
        playing &= ~step.done
    return results


@pytest.mark.parametrize("name", ["2s3z", "5m_vs_6m", "smacv2_5_units", "3s_vs_5z+self_play"])
def test_it_steps_as_the_original_does(name):
    record = recorded(name)
    assert record["rewards"].any() and record["done"][-1]
    assert battle_differences(name.removesuffix("+self_play"), record) == []


def test_the_comparison_notices_other_luck():
    record = recorded("2s3z")
    assert battle_differences("2s3z", record | {"luck": 1 - record["luck"].clip(1e-6)})


@pytest.mark.parametrize("name", MAPS)
def test_every_map_is_played_to_its_end_by_either_army(name):
    game = make_batch(BATTLE, 4, seed=0, map=name, self_play=True)
    allies, enemies = (group.size for group in game.groups)
    assert game.teams == [list(group.agents) for group in game.groups]
    won, kills, survivors = first_results(game, bots).T
    assert (kills[0] + survivors[-1] == enemies).all()
    assert (kills[-1] + survivors[0] == allies).all()
    assert (won == (survivors > 0) & (survivors[::-1][[0] * allies + [-1] * enemies] == 0)).all()


def test_an_unknown_map_lists_the_known_ones():
    with pytest.raises(ValueError, match="map='2s4z': unknown map") as error:
        make_batch(BATTLE, map="2s4z")
    assert all(name in str(error.value) for name in MAPS)


def test_varied_maps_start_mirrored_or_surrounded_with_equal_armies():
    game = make_batch(BATTLE, 4000, seed=0, map="smacv2_5_units")
    game.reset()
    allies, enemies = np.split(game.arrays["units"], 2, axis=1)
    assert (allies["kind"] == enemies["kind"]).all()
    assert np.bincount(allies["kind"].ravel()) / allies.size == pytest.approx([1 / 6] * 6, abs=0.01)
    mirrored = np.isclose(allies["x"] + enemies["x"], 32).all(axis=1)
    assert mirrored.mean() == pytest.approx(0.5, abs=0.03)
    for army in allies, enemies:
        central = (np.maximum(abs(army["x"] - 16), abs(army["y"] - 16)) < 2.7).all(axis=1)
        assert central.mean() == pytest.approx(0.25, abs=0.03)


def test_enemies_march_to_the_far_side_of_the_centre():
    game = make_batch(BATTLE, seed=0, map="3m")
    game.reset()
    units = game.arrays["units"][0]
    start, units["y"][:3] = units[3:].copy(), 1  # the allies hide
    for _ in range(40):
        game.step({"ally": [STOP] * 3})
    assert np.hypot(units["x"][3:] + start["x"] - 32, units["y"][3:] + start["y"] - 32).max() < 2.5


def test_the_dead_play_on_and_share_the_win():
    places = [(0.5, 5), (16, 16), (16, 20), (18, 16), (30, 30), (30, 2)]
    game = arranged(places, health=[45, 45, 45, 9, 0, 0])
    step = game.step({"ally": [WEST, STOP, STOP]})  # the edge kills
    assert step.acting.all() and not step.rewards.any() and not step.terminated.any()
    assert not step.observations["ally"][0, 0].any()
    assert np.flatnonzero(step.masks["ally"][0, 0]).tolist() == [STOP]
    step = game.step({"ally": [STOP, ATTACK, STOP]})
    assert step.rewards[0] == pytest.approx([1 + 9 / 45 / 3] * 3) and step.terminated.all()
    assert game.stats[0].tolist() == [[1, 3, 2]] * 3


def test_killing_each_other_is_a_draw():
    game = arranged([(15, 16)] * 3 + [(17, 16)] * 3, health=[9, 0, 0, 9, 0, 0], self_play=True)
    step = game.step({"ally": [ATTACK, STOP, STOP], "enemy": [ATTACK + 2, STOP, STOP]})
    assert step.rewards[0] == pytest.approx([9 / 45 / 3] * 6)
    assert step.terminated.all() and not step.stats["won"].any()
    assert game.scene().result().words == "A draw"


def test_the_time_limit_truncates_after_101_steps():
    env, steps = pettingzoo.make("parallel", BATTLE, self_play=True), 0
    env.reset(seed=0)
    while env.agents:
        _, _, terminated, truncated, _ = env.step(dict.fromkeys(env.agents, STOP))
        steps += 1
    assert steps == 101 and all(truncated.values()) and not any(terminated.values())


@pytest.mark.parametrize("name", ["3m", "2s3z", "3s_vs_5z", "smacv2_5_units"])
def test_the_bot_usually_beats_the_scripted_enemy(name):
    assert first_results(make_batch(BATTLE, 200, seed=0, map=name), bots)[:, 0, 0].mean() > 0.55


def test_space_attacks_the_weakest_in_range():
    places = [(16, 16), (2, 2), (2, 30), (18, 16), (19, 16), (30, 16)]
    scene = arranged(places, health=[45, 45, 0, 45, 18, 9]).scene()
    for seat, expected in enumerate([ATTACK + 1, NORTH, STOP]):
        scene.seat = seat
        assert scene.action({pygame.K_SPACE, pygame.K_UP}) == expected
