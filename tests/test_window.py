"""The window, on built-in games and on a stand-in for a user's environment."""

import numpy as np
import pygame
import pytest
from gymnasium import spaces

from marl._utils.errors import MarlError
from marl.viewer import display
from marl.viewer.match import Match
from marl.viewer.window import Window
from marl_envs import make_batch
from marl_envs.compiled import kernel
from marl_envs.drawing.canvas import Canvas
from matches import Counter, Ones, cast


@pytest.fixture
def opened():
    def open_window(batch, seat=None, advice=None):
        window = Window(Match(cast(batch, Ones(batch), seat, advice), 0))
        window.tick(0)
        return window

    yield open_window
    pygame.display.quit()


def post(kind, *keys):
    for key in keys:
        pygame.event.post(pygame.event.Event(kind, key=key))


def tap(window, *keys, seconds=0.0):
    for key in keys:
        post(pygame.KEYDOWN, key)
        post(pygame.KEYUP, key)
    window.tick(seconds)


def wait(window, steps):
    for _ in range(steps):
        window.tick(0.1001)


def test_pause_step_speed_restart_and_quit(opened):
    window = opened(Counter(length=100))
    match = window.match
    wait(window, 3)
    assert match.steps == 3 and match.scores.tolist() == [0, 3]
    tap(window, pygame.K_SPACE, seconds=1)
    assert match.steps == 3
    tap(window, pygame.K_n, pygame.K_n, seconds=1)
    assert match.steps == 5
    tap(window, pygame.K_p, pygame.K_MINUS)
    wait(window, 4)
    assert match.steps == 7
    tap(window, pygame.K_EQUALS, pygame.K_PLUS, pygame.K_r)
    assert (window.speed, match.episode, match.steps, match.scores.sum()) == (2, 2, 0, 0)
    assert match.batch.seeds == [0, 1]
    tap(window, pygame.K_ESCAPE)
    assert not window.open


def test_the_last_picture_is_held_and_the_player_sees_every_step(opened):
    window = opened(Counter(length=2))
    wait(window, 8)
    assert window.match.over and window.match.scores.tolist() == [0, 2]
    wait(window, 2)
    assert (window.match.episode, window.match.steps) == (2, 1)
    assert window.match.cast.act.calls == [False, False, True, False]
    assert window.match.batch.drawn[1:] == [0, 1, 2, 0, 1]


def test_a_tap_between_steps_counts_once_and_a_held_key_goes_on(opened):
    game = make_batch("marl/spread-v0")
    window = opened(game, seat=1, advice=lambda step, slot: step.rewards[0, slot])
    tap(window, pygame.K_UP, seconds=0.01)
    played = []
    for kind in pygame.KEYUP, pygame.KEYUP, pygame.KEYDOWN, pygame.USEREVENT, pygame.KEYUP:
        post(kind, pygame.K_d)
        wait(window, 1)
        played.append(game.actions["agent"][0].tolist())
    assert played == [[1, move, 1] for move in (4, 0, 2, 2, 0)]
    assert window.match.scene.advice() == game.now.rewards[0, 1]
    tap(window, pygame.K_r, pygame.K_RETURN)
    assert window.match.scene.seat == 1 and window.match.scene.advice() == 0


def test_a_turn_based_game_waits_for_a_legal_move_and_then_for_a_restart(opened):
    batch = Counter(length=3, space=spaces.Discrete(9), turn_based=True, legal=[1, 4, 7])
    window = opened(batch, seat=0)
    tap(window, pygame.K_2, seconds=5)
    assert not batch.moves and not window.match.cast.act.calls
    tap(window, pygame.K_4)
    tap(window, pygame.K_1)  # out of turn
    wait(window, 3)
    tap(window, pygame.K_RIGHT, pygame.K_RETURN)
    wait(window, 20)
    assert batch.moves == [[4], [1], [7]] and len(window.match.cast.act.calls) == 3
    assert window.match.over
    tap(window, pygame.K_r)
    assert window.match.humans_turn


def test_one_of_many_actions_is_typed(opened):
    batch = Counter(space=spaces.Discrete(500), turn_based=True, agents=1, legal=[3, 31, 314, 400])
    window = opened(batch, seat=0)
    tap(window, pygame.K_3, pygame.K_1, pygame.K_4, pygame.K_RETURN)
    tap(window, pygame.K_3, pygame.K_RETURN)
    assert batch.moves == [[314], [3]]


def test_a_held_digit_keeps_playing_where_there_are_no_turns(opened):
    window = opened(Counter(), seat=1)
    wait(window, 2)
    post(pygame.KEYDOWN, pygame.K_2)
    wait(window, 2)
    assert window.match.batch.moves == [[1, 2], [1, 2]]


def test_keys_push_a_box_to_its_bounds(opened):
    low, high = np.float32([-2, -np.inf, 3, -5]), np.float32([2, np.inf, 4, 5])
    window = opened(Counter(space=spaces.Box(low, high), agents=1), seat=0)
    for keys in (
        [pygame.K_x],
        [pygame.K_LEFT, pygame.K_UP, pygame.K_2],
        [pygame.K_LSHIFT, pygame.K_3],
    ):
        tap(window, *keys, seconds=0.1001)
    assert window.match.batch.moves == [[0, 0, 3, 0], [-2, 1, 4, 0], [0, 0, 3, -5]]


