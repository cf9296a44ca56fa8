"""Draws a learner's batches from the joint replay, uniformly or by priority."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl.replay import links
from marl.replay.buffer import Replay
from marl.replay.links import Links, closed_actions
from marl_envs.batch import Array, Group
from marl_envs.compiled import kernel, uniform

MOST_MISSES = 100_000  # after this many in a row, the group has nothing to learn from yet


@dataclass
class Sample:
    rows: Array  # [batch]
    next_rows: Array  # [batch]
    acting: Array  # bool [batch, slot]: who chose an action on `rows`
    next_acting: Array  # bool [batch, slot]: who must choose one on `next_rows`
    counted: Array  # bool [agent, batch]: whose transition ends on the next row, or before it
    table: Array  # [3, agent, batch]: the three properties below
    device: torch.device

    @property
    def weights(self) -> Tensor:
        """`counted` times importance, scaled so that a weighted sum is a mean."""
        return torch.from_numpy(self.table[0]).to(self.device)

    @property
    def returns(self) -> Tensor:
        """Discounted rewards up to the next row."""
        return torch.from_numpy(self.table[1]).to(self.device)

    @property
    def discounts(self) -> Tensor:
        """Of the next row's value; 0 after termination."""
        return torch.from_numpy(self.table[2]).to(self.device)


class Sampler:
    """Uniform over the rows on which one of `group` has a closed action."""

    def __init__(self, replay: Replay, group: Group, seed: int) -> None:
        self.replay, self.group = replay, group
        self.stream = np.array([seed], np.uint64)

    def sample(
        self,
        size: int,
        steps: int,
        gamma: float,
        scale: float = 1.0,
        shift: float = 0.0,
        beta: float = 0.0,
    ) -> Sample | None:
        """`size` rows with `steps`-step returns of `reward * scale + shift`, if there are any."""
        replay, seats = self.replay, (self.group.slots.start, self.group.size)
        rows = np.empty(size, np.int64)
        if not replay.filled or not self._draw(rows):
            return None
        drawn, nexts, found = links.follow(
            replay.links, rows, *seats, self.stream, steps, gamma, scale, shift
        )
        counted = found[0] > 0
        found[0] *= self._importance(rows, beta) / np.count_nonzero(counted)
        acting = replay.links.flags.take(rows, axis=0) & links.ACTED > 0
        next_acting = replay.links.flags.take(nexts, axis=0) & links.DUE > 0
        if replay.turn_based:  # a time limit finds every agent due, but one moves at a time
            next_acting &= drawn[:, None] == np.arange(acting.shape[1])
        return Sample(rows, nexts, acting, next_acting, counted, found, replay.device)

    def admit(self, closed: Array) -> None:
        """Hears of the rows `[world, slot]` whose actions have just closed."""

    def report(self, sample: Sample, errors: Array) -> None:
        """Hears a sample's temporal-difference errors `[agent, batch]`."""

    def state(self) -> dict[str, Any]:
        return {"stream": self.stream}

    def restore(self, state: dict[str, Any]) -> None:
        for name, array in self.state().items():
            array[...] = state[name]

    def _draw(self, rows: Array) -> bool:
        replay, seats = self.replay, (self.group.slots.start, self.group.size)
        return _draw_uniform(replay.links, *seats, replay.oldest, replay.filled, self.stream, rows)

    def _importance(self, rows: Array, beta: float) -> Array | float:
        return 1.0


class PrioritySampler(Sampler):
    """In proportion to (|error| + base) ** alpha, from a sum tree (Schaul et al., 2016)."""

    def __init__(self, replay: Replay, group: Group, seed: int, alpha: float, base: float) -> None:
        super().__init__(replay, group, seed)
        self.alpha, self.base = alpha, base
        self.tree = np.zeros(2 * replay.capacity)  # node i sums 2i and 2i + 1; rows are the leaves
        self.highest = np.ones(1)

    @property
    def priorities(self) -> Array:
        return self.tree[self.replay.capacity :]

    def admit(self, closed: Array) -> None:
        rows = closed[:, self.group.slots]
        rows = rows[rows != links.NONE].astype(np.int64)
        _set_all(self.tree, rows, np.full(len(rows), self.highest[0]))

    def report(self, sample: Sample, errors: Array) -> None:
        sizes = np.abs(errors, dtype=np.float64) * sample.counted
        priorities = (sizes.sum(0) / sample.counted.sum(0) + self.base) ** self.alpha
        self.highest[0] = max(self.highest[0], priorities.max())
        _set_all(self.tree, sample.rows, priorities)

    def state(self) -> dict[str, Any]:
        return super().state() | {"tree": self.tree, "highest": self.highest}

    def _draw(self, rows: Array) -> bool:
        replay, seats = self.replay, (self.group.slots.start, self.group.size)
        return _draw_weighted(replay.links, *seats, replay.oldest, self.tree, self.stream, rows)

    def _importance(self, rows: Array, beta: float) -> Array:
        priorities = self.priorities[rows]
        weights: Array = (priorities.min() / priorities) ** beta  # the batch's largest is 1
        return weights


@kernel
def _draw_uniform(
    links: Links, first: int, count: int, oldest: int, filled: int, stream: Array, rows: Array
) -> bool:
    drawn = misses = 0
    while drawn < len(rows) and misses < MOST_MISSES:
        rows[drawn] = int(uniform(stream, 0) * filled)
        misses += 1
        if closed_actions(links, rows[drawn], first, count, oldest):
            drawn, misses = drawn + 1, 0
    return drawn == len(rows)


@kernel
def _draw_weighted(
    links: Links, first: int, count: int, oldest: int, tree: Array, stream: Array, rows: Array
) -> bool:
    drawn, leaves = 0, len(tree) // 2
    while drawn < len(rows) and tree[1] > 0:
        node, mass = 1, uniform(stream, 0) * tree[1]
        while node < leaves:
            node *= 2
            if mass >= tree[node] and tree[node + 1] > 0:
                node, mass = node + 1, mass - tree[node]
        rows[drawn] = node - leaves
        if closed_actions(links, rows[drawn], first, count, oldest):
            drawn += 1
        else:  # overwritten since it got its priority
            _set(tree, rows[drawn], 0.0)
    return drawn == len(rows)


@kernel
def _set(tree: Array, row: int, priority: float) -> None:
    node = len(tree) // 2 + row
    tree[node] = priority
    while node > 1:
        node //= 2
        tree[node] = tree[2 * node] + tree[2 * node + 1]


@kernel
def _set_all(tree: Array, rows: Array, priorities: Array) -> None:
    for index, row in enumerate(rows):
        _set(tree, row, priorities[index])
