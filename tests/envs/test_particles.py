"""The particle tasks against mpe2, their bots against random play, and their scenes."""

import numpy as np
import pettingzoo
import pygame
import pytest

from marl_envs import make_batch
from marl_envs.particles.draw.panel import SIDE

TASKS = ["spread", "speaker_listener", "tag", "adversary", "push", "crypto"]
OTHER_COUNTS = [
    ("spread", {"N": 1}),
    ("spread", {"N": 7, "local_ratio": 0.2, "max_cycles": 40}),
    ("tag", {"num_good": 3, "num_adversaries": 5, "num_obstacles": 4}),
    ("tag", {"num_adversaries": 1, "num_obstacles": 0, "max_cycles": 120}),
    ("adversary", {"N": 1}),
    ("adversary", {"N": 5}),
]
both_modes = pytest.mark.parametrize("continuous", [False, True], ids=["discrete", "continuous"])


def make(task, worlds=1, **arguments):
    return make_batch(f"marl/{task}-v0", worlds, seed=0, **arguments)


def moves(game, bots, rng):
    """The bot's actions for the groups named in `bots`, and random ones for the rest."""
    actions = {}
    for group in game.groups:
        seen, space = game.now.observations[group.name], group.action_space
        if group.name in bots:
            seats = np.tile(np.arange(group.size), game.worlds)
            actions[group.name] = game.bot(group.name, seats, seen.reshape(len(seats), -1), None)
        elif space.shape:
            actions[group.name] = rng.random(seen.shape[:2] + space.shape)
        else:
            actions[group.name] = rng.integers(space.n, size=seen.shape[:2])
    return actions


def play(game, bots):
    """Mean returns by group, and mean stats, over one episode in each world."""
    step, rng, returns = game.reset(seed=0), np.random.default_rng(0), 0
    while not step.done.all():
        step = game.step(moves(game, bots, rng))
        returns = returns + step.rewards
    by_group = {group.name: returns[:, group.slots].mean() for group in game.groups}
    return by_group | {name: values.mean() for name, values in step.stats.items()}


@both_modes
@pytest.mark.parametrize(
    ("task", "arguments"), [(task, {}) for task in TASKS] + OTHER_COUNTS, ids=str
)
def test_episodes_match_mpe2(task, arguments, continuous):
    pytest.importorskip("mpe2")
    arguments = arguments | {"continuous_actions": continuous}
    ours = pettingzoo.make("parallel", f"marl/{task}-v0", **arguments)
    game = ours.unwrapped.game
    theirs = pettingzoo.make("parallel", game.arguments.namesake, **arguments)
    assert ours.possible_agents == theirs.possible_agents
    assert ours.state_space == theirs.state_space
    for index, agent in enumerate(ours.possible_agents):
        assert ours.observation_space(agent) == theirs.observation_space(agent)
        assert ours.action_space(agent) == theirs.action_space(agent)
        theirs.action_space(agent).seed(index)

    def assert_close(mine, other):
        assert list(mine) == list(other)
        for agent in mine:
            np.testing.assert_allclose(mine[agent], other[agent], rtol=0, atol=1e-4)

    # Bots make the contacts, and say the silences, that random play seldom does.
    for seed, scripted in [(3, False), (None, True), (None, False), (4, True)]:
        seen = ours.reset(seed=seed)[0]
        assert_close(seen, theirs.reset(seed=seed)[0])
        while theirs.agents:
            actions = {agent: theirs.action_space(agent).sample() for agent in theirs.agents}
            for group in game.groups if scripted else ():
                rows = np.array([seen[agent] for agent in group.agents])
                chosen = game.bot(group.name, np.arange(group.size), rows, None)
                actions |= zip(group.agents, chosen, strict=True)
            seen, rewards, *ends, _ = ours.step(actions)
            their_seen, their_rewards, *their_ends, _ = theirs.step(actions)
            assert_close(seen, their_seen)
            assert_close(rewards, their_rewards)
            assert ends == their_ends
            np.testing.assert_allclose(ours.state(), theirs.state(), rtol=0, atol=1e-4)
        assert not ours.agents


@both_modes
@pytest.mark.parametrize("task", TASKS)
def test_every_team_does_better_as_bots_than_at_random(task, continuous):
    game = make(task, 200, continuous_actions=continuous)
    at_random = play(game, bots=())
    for team in game.teams:
        groups = [group.name for group in game.groups if group.agents[0] in team]
        assert play(game, groups)[groups[0]] > at_random[groups[0]] + 5


@pytest.mark.parametrize(
    ("task", "bots", "figure", "least"),
    [
        ("spread", ["agent"], "agent", -6),
        ("spread", ["agent"], "landmarks_covered", 2.7),
        ("speaker_listener", ["speaker", "listener"], "target_reached", 0.99),
        ("tag", ["adversary"], "touches", 5),
        ("adversary", ["agent"], "goal_reached", 0.95),
        ("crypto", ["alice", "bob"], "bob_correct", 1),
    ],
)
def test_bots_are_competent(task, bots, figure, least):
    assert play(make(task, 200, continuous_actions=True), bots)[figure] >= least