@pytest.mark.parametrize(("agents", "shape"), [(30, (1, 1)), (200, (2000, 3)), (1, (1, 3000))])
def test_any_crowd_and_picture_fit_any_window(opened, agents, shape):
    window = opened(Counter(agents=agents, shape=shape), seat=0)
    assert window.screen.size[1] < 1000
    for size in (1, 1), (30, 900), (1300, 700):
        surface = pygame.display.set_mode(size)
        tap(window, pygame.K_0, seconds=0.1001)
    assert window.match.steps == 3 and pygame.surfarray.array3d(surface).max() > 200


def test_the_window_outlives_an_environment_that_quits_pygame():
    batch = Counter()
    batch.fps = 1000
    player = Ones(batch)

    def act(step):
        if len(player.calls) == 1:
            pygame.quit()
        elif len(player.calls) > 1 and pygame.display.get_init():
            pygame.event.post(pygame.event.Event(pygame.QUIT))
        return player(step)

    with display.opened():
        Window(Match(cast(batch, act), 4)).run()
    assert batch.seeds == [4] and len(player.calls) > 2 and not pygame.display.get_init()


def test_seats_that_cannot_be_played_are_refused():
    for space in spaces.MultiDiscrete([2, 2]), spaces.Box(0, 1, (11,)):
        with pytest.raises(MarlError, match=f"player_1 has {type(space).__name__} actions"):
            Match(cast(Counter(space=space), None, human=1), 0)


def test_plain_pygame_draws_too(monkeypatch):
    (game := make_batch("marl/spread-v0", seed=0)).reset()
    smooth = game.frame().astype(int)
    monkeypatch.delattr(pygame.draw, "aacircle", raising=False)
    assert np.abs(game.frame() - smooth).mean() < 1


def test_no_display_points_to_video(monkeypatch):
    monkeypatch.setattr(pygame.display, "get_driver", lambda: "offscreen")
    with pytest.raises(MarlError, match="--video"), display.opened():
        pass


def click(window, point):
    canvas = Canvas(pygame.display.get_surface(), window.screen.size)
    pixel = tuple(np.add(canvas.pixel(point), canvas.surface.get_abs_offset()))
    pygame.event.post(pygame.event.Event(pygame.MOUSEBUTTONDOWN, pos=pixel, button=1))
    window.tick(0)


def test_any_of_many_actions_can_be_reached_and_played_by_clicks(opened):
    batch = Counter(space=spaces.Discrete(500), turn_based=True, agents=1)
    window = opened(batch, seat=0)
    width, height = window.match.scene.size
    for point in (width - 20, height - 24), (width - 20, height - 24), (width / 2, height - 24):
        click(window, point)
    assert batch.moves == [[26]]  # two pages of thirteen on


def test_the_keys_in_the_footer_can_be_clicked(opened):
    window = opened(Counter(length=100))
    width, height = window.screen.size
    places = {window.screen.key_at((x, height - 22)): x for x in range(width)}
    click(window, (places["P"] - 5, height - 22))
    assert window.paused
    click(window, (places["Q"] - 5, height - 22))
    assert not window.open


def test_restarting_in_mid_game_asks_first(opened):
    window = opened(Counter(length=9, turn_based=True), seat=0)
    tap(window, pygame.K_r)  # nothing has been played yet
    tap(window, pygame.K_1)
    tap(window, pygame.K_r, seconds=5)
    assert window.match.episode == 2 and window.match.steps == 1 and window.question
    tap(window, pygame.K_ESCAPE)
    assert window.open and window.match.episode == 2
    tap(window, pygame.K_r, pygame.K_RETURN)
    assert window.match.episode == 3 and not window.question


@pytest.mark.parametrize(
    ("env", "arguments", "words", "tally"),
    [
        ("flappy", {"birds": 2}, "0 pipes", "Best of 2 games: 0 pipes"),
        ("tennis", {}, "A rally of", "Best of 2 games: A rally of"),
        ("tennis", {"competitive": True}, "win", "Wins in 2 games: "),
        ("foraging", {}, "% of the food collected", "Best of 2 games: "),
        ("spread", {}, "A return of −", "Best of 2 games: A return of −"),
    ],
)
def test_real_time_games_end_with_a_result_and_a_tally(opened, env, arguments, words, tally):
    game = make_batch(f"marl/{env}-v0", **arguments)
    still = {name: np.zeros_like(actions) for name, actions in game.actions.items()}
    window = Window(Match(cast(game, lambda step: still, human=0), 0))
    for key in pygame.K_x, pygame.K_RETURN:
        window.tick(0)
        tap(window, key, pygame.K_x)
        while not window.match.over:
            window.tick(10)
    window.tick(10)  # and the result stays
    assert words in window.prompt().title and window.prompt().text.startswith(tally)


def test_compiling_happens_before_a_game_and_never_during_one(tmp_path, monkeypatch):
    (tmp_path / "fresh.py").write_text("def double(x):\n    return 2 * x\n")
    monkeypatch.syspath_prepend(tmp_path)
    double, game = kernel(__import__("fresh").double), make_batch("marl/spread-v0")
    match = display.prepared(cast(game, lambda step: {"agent": np.full((1, 3), double(2))}), 0)
    assert double.signatures and match.steps == game.clock[0] == 0
