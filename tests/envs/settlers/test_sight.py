"""What the observation and the afterstates hold, and what they must not."""

import numpy as np
import pettingzoo
import pytest

from envs.settlers.players import with_bots
from envs.settlers.table import ID, Table, action, position, sides
from marl_envs import make_batch
from marl_envs.settlers.features.basic import FEATURE
from marl_envs.settlers.sight import BANK_IN_SIGHT, LAYOUT, SIGHT, highest


def seen(table, seat):
    return table.game.observe(table.game.groups[0], seat).view(SIGHT)[0]


def after(table, move):
    row = sorted(table.legal()).index(action(move))
    return table.now.afterstates["player"][row].copy().view(FEATURE)[0]


def redeal(piles, rng):
    """Shuffles piles of `{name: count}` together, and deals piles of the same sizes."""
    cards = [name for pile in piles for name, count in pile.items() for _ in range(count)]
    rng.shuffle(cards)
    hands = np.split(np.array(cards), np.cumsum([sum(pile.values()) for pile in piles])[:-1])
    return [{name: hand.tolist().count(name) for name in sorted(set(hand))} for hand in hands]


def reshuffle(written, mover, rng):
    """Deals again the opponents' cards, the deck, and all of the bank that is out of sight."""
    players = written["players"]
    opponents = [player for seat, player in enumerate(players) if seat != mover]
    buried = {
        resource: max(0, 19 - BANK_IN_SIGHT - sum(p["hand"].get(resource, 0) for p in players))
        for resource in ("wood", "brick", "wool", "grain", "ore")
    }
    *hands, _ = redeal([opponent["hand"] for opponent in opponents] + [buried], rng)
    deck = {name: written["deck"].count(name) for name in written["deck"]}
    *cards, deck = redeal([opponent["cards"] for opponent in opponents] + [deck], rng)
    for opponent, hand, held in zip(opponents, hands, cards, strict=True):
        opponent["hand"], opponent["cards"] = hand, held
    written["deck"] = rng.permutation(
        [n for n, count in deck.items() for _ in range(count)]
    ).tolist()


def test_reshuffling_what_the_mover_cannot_see_changes_nothing_for_them():
    game, twin = (make_batch(ID, seed=seed, afterstates=True) for seed in range(2))
    step, rng, compared = game.reset(), np.random.default_rng(0), 0
    twin.reset()
    for _ in range(1000):
        step = game.step({"player": with_bots(game, rng, np.array([True, True, True, False]))})
        mover, written = step.acting[0].argmax(), game.dump_position()
        reshuffle(written, mover, rng)
        try:
            other = twin.load_position(written)
        except ValueError as error:  # the new deal may hand the player in turn a win
            assert "points in the phase" in str(error)
            continue
        # A stack that is low enough to count would show the exchange.
        if step.done[0] or min(game.positions[0]["bank"]) < BANK_IN_SIGHT:
            continue
        for shown in "observations", "masks":
            mine, theirs = (getattr(s, shown)["player"][0, mover] for s in (step, other))
            assert np.array_equal(mine, theirs)
        assert np.array_equal(step.afterstates["player"], other.afterstates["player"])
        compared += not np.array_equal(game.state(), twin.state())
    assert compared > 700


def test_a_player_sees_from_their_own_seat_and_only_counts_of_the_others():
    cards = {"victory_point": 2, "knight": 1}
    table = Table(position({"hand": {"ore": 17}}, {"cards": cards, "hand": {"wood": 2}}))
    first, second = seen(table, 0), seen(table, 1)
    assert first["hand"].tolist() == [0, 0, 0, 0, 17] and not first["cards"].any()
    assert second["hand"].tolist() == [2, 0, 0, 0, 0] and second["cards"].tolist() == [
        1,
        0,
        0,
        0,
        2,
    ]
    assert first["hand_size"].tolist() == [17, 2, 0, 0] and first["points"].tolist() == [2, 2, 2, 0]
    assert second["hand_size"].tolist() == [2, 0, 17, 0] and second["turn"].tolist() == [0, 0, 1, 0]
    assert first["card_count"].tolist() == [0, 3, 0, 0] and first["bank"].tolist() == [
        4,
        4,
        4,
        4,
        2,
    ]
    for pieces in "buildings", "roads":
        assert np.array_equal(first[pieces][[1, 2, 0]], second[pieces][:3])


def test_a_batch_has_a_bounded_row_for_each_legal_move_in_order():
    game, single = make_batch(ID, 16, afterstates=True), make_batch(ID, afterstates=True)
    step, rng = game.reset(seed=0), np.random.default_rng(0)
    single.reset()
    for index in range(1200):
        step = game.step({"player": with_bots(game, rng, np.arange(16)[:, None] < 8)})
        rows, (worlds, _, _) = step.afterstates["player"], np.nonzero(step.masks["player"])
        assert len(rows) == len(worlds) and abs(rows).max() < 5
        assert (step.observations["player"] <= highest(LAYOUT)).all()
        if index % 10 == 0:
            alone = single.load_position(game.dump_position(index % 16)).afterstates["player"]
            assert np.array_equal(rows[worlds == index % 16], alone)


def test_pettingzoo_passes_afterstates_to_the_mover_only_if_asked():
    env = pettingzoo.make("aec", ID, afterstates=True)
    env.reset(seed=0)
    observation, *_, info = env.last()
    assert info["afterstates"].shape == (observation["action_mask"].sum(), FEATURE.itemsize // 4)
    assert env.infos["player_1"] == {}
    env = pettingzoo.make("aec", ID)
    env.reset(seed=0)
    assert env.last()[-1] == {}


def test_afterstates_show_what_a_build_changes():
    hand = {"wood": 1, "brick": 1, "wool": 1, "grain": 2, "ore": 4}
    table = Table(
        position({"hand": hand, "roads": sides("desert", "NE E SE SW")}), afterstates=True
    )
    ended, city = after(table, "end turn"), after(table, "city at desert N")
    assert ended["production"] * 10 == pytest.approx([4, 3, 0, 0, 5])
    assert city["production"] * 10 == pytest.approx([8, 6, 0, 0, 5])
    assert city["hand"] * 4 == pytest.approx([1, 1, 1, 0, 1]) and city["points"] * 8 == 3
    assert ended["turn_over"] and ended["at_risk"] and not (city["turn_over"] or city["at_risk"])
    road = after(table, "road at desert W")
    assert road["longest_road"] and road["points"] * 8 == 4 and not ended["longest_road"]
    trade = after(table, "trade ore for wood")
    assert trade["hand"] * 4 == pytest.approx([2, 1, 1, 2, 0])
    assert trade["within_reach"].tolist() == [1, 1, 0, 0]


def test_afterstates_stop_before_chance():
    me = {"hand": {"wool": 1, "grain": 1, "ore": 1}, "cards": {"knight": 1}}
    table = Table(position(me, {"hand": {"ore": 5}}), afterstates=True)
    buying = after(table, "buy card")
    assert buying["drawing_card"] and buying["drawing_point"] == pytest.approx(5 / 24)
    assert (buying["cards"] * 2).tolist() == [1, 0, 0, 0, 0]
    assert after(table.play("play knight"), "robber to ore4")["opponent_blocked"].sum() * 8 == 3
    assert not after(table, "robber to wool2")["stealing"]
    theft = after(table.play("robber to ore4"), "steal from seat +1")
    assert theft["stealing"] and theft["victim_hand"] == 0.5 and theft["hand"].sum() * 4 == 3
    rolling = after(Table(position(me, phase="roll"), afterstates=True), "roll")
    assert rolling["rolling"] and rolling["hand"].sum() * 4 == 3
