"""The extra afterstate features, and the card counting behind them."""

import numpy as np
import pettingzoo
import pytest

import marl
from envs.settlers.players import with_bots
from envs.settlers.table import ID, Table, action, position, sides
from marl_envs import make_batch
from marl_envs.settlers import board
from marl_envs.settlers.awards import measure_road
from marl_envs.settlers.features.basic import FEATURES
from marl_envs.settlers.features.building_plans import PLANS, extend_trail
from marl_envs.settlers.features.extra import EXTRA, EXTRAS
from marl_envs.settlers.position import POSITION, network, put_road

RESOURCES = board.RESOURCES


def after(table, move):
    row = sorted(table.legal()).index(action(move))
    return table.now.afterstates["player"][row, FEATURES : FEATURES + EXTRAS].copy().view(EXTRA)[0]


def counted(table, viewer, seat):
    ledger = table.game.ledgers[0]
    return (ledger["known"][viewer, seat] + ledger["guess"][viewer, seat]).round(3).tolist()


def test_the_plain_features_and_the_game_are_unchanged():
    plain = make_batch(ID, 8, seed=3, afterstates=True)
    wide = make_batch(ID, 8, seed=3, extra_features=True)
    rng, steps = np.random.default_rng(0), (plain.reset(), wide.reset())
    assert plain.groups == wide.groups
    for _ in range(500):
        a, b = (step.afterstates["player"] for step in steps)
        assert np.array_equal(a, b[:, :FEATURES]) and np.abs(b).max() < 20
        actions = {"player": with_bots(plain, rng)}
        steps = plain.step(actions), wide.step(actions)


@pytest.mark.parametrize("players", [2, 4])
def test_the_count_never_claims_a_card_that_is_not_there(players):
    game = make_batch(ID, 16, seed=0, trading=True, counter_offers=True, players=players)
    rng, errors = np.random.default_rng(0), []
    game.reset()
    for _ in range(1200):
        game.step({"player": with_bots(game, rng, np.arange(players) > 0)})
        hands = game.positions["hand"][:, None, :players, :RESOURCES]
        known, guess = (game.ledgers[name][:, :players, :players] for name in ("known", "guess"))
        assert (known <= hands).all() and (guess >= 0).all()
        assert np.abs((known + guess - hands).sum(-1)).max() < 1e-3
        errors.append(np.abs(known + guess - hands).mean())
    assert np.mean(errors) < (0.15 if players == 4 else 1e-6)  # two players see every theft


def test_only_the_thief_and_the_victim_learn_which_card_was_stolen():
    start = position({}, {"hand": {"ore": 3, "wool": 1}}, phase="steal", dice=[3, 4], robber="ore4")
    table = Table(start, extra_features=True)
    ledger = table.game.ledgers[0]
    ledger["guess"], ledger["known"][:, 1] = 0, [0, 0, 1, 0, 3]
    table.play("steal from seat +1")
    hands = table.game.positions[0]["hand"][:, :RESOURCES].tolist()
    assert counted(table, 0, 1) == hands[1] and counted(table, 1, 0) == hands[0]
    assert counted(table, 2, 0) == [0, 0, 0.25, 0, 0.75]
    assert counted(table, 2, 1) == [0, 0, 0.75, 0, 2.25]


def test_thefts_unseen_hidden_cards_and_future_rolls_change_no_feature():
    """Two games differ in the deck and the dice to come, and in what Orange took from White."""
    rows = []
    for stream, card in ((0, "knight"), (3, "victory_point")):
        thief, victim = {"cards": {card: 1}}, {"hand": {"ore": 1, "wool": 1}}
        me = {"hand": {"wood": 2, "brick": 2, "wool": 1}, "cards": {"monopoly": 1}}
        start = position(me, thief, victim, turn=1, phase="steal", dice=[3, 4], robber="brick9")
        table = Table(start, trading=True, afterstates=True)
        table.game.arrays["streams"][0] = stream
        table.play("steal from seat +1", "end turn").roll(12).play("end turn")
        before = table.now.afterstates["player"].copy()
        table.game.arrays["streams"][0] += 99
        assert np.array_equal(table.game.afterstates()["player"], before)
        table.roll(12)
        rows.append((table[1]["hand"], table.now.afterstates["player"].copy()))
    assert rows[0][0] != rows[1][0] and np.array_equal(rows[0][1], rows[1][1])


