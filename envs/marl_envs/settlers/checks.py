"""Refuses positions that the rules could not lead to. The kernels rely on these facts."""

import numpy as np

from marl_envs.settlers import board
from marl_envs.settlers.legal import can_pave
from marl_envs.settlers.position import (
    DISCARDING,
    MAIN,
    OVER,
    PAVING,
    PHASE_NAMES,
    ROBBING,
    ROLLING,
    SETUP_ROAD,
    STEALING,
    Position,
    can_be_robbed,
    points,
)


def require(fact: object, otherwise: str) -> None:
    if not fact:
        raise ValueError(f"impossible position: {otherwise}")


def check(p: Position) -> None:
    _check_island(p)
    _check_distances(p)
    for seat in range(p["players"]):
        _check_roads(p, seat)
    if p["phase"] <= SETUP_ROAD:
        _check_setup(p)
    else:
        for seat in range(p["players"]):
            enough = p["settlements"][seat] + p["cities"][seat] >= 2 and p["roads"][seat] >= 2
            require(enough, f"player_{seat} lacks the two buildings and two roads of the set-up")
    _check_cards(p)
    _check_phase(p)


def _check_island(p: Position) -> None:
    for name, found, boxed in (
        ("terrains", p["terrain"], board.FIXED_TERRAIN),
        ("numbers", p["number"], board.FIXED_NUMBERS),
        ("ports", p["port"], board.FIXED_PORTS),
    ):
        require(sorted(found) == sorted(boxed), f"the {name} are not the game's set of {name}")
    require(not p["number"][p["terrain"] == board.DESERT].any(), "the desert has a number")


def _check_distances(p: Position) -> None:
    for ends in board.EDGE_CORNERS[p["building"][board.EDGE_CORNERS].all(axis=1)].tolist():
        a, b = (list(board.CORNER_PLACES[corner]) for corner in ends)
        require(False, f"the buildings at {a} and {b} break the distance rule")


def _check_roads(p: Position, seat: int) -> None:
    """All of a player's pieces grow from the two settlements of the set-up."""
    networks: list[int] = []
    for corners in board.EDGE_SET[p["road"] == seat].tolist():
        joined = corners | sum(network for network in networks if network & corners)
        networks = [network for network in networks if not network & corners] + [joined]
    for network in networks:
        require(network & p["built"][seat], f"player_{seat} has a road that leads to no building")
    require(len(networks) <= 2, f"player_{seat} has more than two separate networks of roads")
    lone = int(p["built"][seat] & ~p["linked"][seat]).bit_count()
    if p["phase"] == SETUP_ROAD and seat == p["turn"]:
        require(lone == 1, f"player_{seat} must have one settlement that waits for its road")
    else:
        require(lone == 0, f"player_{seat} has a building with no road")


def _check_setup(p: Position) -> None:
    players, placed = p["players"], p["roads"].sum()
    order = [*range(players), *reversed(range(players))]
    require(placed < len(order), "there are too many roads for the set-up")
    first = p["turn"] - order[placed]  # any seat may have begun
    roads = np.bincount((np.array(order[:placed], int) + first) % players, minlength=board.SEATS)
    settlements = roads + (np.arange(board.SEATS) == p["turn"]) * (p["phase"] == SETUP_ROAD)
    in_order = (p["roads"] == roads).all() and (p["settlements"] == settlements).all()
    require(in_order, "the set-up is not in snake order")
    untouched = p["deck_size"] == len(board.DECK) and not p["cities"].any()
    require(untouched, "there are no cities or development cards in the set-up")
    require((p["hand"].sum(1) <= 3 * (settlements == 2)).all(), "a hand is too big for the set-up")


def _check_cards(p: Position) -> None:
    held, played = p["cards"][p["turn"], :-1], p["played"][p["turn"]]
    require(
        (p["new_cards"] <= held).all(), "new_cards must be among the cards of the player in turn"
    )
    require(p["dice"][0] or not p["new_cards"].any(), "no card can be bought before the roll")
    require(not p["played"][:, board.VICTORY_POINT].any(), "a victory point is never played")
    require(played.any() or not p["card_played"], "card_played is set, but no card was played")
    for seat in np.flatnonzero(p["discards"]):
        owed = p["discards"][seat]
        kept = p["hand"][seat].sum() - owed
        require(kept >= max(owed, 4), f"player_{seat} has too few cards to discard {owed}")


def _check_phase(p: Position) -> None:
    phase, turn, total = p["phase"], int(p["turn"]), p["dice"].sum()
    name, played = PHASE_NAMES[phase], p["played"][turn] * p["card_played"]
    if phase <= ROLLING:
        require(total == 0, f"the dice cannot have been rolled in the phase {name}")
    if phase == MAIN:
        require(total > 0, "the phase main needs dice")
    if phase == DISCARDING:
        require(total == 7 and p["discards"].any(), "the phase discard needs a 7 and cards owed")
    else:
        require(not p["discards"].any(), f"nobody discards in the phase {name}")
    if phase in (ROBBING, STEALING):
        require(total == 7 or played[board.KNIGHT], f"the phase {name} needs a 7 or a knight")
    if phase == STEALING:
        victims = [can_be_robbed(p, seat) for seat in range(p["players"])]
        require(any(victims), "nobody beside the robber has a card to steal")
    if phase == PAVING:
        owed = played[board.ROAD_BUILDING] and p["free_roads"]
        require(owed, "the phase free_road needs road building to be played, and free_roads")
        require(can_pave(p, turn), f"player_{turn} cannot place a road")
    elif phase != OVER:
        require(not p["free_roads"], f"there are no free roads in the phase {name}")
    score = points(p, turn)
    won = score >= board.WINNING_POINTS
    require(won == (phase == OVER), f"player_{turn} has {score} points in the phase {name}")
