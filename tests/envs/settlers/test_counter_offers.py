"""Counter-offers, the features of a deal, and the lot for the first player."""

import numpy as np
import pytest

from envs.settlers.players import with_bots
from envs.settlers.table import ID, Table, action, position
from marl_envs import make_batch
from marl_envs.settlers import actions as act
from marl_envs.settlers.features.basic import FEATURE, FEATURES
from marl_envs.settlers.features.rows import describe_all
from marl_envs.settlers.features.trade import TRADE, TRADES
from marl_envs.settlers.offer_sight import OFFER_SIGHT
from marl_envs.settlers.sight import SIGHT

HANDS = {"wood": 2, "wool": 1}, {"ore": 1, "brick": 1}, {"ore": 2, "grain": 1}
RULES = {"trading": True, "counter_offers": True}


def table(**arguments):
    game = Table(position(*({"hand": hand} for hand in HANDS)), **RULES, **arguments)
    return game.play("offer 1 wood for ore")


def seen(game, seat):
    return game.game.observe(game.game.groups[0], seat)[SIGHT.itemsize :].view(OFFER_SIGHT)[0]


def row(game, move):
    return game.now.afterstates["player"][sorted(game.legal()).index(action(move))].copy()


def trade(game, move):
    return row(game, move)[-TRADES:].view(TRADE)[0]


def test_the_spaces_extend_those_with_trading():
    game = make_batch(ID, **RULES)
    assert len(game.action_names) == 360 and game.reset().observations["player"].shape[-1] == 876
    with pytest.raises(ValueError, match="counter_offers needs trading=True"):
        make_batch(ID, counter_offers=True)


def test_a_standard_counter_offer_keeps_one_side_of_the_offer():
    others = ("brick", "wool", "grain")
    assert table().names("counter") == {
        *(f"counter 1 ore for {count} {name}" for count in (1, 2) for name in others),
        "counter 1 ore for 2 wood",
        "counter 1 brick for 1 wood",
        "counter 1 brick for 2 wood",
    }


def test_the_offerer_chooses_between_an_acceptance_and_a_counter_offer():
    game = table().play("counter 1 brick for 2 wood", "accept offer")
    assert seen(game, 0)["counter_gives"][1].tolist() == [0, 1, 0, 0, 0]
    assert seen(game, 2)["counter_asks"][2].tolist() == [2, 0, 0, 0, 0]
    assert game.names() == {"deal with seat +1", "deal with seat +2", "withdraw offer"}
    game.play("deal with seat +1")
    hands = [game[seat]["hand"] for seat in range(3)]
    assert hands == [{"wool": 1, "brick": 1}, {"wood": 2, "ore": 1}, HANDS[2]]
    assert not seen(game, 0)["counter_gives"].any() and seen(game, 0)["offers_left"] == 2


def test_a_counter_offer_that_cannot_be_paid_can_only_be_turned_down():
    game = table().play("counter 1 ore for 1 grain", "refuse offer")
    assert game.mover == 0 and game.names() == {"withdraw offer"}


def test_any_cards_can_be_drafted_as_a_counter_offer():
    game = table()
    with pytest.raises(ValueError, match="player_1 does not hold"):
        game.game.draft_offer({"wood": 1}, {"wool": 1})
    game.game.draft_offer({"ore": 1, "brick": 1}, {"wood": 2, "wool": 1})
    assert seen(game, 1)["counter_asks"].any() and not seen(game, 0)["counter_asks"].any()
    game.play("counter draft")
    assert "counter draft" not in game.names()
    game.play("refuse offer", "deal with seat +1")
    assert (game[0]["hand"], game[1]["hand"]) == (HANDS[1], HANDS[0])


def test_counter_offers_are_part_of_the_position():
    written = table().play("counter 1 ore for 2 wood").game.dump_position()
    assert written["offer"]["answers"] == [{"give": {"ore": 1}, "ask": {"wood": 2}}]
    loaded = Table(written, **RULES)
    assert loaded.game.dump_position() == written
    assert loaded.play("refuse offer", "deal with seat +1")[0]["hand"] == {"wool": 1, "ore": 1}
    with pytest.raises(ValueError, match="need counter_offers=True"):
        Table(written, trading=True)


def test_the_bot_counters_with_what_it_needs():
    needy = {"hand": {"grain": 2, "ore": 2, "wool": 3}}
    offer = {"give": {"ore": 1}, "ask": {"grain": 1}}
    game = Table(position({"hand": {"ore": 1}}, needy, offer=offer), **RULES).game
    assert act.NAMES[with_bots(game, np.random.default_rng(0))[0, 1]] == "counter 1 wool for 1 ore"


def test_afterstates_describe_each_deal_and_remember_what_was_refused():
    game = table(afterstates=True)
    counter = trade(game, "counter 1 ore for 2 wood")
    assert counter["countering"] and counter["could_accept"] and not counter["refused_before"]
    assert counter["gets"].tolist() == [1, 0, 0, 0, 0] and counter["seated"].tolist() == [1, 0, 0]
    assert not row(game, "refuse offer")[-TRADES:].any()
    game.play("counter 1 ore for 2 wood", "refuse offer")
    hand = row(game, "deal with seat +1")[:FEATURES].view(FEATURE)[0]["hand"]
    assert (4 * hand).tolist() == [0, 0, 1, 0, 1]
    game.play("withdraw offer", "end turn").roll(2)
    assert trade(game, "offer 1 ore for wood")["refused_before"] == 0
    game.play("end turn").roll(2).play("end turn").roll(2)
    assert trade(game, "offer 1 wood for ore")["refused_before"] == 1
    assert not row(game, "end turn")[-TRADES:].any()
    game.play("offer 1 wood for ore")
    assert trade(game, "counter 1 ore for 2 wood")["refused_before"] == 1
    game.play("refuse offer", "accept offer", "deal with seat +2")
    assert trade(game, "offer 1 wood for ore")["refused_before"] == 0


def test_a_position_with_one_legal_move_compiles_nothing_new():
    game = make_batch(ID, seed=0, afterstates=True, **RULES)
    game.reset()
    kernels, rng, fewest = len(describe_all.signatures), np.random.default_rng(0), 9
    for _ in range(30):
        fewest = min(fewest, len(game.step({"player": with_bots(game, rng)}).afterstates["player"]))
    assert fewest == 1 and len(describe_all.signatures) == kernels


def test_any_seat_may_be_drawn_to_begin():
    game = make_batch(ID, 60, seed=0, players=3, random_first_player=True)
    first, rng, movers = game.reset().acting.argmax(1), np.random.default_rng(0), []
    for _ in range(13):
        game.load_position(game.dump_position())
        movers.append(game.now.acting.argmax(1))
        game.step({"player": with_bots(game, rng)})
    assert np.bincount(first).min() > 10
    assert ((np.array(movers[::2]) - first).T % 3 == [0, 1, 2, 2, 1, 0, 0]).all()
