"""The Discrete action space. Each action is a kind of move and its target."""

from itertools import combinations_with_replacement, permutations

import numpy as np

from marl_envs.settlers.board import (
    CARD,
    CITY,
    CORNER_PLACES,
    CUBES,
    EDGE_PLACES,
    KNIGHT,
    MONOPOLY,
    RESOURCE_NAMES,
    RESOURCES,
    ROAD,
    ROAD_BUILDING,
    SEATS,
    SETTLEMENT,
    YEAR_OF_PLENTY,
)

PAIRS = np.array(list(combinations_with_replacement(range(RESOURCES), 2)))
SWAPS = np.array(list(permutations(range(RESOURCES), 2)))  # what is given, what is taken
# Standard terms: how many cards are given, of what, and how many are asked for, of what.
STANDARD = np.array([(n, a, m, b) for n, m in ((1, 1), (2, 1), (1, 2)) for a, b in SWAPS])
_one_of = np.eye(RESOURCES, dtype=np.int8)
TERMS = STANDARD[:, 2:3] * _one_of[STANDARD[:, 3]] - STANDARD[:, :1] * _one_of[STANDARD[:, 1]]
OFFERS = 2 * len(SWAPS)  # those that ask for one card; only a counter-offer may ask for two

_standard = [(n, RESOURCE_NAMES[a], m, RESOURCE_NAMES[b]) for n, a, m, b in STANDARD]
_corners = ["{},{},{} {}".format(*place) for place in CORNER_PLACES]
_edges = ["{},{},{} {}".format(*place) for place in EDGE_PLACES]
NAMES: list[str] = []
_kinds: list[int] = []


def _kind(*names: str) -> int:
    """Appends a kind of move. It is known by the number of its first action."""
    first = len(NAMES)
    NAMES.extend(names)
    _kinds.extend([first] * len(names))
    return first


ROLL = _kind("roll")
END_TURN = _kind("end turn")
BUILD_ROAD = _kind(*(f"road at {edge}" for edge in _edges))
BUILD_SETTLEMENT = _kind(*(f"settlement at {corner}" for corner in _corners))
BUILD_CITY = _kind(*(f"city at {corner}" for corner in _corners))
BUY_CARD = _kind("buy card")
PLAY_KNIGHT = _kind("play knight")
PLAY_ROAD_BUILDING = _kind("play road building")
PLAY_YEAR_OF_PLENTY = _kind(
    *(f"play year of plenty for {RESOURCE_NAMES[a]} and {RESOURCE_NAMES[b]}" for a, b in PAIRS)
)
PLAY_MONOPOLY = _kind(*(f"play monopoly on {name}" for name in RESOURCE_NAMES))
TRADE = _kind(*(f"trade {RESOURCE_NAMES[a]} for {RESOURCE_NAMES[b]}" for a, b in SWAPS))
DISCARD = _kind(*(f"discard {name}" for name in RESOURCE_NAMES))
MOVE_ROBBER = _kind(*("robber to {},{},{}".format(*cube) for cube in CUBES))
STEAL = _kind(*(f"steal from seat +{offset}" for offset in range(1, SEATS)))
ACTIONS = len(NAMES)  # in a game without trade between players

OFFER = _kind(*(f"offer {n} {a} for {b}" for n, a, _, b in _standard[:OFFERS]))
OFFER_DRAFT = _kind("offer draft")
ACCEPT = _kind("accept offer")
REFUSE = _kind("refuse offer")
DEAL = _kind(*(f"deal with seat +{offset}" for offset in range(1, SEATS)))
WITHDRAW = _kind("withdraw offer")
TRADING_ACTIONS = len(NAMES)  # in a game without counter-offers

COUNTER = _kind(*(f"counter {n} {a} for {m} {b}" for n, a, m, b in _standard))
COUNTER_DRAFT = _kind("counter draft")

KIND = np.array(_kinds)  # by action; its target is `action - KIND[action]`

_buys = {BUILD_ROAD: ROAD, BUILD_SETTLEMENT: SETTLEMENT, BUILD_CITY: CITY, BUY_CARD: CARD}
_plays = {
    PLAY_KNIGHT: KNIGHT,
    PLAY_ROAD_BUILDING: ROAD_BUILDING,
    PLAY_YEAR_OF_PLENTY: YEAR_OF_PLENTY,
    PLAY_MONOPOLY: MONOPOLY,
}
BUYS = np.array([_buys.get(kind, -1) for kind in _kinds])  # by action: a row of COSTS, or -1
PROPOSES = np.isin(KIND, (OFFER, OFFER_DRAFT, COUNTER, COUNTER_DRAFT))  # by action
PLAYS = np.array([_plays.get(kind, -1) for kind in _kinds])  # by action: a kind of card, or -1