def test_the_features_read_only_the_movers_own_knowledge():
    game = make_batch(ID, 32, seed=1, trading=True, counter_offers=True, afterstates=True)
    rng = np.random.default_rng(0)
    game.reset()
    for tick in range(900):
        rows = game.step({"player": with_bots(game, rng)}).afterstates["player"].copy()
        if tick % 30 == 0:
            saved, others = game.snapshot(), ~game.now.acting
            for name in ("hand", "cards", "deck", "bank"):
                game.positions[name] = 0
            game.ledgers["known"][others] = game.ledgers["guess"][others] = 7
            game.now.observations["player"][others] = game.arrays["streams"][:] = 1
            assert np.array_equal(game.afterstates()["player"], rows)
            game.restore(saved)


def test_a_monopoly_counts_the_cards_that_were_seen_to_arrive():
    table = Table(position({"cards": {"monopoly": 1}}, phase="roll"), extra_features=True).roll(4)
    assert after(table, "play monopoly on ore")["counted_take"] * 5 == pytest.approx(1)
    assert after(table, "play monopoly on wool")["counted_take"] == 0


def test_a_card_that_is_held_back_looks_like_a_victory_point():
    table = Table(position({}, {"cards": {"knight": 1}}, turn=1), extra_features=True)
    table.play("end turn").roll(2).play("end turn")
    hidden = after(table, "roll")["opponent_hidden_points"].max() * 2
    assert hidden == pytest.approx(0.2 / (0.2 + 0.25 * 0.8))


TWO_ROADS_AWAY = position(
    {
        "cities": ["desert N"],
        "roads": sides("desert", "NE E SE"),
        "cards": {"victory_point": 5},
        "hand": {"wood": 2, "brick": 2},
    }
)


def test_a_win_that_is_two_roads_away_is_in_reach():
    table = Table(TWO_ROADS_AWAY, extra_features=True)
    assert after(table, "road at desert SW")["win_in_reach"]
    assert not after(table, "road at ore8 SE")["win_in_reach"]
    assert after(table, "end turn")["win_next_turn"]


def test_the_hard_level_takes_that_win():
    env = pettingzoo.make("aec", ID, players=3, position=TWO_ROADS_AWAY, extra_features=True)
    policy = marl.load(f"{ID}:hard")
    env.reset(seed=0)
    for _ in range(2):
        env.step(policy.act({"player_0": env.observe("player_0")}, env.infos)["player_0"])
    assert env.rewards["player_0"] == 1


def longest_after(p, seat, roads):
    """By trying every way to build them."""
    if not roads or p["roads"][seat] == board.MAX_ROADS:
        return measure_road(p, seat)
    lengths = [measure_road(p, seat)]
    for edge in np.flatnonzero((p["road"] < 0) & (board.EDGE_SET & network(p, seat) != 0)):
        tried = np.array([p], POSITION)[0]
        put_road(tried, seat, edge)
        lengths.append(longest_after(tried, seat, roads - 1))
    return max(lengths)


def test_the_trails_foreseen_can_all_be_built_and_are_nearly_always_the_longest():
    game, rng = make_batch(ID, 40, seed=0), np.random.default_rng(0)
    game.reset()
    for _ in range(220):
        game.step({"player": with_bots(game, rng)})
    plans, gaps = np.zeros(1, PLANS)[0], []
    for p in game.positions:
        for seat in range(3):
            extend_trail(p, seat, plans)
            gaps += [longest_after(p, seat, n) - plans["trail"][n] for n in (1, 2)]
    assert min(gaps) == 0 and np.mean(np.equal(gaps, 0)) > 0.85


def test_tables_of_several_sizes_leave_seats_empty():
    game = make_batch(ID, 24, seed=0, player_counts=[2, 4], extra_features=True, max_turns=6)
    step, rng, seen = game.reset(), np.random.default_rng(0), set()
    for tick in range(200):
        players = game.positions["players"].copy()
        empty = np.arange(4) >= players[:, None]
        assert not step.acting[empty].any() and not step.masks["player"][empty].any()
        assert step.truncated[step.done].all()
        assert np.array_equal(np.isnan(step.stats["points"][step.done]), empty[step.done])
        seen |= set(players[step.done])
        step = game.reset() if tick == 7 else game.step({"player": with_bots(game, rng)})
    assert seen == {2, 4}
    with pytest.raises(ValueError, match="between 2 and players=3"):
        make_batch(ID, players=3, player_counts=[4])
