"""Where the armies stand when a battle begins. Places are `[world, unit, axis]`, allies first."""

import numpy as np
from numpy.random import Generator

from marl_envs.batch import Array
from marl_envs.battle.units import KINDS, SIDE, Map

SCATTER = 2.0  # each way from the middle of a group
CORNERS = np.array([[0, 0], [0, SIDE], [SIDE, 0], [SIDE, SIDE]])


def draw(battle: Map, worlds: int, rng: Generator) -> tuple[Array, Array]:
    """The kinds `[world, unit]` and the places."""
    allies, enemies = len(battle.allies), len(battle.enemies)
    if not battle.varied:
        camps = np.repeat([[SIDE / 4, SIDE / 2], [SIDE * 3 / 4, SIDE / 2]], [allies, enemies], 0)
        kinds = np.tile(battle.allies + battle.enemies, (worlds, 1))
        return kinds, camps + rng.uniform(-SCATTER, SCATTER, (worlds, allies + enemies, 2))
    kinds = np.tile(rng.integers(len(KINDS), size=(worlds, allies)), 2)  # the armies are alike
    places = _either(_mirrored(worlds, allies, rng), _surrounded(worlds, allies, rng), rng)
    return kinds, places


def _mirrored(worlds: int, size: int, rng: Generator) -> Array:
    """Allies are anywhere in the left half, and the enemies are their mirror image."""
    allies = rng.uniform(0, (SIDE / 2, SIDE), (worlds, size, 2))
    return np.concatenate([allies, allies * (-1, 1) + (SIDE, 0)], axis=1)


def _surrounded(worlds: int, size: int, rng: Generator) -> Array:
    """Either army is in the centre. The other has a group on the way to each corner."""
    camps = CORNERS + rng.random((worlds, len(CORNERS), 1)) * (SIDE / 2 - CORNERS)
    outside = np.take_along_axis(camps, rng.integers(len(CORNERS), size=(worlds, size, 1)), axis=1)
    inside = np.full_like(outside, SIDE / 2)
    places = _either(np.hstack([inside, outside]), np.hstack([outside, inside]), rng)
    return places + rng.uniform(-SCATTER, SCATTER, places.shape)


def _either(one: Array, other: Array, rng: Generator) -> Array:
    return np.where(rng.random((len(one), 1, 1)) < 0.5, one, other)
