"""Thousands of random games, audited at every step and compared with the slow rules."""

import json
from collections import Counter

import numba
import numpy as np
import pytest

from envs.settlers import slow_rules
from envs.settlers.players import at_random
from envs.settlers.table import ID
from marl_envs import make_batch
from marl_envs.settlers.actions import NAMES
from marl_envs.settlers.position import PHASE_NAMES


@numba.njit
def is_conserved(positions):
    """Counts every card and piece where it lies."""
    kept = True
    for p in positions:
        for resource in range(5):
            total = p.bank[resource]
            for seat in range(4):
                kept &= p.hand[seat, resource] >= 0
                total += p.hand[seat, resource]
            kept &= p.bank[resource] >= 0 and total == 19
        for card, made in enumerate((14, 2, 2, 2, 5)):
            total = 0
            for index in range(p.deck_size):
                total += p.deck[index] == card
            for seat in range(4):
                kept &= p.cards[seat, card] >= 0
                total += p.cards[seat, card] + p.played[seat, card]
            kept &= total == made
        for seat in range(4):
            roads = settlements = cities = 0
            for edge in range(72):
                roads += p.road[edge] == seat
            for corner in range(54):
                settlements += (p.owner[corner] == seat) & (p.building[corner] == 1)
                cities += (p.owner[corner] == seat) & (p.building[corner] == 2)
            kept &= roads == p.roads[seat] <= 15 and cities == p.cities[seat] <= 4
            kept &= settlements == p.settlements[seat] <= 5
    return kept


def compare(game, world):
    written, now = game.dump_position(world), game.now
    lengths = [slow_rules.longest_road(written, seat) for seat in range(len(written["players"]))]
    assert game.positions[world]["road_length"][: len(lengths)].tolist() == lengths
    if written["longest_road"] is None:
        assert max(lengths) < 5 or lengths.count(max(lengths)) > 1
    else:
        assert lengths[written["longest_road"]] == max(lengths) >= 5
    seats, legal = np.nonzero(now.masks["player"][world])
    if now.done[world]:
        assert not legal.size
    else:
        assert set(seats) == set(np.flatnonzero(now.acting[world])) == {slow_rules.mover(written)}
        assert {slow_rules.meaning(NAMES[a]) for a in legal} == slow_rules.legal_moves(written)
    return written["phase"]


@pytest.mark.parametrize(("players", "games"), [(4, 1600), (3, 200), (2, 200)])
def test_random_games_keep_the_rules(players, games):
    """The slow rules check each game's end, and a sample of the choices on the way."""
    game, rng = make_batch(ID, games // 4, players=players), np.random.default_rng(0)
    step, phases = game.reset(seed=players), Counter()
    while games > 0:
        step = game.step({"player": at_random(game, rng)})
        assert is_conserved(game.positions)
        drawn = np.flatnonzero(rng.random(game.worlds) < 0.006)
        for world in [*drawn[step.masks["player"][drawn].sum((1, 2)) > 1], *step.done.nonzero()[0]]:
            phases[compare(game, world)] += 1
        games -= step.done.sum()
    assert players < 4 or set(phases) == set(PHASE_NAMES)


@pytest.mark.parametrize("players", [2, 4])
def test_every_position_of_a_game_survives_json(players):
    arguments = {"players": players, "afterstates": True, "max_turns": 100 * players}
    game, copy = (make_batch(ID, seed=0, **arguments) for _ in range(2))
    step, rng = game.reset(), np.random.default_rng(1)
    copy.reset()
    while not step.done[0]:
        step = game.step({"player": at_random(game, rng)})
        written = game.dump_position()
        loaded = copy.load_position(json.loads(json.dumps(written)))
        assert copy.dump_position() == written
        assert np.array_equal(copy.state(), game.state()) and loaded.done == step.done
        assert np.array_equal(loaded.masks["player"], step.masks["player"])
        assert np.array_equal(loaded.afterstates["player"], step.afterstates["player"])
        if not step.done[0]:
            compare(game, 0)
