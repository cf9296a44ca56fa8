import numpy as np
import pygame
import pytest

from envs.episodes import always, at_random, bot, play, step
from marl_envs import make_batch
from marl_envs.flappy import bots, frames, rules

GLIDE, FLAP = always(0), always(1)
INSIDE = 5  # ticks to wait, with the birds in the middle of a pipe


def flappy(worlds=1, **arguments):
    return make_batch("marl/flappy-v0", worlds, seed=0, **arguments)


def sky(*heights, wait=20, **arguments):
    """Birds at rest at these heights, with every gap between 0.375 and 0.625."""
    game = flappy(birds=len(heights), **arguments)
    game.reset()
    game.arrays["birds"]["y"] = heights
    game.arrays["gaps"][:] = 0.5
    game.arrays["courses"]["wait"] = wait
    return game


def test_a_flap_lifts_a_bird_by_less_than_half_a_gap():
    game = sky(0.5)
    for policy in (FLAP, GLIDE, GLIDE, GLIDE, GLIDE):
        step(game, policy)
    assert game.arrays["birds"][0, 0].item()[:2] == pytest.approx((0.6125, 0))


@pytest.mark.parametrize(
    ("height", "wait", "crashes"),
    [
        pytest.param(0.5, INSIDE, False, id="in the gap"),
        pytest.param(0.415, INSIDE, False, id="just above the lip"),
        pytest.param(0.405, INSIDE, True, id="on the lower lip"),
        pytest.param(0.605, INSIDE, True, id="on the upper lip"),
        pytest.param(0.2, 10, False, id="just short of the pipe"),
        pytest.param(0.2, 9, True, id="into the pipe"),
        pytest.param(0.405, 9, False, id="round past the corner"),
        pytest.param(0.03, 20, True, id="ground"),
        pytest.param(0.98, 20, True, id="ceiling"),
    ],
)
def test_what_a_bird_crashes_into(height, wait, crashes):
    now = step(sky(height, wait=wait), GLIDE)
    assert now.terminated[0, 0] == crashes == now.done[0]
    assert now.rewards[0, 0] == pytest.approx(-1 if crashes else 0.1)


def test_a_narrower_gap_catches_a_bird_that_the_widest_lets_through():
    assert step(sky(0.415, wait=INSIDE, gap=3), GLIDE).terminated[0, 0]
    with pytest.raises(ValueError, match=r"gap=4\.5"):
        flappy(gap=4.5)


def test_rewards_can_be_changed_and_a_crash_passes_no_pipe():
    game = sky(0.5, 0.03, wait=1, pipe_reward=5, tick_reward=0.5, crash_reward=-7)
    now = step(game, GLIDE)
    assert now.rewards.tolist() == [[5.5, -7]]
    assert now.stats["pipes"].tolist() == [[1, 0]]
    assert step(game, GLIDE).rewards.tolist() == [[0.5, 0]]


@pytest.mark.parametrize("pixels", [False, True])
def test_a_bird_leaves_once_while_the_others_fly_on(pixels):
    game = sky(0.03, 0.5, max_cycles=3, pixels=pixels)
    now = step(game, GLIDE)
    assert now.terminated.tolist() == [[True, False]] and now.acting.tolist() == [[False, True]]
    last_seen = now.observations["bird"][0, 0].copy()
    assert not step(game, FLAP).terminated.any()
    assert step(game, FLAP).truncated.tolist() == [[False, True]] and now.done[0]
    assert np.array_equal(now.observations["bird"][0, 0], last_seen)


def test_the_vector_tells_the_way_to_the_next_two_gaps():
    game = sky(0.5045, wait=11)
    game.arrays["gaps"][0, rules.NEXT : rules.NEXT + 2] = 0.6, 0.3
    seen = step(game, GLIDE).observations["bird"][0, 0]
    assert seen == pytest.approx((0, -0.009 / 0.055, 0.5, 0.4, -0.8), abs=1e-6)


def test_a_frame_shows_heights_to_a_fraction_of_a_pixel():
    game = flappy(20, pixels=True)
    game.reset()
    for _ in range(70):
        pictures = step(game, bot).observations["bird"][:, 0]
        truth = game.arrays["birds"]["y"][:, 0] - game.arrays["gaps"][:, rules.NEXT]
        assert np.abs(bots.read_height(pictures) - truth).max() < 0.1 / frames.SIZE


def test_a_bird_does_not_see_the_others():
    alone, crowd = sky(0.5, pixels=True), sky(0.5, 0.8, pixels=True)
    seen, among_others = (step(game, GLIDE).observations["bird"][0, 0] for game in (alone, crowd))
    assert seen.shape == (40, 40, 1) and seen.dtype == np.uint8
    assert np.array_equal(seen, among_others)


@pytest.mark.parametrize("pixels", [False, True])
def test_the_bot_passes_most_of_the_pipes_that_time_allows(pixels):
    pipes = play(flappy(12, pixels=pixels), bot)["pipes"]
    assert pipes.mean() >= 80 and pipes.max() >= 100


@pytest.mark.parametrize("policy", [at_random, GLIDE, FLAP])
def test_random_and_constant_actions_get_nowhere(policy):
    assert play(flappy(200), policy)["pipes"].mean() < 2


def test_recorded_playthrough():
    game = flappy(birds=2, max_cycles=200)
    assert play(game, bot)["return"][0] == pytest.approx((29, 29))
    assert game.arrays["birds"]["y"][0] == pytest.approx((0.4004, 0.3977), abs=1e-4)
    assert game.arrays["gaps"][0] == pytest.approx(
        (0.3996, 0.4638, 0.6194, 0.4789, 0.3678), abs=1e-4
    )


def test_one_press_is_one_flap():
    scene = sky(0.5).scene()
    scene.handle(pygame.event.Event(pygame.KEYDOWN, key=pygame.K_SPACE), None)
    assert [scene.action({pygame.K_SPACE}) for _ in range(2)] == [1, 0]


def test_the_picture_shows_the_frame_that_the_bird_sees():
    game = sky(0.5, pixels=True)
    seen = step(game, GLIDE).observations["bird"][0, 0]
    assert np.array_equal(game.frame()[17:136:3, -135:-16:3, :1], seen)
