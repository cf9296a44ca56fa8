"""Trade between players."""

import json

import numpy as np
import pettingzoo
import pytest
from pettingzoo.test import api_test

import marl
from envs.settlers.players import with_bots
from envs.settlers.table import ID, Table, action, position
from marl.policies.saved import SavedPolicy
from marl_envs import make_batch
from marl_envs.settlers import actions as act
from marl_envs.settlers.board import BANK, MAX_OFFERS, RESOURCES
from marl_envs.settlers.features.basic import FEATURE, FEATURES
from marl_envs.settlers.features.extra import EXTRA, EXTRAS
from marl_envs.settlers.offer_sight import OFFER_SIGHT
from marl_envs.settlers.sight import SIGHT

HANDS = {"hand": {"wood": 2, "wool": 1}}, {"hand": {"ore": 1}}, {"hand": {"ore": 2, "grain": 1}}


def table(**arguments):
    return Table(position(*HANDS), trading=True, **arguments)


def offer_seen(table, seat):
    seen = table.game.observe(table.game.groups[0], seat)
    return np.resize(seen[SIGHT.itemsize :], OFFER_SIGHT.itemsize).view(OFFER_SIGHT)[0]


def test_the_released_spaces_are_the_start_of_those_with_trading():
    plain, trading = make_batch(ID, seed=0), make_batch(ID, seed=0, trading=True)
    assert (len(plain.action_names), len(trading.action_names)) == (252, 299)
    assert trading.action_names[:252] == plain.action_names
    a, b = (game.reset().observations["player"] for game in (plain, trading))
    assert (a.shape[-1], b.shape[-1]) == (820, 836) and np.array_equal(a, b[..., :820])
    assert plain.arrays.keys() == {"positions", "streams", "log"}


def test_an_offer_goes_round_the_table_and_the_offerer_picks_a_partner():
    game = table().play("offer 2 wood for ore")
    assert game.mover == 1 and game.names() == {"accept offer", "refuse offer"}
    game.play("accept offer")
    seen = offer_seen(game, 2)
    assert (seen["offer_gives"].tolist(), seen["offer_asks"][4]) == ([2, 0, 0, 0, 0], 1)
    assert seen["accepted"].tolist() == [0, 0, 1, 0] and seen["offers_left"] == MAX_OFFERS - 1
    game.play("accept offer")
    assert game.names() == {"deal with seat +1", "deal with seat +2", "withdraw offer"}
    game.play("deal with seat +2")
    hands = [game[seat]["hand"] for seat in range(3)]
    assert hands == [{"wool": 1, "ore": 1}, {"ore": 1}, {"wood": 2, "grain": 1, "ore": 1}]
    assert game.mover == 0 and "end turn" in game.names()


def test_an_opponent_without_the_cards_is_asked_but_can_only_refuse():
    game = table().play("offer 1 wool for grain")
    assert game.mover == 1 and game.names() == {"refuse offer"}
    game.play("refuse offer", "accept offer", "withdraw offer")
    assert [game[seat]["hand"] for seat in range(3)] == [hand["hand"] for hand in HANDS]


def test_offers_are_bounded_and_a_refused_one_is_not_repeated():
    game = table()
    assert len(game.legal("offer")) == 12  # one or two wood, or one wool, for each other resource
    for _ in range(MAX_OFFERS):
        offer = min(game.legal("offer"))
        assert offer not in game.play(offer, "refuse offer", "refuse offer").legal()
    assert not game.legal("offer")
    with pytest.raises(ValueError, match="at most 3 offers"):
        game.game.draft_offer({"wood": 1}, {"ore": 1})
    assert not game.play("end turn").legal("offer")  # before the roll
    assert game.roll(2).legal("offer")


def test_any_cards_can_be_offered_by_a_draft_that_only_its_author_sees():
    game = table()
    game.game.draft_offer({"wood": 2, "wool": 1}, {"ore": 2, "grain": 1})
    assert offer_seen(game, 0)["offer_asks"].any() and not offer_seen(game, 1)["offer_asks"].any()
    game.play("offer draft", "refuse offer", "accept offer", "deal with seat +2")
    assert (game[0]["hand"], game[2]["hand"]) == (HANDS[2]["hand"], HANDS[0]["hand"])
    assert "offer draft" not in game.names()


@pytest.mark.parametrize(
    ("give", "ask", "message"),
    [
        ({"wood": 3}, {"ore": 1}, "does not hold"),
        ({"wood": 1}, {}, "gives some cards, and asks"),
        ({"wood": 2}, {"wood": 1}, "of other kinds"),
        ({"gold": 1}, {"ore": 1}, "'gold' is not one of wood"),
        ({"wood": -1}, {"ore": 1}, "0 to 19 wood"),
        ({"wood": 1}, {"ore": 1.5}, "0 to 19 ore"),
    ],
)
def test_impossible_drafts_are_refused(give, ask, message):
    with pytest.raises(ValueError, match=message):
        table().game.draft_offer(give, ask)


