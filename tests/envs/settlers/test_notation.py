"""Positions as JSON, and the names of actions."""

import re
from copy import deepcopy
from pathlib import Path

import pettingzoo
import pytest

from envs.settlers.table import ID, Table, place, position, sides
from marl_envs import make_batch

LONG = sides("desert") + sides("brick4", "W NW NE E SW") + sides("ore9", "NW W SW SE")
SPACED = ["desert N", "desert SE", "desert SW", "brick4 N", "brick4 SW"]
IMPOSSIBLE = [
    ("distance rule", [{"settlements": ["desert N", "desert NE"]}], {}),
    ("two buildings stand at", [{}, {"settlements": ["wood5 SW"]}], {}),
    ("two roads lie at", [{}, {"roads": ["wood5 SW"]}], {}),
    ("player_0 has more than 15 roads", [{"roads": LONG}], {}),
    ("player_0 has more than 5 settlements", [{"settlements": SPACED}], {}),
    ("player_0 has more than 4 cities", [{"cities": SPACED}], {}),
    ("road that leads to no building", [{"roads": ["desert NE", "wool2 W"]}], {}),
    ("building with no road", [{"settlements": ["desert N", "wool2 N"]}], {}),
    ("separate networks", [{"settlements": SPACED[:2], "roads": sides("desert", "NW SE")}], {}),
    ("lacks the two buildings", [{"settlements": [], "roads": []}], {}),
    ("hold 20 ore", [{"hand": {"ore": 10}}, {"hand": {"ore": 10}}], {}),
    ("position.players.0.hand.ore", [{"hand": {"ore": -1}}], {}),
    ("'gold' is not one of wood", [{"hand": {"gold": 1}}], {}),
    ("3 monopoly cards", [{"cards": {"monopoly": 2}, "played": {"monopoly": 1}}], {}),
    ("0 knight cards", [], {"deck": []}),
    ("victory point is never played", [{"played": {"victory_point": 1}}], {}),
    ("new_cards must be among", [], {"new_cards": {"knight": 1}}),
    ("no card was played", [], {"card_played": True}),
    ("longest_road belongs to nobody", [], {"longest_road": 1}),
    ("longest_road belongs to player_0", [{"roads": sides("desert")}], {"longest_road": None}),
    ("largest_army belongs to nobody", [{"played": {"knight": 2}}], {"largest_army": 0}),
    ("largest_army names an empty seat", [], {"largest_army": 3}),
    ("turn names an empty seat", [], {"turn": 3}),
    ("'lunch' is not one of", [], {"phase": "lunch"}),
    ("main needs dice", [], {"dice": None}),
    ("position.dice.1", [], {"dice": [1, 7]}),
    ("cannot have been rolled", [], {"phase": "roll", "dice": [1, 2]}),
    ("discard needs a 7 and cards owed", [], {"phase": "discard", "dice": [3, 4]}),
    ("too few cards to discard 4", [{"hand": {"ore": 7}, "discards": 4}], {}),
    ("nobody discards", [{"hand": {"ore": 8}, "discards": 4}], {}),
    ("needs a 7 or a knight", [], {"phase": "robber"}),
    ("has a card to steal", [], {"phase": "steal", "dice": [3, 4]}),
    ("needs road building", [], {"phase": "free_road", "free_roads": 2}),
    ("no free roads", [], {"free_roads": 1}),
    ("too many roads for the set-up", [], {"phase": "setup_settlement"}),
    ("has 2 points in the phase over", [], {"phase": "over"}),
    ("position.colour", [], {"colour": "red"}),
    ("position.format", [], {"format": 2}),
]


def refuses(table, written, cause):
    before = table.game.dump_position()
    with pytest.raises(ValueError, match=cause) as error:
        table.game.load_position(written)
    assert "\n" not in str(error.value) and table.game.dump_position() == before


@pytest.mark.parametrize(("cause", "players", "turn"), IMPOSSIBLE, ids=[c[0] for c in IMPOSSIBLE])
def test_an_impossible_position_names_the_cause(cause, players, turn):
    refuses(Table(players=3), position(*players, **turn), cause)


@pytest.mark.parametrize(
    ("part", "change", "cause"),
    [
        ("tiles", {"at": [3, 0, -3]}, "no tile at"),
        ("tiles", {"at": [0, 0, 0]}, "listed once"),
        ("tiles", {"terrain": "ore"}, "set of terrains"),
        ("tiles", {"number": 7}, "set of numbers"),
        ("ports", {"trades": "ore"}, "set of ports"),
        ("ports", {"at": place("desert E")}, "must be a port at"),
        ("ports", {"at": place("wood6 N")}, "'N' is not one of NE"),
    ],
)
def test_an_impossible_island_names_the_cause(part, change, cause):
    written = position()
    written[part][0] |= change
    refuses(Table(players=3), written, cause)


def test_other_mistakes_name_the_cause():
    table = Table()
    table.play(min(table.legal())).play(min(table.legal()))
    refuses(table, table.game.dump_position() | {"turn": 2}, "snake order")
    refuses(table, position(), "has 3 players, but players=4")
    refuses(table, "{}", "should be a JSON object")
    with pytest.raises(ValueError, match="world=1"):
        table.game.dump_position(1)
    with pytest.raises(RuntimeError, match="call reset"):
        make_batch(ID).dump_position()
    with pytest.raises(ValueError, match="already over"):
        Table(position(turns=5), max_turns=5)


def test_a_position_loads_into_one_world_and_leaves_the_others():
    game = make_batch(ID, 3, seed=0, players=3)
    game.reset()
    others = [game.dump_position(world) for world in (0, 2)]
    step = game.load_position(position(turn=2), world=1)
    assert step.acting.argmax(1).tolist() == [0, 2, 0] and step.masks["player"][1].sum() == 1
    assert [game.dump_position(world) for world in (0, 2)] == others


def test_pettingzoo_starts_each_episode_from_a_position():
    start = position(turn=1, phase="roll")
    env, decks = pettingzoo.make("aec", ID, players=3, position=deepcopy(start)), []
    for seed in range(2):
        env.reset(seed=seed)
        assert env.agent_selection == "player_1"
        decks.append(env.unwrapped.game.dump_position()["deck"])
        env.step(0)
    assert decks[0] != decks[1]


def test_every_action_has_its_own_name():
    game = make_batch(ID)
    assert len(set(game.action_names)) == game.groups[0].action_space.n == 252


def test_the_manuals_example_runs(capsys):
    manual = Path(__file__).parents[3] / "docs" / "environments" / "settlers.md"
    for example in re.findall(r"```python\n(.*?)```", manual.read_text(encoding="utf-8"), re.S):
        exec(example, {})
    assert "road at 0,-1,1 E" in capsys.readouterr().out
