"""The links between an agent's decisions, and the kernels that write and follow them.

Row `t * worlds + w` is step `t` of world `w`'s ring. With three agents taking turns:

    row         0    1    2    3    4
    mover       a    b    c    a    b
    following   3    4    -    -    -      (c, a and b have not yet moved again)
    previous    -    -    -    0    1
"""

from typing import NamedTuple, Self

import numpy as np

from marl.ops.calls import Routine
from marl.ops.tiles import prefetch
from marl.replay.rewards import GAMMA, SHRINK, counted_as
from marl_envs.batch import Array
from marl_envs.compiled import kernel, uniform

NONE = -1
ACTED = 1  # the agent chose an action on this row
DUE = 2  # it acted, or would have but for a time limit
TERMINAL = 4  # its action on this row was its last, with nothing to bootstrap from
USED = 8  # an on-policy learner has had that action in a rollout
HOLDING = 16  # it moved, by repeating its last decision
LEAST, GREATEST, SOONEST, LONGEST = range(4)


class Links(NamedTuple):
    serial: Array  # [row]: when it was written, which tells a live link from an overwritten one
    flags: Array  # [row, slot]
    reward: Array  # [row, slot]: summed from the action to its close
    bonus: Array  # [row, slot]: what a learner has added to that, in its own units
    following: Array  # [row, slot]: the row that closed the action
    previous: Array  # [row, slot]: the agent's latest earlier decision in this episode
    open: Array  # [world, slot]: the row of the action that is gathering rewards
    latest: Array  # [world, slot]: the row of the latest decision
    final: Array  # [world, slot]: the row of a dead agent's last action, which late rewards join
    paid_late: Array  # [1, slot]: whether that has ever happened
    age: Array  # [world]: the steps of its episode so far
    bounds: Array  # [1, slot, 4]: the least and greatest reward; the soonest end, the longest life

    @classmethod
    def empty(cls, rows: int, worlds: int, slots: int) -> Self:
        return cls(
            np.zeros(rows, np.int64),
            np.zeros((rows, slots), np.uint8),
            *np.zeros((2, rows, slots), np.float32),
            *np.zeros((2, rows, slots), np.int32),
            *np.full((3, worlds, slots), NONE, np.int32),
            np.zeros((1, slots), bool),
            np.zeros(worlds, np.int64),
            np.tile([0, 0, np.inf, 0], (1, slots, 1)),
        )  # type: ignore[call-arg]


@kernel
def write(
    links: Links,
    start: int,
    serial: int,
    rewards: Array,
    done: Array,
    decay: Array,
    deciding: Array,
    learning: Array,
    terminated: Array,
    truncated: Array,
    playable: Array,
) -> Array:
    """Writes a row for each world. Returns the rows `[world, slot]` whose actions it closed.

    `decay` `[slot]` discounts a reward for each row since its agent died.
    """
    closed = np.full(rewards.shape, NONE, np.int32)
    for world in range(rewards.shape[0]):
        row = start + world
        links.serial[row] = serial
        for slot in range(rewards.shape[1]):
            here = world, slot
            due = deciding[here] or (truncated[here] and playable[here])
            ended = terminated[here] or truncated[here] or done[world]
            opened, latest = links.open[here], links.latest[here]
            if opened == row:  # it stayed open for a whole lap of the ring
                opened = NONE
            final = NONE if links.final[here] == row else links.final[here]
            if final != NONE and rewards[here]:
                delay = serial - links.serial[links.following[final, slot]]
                links.reward[final, slot] += rewards[here] * decay[slot] ** delay
                links.paid_late[0, slot] = True
            if opened != NONE:
                final = opened if terminated[here] else NONE
                links.reward[opened, slot] += rewards[here]
                if due or terminated[here]:
                    links.following[opened, slot] = row
                    links.flags[opened, slot] |= TERMINAL * terminated[here]
                    closed[here] = opened
                    _widen(links, slot, links.reward[opened, slot], world, terminated[here])
            if latest == row:
                latest = NONE
            links.flags[row, slot] = ACTED * deciding[here] + DUE * due
            links.reward[row, slot] = links.bonus[row, slot] = 0
            links.following[row, slot] = NONE
            links.previous[row, slot] = latest
            if deciding[here]:
                opened, latest = (row if learning[here] else NONE), row
            elif ended:
                opened, latest = NONE, NONE
            links.open[here], links.latest[here] = opened, latest
            links.final[here] = NONE if deciding[here] or done[world] else final
        links.age[world] = 0 if done[world] else links.age[world] + 1
    return closed


