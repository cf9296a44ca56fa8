"""A hand-built position for each rule of the development cards."""

import pytest

from envs.settlers.table import Table, actions, position, sides

PRICE = {"wool": 1, "grain": 1, "ore": 1}
ONE_OF_EACH = {"knight": 1, "road_building": 1, "year_of_plenty": 1, "monopoly": 1}
WHOLE_DECK = dict.fromkeys(ONE_OF_EACH, 2) | {"knight": 14, "victory_point": 5}


def test_a_card_comes_off_the_top_and_waits_for_the_next_turn():
    rest = {"cards": WHOLE_DECK | {"knight": 13, "monopoly": 1}}
    table = Table(position({"hand": PRICE}, rest, deck=["knight", "monopoly"])).play("buy card")
    assert table[0]["cards"] == {"knight": 1} and table["deck"] == ["monopoly"]
    assert table.names() == {"end turn"}
    table.play("end turn").roll(3).play("end turn").roll(3).play("end turn")
    assert table.names() == {"roll", "play knight"}


def test_an_older_card_of_the_kind_just_bought_may_be_played():
    assert Table(position({"cards": {"knight": 2}}, new_cards={"knight": 1})).legal("play knight")


def test_an_empty_deck_sells_nothing():
    assert Table(position({"hand": PRICE}, {"cards": WHOLE_DECK})).names() == {"end turn"}


def test_one_card_a_turn_and_it_may_come_before_the_roll():
    table = Table(position({"cards": ONE_OF_EACH}, {"cards": {"knight": 1}}, phase="roll"))
    assert len(table.legal("play")) == 1 + 1 + 15 + 5
    assert table.play("play knight", "robber to wool2").names() == {"roll"}
    assert table.roll(3).names() == {"end turn"}
    assert table.play("end turn").names() == {"roll", "play knight"}


def test_a_knight_robs_but_nobody_discards():
    table = Table(position({"cards": {"knight": 1}}, {"hand": {"ore": 9}}))
    table.play("play knight", "robber to ore4", "steal from seat +1")
    assert table[0]["hand"] == {"ore": 1} and table[1]["hand"] == {"ore": 8}
    assert table[0]["played"] == {"knight": 1} and table["phase"] == "main"


@pytest.mark.parametrize("phase", ["roll", "main"])
def test_road_building_lays_two_roads_for_nothing(phase):
    table = Table(position({"cards": {"road_building": 1}, "hand": {"wood": 1}}, phase=phase))
    table.play("play road building", "road at desert E")
    assert table.legal() == table.legal("road") >= actions("road", "desert SE")
    table.play("road at desert SE")
    assert len(table[0]["roads"]) == 4 and table[0]["hand"] == {"wood": 1}
    assert table["phase"] == phase


def test_road_building_lays_only_the_roads_that_are_left():
    roads = sides("desert") + sides("brick4", "W NW NE E SW") + sides("ore9", "NW W")
    table = Table(position({"cards": {"road_building": 2}, "roads": roads}))
    assert table.play("play road building", "road at ore9 SW")["phase"] == "main"
    assert not Table(table.game.dump_position() | {"card_played": False}).legal("play")


def test_year_of_plenty_takes_two_that_the_bank_has():
    hoard = {"wood": 19, "brick": 19, "wool": 19, "grain": 18}
    table = Table(position({"cards": {"year_of_plenty": 1}}, {"hand": hoard}))
    both = "play year of plenty for grain and ore"
    assert table.names("play") == {both, "play year of plenty for ore and ore"}
    assert table.play(both)[0]["hand"] == {"grain": 1, "ore": 1}


def test_monopoly_takes_one_resource_from_everyone():
    opponents = {"hand": {"ore": 2, "wood": 1}}, {"hand": {"ore": 3}}
    table = Table(position({"cards": {"monopoly": 1}, "hand": {"ore": 1}}, *opponents))
    table.play("play monopoly on ore")
    assert [table[seat]["hand"] for seat in range(3)] == [{"ore": 6}, {"wood": 1}, {}]


def test_a_victory_point_is_never_played():
    assert Table(position({"cards": {"victory_point": 3}})).names() == {"end turn"}
