"""The kernels that fill one row of features for each legal move."""

import numpy as np

from marl_envs.batch import Array
from marl_envs.compiled import kernel
from marl_envs.settlers import actions as act
from marl_envs.settlers import board
from marl_envs.settlers.board import CITY, ROAD, SEATS
from marl_envs.settlers.features import basic, extra, trade
from marl_envs.settlers.features.hidden_cards import expect_cards, form_beliefs
from marl_envs.settlers.features.measures import foresee
from marl_envs.settlers.offer_sight import foresee_deal
from marl_envs.settlers.records import copy, zero
from marl_envs.settlers.sight import rebuild


@kernel
def describe_basic(sights: Array, masks: Array, movers: Array, scratch: Array, rows: Array) -> None:
    """Fills `rows` for each mover's legal moves. `scratch` is room for two positions."""
    before, after = scratch[0], scratch[1]
    ranks = np.empty(SEATS, np.int64)
    row = 0
    for world in range(len(movers)):
        mover = movers[world]
        rebuild(sights[world, mover], before)
        basic.rank_opponents(before, ranks)
        unbuilt = -1  # the first row of a move that builds nothing
        for action in range(act.ACTIONS):
            if masks[world, mover, action]:
                copy(before, after)
                foresee(after, action)
                builds = ROAD <= act.BUYS[action] <= CITY
                if builds or unbuilt < 0:
                    basic.describe_pieces(after, before.mover, ranks, rows[row])
                    unbuilt = unbuilt if builds else row
                else:
                    copy(rows[unbuilt], rows[row])
                basic.describe_cards(after, before.mover, ranks, rows[row])
                basic.describe_pending(after, action, rows[row])
                row += 1


@kernel
def describe_all(
    sights: Array,
    offers: Array,
    ledgers: Array,
    bargains: Array,
    masks: Array,
    movers: Array,
    scratch: tuple[Array, Array, Array],
    rows: Array,
    extras: Array,
    trades: Array,
) -> None:
    """Fills `rows` and `extras` for each mover's legal moves, and `trades` if there is trading.

    `scratch` is room for three positions, two sets of plans and two of beliefs.
    """
    before, after, planned = scratch[0][0], scratch[0][1], scratch[0][2]
    counted, beliefs = scratch[2][0], scratch[2][1]
    ranks = np.empty(SEATS, np.int64)
    row = 0
    for world in range(len(movers)):
        mover = movers[world]
        offer = offers[world, mover]
        rebuild(sights[world, mover], before)
        basic.rank_opponents(before, ranks)
        form_beliefs(before, ledgers[world], mover, counted)
        me, unbuilt = before.mover, -1  # the first row of a move that builds nothing
        for action in range(masks.shape[-1]):
            if not masks[world, mover, action]:
                continue
            copy(before, after)
            copy(counted, beliefs)
            foresee(after, action)
            if action >= act.ACTIONS:
                foresee_deal(after, offer, action)
            expect_cards(before, after, offer, action, beliefs)
            builds = ROAD <= act.BUYS[action] <= CITY
            f, x, plans = rows[row], extras[row], scratch[1][np.int64(builds)]
            if builds or unbuilt < 0:
                basic.describe_pieces(after, me, ranks, f)
                extra.describe_island(after, me, planned, beliefs, ranks, plans, x)
            else:
                copy(rows[unbuilt], f)
                copy(extras[unbuilt], x)
            if builds or unbuilt < 0 or action >= act.ACCEPT or act.PLAYS[action] == board.MONOPOLY:
                extra.describe_opponents(after, beliefs, ranks, plans, x)
            unbuilt = row if unbuilt < 0 and not builds else unbuilt
            basic.describe_cards(after, me, ranks, f)
            basic.describe_pending(after, action, f)
            extra.describe_hand(after, me, beliefs, plans, x)
            extra.describe_threats(after, me, beliefs, ranks, x)
            extra.describe_pending(after, offer, action, beliefs, x)
            if masks.shape[-1] > act.ACTIONS:
                zero(trades[row])
            if action >= act.ACTIONS and action != act.REFUSE and action != act.WITHDRAW:
                trade.describe_terms(before, offer, bargains[world], mover, action, trades[row])
                known = counted, plans, beliefs
                trade.describe_partners(
                    before, offer, bargains[world], mover, action, known, trades[row]
                )
            row += 1
