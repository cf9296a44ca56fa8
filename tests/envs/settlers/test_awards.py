"""A hand-built position for each rule of the longest road, the largest army and winning."""

import pytest

from envs.settlers.table import Table, position, sides

ROADS = {"wood": 3, "brick": 3}
HOUSE = {"wood": 1, "brick": 1, "wool": 1, "grain": 1}
# From the desert's north corner round to its north-west one, and on.
WINDING = [*sides("desert", "NE E SE SW W"), *sides("ore9", "NE NW W")]
# The second player's settlement is two roads from the desert's south corner.
CUTTER = {"settlements": ["wool11 S"], "roads": sides("wool11", "SE E"), "hand": HOUSE}


def length(table, seat=0):
    return table.game.positions[0]["road_length"][seat]


def third(roads):
    """The third player, with a line of roads down the east coast."""
    line = [*sides("brick9", "SW SE E NE"), *sides("wool10", "E NE")]
    return {"roads": line[:roads], "hand": ROADS}


@pytest.mark.parametrize(
    ("roads", "expected"),
    [
        (["desert NE", "desert NW", "wood5 W"], 2),  # a fork
        (sides("desert"), 6),  # a ring
        ([*sides("desert"), "wood5 W", "wood5 NW"], 8),  # a ring with a tail
        ([*sides("desert"), "wood5 W", "wool11 E"], 7),  # only one of two tails can count
        (sides("desert") + sides("wood5", "W NW NE E SE"), 11),  # a figure of eight
    ],
)
def test_a_road_is_its_longest_trail(roads, expected):
    assert length(Table(position({"roads": roads}))) == expected


def test_five_roads_earn_the_longest_road():
    table = Table(position({"roads": WINDING[:3], "hand": ROADS}))
    assert table.play("road at desert SW")["longest_road"] is None
    assert table.play("road at desert W")["longest_road"] == 0


def test_a_tie_leaves_the_longest_road_where_it_is():
    table = Table(position({"roads": WINDING[:5]}, {}, third(4), turn=2))
    assert table.play("road at wool10 E")["longest_road"] == 0
    assert table.play("road at wool10 NE")["longest_road"] == 2


def test_a_road_runs_through_its_own_settlement():
    table = Table(position({"roads": WINDING[:5], "hand": HOUSE}))
    assert length(table.play("settlement at desert S")) == 5


@pytest.mark.parametrize(
    ("mine", "theirs", "left", "holder"),
    [
        (6, 1, 3, None),  # nobody has five any more
        (6, 5, 3, 2),  # it passes to the next longest
        (8, 5, 5, 0),  # the holder is still among the longest
        (8, 6, 5, 2),
    ],
)
def test_a_settlement_cuts_a_road(mine, theirs, left, holder):
    table = Table(position({"roads": WINDING[:mine]}, CUTTER, third(theirs), turn=1))
    assert table["longest_road"] == 0
    table.play("settlement at desert S")
    assert (length(table), table["longest_road"]) == (left, holder)


def test_after_a_cut_a_tie_between_others_leaves_it_with_nobody():
    cutter = CUTTER | {"roads": sides("wool11", "E SE SW W") + sides("wood10", "NE")}
    table = Table(position({"roads": WINDING[:6]}, cutter, third(5), turn=1))
    table.play("settlement at desert S")
    assert [length(table, seat) for seat in range(3)] == [3, 5, 5] and table["longest_road"] is None
    assert table.play("end turn").roll(3).play("road at wool10 NE")["longest_road"] == 2


def test_a_ring_cut_once_is_still_six_long():
    table = Table(position({"roads": sides("desert")}, CUTTER, turn=1))
    assert length(table.play("settlement at desert S")) == 6 and table["longest_road"] == 0


@pytest.mark.parametrize(
    ("mine", "theirs", "holder"), [(1, 0, None), (2, 2, 0), (2, 3, 1), (3, 3, 0)]
)
def test_the_largest_army_takes_three_knights_and_more_than_the_holder(mine, theirs, holder):
    me, opponent = (
        {"cards": {"knight": 1}, "played": {"knight": mine}},
        {"played": {"knight": theirs}},
    )
    start = position(me, opponent, largest_army=1 if theirs >= 3 else None)
    assert Table(start).play("play knight")["largest_army"] == holder


def test_ten_points_win_with_a_card_just_bought():
    me = {"cities": ["desert N"], "roads": WINDING[:5], "played": {"knight": 3}}
    me |= {"cards": {"victory_point": 2}, "hand": {"wool": 1, "grain": 1, "ore": 1}, "rolls": 7}
    rest = {
        "knight": 11,
        "road_building": 2,
        "year_of_plenty": 2,
        "monopoly": 2,
        "victory_point": 2,
    }
    start = position(me, {"cards": rest}, deck=["victory_point"])
    assert Table(start).play("buy card").now.rewards.tolist() == [[1, 0, 0]]
    now = Table(start, win_bonus=5, loss_penalty=2).play("buy card").now
    assert now.rewards.tolist() == [[5, -2, -2]]
    assert now.terminated.all() and now.done.all() and not now.masks["player"].any()
    assert now.stats["won"].tolist() == [[1, 0, 0]] and now.stats["points"].tolist() == [[10, 4, 2]]
    built = {"settlements": 1, "cities": 1, "roads": 6, "cards": 6, "knights": 3}
    rest = {"points": 10, "won": 1, "rolls": 7, "longest_road": 1, "largest_army": 1}
    assert {name: values[0, 0] for name, values in now.stats.items()} == built | rest


def test_ten_points_win_only_on_their_owners_turn():
    nearly = third(5) | {"cities": ["brick9 SW"], "cards": {"victory_point": 5}}
    table = Table(position({"roads": WINDING[:6]}, CUTTER, nearly, turn=1))
    assert table.play("settlement at desert S")["longest_road"] == 2 and not table.now.done[0]
    assert table.play("end turn").now.rewards.tolist() == [[0, 0, 1]] and table.now.done[0]