@both_modes
def test_the_spread_bot_copes_with_a_crowd(continuous):
    game = make("spread", 2, N=30, continuous_actions=continuous)
    assert play(game, ["agent"])["agent"] > play(game, ())["agent"] + 5


def test_stats_count_what_the_rewards_paid_for():
    tag = play(make("tag", 50), ["adversary"])
    assert tag["touches"] == pytest.approx(tag["adversary"] / 10)
    spread = play(make("spread", 50, local_ratio=1), ())
    assert spread["collisions"] == pytest.approx(-spread["agent"])
    assert spread["collisions"] > 0


def test_a_world_that_was_cut_short_restarts_alone():
    game, rng = make("spread", 2, max_cycles=4), np.random.default_rng(0)
    game.reset()
    game.step(moves(game, (), rng)).cut(np.array([True, False]))
    step = game.step(moves(game, (), rng))
    assert step.first.tolist() == [True, False]
    assert not step.rewards[0].any() and step.rewards[1].all()
    assert not step.observations["agent"][0, :, :2].any()  # at rest
    ends = [game.step(moves(game, (), rng)).done.tolist() for _ in range(4)]
    assert ends == [[False, False], [False, True], [False, False], [True, False]]


def test_agents_in_one_place_do_not_divide_by_zero():
    game = make("spread")
    game.reset()
    game.table.agents[:] = 0
    assert np.isfinite(game.step({"agent": np.zeros((1, 3), int)}).observations["agent"]).all()


@pytest.mark.parametrize(
    ("task", "arguments", "message"),
    [
        ("spread", {"curriculum": True}, "'curriculum'.*mpe/simple_spread-v4"),
        ("tag", {"num_agent_neighbors": 2}, "'num_agent_neighbors'.*mpe/simple_tag-v4"),
        ("adversary", {"radius": 1.0}, "'radius'.*mpe/simple_adversary-v3"),
        ("push", {"knn_mode": "masked"}, "'knn_mode'.*mpe/simple_push-v3"),
        ("crypto", {"benchmark_data": True}, "'benchmark_data'.*mpe/simple_crypto-v3"),
        ("speaker_listener", {"dynamic_rescaling": False}, "mpe/simple_speaker_listener-v4"),
        ("crypto", {"curriculum": True}, "unknown argument 'curriculum'"),
        ("spread", {"max_cycle": 5}, "try max_cycles"),
        ("spread", {"N": 0}, "N=0"),
        ("spread", {"N": 257}, "N=257.*256"),
        ("spread", {"local_ratio": 1.5}, "local_ratio=1.5"),
        ("tag", {"num_obstacles": -1}, "num_obstacles=-1"),
    ],
)
def test_refusals(task, arguments, message):
    with pytest.raises(ValueError, match=message):
        make(task, **arguments)


def test_the_camera_keeps_a_runaway_in_view():
    game = make("spread", N=2, max_cycles=40)
    game.reset()
    scene = game.scene()
    for index in range(39):
        game.step({"agent": np.array([[1, 4]])})
        scene.phase = index % 3 / 3
        scene.frame()
        spots = scene.spot(game.table.position[..., 0])
        assert ((spots > 0) & (spots < SIDE)).all()
    assert game.table.position.max() > 5


@pytest.mark.parametrize(
    ("task", "seat"), [("adversary", 0), ("push", 0), ("speaker_listener", 1), ("crypto", 0)]
)
def test_a_human_is_not_shown_the_goal_that_their_agent_cannot_see(task, seat):
    game = make(task)
    game.reset()

    def pictures(seat):
        for goal in 0, 1:
            game.set_goal(np.array([0]), np.array([goal]))
            scene = game.scene()
            scene.seat = seat
            yield scene.frame()

    assert np.array_equal(*pictures(seat))
    assert not np.array_equal(*pictures(None))


def test_keys_move_and_speak():
    scene = make("speaker_listener").scene()
    scene.seat = 1
    assert [scene.action(held) for held in (set(), {pygame.K_a}, {pygame.K_UP})] == [0, 1, 4]
    assert {int(scene.action({pygame.K_RIGHT, pygame.K_DOWN})) for _ in range(2)} == {2, 3}
    scene.seat = 0
    assert [scene.action(held) for held in ({pygame.K_3}, set())] == [2, 2]

    scene = make("speaker_listener", continuous_actions=True).scene()
    scene.seat = 1
    assert scene.action({pygame.K_RIGHT, pygame.K_w}).tolist() == [0, 0, 1, 0, 1]
    scene.seat = 0
    assert scene.action({pygame.K_2}).tolist() == [0, 1, 0]
    assert scene.action({pygame.K_0}).tolist() == [0, 0, 0]


def test_actions_with_the_agents_first_are_refused():
    batch = make_batch("marl/spread-v0", 8)
    batch.reset(0)
    with pytest.raises(ValueError, match=r"shape \(8, 3\)"):
        batch.step({"agent": np.zeros((3, 8), int)})
