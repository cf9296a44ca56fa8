"""A hand-built position for each rule of the board, the dice, building and trade."""

from collections import Counter

import numpy as np
import pytest

from envs.settlers import slow_rules
from envs.settlers.table import ID, Table, action, actions, place, position, sides
from marl_envs import make_batch

RICH = {"wood": 3, "brick": 3, "wool": 3, "grain": 3, "ore": 3}


def boards(worlds, **arguments):
    game = make_batch(ID, worlds, seed=0, **arguments)
    game.reset()
    return [game.dump_position(world) for world in range(worlds)]


def test_shuffled_boards_have_every_piece_and_keep_sixes_and_eights_apart():
    dealt = boards(300) + boards(1, fixed_board=True)
    for board in dealt:
        terrains = Counter(tile["terrain"] for tile in board["tiles"])
        assert terrains == {"wood": 4, "wool": 4, "grain": 4, "brick": 3, "ore": 3, "desert": 1}
        numbers = sorted(tile["number"] for tile in board["tiles"] if tile["terrain"] != "desert")
        assert numbers == sorted([2, 12] + [3, 4, 5, 6, 8, 9, 10, 11] * 2)
        assert {"at": board["robber"], "terrain": "desert", "number": None} in board["tiles"]
        ports = Counter(port["trades"] for port in board["ports"])
        assert ports == {"any": 4} | dict.fromkeys(RICH, 1)
        hot = {tuple(tile["at"]) for tile in board["tiles"] if tile["number"] in (6, 8)}
        assert not any(edge <= hot for edge in slow_rules.EDGES)
        assert sorted(Counter(board["deck"]).values()) == [2, 2, 2, 5, 14]
    for part in "tiles", "ports", "deck":
        assert len({str(board[part]) for board in dealt}) > 280
    assert len({tuple(board["robber"]) for board in dealt}) == 19


def test_ports_lie_apart_on_the_coast():
    edges = [slow_rules.edge(*port["at"]) for port in boards(1)[0]["ports"]]
    assert all(len(edge & set(slow_rules.LAND)) == 1 for edge in edges)
    assert len({end for edge in edges for end in slow_rules.ENDS[edge]}) == 18


def test_the_fixed_board_is_always_the_same_but_its_deck_is_not():
    a, b = boards(2, fixed_board=True)
    assert a["tiles"] == b["tiles"] and a["ports"] == b["ports"] and a["deck"] != b["deck"]


