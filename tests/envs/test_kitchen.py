"""The kitchen: its agreement with overcooked_v2, typed layouts, shaping, the bot and the keys."""

import numpy as np
import pettingzoo
import pygame
import pytest

from envs.episodes import bot, play
from envs.originals import kitchen_differences, recorded
from marl_envs import make_batch
from marl_envs.kitchen.layouts import CLASSIC
from marl_envs.kitchen.rules import DOWN, INTERACT, LEFT, RIGHT, STAY, UP

KITCHEN = "marl/kitchen-v0"
# The first cook reaches everything by turning. The second is shut in.
GALLEY = "WPWWW/OAXAW/WBWWW"


@pytest.mark.parametrize("layout", CLASSIC)
def test_it_steps_as_the_original_does(layout):
    record = recorded(layout)
    assert record["rewards"].any() and set(record["shaping"].ravel()) == {0, 3, 5}
    assert kitchen_differences(layout, record) == []


def test_a_soup_pays_both_cooks_and_shaping_stays_out_of_the_rewards():
    env = pettingzoo.make("parallel", KITCHEN, layout=GALLEY, max_cycles=35)
    env.reset()
    moves = [LEFT, INTERACT, UP, INTERACT] * 3 + [DOWN, INTERACT, UP] + [INTERACT] * 17
    moves += [RIGHT, INTERACT, STAY]
    paid, shaped = {}, {}
    for tick, move in enumerate(moves, 1):
        _, rewards, terminated, truncated, infos = env.step({"agent_0": move, "agent_1": STAY})
        assert infos["agent_1"]["shaping"] == 0 and rewards["agent_0"] == rewards["agent_1"]
        paid[tick], shaped[tick] = rewards["agent_0"], infos["agent_0"]["shaping"]
    assert {tick: value for tick, value in paid.items() if value} == {34: 20}
    assert {t: value for t, value in shaped.items() if value} == {4: 3, 8: 3, 12: 3, 14: 3, 32: 5}
    assert all(truncated.values()) and not any(terminated.values())
    assert infos["agent_1"]["stats"] == {"soups": 1}


def test_other_environments_have_no_shaping():
    assert make_batch("marl/spread-v0").reset().shaping is None
    _, infos = pettingzoo.make("parallel", "marl/spread-v0").reset()
    assert infos["agent_0"] == {}


def test_the_state_changes_exactly_when_the_observation_does():
    game, states = make_batch(KITCHEN, 16, layout="coord_ring"), {}
    step, rng = game.reset(), np.random.default_rng(0)
    for _ in range(150):
        moves = np.where(rng.random(32) < 0.2, rng.integers(6, size=32), bot(game))
        step = game.step({"agent": moves})
        for seen, state in zip(step.observations["agent"], game.state(), strict=True):
            assert states.setdefault(seen.tobytes(), state.tobytes()) == state.tobytes()
    assert len(set(states.values())) == len(states) > 1000


@pytest.mark.parametrize(
    "text",
    [
        "WWWPW\nW A P\nBAW W\nO   W\nWOXWW",
        "\n    WWWPW\n    W A P  \n    BAW W\n    O   W\n    WOXWW\n    ",
        "\ufeffWWWPW\r\nW A P\r\nBAW W\r\n0   W\r\nW0XWW\r\n",
        r"WWWPW\nW A P\nBAW W\nO   W\nWOXWW",
    ],
)
def test_a_layout_can_be_typed_in_the_usual_ways(text):
    assert kitchen_differences(text, recorded("coord_ring")) == []


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("cramped", "unknown layout; try cramped_room, asymm_advantages, coord_ring"),
        ("", "unknown layout"),
        ("WWPWW/OA AO/W  W/WBWXW", "line 3, 'W  W': it has 4 cells, and others have 5"),
        ("WWPWWW/OA AO/W   W/WBWXW", "line 1, 'WWPWWW': it has 6 cells"),
        ("WWPWW/OA AO//WBWXW", "line 3, '': it has 0 cells"),
        ("WWPWW/OA AO/W W  /WBWXW", "line 3, 'W W  ': the kitchen is open"),
        ("WWPWW/OA AO/W   W/WB XW", "line 4, 'WB XW': the kitchen is open"),
        ("WWPWW/AO AO/W   W/WBWXW", "line 2, 'AO AO': the kitchen is open"),
        ("WWWWW/OA AO/W   W/WBWXW", r"lines 1 to 4: there is no pot \(P\)"),
        ("WWPWW/OA AO/W   W/WBWWW", "there is no serving hatch"),
        ("PWWWW/OA AO/W   W/WBWXW", "line 1, 'PWWWW': no cook can reach a pot"),
        ("WWPWW/OA A1/W   R/WBWXW", "line 2, 'OA A1': '1' is not one of"),
        ("WWPWW/OA  O/W   W/WBWXW", "needs 2 cooks .* has 1"),
        ("WWPWW/OA AO/W A W/WBWXW", "line 3, 'W A W': a kitchen needs 2 cooks"),
        ("/".join(["W" * 33] * 3), "33 by 3 cells"),
        ("/", "lines 1 to 1"),
    ],
)
def test_a_bad_layout_is_refused_with_its_line(layout, message):
    with pytest.raises(ValueError, match=message) as error:
        make_batch(KITCHEN, layout=layout)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    "layout",
    [
        *CLASSIC,
        "WWWWWWW/OA   AP/WWW WWW/WWB XWW/WWWWWWW",  # the cooks must make way in dead ends
        "WWWWWWW/OA W AX/B  W  W/WPWWWWW",  # the soup must cross a counter
    ],
)
def test_two_bots_cook_and_recover_from_any_muddle(layout):
    game, rng = make_batch(KITCHEN, 8, layout=layout), np.random.default_rng(0)
    assert (play(game, bot)["soups"] >= 9).all()
    game.reset()
    for _ in range(100):
        game.step({"agent": rng.integers(6, size=(8, 2))})
    assert (sum(game.step({"agent": bot(game)}).rewards[:, 0] for _ in range(300)) >= 100).all()


def test_quick_presses_count_in_order_and_space_counts_once():
    game = make_batch(KITCHEN)
    game.reset()
    scene = game.scene()
    for key in pygame.K_LEFT, pygame.K_SPACE:
        scene.handle(pygame.event.Event(pygame.KEYDOWN, key=key), None)
    assert [scene.action({pygame.K_SPACE}) for _ in range(3)] == [LEFT, INTERACT, STAY]
    assert [scene.action({pygame.K_UP}) for _ in range(2)] == [UP, UP]
