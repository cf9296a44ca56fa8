"""On-policy data from the joint replay: the actions that have closed since the last rollout."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from marl.replay import links
from marl.replay.buffer import Replay
from marl.replay.links import NONE, TERMINAL, USED, Links, earned
from marl.replay.minibatch import Minibatch, Reader, by_next_row
from marl.replay.rewards import GAMMA, Rewards
from marl_envs.batch import Array
from marl_envs.compiled import kernel

SIZES = 32  # from one power of two to the next. A minibatch is padded to one, so that shapes recur


class Rollout:
    """Takes those actions of `slots`, once. An action that is still open waits for the next.

    With a `window` above 1, its minibatches are made of whole sequences of that length.
    """

    def __init__(self, replay: Replay, reader: Reader, slots: slice, window: int = 1) -> None:
        self.replay, self.reader, self.slots, self.window = replay, reader, slots, window
        # Oldest first: the rows with such an action, and those that follow them.
        self.rows, self.counted = _take(
            replay.links, slots.start, slots.stop - slots.start, replay.oldest, replay.written
        )
        self._places, *self._transitions = by_next_row(replay, slots, self.rows, self.counted)
        self.advantages, self.returns = np.zeros((2, *self.counted.shape), np.float32)
        self._terms = Rewards(1.0)

    def whole(self, terms: Rewards) -> Minibatch:
        """Every transition, in one batch."""
        parts = self.rows[self._places], *self._transitions
        return Minibatch.whole(self.replay, self.reader, self.slots, terms, *parts)

    def estimate(
        self,
        value: Callable[[Minibatch], Tensor],
        parts: int,
        terms: Rewards,
        lam: float,
        negamax: bool = False,
    ) -> None:
        """Fills in `advantages` and `returns`, asking for the values in that many `parts`."""
        values, self._terms = np.zeros_like(self.returns), terms
        # A time limit finds every agent due, but on a turn each is valued with the others absent.
        present = links.ACTED if self.replay.turn_based else links.DUE
        for index, real in self._divided(self.rows, parts, None):
            batch = self._minibatch(index, self.rows[index], self.counted[:, index], present)
            values[:, index[:real]] = value(batch).cpu().numpy()[:, :real]
        steps = self.replay.links, self.rows, self.slots.start, self.counted
        self.advantages = gae(*steps, values, terms.numbers.numpy(), lam, negamax)
        self.returns = self.advantages + values

    def minibatches(self, parts: int, rng: np.random.Generator) -> Iterator[Minibatch]:
        """One pass over the actions, in a random order."""
        next_rows, counted = self._transitions
        for index, real in self._divided(self.rows[self._places], parts, rng):
            these = counted.take(index, 1)
            these[:, real:] = False
            yield self._minibatch(self._places[index], next_rows[index], these, links.ACTED)

    def _divided(
        self, rows: Array, parts: int, rng: np.random.Generator | None
    ) -> Iterator[tuple[Array, int]]:
        """Each part's places among `rows`, and how many come before its padding."""
        replay, sequence = self.replay, np.arange(len(rows))
        if self.window > 1:
            keys = replay.links.serial[rows] // self.window * replay.worlds + rows % replay.worlds
            sequence = np.unique(keys, return_inverse=True)[1]
        count = sequence.max(initial=-1) + 1
        order = rng.permutation(count) if rng else np.arange(count)
        part = (order * parts // max(count, 1))[sequence]
        found = [index for number in range(parts) if len(index := np.flatnonzero(part == number))]
        longest = max(map(len, found), default=0)
        unit = max((1 << longest.bit_length()) // (2 * SIZES), 1)
        for index in found:
            size = len(index) if self.window > 1 else -(-longest // unit) * unit
            yield np.resize(index, size), len(index)

    def _minibatch(self, index: Array, next_rows: Array, counted: Array, present: int) -> Minibatch:
        replay, rows, tensor = self.replay, self.rows[index], torch.from_numpy
        weights = np.ascontiguousarray(counted) / np.float32(max(int(np.count_nonzero(counted)), 1))
        numbers = weights, self.returns.take(index, 1), self.advantages.take(index, 1)
        steps = tensor(rows), tensor(next_rows), replay.flagged(tensor(rows), present)
        batch = Minibatch(
            replay,
            self.reader,
            self.slots,
            self._terms,
            *steps,
            *(tensor(x).to(replay.device) for x in numbers),
        )
        if self.window > 1:
            into_window = replay.links.serial[rows] % self.window
            batch.starts = tensor(replay.earlier(rows, into_window + self.reader.burn_in))
        return batch


@kernel
def _take(links: Links, first: int, count: int, oldest: int, written: int) -> tuple[Array, Array]:
    """The rows of a rollout, and which actions `[agent, row]` count. Marks those as used."""
    worlds, capacity = len(links.open), len(links.serial)
    needed, counted = np.zeros(capacity, np.bool_), np.zeros((count, capacity), np.bool_)
    rows, found = np.empty(capacity, np.int64), 0
    for serial in range(oldest, written):
        for world in range(worlds):
            row = serial * worlds % capacity + world
            for slot in range(first, first + count):
                after = links.following[row, slot]
                # Where the dead are paid, a last action waits until its episode has ended.
                waits = links.paid_late[0, slot] and links.final[world, slot] == row
                if after != NONE and not links.flags[row, slot] & USED and not waits:
                    links.flags[row, slot] |= USED
                    counted[slot - first, found] = needed[row] = True
                    needed[after] |= not links.flags[row, slot] & TERMINAL
            if needed[row]:
                rows[found], found = row, found + 1
    return rows[:found], counted[:, :found].copy()


@kernel
def gae(
    links: Links,
    rows: Array,
    first: int,
    counted: Array,
    values: Array,
    numbers: Array,
    lam: float,
    negamax: bool,
) -> Array:
    """Generalised advantage estimation (Schulman et al., 2016), backwards along the links.

    With `negamax`, a move that earns nothing is worth minus what the reply to it is worth.
    """
    place, advantages = np.full(len(links.serial), NONE), np.zeros_like(values)
    for index in range(len(rows) - 1, -1, -1):
        row = rows[index]
        place[row] = index
        for agent in range(len(values)):
            if not counted[agent, index]:
                continue
            slot, opponent = first + agent, len(values) - 1 - agent
            reward, discount = earned(links, row, slot, numbers), numbers[GAMMA]
            mover, after = agent, links.following[row, slot]
            reply = (row + len(links.open)) % len(place)
            if (
                negamax
                and reply != after
                and place[reply] != NONE
                and counted[opponent, place[reply]]
            ):
                ends = links.flags[reply, first + opponent] & TERMINAL
                if not reward or (
                    ends and reward == -earned(links, reply, first + opponent, numbers)
                ):
                    reward, discount, mover, after = 0.0, -np.sqrt(discount), opponent, reply
            advantages[agent, index] = reward - values[agent, index]
            if mover != agent or not links.flags[row, slot] & TERMINAL:
                later = values[mover, place[after]] + lam * advantages[mover, place[after]]
                advantages[agent, index] += discount * later
    return advantages