@pytest.mark.parametrize("order", [[0, 1, 1, 0], [0, 1, 2, 2, 1, 0], [0, 1, 2, 3, 3, 2, 1, 0]])
def test_the_set_up_goes_round_and_back(order):
    table = Table(players=len(order) // 2)
    for seat in order:
        for verb in "settlement", "road":
            assert table.mover == seat and table.legal() == table.legal(verb)
            table.play(min(table.legal()))
    assert table.mover == 0 and table.names() == {"roll"}


def test_only_the_second_settlement_brings_resources_and_its_road_starts_there():
    table = Table(players=2, fixed_board=True).play("settlement at wood6 SE", "road at wood6 E")
    table.play("settlement at ore4 N", "road at ore4 NE", "settlement at brick9 SW")
    assert table[0]["hand"] == {} and table[1]["hand"] == {"brick": 1, "grain": 1, "wood": 1}
    assert table.legal() == actions("road", "brick9 W", "brick9 SW", "grain6 SE")
    table.play("road at brick9 W", "settlement at desert N")
    assert table[0]["hand"] == {"brick": 1, "wood": 1}


def test_the_distance_rule_holds_in_the_set_up():
    table = Table(fixed_board=True)
    everywhere = table.legal()
    table.play("settlement at desert N", "road at desert NE")
    closed = actions("settlement", "desert N", "desert NE", "desert NW", "wood5 NW")
    assert len(everywhere) == 54 and everywhere - table.legal() == closed


def test_a_settlement_needs_a_road_and_a_gap():
    assert not Table(position({"hand": RICH})).legal("settlement")
    table = Table(position({"hand": RICH, "roads": sides("desert", "NE E")}))
    assert table.legal("settlement") == actions("settlement", "desert SE")


def test_a_road_joins_its_own_and_cannot_pass_an_opponent():
    opponent = {"settlements": ["desert SE"], "roads": ["desert SE"]}
    table = Table(position({"hand": RICH, "roads": sides("desert", "NE E")}, opponent))
    inland = actions("road", "desert NW", "wood5 W", "wood5 SE")
    assert table.legal("road") == inland | actions("road", "ore8 NE", "ore8 SE", "wool10 NE")


@pytest.mark.parametrize(
    ("move", "cost"),
    [
        ("road at desert SE", {"wood": 1, "brick": 1}),
        ("settlement at desert SE", {"wood": 1, "brick": 1, "wool": 1, "grain": 1}),
        ("city at desert N", {"grain": 2, "ore": 3}),
        ("buy card", {"wool": 1, "grain": 1, "ore": 1}),
    ],
)
def test_a_build_takes_exactly_its_cost(move, cost):
    roads = sides("desert", "NE E")
    assert Table(position({"hand": cost, "roads": roads})).play(move)[0]["hand"] == {}
    for resource in cost:
        short = RICH | {resource: cost[resource] - 1}
        assert action(move) not in Table(position({"hand": short, "roads": roads})).legal()


def test_pieces_run_out_and_a_city_frees_a_settlement():
    roads = sides("desert") + sides("brick4", "W NW NE E SW") + sides("ore9", "NW W SW")
    built = ["desert N", "desert SE", "desert SW", "brick4 N"]
    table = Table(position({"hand": RICH, "roads": roads, "settlements": built}))
    assert len(table[0]["roads"]) == 15 and not table.legal("road") | table.legal("settlement")
    assert table.play("city at desert N").legal("settlement")
    roads, built[3] = [*sides("desert", "W NW NE E"), "wood5 SE"], "wood5 SE"
    table = Table(position({"hand": RICH, "roads": roads, "cities": built}))
    assert table[0]["settlements"] and not table.legal("city")


def test_a_roll_pays_one_for_a_settlement_and_two_for_a_city_unless_the_robber_is_there():
    city = {"cities": ["wool11 S"]}
    table = Table(position({}, city, phase="roll")).roll(4)
    assert [table[seat]["hand"] for seat in range(3)] == [{"brick": 1}, {"ore": 2}, {}]
    table = Table(position({}, city, phase="roll", robber="ore4")).roll(4)
    assert [table[seat]["hand"] for seat in range(3)] == [{"brick": 1}, {}, {}]


def test_two_fair_dice_are_rolled():
    game = make_batch(
        ID, 36_000, seed=0, players=3, position=Table(position(phase="roll")).game.dump_position()
    )
    game.reset()
    game.step({"player": np.full((36_000, 3), action("roll"))})
    _, counts = np.unique(game.positions["dice"], axis=0, return_counts=True)
    assert len(counts) == 36 and abs(counts - 1000).max() < 130


@pytest.mark.parametrize(("hoard", "paid"), [(17, 1), (18, 0)])
def test_a_short_bank_pays_none_of_several_claims(hoard, paid):
    """Both of the first two players are owed one ore on an 8, and the second also grain."""
    second = {"settlements": ["ore8 SW", "grain8 N"], "roads": ["ore8 W"]}
    second["roads"] += sides("wood5", "NE E SE") + sides("desert", "E SE") + sides("brick3", "W")
    first = {"settlements": ["wool2 N"], "roads": ["wool2 NE"]}
    table = Table(position(first, second, {"hand": {"ore": hoard}}, phase="roll")).roll(8)
    assert [table[seat]["hand"].get("ore", 0) for seat in range(2)] == [paid, paid]
    assert table[1]["hand"]["grain"] == 1


def test_a_short_bank_gives_a_single_claim_what_is_left():
    table = Table(position({}, {"cities": ["wool11 S"]}, {"hand": {"ore": 18}}, phase="roll"))
    assert table.roll(4)[1]["hand"] == {"ore": 1}


def test_on_a_seven_hands_over_seven_discard_half_by_choice():
    hands = {"wood": 8}, {"ore": 7}, {"wool": 8, "grain": 1}
    table = Table(position(*({"hand": hand} for hand in hands), phase="roll", turn=1)).roll(7)
    assert table.mover == 2 and table.names() == {"discard wool", "discard grain"}
    assert table.play("discard grain").names() == {"discard wool"}
    assert table.play(*["discard wool"] * 3).mover == 0
    table.play(*["discard wood"] * 4)
    assert [table[seat]["hand"] for seat in range(3)] == [{"wood": 4}, {"ore": 7}, {"wool": 5}]
    assert table.mover == 1 and table["phase"] == "robber"


def test_the_robber_must_move_and_steals_from_a_neighbour_with_cards():
    start = position({"hand": {"wood": 1}}, {"hand": {"ore": 1}}, phase="robber", dice=[3, 4])
    table = Table(start)
    assert len(table.legal()) == 18 and action("robber to desert") not in table.legal()
    assert table.play("robber to ore4").names() == {"steal from seat +1"}
    table.play("steal from seat +1")
    assert table[0]["hand"] == {"wood": 1, "ore": 1} and table[1]["hand"] == {}
    assert table["robber"] == place("ore4") and table["phase"] == "main"
    for nobody_to_rob in "wood5", "brick9", "wool2":
        assert Table(start).play(f"robber to {nobody_to_rob}")["phase"] == "main"


def test_each_card_is_as_likely_to_be_stolen():
    victim = {"hand": {"brick": 3, "ore": 1}}
    start = Table(position({}, victim, phase="steal", dice=[3, 4], robber="ore4")).game
    game = make_batch(ID, 4000, seed=0, players=3, position=start.dump_position())
    game.reset()
    game.step({"player": np.full((4000, 3), action("steal from seat +1"))})
    assert game.positions["hand"][:, 0].sum(0) == pytest.approx([0, 3000, 0, 0, 1000, 0], abs=90)


@pytest.mark.parametrize(
    ("corner", "road", "wool_rate", "ore_rate"),
    [
        ("desert N", "desert NE", 4, 4),
        ("wood6 N", "wood6 NE", 3, 3),
        ("grain3 N", "grain3 NW", 2, 4),
    ],
)
def test_trade_rates(corner, road, wool_rate, ore_rate):
    for resource, rate in ("wool", wool_rate), ("ore", ore_rate):
        pieces = {"settlements": [corner], "roads": [road]}
        assert not Table(position(pieces | {"hand": {resource: rate - 1}})).legal("trade")
        table = Table(position(pieces | {"hand": {resource: rate}}))
        assert len(table.legal("trade")) == 4
        assert table.play(f"trade {resource} for wood")[0]["hand"] == {"wood": 1}


def test_the_bank_cannot_trade_what_it_lacks():
    table = Table(position({"hand": {"wool": 4}}, {"hand": {"ore": 19, "wood": 19}}))
    assert table.names("trade") == {"trade wool for brick", "trade wool for grain"}


def test_nothing_is_built_or_traded_before_the_roll():
    assert Table(position({"hand": RICH | {"ore": 4}}, phase="roll")).names() == {"roll"}


def test_the_turn_limit_truncates_everyone_and_pays_nothing():
    table = Table(position(turns=9), max_turns=10, loss_penalty=1).play("end turn")
    now = table.now
    assert now.truncated.all() and now.done.all() and not now.terminated.any()
    assert not now.rewards.any() and not now.masks["player"].any() and not now.stats["won"].any()


def test_builds_are_paid_only_if_asked():
    start = position({"hand": RICH | {"grain": 4, "ore": 4}})
    moves = (
        "road at desert E",
        "settlement at desert SE",
        "city at desert N",
        "buy card",
        "end turn",
    )
    for scale in 0, 0.5:
        table = Table(start, build_reward=scale)
        paid = [table.play(move).now.rewards[0].tolist() for move in moves]
        assert paid == [[scale * pips, 0, 0] for pips in (1, 5 + 2, 3 + 4, 1, 0)]


def test_arguments_have_limits():
    for name, value in ("players", 1), ("players", 5), ("max_turns", 0), ("build_reward", -1):
        with pytest.raises(ValueError, match=f"{name}={value}"):
            make_batch(ID, **{name: value})
