"""The units and maps of SMAX in jaxmarl 0.2.0 (Rutherford et al. 2024)."""

from typing import NamedTuple

import numpy as np

SIDE = 32.0  # of the square field; y grows upwards

KINDS = "marine", "marauder", "stalker", "zealot", "zergling", "hydralisk"
MARINE, MARAUDER, STALKER, ZEALOT, ZERGLING, HYDRALISK = range(len(KINDS))
HEALTH = np.array([45.0, 125, 160, 150, 35, 80])
DAMAGE = np.array([9.0, 10, 13, 8, 5, 12])
RELOAD = np.array([0.61, 1.07, 1.87, 0.86, 0.5, 0.59])  # seconds
RANGE = np.array([5.0, 6, 6, 2, 2, 5])
SIGHT = np.array([9.0, 10, 10, 9, 8, 9])
SPEED = np.array([3.15, 2.25, 4.13, 3.15, 4.13, 3.15])  # per second
RADIUS = np.array([0.375, 0.5625, 0.625, 0.5, 0.375, 0.625])

NORTH, EAST, SOUTH, WEST, STOP, ATTACK = range(6)  # ATTACK + k attacks the kth opponent
DX, DY = np.array([0.0, 1, 0, -1, 0]), np.array([1.0, 0, -1, 0, 0])
NOBODY = -1

UNIT = np.dtype(
    [
        ("x", "f8"),
        ("y", "f8"),
        ("health", "f8"),  # 0 when dead
        ("cooldown", "f8"),  # seconds until it can fire; it goes on falling below 0
        ("kind", "i8"),
        ("order", "i8"),  # its latest action
        # The scripted enemy's memory: where it marches to, and the opponent that it attacks.
        ("goal_x", "f8"),
        ("goal_y", "f8"),
        ("quarry", "i8"),
    ]
)


class Map(NamedTuple):
    allies: list[int]  # their kinds
    enemies: list[int]
    varied: bool = False  # kinds and places are drawn anew for each battle, as in SMACv2


def _marines(allies: int, enemies: int, varied: bool = False) -> Map:
    return Map([MARINE] * allies, [MARINE] * enemies, varied)


def _protoss(stalkers: int, zealots: int) -> list[int]:
    return [STALKER] * stalkers + [ZEALOT] * zealots


MAPS = {
    "3m": _marines(3, 3),
    "8m": _marines(8, 8),
    "25m": _marines(25, 25),
    "5m_vs_6m": _marines(5, 6),
    "10m_vs_11m": _marines(10, 11),
    "27m_vs_30m": _marines(27, 30),
    "2s3z": Map(_protoss(2, 3), _protoss(2, 3)),
    "3s5z": Map(_protoss(3, 5), _protoss(3, 5)),
    "3s5z_vs_3s6z": Map(_protoss(3, 5), _protoss(3, 6)),
    "3s_vs_5z": Map(_protoss(3, 0), _protoss(0, 5)),
    "6h_vs_8z": Map([HYDRALISK] * 6, _protoss(0, 8)),
    "smacv2_5_units": _marines(5, 5, varied=True),
    "smacv2_10_units": _marines(10, 10, varied=True),
    "smacv2_20_units": _marines(20, 20, varied=True),
}
