"""A particle world's state is one column of a table, and what agents see is read off its rows."""

import numpy as np

from marl_envs.batch import Array

ZERO = 0  # the row that is always zero


class Table:
    """The rows `[row, world]` that hold the state, with a view of each part."""

    def __init__(self, agents: int, bodies: int, words: int, facts: int, worlds: int) -> None:
        sizes = [1, 2 * bodies, 2 * agents, 2, agents * words, facts]
        self.rows = np.zeros((sum(sizes), worlds))
        _, position, velocity, goal, message, fact = np.split(self.rows, np.cumsum(sizes[:-1]))
        self.position = position.reshape(bodies, 2, worlds)  # agents, then landmarks
        self.velocity = velocity.reshape(agents, 2, worlds)
        self.goal = goal  # [axis, world]: the position of the landmark that matters
        self.message = message.reshape(agents, words, worlds)  # what each agent last said
        self.facts = fact  # [fact, world]: whatever else the task shows
        self.agents, self.landmarks = self.position[:agents], self.position[agents:]


class Sight:
    """The parts from which a task lists one agent's observation.

    Every feature is one row of the table less another, so a part is a list of pairs of row
    numbers: a landmark's x as agent 0 sees it is (row of the landmark's x, row of agent 0's x).
    """

    def __init__(self, numbers: Table, slot: int) -> None:
        """`numbers` is a table of one world whose every row holds its own number."""
        self.numbers, self.slot = numbers, slot
        self.velocity = self.plain(numbers.velocity[slot])
        self.position = self.plain(numbers.position[slot])
        self.goal = self.relative(numbers.goal)
        self.landmarks = self.relative(numbers.landmarks)
        self.others = self.relative(np.delete(numbers.agents, slot, axis=0))

    def plain(self, rows: Array) -> Array:
        return _pairs(rows, ZERO)

    def relative(self, rows: Array) -> Array:
        return _pairs(rows, self.numbers.position[self.slot])

    def velocities(self, slots: range) -> Array:
        """The velocities of the agents in `slots`, except this one."""
        return self.plain(self.numbers.velocity[[s for s in slots if s != self.slot]])

    def message(self, speaker: int) -> Array:
        return self.plain(self.numbers.message[speaker])

    def facts(self, which: slice) -> Array:
        return self.plain(self.numbers.facts[which])

    def zeros(self, count: int) -> Array:
        return self.plain(np.full(count, ZERO))


def _pairs(plus: Array, minus: Array | int) -> Array:
    return np.stack(np.broadcast_arrays(plus, minus), axis=-1).reshape(-1, 2).astype(np.intp)
