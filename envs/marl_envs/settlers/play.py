"""The kernels that start and step a batch of games, and show each its next position."""

import numpy as np

from marl_envs.batch import Array
from marl_envs.compiled import kernel
from marl_envs.settlers import actions as act
from marl_envs.settlers.board import CARD_KINDS, KNIGHT
from marl_envs.settlers.deal import deal
from marl_envs.settlers.ledger import count_move, count_promise, open_ledger
from marl_envs.settlers.legal import mark_legal
from marl_envs.settlers.offer_sight import show_offer
from marl_envs.settlers.position import OVER, Position, card_count, points
from marl_envs.settlers.rules import commit, resolve
from marl_envs.settlers.sight import show
from marl_envs.settlers.trading import mark_answers, mark_offers, negotiate

STAT_NAMES = (
    "points",
    "won",
    "rolls",
    "settlements",
    "cities",
    "roads",
    "cards",
    "knights",
    "longest_road",
    "largest_army",
)


@kernel
def start(positions: Array, streams: Array, worlds: Array, players: Array, fixed: bool) -> None:
    for index, world in enumerate(worlds):
        deal(positions[world], players[index], fixed, streams, world)


@kernel
def open_ledgers(positions: Array, ledgers: Array, worlds: Array) -> None:
    for world in worlds:
        open_ledger(ledgers[world], positions[world])


@kernel
def move(
    positions: Array,
    streams: Array,
    worlds: Array,
    actions: Array,
    build_reward: float,
    rewards: Array,
) -> None:
    """Plays each mover's action."""
    for world in worlds:
        p = positions[world]
        seat = p.mover
        action = actions[world, seat]
        kind = act.KIND[action]
        commit(p, action)
        resolve(p, action, streams, world)
        if kind == act.BUILD_SETTLEMENT or kind == act.BUILD_CITY:
            rewards[world, seat] = build_reward * p.pips[action - kind]
        elif kind == act.BUILD_ROAD or kind == act.BUY_CARD:
            rewards[world, seat] = build_reward


@kernel
def follow(
    before: Array,
    positions: Array,
    talks: Array,
    bargains: Array,
    ledgers: Array,
    worlds: Array,
    actions: Array,
) -> None:
    """After `move`, plays the trade between players and counts the cards."""
    for world in worlds:
        p, seat = positions[world], before[world].mover
        action = actions[world, seat]
        negotiate(p, talks[world], bargains[world], action)
        count_move(ledgers[world], before[world], p, action)
        if act.OFFER <= action <= act.ACCEPT:
            side = 1 if seat == p.turn else -1
            count_promise(ledgers[world], p, seat, talks[world].terms[:], side)
        elif action >= act.COUNTER:
            count_promise(ledgers[world], p, seat, bargains[world].counters[seat], 1)


@kernel
def prompt(
    positions: Array,
    worlds: Array,
    max_turns: int,
    sights: Array,
    masks: Array,
    acting: Array,
    ended: Array,
) -> int:
    """Asks each mover for a move. Lists the games that have `ended` instead, and counts them."""
    count = 0
    for world in worlds:
        p = positions[world]
        for seat in range(p.players):
            if acting[world, seat]:
                acting[world, seat] = False
                for action in range(masks.shape[-1]):
                    masks[world, seat, action] = False
        if p.phase == OVER or p.turns >= max_turns:
            ended[count] = world
            count += 1
        else:
            acting[world, p.mover] = True
            show(p, p.mover, sights[world, p.mover])
            mark_legal(p, masks[world, p.mover])
    return count


@kernel
def prompt_talks(
    positions: Array,
    talks: Array,
    bargains: Array,
    worlds: Array,
    offers: Array,
    masks: Array,
    acting: Array,
) -> None:
    """After `prompt`, adds the offers to each mover's choices, or leaves only the answers."""
    for world in worlds:
        p = positions[world]
        if not acting[world, p.mover]:
            continue
        show_offer(p, talks[world], bargains[world], p.mover, offers[world, p.mover])
        if talks[world].open:
            for action in range(act.ACTIONS):
                masks[world, p.mover, action] = False
            mark_answers(p, talks[world], bargains[world], masks[world, p.mover])
        else:
            mark_offers(p, talks[world], masks[world, p.mover])


@kernel
def show_all_offers(
    positions: Array, talks: Array, bargains: Array, worlds: Array, offers: Array
) -> None:
    for world in worlds:
        for seat in range(positions[world].players):
            show_offer(positions[world], talks[world], bargains[world], seat, offers[world, seat])


@kernel
def show_all(positions: Array, worlds: Array, sights: Array) -> None:
    for world in worlds:
        for seat in range(positions[world].players):
            show(positions[world], seat, sights[world, seat])


@kernel
def conclude(
    positions: Array,
    worlds: Array,
    win_bonus: float,
    loss_penalty: float,
    rewards: Array,
    terminated: Array,
    truncated: Array,
    stats: Array,
) -> None:
    """Pays and ends every player of games that were won or ran out of turns."""
    for world in worlds:
        p = positions[world]
        for seat in range(terminated.shape[1]):
            terminated[world, seat], truncated[world, seat] = p.phase == OVER, p.phase != OVER
            for stat in range(len(STAT_NAMES)):
                stats[world, seat, stat] = np.nan  # which stays, for an empty seat
        for seat in range(p.players):
            if p.phase == OVER:
                rewards[world, seat] += win_bonus if seat == p.turn else -loss_penalty
            _tally(p, seat, stats[world, seat])


@kernel
def _tally(p: Position, seat: int, stats: Array) -> None:
    """Writes a seat's figures in the order of `STAT_NAMES`."""
    bought = card_count(p, seat)
    for card in range(CARD_KINDS):
        bought += p.played[seat, card]
    stats[0], stats[1], stats[2] = (
        points(p, seat),
        p.phase == OVER and seat == p.turn,
        p.rolls[seat],
    )
    stats[3], stats[4], stats[5] = p.settlements[seat], p.cities[seat], p.roads[seat]
    stats[6], stats[7] = bought, p.played[seat, KNIGHT]
    stats[8], stats[9] = p.longest_road == seat, p.largest_army == seat