def test_an_open_offer_is_part_of_the_position(tmp_path):
    game = table().play("offer 1 wood for ore", "accept offer")
    written = game.game.dump_position()
    assert written["offer"] == {"give": {"wood": 1}, "ask": {"ore": 1}, "answers": [True]}
    (path := tmp_path / "position.json").write_text(json.dumps(written), encoding="utf-8-sig")
    loaded = Table(position=str(path), players=3, trading=True)
    assert loaded.game.dump_position() == written and loaded.mover == 2
    assert loaded.play("refuse offer").names() == {"deal with seat +1", "withdraw offer"}
    with pytest.raises(ValueError, match="need trading=True"):
        Table(written)
    with pytest.raises(ValueError, match="player_1 lacks the cards to accept"):
        Table(written | {"offer": written["offer"] | {"ask": {"grain": 1}}}, trading=True)
    with pytest.raises(ValueError, match="cannot read that file"):
        Table(position=str(tmp_path / "missing.json"))


def test_afterstates_show_the_hand_after_the_deal():
    def hand_after(move):
        row = game.now.afterstates["player"][sorted(game.legal()).index(action(move))]
        return (4 * row[:FEATURES].copy().view(FEATURE)[0]["hand"]).tolist()

    game = table(afterstates=True)
    game.game.ledgers[0]["guess"], game.game.ledgers[0]["known"][:, 1, 4] = 0, 1
    game.game.draft_offer({"wood": 1}, {"ore": 2})
    assert hand_after("offer 2 wood for ore") == [0, 0, 1, 0, 1]
    assert hand_after("offer 1 wood for brick") == [1, 0, 1, 0, 0]  # nobody seems to have any
    game.play("offer draft", "refuse offer")
    assert hand_after("accept offer") == [0, 0, 0, 1, 0]  # two for one counts as a gift
    game.play("refuse offer", "offer 2 wood for ore")
    assert hand_after("accept offer") == [2, 0, 0, 0, 0]
    assert hand_after("refuse offer") == [0, 0, 0, 0, 1]


@pytest.mark.parametrize(("bots", "turns"), [(True, 1000), (False, 80)])
@pytest.mark.parametrize("counters", [False, True])
def test_cards_are_conserved_and_games_end(bots, turns, counters):
    game = make_batch(ID, 32, seed=0, trading=True, counter_offers=counters, max_turns=turns)
    rng, step, deals, ended = np.random.default_rng(0), game.reset(), 0, 0
    for _ in range(1600):
        actions, hands = with_bots(game, rng, bots), game.positions["hand"].copy()
        talking = (actions * step.acting).max(1) >= act.OFFER
        dealing = act.KIND[(actions * step.acting).max(1)] == act.DEAL
        step, after = game.step({"player": actions}), game.positions["hand"]
        assert (after >= 0).all()
        assert (after[..., :RESOURCES].sum(1) + game.positions["bank"] == BANK).all()
        assert np.array_equal((after != hands).any(2).sum(1)[talking], 2 * dealing[talking])
        deals, ended = deals + dealing.sum(), ended + step.done.sum()
    assert deals > 100 and ended >= 10


def test_the_bot_takes_a_good_offer_but_not_a_lopsided_one_or_the_leaders():
    def answer(give, ask, **offerer):
        needy = {"hand": {"grain": 2, "ore": 2, "wool": 3}}
        start = position({"hand": {"ore": 1}} | offerer, needy, offer={"give": give, "ask": ask})
        return act.NAMES[with_bots(Table(start, trading=True).game, np.random.default_rng(0))[0, 1]]

    assert answer({"ore": 1}, {"wool": 1}) == "accept offer"
    assert answer({"ore": 1}, {"grain": 1}) == answer({"ore": 1}, {"wool": 2}) == "refuse offer"
    roads = ["desert NE", "desert E", "desert SE", "desert SW", "desert W"]
    leader = {"cities": ["desert N", "desert SE"], "roads": roads, "played": {"knight": 3}}
    assert answer({"ore": 1}, {"wool": 1}, **leader) == "refuse offer"


@pytest.mark.filterwarnings("ignore")
def test_the_pettingzoo_form_keeps_its_contract():
    arguments = {"trading": True, "counter_offers": True, "afterstates": True, "max_turns": 8}
    api_test(pettingzoo.make("aec", ID, **arguments), 200)


def test_a_learner_trains_on_offers_and_answers(tmp_path):
    settings = {"num_envs": 16, "warmup_steps": 500, "evaluations": 1, "eval_episodes": 1}
    arguments = {"trading": True, "afterstates": True, "max_turns": 20}
    run = marl.train(ID, None, arguments, settings, steps=2500, out=tmp_path / "run", quiet=True)
    scale = SavedPolicy.load(run.folder / "last.safetensors").nets["player"].normaliser.scale
    spread = scale > 1e-9  # a feature that never varied is silenced
    varied = spread[FEATURES : FEATURES + EXTRAS].float().numpy().view(EXTRA)[0]
    assert varied["offering"] and varied["accepting"] and not varied["few_players"].any()