@kernel
def _widen(links: Links, slot: int, reward: float, world: int, terminated: bool) -> None:
    bounds, age = links.bounds, links.age[world]
    bounds[0, slot, LEAST] = min(bounds[0, slot, LEAST], reward)
    bounds[0, slot, GREATEST] = max(bounds[0, slot, GREATEST], reward)
    bounds[0, slot, SOONEST] = min(bounds[0, slot, SOONEST], age if terminated else np.inf)
    bounds[0, slot, LONGEST] = max(bounds[0, slot, LONGEST], age)


@kernel
def closed_actions(links: Links, row: int, first: int, count: int, oldest: int) -> int:
    """How many of the slots from `first` have an action on `row` that can be learnt from."""
    found = 0
    if links.serial[row] >= oldest:
        for slot in range(first, first + count):
            found += links.following[row, slot] != NONE
    return found


@kernel
def earned(links: Links, row: int, slot: int, numbers: Array) -> float:
    """What an action is worth to its learner, whose `Rewards` has these `numbers`."""
    return counted_as(links.reward[row, slot], numbers) + float(links.bonus[row, slot])


@kernel
def _gap(links: Links, row: int, later: int) -> int:
    """How far round the ring `later` lies from `row`."""
    return later - row if later >= row else later - row + len(links.serial)


@Routine
def follow(
    part: int,
    parts: int,
    links: Links,
    rows: Array,
    first: int,
    steps: int,
    numbers: Array,
    stream: Array,
    drawn: Array,
    nexts: Array,
    found: Array,
) -> None:
    """For each row: an agent `drawn` from those that acted, and the next row that it fixes.

    `found` `[3, agent, batch]` gets each agent's weight, n-step return and discount to that row.
    """
    gamma, count, counted = numbers[GAMMA], found.shape[1], 0
    # A longer return would blame an action for the huge penalties of later, exploring ones.
    steps = steps if numbers[SHRINK] == 1 else 1
    found[:] = 0
    for row in rows:  # most links lead to the same world's next row
        for later in range(row, row + steps * len(links.open), len(links.open)):
            prefetch(links.following, later)
            prefetch(links.flags, later)
            prefetch(links.reward, later)
            prefetch(links.bonus, later)
    for index, row in enumerate(rows):
        skip, slot = (
            int(uniform(stream, 0) * closed_actions(links, row, first, count, 0)),
            first - 1,
        )
        while skip >= 0:
            slot += 1
            skip -= links.following[row, slot] != NONE
        end = row
        for _ in range(steps):
            if links.following[end, slot] == NONE:
                break
            last, end = links.flags[end, slot] & TERMINAL, links.following[end, slot]
            if last:
                break
        drawn[index], nexts[index] = slot, end

        for seat in range(count):
            at, total, discount = row, 0.0, 1.0
            for _ in range(steps):
                after = links.following[at, first + seat]
                if after == NONE or _gap(links, row, after) > _gap(links, row, end):
                    break
                total += discount * earned(links, at, first + seat, numbers)
                last = links.flags[at, first + seat] & TERMINAL
                at, discount = after, 0.0 if last else discount * gamma
                if last or at == end:
                    found[0, seat, index], counted = 1, counted + 1
                    found[1, seat, index] = total
                    found[2, seat, index] = discount
                    break
    for weights in found[0]:
        for index in range(len(rows)):
            weights[index] /= counted


@Routine
def recall(
    part: int, parts: int, links: Links, rows: Array, first: int, found: Array, depth: Array
) -> None:
    """The rows `[agent, batch, time]` of each agent's decisions up to `rows`; how many are real."""
    for seat in range(len(found)):
        for index, at in enumerate(rows):
            found[seat, index, -1], depth[seat, index] = at, 1
            for time in range(found.shape[2] - 2, -1, -1):
                before = links.previous[at, first + seat]
                if before != NONE and links.serial[before] < links.serial[at]:
                    at = before
                    depth[seat, index] += 1
                found[seat, index, time] = at


@Routine
def flagged(part: int, parts: int, flags: Array, rows: Array, flag: int, found: Array) -> None:
    for index, row in enumerate(rows):
        for slot in range(flags.shape[1]):
            found[index, slot] = flags[row, slot] & flag != 0
