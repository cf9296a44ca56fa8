"""What the mover expects of the cards that they cannot see."""

from typing import Any, TypeAlias

import numpy as np

from marl_envs.compiled import kernel
from marl_envs.settlers import actions as act
from marl_envs.settlers import board
from marl_envs.settlers.board import KNIGHT, RESOURCES, SEATS
from marl_envs.settlers.features.measures import ME, total_production
from marl_envs.settlers.ledger import Ledger
from marl_envs.settlers.offer_sight import OfferSight, gain, partner
from marl_envs.settlers.position import (
    STEALING,
    UNSEEN,
    Position,
    can_be_robbed,
    hand_size,
    public_points,
)
from marl_envs.settlers.records import zero

BELIEFS = np.dtype(
    [
        # By seat, counting from the mover
        ("hands", "f4", (SEATS, RESOURCES)),
        ("hidden_points", "f4", SEATS),
        ("hidden_knights", "f4", SEATS),
        ("threat", "f4", SEATS),  # each opponent's share, by points and production
        # What a move may bring
        ("loot", "f4", RESOURCES),
        ("take", "f4"),  # by a monopoly
        ("stock", "f4"),  # of an offer: the share of what it asks that some opponent holds
    ]
)
Beliefs: TypeAlias = Any
"""A record of the dtype `BELIEFS`."""

WITHHELD = 0.25  # the chance that a player sits on a card which could be played


@kernel
def form_beliefs(p: Position, ledger: Ledger, viewer: int, beliefs: Beliefs) -> None:
    """Reads the page of the ledger that belongs to `viewer`, whose rebuilt position `p` is."""
    zero(beliefs)
    unseen, knights = p.deck_size + 1e-6, board.CARD_COUNTS[KNIGHT] - p.cards[ME, KNIGHT]
    for seat in range(p.players):
        unseen, knights = unseen + p.cards[seat, UNSEEN], knights - p.played[seat, KNIGHT]
    chance = (board.CARD_COUNTS[board.VICTORY_POINT] - p.cards[ME, board.VICTORY_POINT]) / unseen
    if_withheld = chance / (chance + WITHHELD * (1 - chance))
    total = 0.0
    for seat in range(1, p.players):
        opponent = (viewer + seat) % p.players
        for resource in range(RESOURCES):
            held = (
                ledger.known[viewer, opponent, resource] + ledger.guess[viewer, opponent, resource]
            )
            beliefs.hands[seat, resource] = held
        cards, withheld = p.cards[seat, UNSEEN], ledger.withheld[opponent]
        hidden = withheld * if_withheld + (cards - withheld) * chance
        beliefs.hidden_points[seat] = hidden
        beliefs.hidden_knights[seat] = (cards - hidden) * knights / (unseen * (1 - chance) + 1e-6)
        strength = public_points(p, seat) + hidden + total_production(p, seat) / 8
        beliefs.threat[seat] = np.exp(0.6 * strength)
        total += beliefs.threat[seat]
    for seat in range(1, p.players):
        beliefs.threat[seat] /= total


@kernel
def victim_of(p: Position, action: int, beliefs: Beliefs) -> int:
    """Whom a move robs, or the greatest threat among those it could. `ME` stands for nobody."""
    victim = 1 + action - act.STEAL if act.KIND[action] == act.STEAL else ME
    for seat in range(1, p.players if p.phase == STEALING else 0):
        if can_be_robbed(p, seat) and beliefs.threat[seat] > beliefs.threat[victim]:
            victim = seat
    return victim


@kernel
def expect_cards(
    before: Position, p: Position, offer: OfferSight, action: int, beliefs: Beliefs
) -> None:
    """Brings the hands up to the position `p`, with what `action` may be expected to bring.

    Two moves are taken to bring nothing, and so look like gifts: an offer for cards that nobody
    seems to hold, and accepting fewer cards than are given. No standard offer is lopsided in that
    way, so self-play never teaches a learner what it costs to feed an opponent.
    """
    kind, victim, opponent = act.KIND[action], victim_of(p, action, beliefs), partner(p, action)
    in_vain = kind == act.ACCEPT and hand_size(p, before.mover) < hand_size(before, before.mover)
    if act.PROPOSES[action]:
        for seat in range(1, p.players):
            if opponent in (ME, seat):
                beliefs.stock = max(beliefs.stock, in_stock(seat, offer, action, beliefs))
        in_vain = beliefs.stock < 0.5
    for resource in range(RESOURCES):
        if in_vain:
            p.hand[ME, resource] = min(p.hand[ME, resource], before.hand[ME, resource])
        if victim != ME:
            beliefs.loot[resource] = beliefs.hands[victim, resource] / p.hand[victim, UNSEEN]
        if opponent != ME:
            left = beliefs.hands[opponent, resource] - gain(offer, action, resource)
            beliefs.hands[opponent, resource] = max(0, left)
        beliefs.hands[ME, resource] = p.hand[ME, resource] + beliefs.loot[resource]
    if kind == act.PLAY_MONOPOLY:
        resource = action - kind
        for seat in range(1, p.players):
            beliefs.take += beliefs.hands[seat, resource]
            beliefs.hands[seat, resource] = 0
        beliefs.hands[ME, resource] = before.hand[ME, resource] + beliefs.take


@kernel
def in_stock(seat: int, offer: OfferSight, action: int, beliefs: Beliefs) -> float:
    """The fraction of what `action` asks for that a seat seems to hold."""
    fraction = 1.0
    for resource in range(RESOURCES):
        asked = gain(offer, action, resource)
        if asked > 0:
            fraction = min(fraction, beliefs.hands[seat, resource] / asked)
    return fraction
