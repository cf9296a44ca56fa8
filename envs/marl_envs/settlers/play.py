"""The kernels that start and step a batch of games, and show each its next position."""

from marl_envs.batch import Array
from marl_envs.compiled import kernel
from marl_envs.settlers import actions as act
from marl_envs.settlers.board import CARD_KINDS, KNIGHT
from marl_envs.settlers.deal import deal
from marl_envs.settlers.legal import mark_legal
from marl_envs.settlers.position import OVER, Position, card_count, points
from marl_envs.settlers.rules import commit, resolve
from marl_envs.settlers.sight import show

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
def start(positions: Array, streams: Array, worlds: Array, players: int, fixed: bool) -> None:
    for world in worlds:
        deal(positions[world], players, fixed, streams, world)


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
                for action in range(act.ACTIONS):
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
        for seat in range(p.players):
            terminated[world, seat], truncated[world, seat] = p.phase == OVER, p.phase != OVER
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
