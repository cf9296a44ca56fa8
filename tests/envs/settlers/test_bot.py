"""The scripted player's strength, and a recorded game that changes only on purpose."""

from pathlib import Path

import numpy as np
import pytest

from envs.settlers.players import with_bots
from envs.settlers.table import ID, Table, action, position
from marl_envs import make_batch

RECORDING = Path(__file__).with_name("playthrough.txt")


def choice(table):
    return with_bots(table.game, np.random.default_rng(0))[0, table.mover]


def test_the_bot_beats_three_random_players_quickly():
    game, rng = make_batch(ID, 400), np.random.default_rng(0)
    bots = np.arange(4) == np.arange(400)[:, None] % 4
    step, playing, won, rolls = game.reset(seed=0), np.ones(400, bool), [], []
    while playing.any():
        step = game.step({"player": with_bots(game, rng, bots)})
        ended = bots & (step.done & playing)[:, None]
        won += step.stats["won"][ended].tolist()
        rolls += step.stats["rolls"][ended].tolist()
        playing &= ~step.done
    assert np.mean(won) >= 0.97 and np.mean(rolls) <= 21


def test_the_bot_trades_towards_a_city_and_builds_it_on_its_best_corner():
    table = Table(position({"hand": {"wool": 4, "grain": 2, "ore": 2}}))
    assert choice(table) == action("trade wool for ore")
    assert choice(table.play("trade wool for ore")) == action("city at desert N")


def test_the_bot_robs_the_leader_where_it_hurts():
    leader = {"cities": ["wool11 S"], "hand": {"ore": 1}}
    table = Table(position({}, leader, {"hand": {"ore": 1}}, phase="robber", dice=[3, 4]))
    assert choice(table) == action("robber to grain8")


def test_the_bot_refuses_rows_of_the_wrong_shape():
    game = make_batch(ID)
    with pytest.raises(ValueError, match="observations of shape"):
        game.bot("player", np.zeros(1), np.zeros((1, 5)), np.ones((1, 252), bool))
    with pytest.raises(ValueError, match="masks of shape"):
        game.bot("player", np.zeros(1), np.zeros((1, 820)), None)


def playthrough():
    """Four bots' game: each move, and the mover's hand and the dice after it."""
    table, lines = Table(), []
    while not table.now.done[0]:
        seat, move = table.mover, choice(table)
        table.play(move)
        dice = " {}+{}".format(*table["dice"]) if move == action("roll") else ""
        hand = ", ".join(f"{count} {name}" for name, count in table[seat]["hand"].items())
        lines.append(f"player_{seat}: {table.game.action_names[move]}{dice} ({hand})")
    return lines + [f"{name}: {values[0].tolist()}" for name, values in table.now.stats.items()]


def test_the_recorded_game_is_played_again():
    """After a deliberate change: `PYTHONPATH=tests python tests/envs/settlers/test_bot.py`."""
    assert playthrough() == RECORDING.read_text().splitlines()


if __name__ == "__main__":
    RECORDING.write_text("\n".join(playthrough()) + "\n")
