"""The latest moves of world 0, kept as numbers and put into words for one viewer."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from marl_envs.batch import Array
from marl_envs.settlers import actions as act
from marl_envs.settlers.board import BUILD_NAMES, CARD_NAMES, NOBODY, RESOURCES, SEATS
from marl_envs.settlers.position import Position

SEAT_NAMES = ("Blue", "Orange", "White", "Pink")
LENGTH = 48
SEAT, ACTION, DICE, CHANGES = 0, 1, 2, slice(3, None)  # the columns
# `CHANGES` are those to the hands. An offer's are what a deal would do to its author's.

Cards = tuple[int, ...]


class Line(NamedTuple):
    seat: int
    words: str
    cards: Cards  # resources to show after the words
    in_return: Cards  # and those that they are traded for
    step: int


def blank() -> Array:
    return np.full((LENGTH, CHANGES.start + SEATS * RESOURCES), NOBODY, np.int16)


def append(log: Array, seat: int, action: int, changes: Array, p: Position) -> None:
    log[:-1] = log[1:]
    log[-1, SEAT], log[-1, ACTION], log[-1, DICE] = seat, action, sum(p["dice"].tolist())
    log[-1, CHANGES] = changes[:, :RESOURCES].ravel()


def lines(log: Iterable[Array], players: int, viewer: int | None) -> list[Line]:
    """What happened, oldest first."""
    told: list[Line] = []
    for step, entry in enumerate(entry for entry in log if entry[SEAT] != NOBODY):
        tell(told, entry, step, players, viewer)
    return told


def tell(told: list[Line], entry: Array, step: int, players: int, viewer: int | None) -> None:
    """Adds a move's lines to `told`. Only thief, victim and spectators see a stolen card."""
    seat, action = int(entry[SEAT]), int(entry[ACTION])
    kind, changes = act.KIND[action], entry[CHANGES].reshape(SEATS, RESOURCES)
    gained, lost = as_cards(changes[seat]), as_cards(-changes[seat])
    other = (seat + 1 + action - kind) % players  # the victim or the partner, if there is one

    def say(words: str, cards: Cards = (), in_return: Cards = ()) -> None:
        told.append(Line(seat, words, cards, in_return, step))

    if kind == act.ROLL:
        say(f"rolls {entry[DICE]}")
        told += [Line(s, "gets", as_cards(x), (), step) for s, x in enumerate(changes) if x.any()]
    elif kind == act.BUY_CARD:
        say("buys a card")
    elif act.BUYS[action] >= 0:
        say(f"builds a {BUILD_NAMES[act.BUYS[action]]}{' and gets' if gained else ''}", gained)
    elif act.PLAYS[action] >= 0:
        say(f"plays {CARD_NAMES[act.PLAYS[action]].replace('_', ' ')}", gained)
    elif kind == act.TRADE:
        say("gives the bank", lost, gained)
    elif kind == act.DISCARD:
        earlier = told.pop().cards if told and told[-1][:2] == (seat, "discards") else ()
        say("discards", earlier + lost)
    elif kind == act.MOVE_ROBBER:
        say("moves the robber")
    elif kind == act.STEAL:
        seen = gained if viewer in (None, seat, other) else ()
        say(f"robs {SEAT_NAMES[other]}{' of' if seen else ''}", seen)
    elif act.PROPOSES[action]:
        say("offers" if action < act.COUNTER else "counters with", lost, gained)
    elif kind == act.DEAL:
        say(f"gives {SEAT_NAMES[other]}", lost, gained)
    elif kind in (act.ACCEPT, act.WITHDRAW):
        say("accepts" if kind == act.ACCEPT else "withdraws the offer")
    elif kind == act.REFUSE:  # most offers are refused, so only the viewer's own get these lines
        offerer = next((line.seat for line in reversed(told) if line.words == "offers"), NOBODY)
        if offerer == viewer:
            say("refuses")


def as_cards(counts: Array) -> Cards:
    """The positive counts, as one resource for each card."""
    return tuple(np.repeat(np.arange(RESOURCES), np.maximum(counts, 0)).tolist())
