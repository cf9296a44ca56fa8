import numpy as np
import pygame
import pytest

from envs.episodes import always, at_random, bot, play, step
from marl_envs import make_batch
from marl_envs.tennis import rules

STILL = always((0, 0))


def tennis(worlds=1, **arguments):
    return make_batch("marl/tennis-v0", worlds, seed=0, **arguments)


def court(ball, striker=rules.NOBODY, rackets=(-3.8, -3.8), **arguments):
    """A rally whose ball is `(x, y, vx, vy)`, and whose rackets stand at these x."""
    game = tennis(**arguments)
    game.reset()
    game.arrays["balls"][0] = ball
    game.arrays["rallies"]["striker"] = striker
    game.arrays["rackets"]["x"] = rackets
    return game


def finish(game):
    """Each player's return for standing still until the rally ends."""
    total = np.zeros(2)
    while not game.now.done[0]:
        total += step(game, STILL).rewards[0]
    return total


@pytest.mark.parametrize(
    ("ball", "striker", "returns", "hits"),
    [
        pytest.param((-3, 1, 0, -3), rules.NOBODY, (-0.01, 0), 0, id="serve dropped"),
        pytest.param((-1, 2, 5, 2), 0, (0.1, -0.01), 1, id="over and dropped"),
        pytest.param((1, 2, -5, 2), 1, (-0.01, 0.1), 1, id="over from the right"),
        pytest.param((-1, 2.5, 9, 2), 0, (0.09, 0), 1, id="over and out"),
        pytest.param((-1, 0.8, 8, 1), 0, (-0.01, 0), 0, id="into the net"),
        pytest.param((-3, 1, 1, 2), 0, (-0.01, 0), 0, id="short of the net"),
        pytest.param((-5, 5, -8, 2), 0, (-0.01, 0), 0, id="over the fence behind"),
    ],
)
def test_rally_ends_with_the_right_player_at_fault(ball, striker, returns, hits):
    game = court(ball, striker)
    assert finish(game) == pytest.approx(returns)
    assert game.now.terminated.all() and not game.now.truncated.any()
    assert game.now.stats["hits"].tolist() == [[hits, hits]]


def test_touching_the_ball_twice_is_a_fault():
    first, second = (court((-3, 1, 0, -6), striker, (-3, -3)) for striker in (1, 0))
    assert not step(first, STILL).done[0]
    assert step(second, STILL).rewards[0] == pytest.approx((-0.01, 0))


def test_swinging_and_jumping_add_to_a_shot():
    head_on = -10 * rules.FACE_X, -10 * rules.FACE_Y
    still = rules.rebound(*head_on, 0.0, 0.0)
    assert still == pytest.approx((8 * rules.FACE_X, 8 * rules.FACE_Y))
    assert rules.rebound(*head_on, 2.0, 0.0)[0] > still[0] + 2
    assert rules.rebound(*head_on, 0.0, 2.0)[1] > still[1] + 2


def test_the_fastest_ball_cannot_pass_through_a_racket():
    for distance in np.linspace(0.3, 0.8, 20):
        x, y = -3 + distance * rules.FACE_X, rules.RACKET_HEIGHT + distance * rules.FACE_Y
        game = court((x, y, -16 * rules.FACE_X, -16 * rules.FACE_Y), 1, (-3, -3))
        step(game, always((1, 1)))
        assert game.arrays["rallies"]["striker"] == 0


def test_a_racket_stays_on_its_side_and_jumps_only_from_the_floor():
    game = court((3, 9, 0, 5), rackets=(-1, -6.5))
    heights = []
    for _ in range(20):
        step(game, always([(1, 1), (-1, -1)]))
        heights.append(game.arrays["rackets"]["y"][0] - rules.RACKET_HEIGHT)
    assert game.arrays["rackets"]["x"].tolist() == [[rules.FRONT, rules.BACK]]
    assert np.max(heights, axis=0) == pytest.approx((25 / 24, 0), abs=0.01)


def test_both_sides_see_and_play_the_same_game():
    left = court((-1, 3, -4, 2), rackets=(-3, -5))
    right = court((1, 3, 4, 2), rackets=(-5, -3))
    for policy in [STILL] + [bot] * 100:
        seen, mirrored = (step(game, policy).observations["player"][0] for game in (left, right))
        assert np.array_equal(seen, mirrored[::-1])
    assert left.arrays["rallies"]["hits"] >= 3


def test_serves_vary_and_land_in_court():
    game = tennis(500)
    game.reset()
    landings = [x + vx * rules.time_to_fall(y, vy, 0.12) for x, y, vx, vy in game.arrays["balls"]]
    assert np.ptp(np.abs(landings)) > 2.5 and np.abs(landings).max() < rules.BASELINE
    assert np.mean(np.sign(landings)) == pytest.approx(0, abs=0.15)


def test_a_competitive_rally_pays_only_for_the_point():
    game = court((-1, 2, 5, 2), 0, competitive=True)
    assert game.teams == [["player_0"], ["player_1"]]
    assert finish(game).tolist() == [1, -1]
    assert game.now.stats["won"].tolist() == [[1, 0]]
    assert len(tennis().teams) == 1 and "won" not in tennis().now.stats


def test_the_time_limit_is_a_draw():
    game = court((3, 9, 0, 5), competitive=True, max_cycles=3)
    assert finish(game).tolist() == [0, 0]
    assert game.now.truncated.all() and not game.now.terminated.any()
    assert not game.now.stats["won"].any()


def test_the_bot_keeps_a_long_rally():
    assert play(tennis(50), bot)["hits"].mean() >= 40


def test_random_and_constant_actions_do_not():
    assert 0.1 < play(tennis(300), at_random)["hits"].mean() < 2
    for move in (-1, -0.2, 0, 0.2, 1):
        for jump in (0, 0.5, 1):
            assert play(tennis(50), always((move, jump)))["hits"].mean() < 2


def test_recorded_playthrough():
    game = tennis(max_cycles=100)
    results = play(game, bot)
    assert results["return"][0] == pytest.approx((0.2, 0.2))
    assert game.arrays["balls"][0].item() == pytest.approx(
        (2.698, 2.3455, 7.5075, -4.5848), abs=1e-3
    )


@pytest.mark.parametrize("seat", [0, 1])
def test_the_right_arrow_moves_either_racket_to_the_right(seat):
    game = court((3, 9, 0, 5), rackets=(-4, -4))
    scene = game.scene()
    scene.seat = seat
    before = scene.frame()
    step(game, always(scene.action({pygame.K_RIGHT})))
    assert rules.facing(seat) * game.arrays["rackets"]["vx"][0, seat] > 0
    assert (scene.frame() != before).any()
