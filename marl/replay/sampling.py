"""Draws a learner's batches from the joint replay, uniformly or by priority."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl.ops.calls import Routine, on_host, unrecordable
from marl.ops.tiles import prefetch
from marl.replay import links
from marl.replay.buffer import SEQUENCES, Replay
from marl.replay.links import Links, closed_actions
from marl.replay.minibatch import Minibatch, Reader
from marl.replay.rewards import Rewards
from marl_envs.batch import Array
from marl_envs.compiled import kernel, uniform


class Sampler:
    """Uniform over the rows on which one of `slots` has a closed action.

    With a `window` above 1, each row that it draws begins a sequence of that many.
    """

    def __init__(
        self, replay: Replay, reader: Reader, slots: slice, seed: int, window: int = 1
    ) -> None:
        self.replay, self.reader, self.slots, self.window = replay, reader, slots, window
        self.seats = slots.start, slots.stop - slots.start
        self.stream = np.array([seed], np.uint64)
        self._stream = torch.from_numpy(self.stream)
        self._members = torch.from_numpy(replay.members)
        self._known = 0  # a row that it could draw, when it last looked

    def ready(self) -> bool:
        """Whether there is anything to draw."""
        replay, book, row = self.replay, self.replay.links, self._known
        if replay.filled and book.serial[row] >= replay.oldest:  # noqa: SIM102
            if max(book.following[row, self.slots].tolist()) != links.NONE:
                return True
        closed = (book.following[: replay.filled, self.slots] != links.NONE).any(1)
        serials = np.where(closed, book.serial[: replay.filled], -1)
        self._known = int(serials.argmax()) if replay.filled else 0
        return bool(serials.max(initial=-1) >= replay.oldest)

    def sample(self, size: int, steps: int, terms: Rewards) -> Minibatch:
        """About `size` rows with returns over `steps` decisions. It must be `ready`."""
        replay, starts = self.replay, None
        rows = torch.empty(-(-size // self.window), dtype=torch.int64)
        importance = self._draw(rows)
        if self.window > 1:
            rows, starts, which = self._continued(rows.numpy())
            importance = None if importance is None else importance[which]
        drawn, next_rows = torch.empty_like(rows), torch.empty_like(rows)
        found = torch.empty(3, self.seats[1], len(rows), dtype=torch.float32)
        reads = replay.links, rows, self.seats[0], steps, terms.numbers
        links.follow(reads, (self._stream, drawn, next_rows, found))
        if importance is not None:
            found[0] *= importance
        weights, returns, discounts = found.to(replay.device)
        acting = replay.flagged(rows, links.ACTED)
        batch = Minibatch(replay, self.reader, self.slots, terms, rows, next_rows, acting, weights)
        batch.returns, batch.discounts, batch.starts = returns, discounts, starts
        if replay.turn_based:  # a time limit finds every agent due, but one moves at a time
            due, team = batch.next_acting, self.slots.start - replay.agents
            if team >= 0:
                drawn = (due[:, : replay.agents] & self._members[:, team]).byte().argmax(1)
            due &= drawn[:, None] == torch.arange(due.shape[1])
        return batch

    def add_priorities(self, beta: float) -> None:
        """Gives a priority to the transitions that the latest step completed.

        `beta` is the exponent on the importance weights from now on.
        """

    def update_priorities(self, batch: Minibatch, values: Tensor, targets: Tensor) -> None:
        """Sets the priorities of a minibatch from its temporal-difference errors."""

    def state_dict(self) -> dict[str, Any]:
        return {"stream": self.stream}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, array in self.state_dict().items():
            array[...] = state[name]

    def _draw(self, rows: Tensor) -> Tensor | None:
        """Fills `rows`, and gives their importance weights if they have any."""
        _draw_uniform((self.replay.links, *self.seats, self.replay.extent), (self._stream, rows))
        return None

    def _continued(self, firsts: Array) -> list[Tensor]:
        """The rows with a closed action in each window, their starts, and the window of each."""
        unrecordable(SEQUENCES)
        replay, serial, later = self.replay, self.replay.links.serial, np.arange(self.window)
        rows = (firsts[:, None] + later * replay.worlds) % replay.capacity
        closed = (replay.links.following[rows][..., self.slots] != links.NONE).any(-1)
        kept = closed & (serial[rows] == serial[firsts, None] + later)
        starts, which = replay.earlier(firsts, self.reader.burn_in), kept.nonzero()[0]
        return [torch.from_numpy(x) for x in (rows[kept], starts[which], which)]


class PrioritySampler(Sampler):
    """In proportion to (|error| + base) ** alpha, from a sum tree (Schaul et al., 2016)."""

    def __init__(self, *arguments: Any, alpha: float, base: float) -> None:
        super().__init__(*arguments)
        self.alpha, self.base, self.beta = alpha, base, 1.0
        self.tree = np.zeros(2 * self.replay.capacity)  # node i sums 2i and 2i + 1; rows are leaves
        self.highest = np.ones(1)

    @property
    def priorities(self) -> Array:
        return self.tree[self.replay.capacity :]

    def add_priorities(self, beta: float) -> None:
        rows, self.beta = self.replay.closed[:, self.slots], beta
        rows = rows[rows != links.NONE].astype(np.int64)
        _set_all(self.tree, rows, np.full(len(rows), self.highest[0]))

    def update_priorities(self, batch: Minibatch, values: Tensor, targets: Tensor) -> None:
        def store(*tensors: Tensor) -> None:
            rows, errors, counted = (tensor.cpu().numpy() for tensor in tensors)
            sizes = np.abs(errors, dtype=np.float64) * counted
            priorities = (sizes.sum(0) / counted.sum(0) + self.base) ** self.alpha
            self.highest[0] = max(self.highest[0], priorities.max())
            _set_all(self.tree, rows, priorities)

        on_host(store, [batch.rows, (values - targets).detach(), batch.counted])

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"tree": self.tree, "highest": self.highest}

    def _draw(self, rows: Tensor) -> Tensor:
        def draw(*tensors: Tensor) -> None:
            stream, found, weights = (tensor.numpy() for tensor in tensors)
            replay = self.replay
            while not _draw_weighted(
                replay.links, *self.seats, replay.oldest, self.tree, stream, found
            ):
                _set_all(self.tree, np.arange(replay.filled), np.ones(replay.filled))
            priorities = self.priorities[found]
            weights[:] = (priorities.min() / priorities) ** self.beta  # the batch's largest is 1

        importance = torch.empty(len(rows), dtype=torch.float32)
        on_host(draw, writes=[self._stream, rows, importance])
        return importance


@Routine
def _draw_uniform(
    part: int,
    parts: int,
    links: Links,
    first: int,
    count: int,
    extent: Array,
    stream: Array,
    rows: Array,
) -> None:
    oldest, filled = extent[0], extent[1]
    for index in range(len(rows)):  # all are asked for before the first is waited for
        rows[index] = row = int(uniform(stream, 0) * filled)
        prefetch(links.following, row)
        prefetch(links.serial, row)
    for index in range(len(rows)):
        while not closed_actions(links, rows[index], first, count, oldest):
            rows[index] = int(uniform(stream, 0) * filled)


@kernel
def _draw_weighted(
    links: Links, first: int, count: int, oldest: int, tree: Array, stream: Array, rows: Array
) -> bool:
    """Gives False if no row has a priority."""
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
