"""A minibatch: some rows of the joint replay, as the agents of one group saw them."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from marl._utils.errors import MarlError
from marl.ops.rowwise import gather
from marl.replay import links
from marl.replay.buffer import Replay
from marl.replay.rewards import GAMMA, Rewards
from marl.spaces.inputs import Candidates, Inputs
from marl_envs.batch import Array, Group

ABSENT: Any = None


@dataclass(frozen=True)
class Reader:
    """Whose steps are read, and how far back."""

    group: Group
    history: int  # latest observations
    recurrent: bool = False  # whether it is unrolled over sequences
    burn_in: int = 0
    team: tuple[Group, ...] = ()  # the groups whose latest observations it reads too

    @classmethod
    def of(cls, policy: Any) -> Self:
        return cls(policy.group, policy.history, policy.state_size > 0, policy.burn_in, policy.team)


@dataclass(eq=False, repr=False)
class Minibatch:
    """Tensors are `[agent, batch, ...]`. For a team, rewards and weights have one agent."""

    replay: Replay
    reader: Reader
    slots: slice  # whose transitions these are
    terms: Rewards
    rows: Tensor  # [batch]
    next_rows: Tensor
    acting: Tensor  # bool [batch, slot]
    weights: Tensor
    """Multiply a loss by these and sum, to get its mean over the transitions that count."""
    returns: Tensor = ABSENT
    """Off-policy, the discounted rewards up to `next_inputs`. On-policy, the λ-returns."""
    advantages: Tensor = ABSENT
    """On-policy: from generalised advantage estimation."""
    starts: Tensor | None = None  # [batch]: where each row's sequence begins

    @classmethod
    def whole(
        cls, replay: Replay, reader: Reader, slots: slice, terms: Rewards, *parts: Array
    ) -> Self:
        """From `rows`, `next_rows`, and which agents count. It has no returns yet."""
        rows, next_rows, counted = map(torch.from_numpy, parts)
        weights = (counted / counted.count_nonzero().clamp(min=1)).to(replay.device)
        acting = replay.flagged(rows, links.ACTED)
        return cls(replay, reader, slots, terms, rows, next_rows, acting, weights)

    @cached_property
    def inputs(self) -> Inputs:
        """What the agents saw, for a policy to read."""
        return self._inputs(self.rows, self.acting)

    @cached_property
    def next_inputs(self) -> Inputs:
        """What they saw one decision later (off-policy, `n_step` later), or at their end."""
        return self._inputs(self.next_rows, self.next_acting)

    @cached_property
    def next_acting(self) -> Tensor:
        """Bool `[batch, slot]`: who must choose an action on `next_rows`."""
        return self.replay.flagged(self.next_rows, links.DUE)

    @cached_property
    def discounts(self) -> Tensor:
        """The discount on the value of `next_inputs`, which is 0 after termination."""
        ended = self.replay.flagged(self.rows, links.TERMINAL)[:, self.slots].T
        return (~ended * self.terms.numbers[GAMMA].float()).to(self.replay.device)

    @property
    def rewards(self) -> Tensor:
        """What `actions` earned up to the next decision, scaled and shifted for learning."""
        replay, rows = self.replay, self.rows[None]
        earned = self.terms(gather(replay.rewards, rows)) + gather(replay.bonuses, rows)
        return earned[self.slots].to(replay.device)

    def info(self, key: str) -> Tensor:
        """A value of the agents' `info`, summed over the same steps as `rewards`."""
        if key not in self.replay.contents.info:
            raise MarlError(f"to read info {key!r}, return Needs(info=({key!r},)) from `needs`")
        return self.replay.read(f"info.{key}", self.rows)[self.slots]

    @property
    def actions(self) -> Tensor:
        """`[agent, batch, size]`: an index for each discrete choice, then values in [-1, 1]."""
        return self.replay.read(f"actions.{self.reader.group.name}", self.rows)

    @property
    def afterstates(self) -> Candidates:
        """For an afterstate policy: the positions that `actions` led to."""
        return self.replay.candidates(self.reader.group, self.rows, self.counted, self.actions)

    def extra(self, name: str) -> Tensor:
        """What the learner stored under `name` when it chose `actions`."""
        return self.replay.read(f"extras.{name}.{self.reader.group.name}", self.rows)

    @property
    def counted(self) -> Tensor:
        return self.weights > 0

    @property
    def learnt(self) -> Tensor:
        """On-policy, for any group: the actions that its own learner has had in a rollout."""
        used = self.replay.flagged(self.rows, links.USED)[:, self.reader.group.slots]
        return used.T.to(self.replay.device)

    @property
    def state(self) -> Tensor:
        """The environment's global state, `[batch, feature]`, if the learner asked for it."""
        return self._state(self.rows)

    @property
    def next_state(self) -> Tensor:
        return self._state(self.next_rows)

    def store_rewards(self, rewards: Tensor) -> None:
        """Makes `rewards` count in the place of the environment's, which the replay keeps too."""
        seats, places = self.counted.cpu().nonzero(as_tuple=True)
        added = (rewards.detach() - self.rewards).float().cpu()[seats, places]
        self.replay.bonuses[self.rows[places], self.slots.start + seats] += added

    def of(self, other: Any) -> Self:
        """The same steps, as another group's policy saw them."""
        found = copy(self)
        found.reader = other if isinstance(other, Reader) else Reader.of(other)
        if found.reader.group is not self.reader.group or found.reader.team != self.reader.team:
            vars(found).pop("inputs", None)
            vars(found).pop("next_inputs", None)
        return found

    def _state(self, rows: Tensor) -> Tensor:
        return gather(self.replay.columns["state"][:, None], rows[None])[0].to(self.replay.device)

    def _inputs(self, rows: Tensor, acting: Tensor) -> Inputs:
        replay, reader = self.replay, self.reader
        inputs = replay.inputs(reader.group, rows, acting, reader.history)
        if reader.team:
            alive = replay.flagged(rows, links.DUE | links.HOLDING)
            inputs.team = {each.name: replay.inputs(each, rows, alive, 1) for each in reader.team}
        if reader.recurrent and self.starts is not None:
            arguments = rows, self.starts, reader.history, reader.burn_in
            inputs.sequences = replay.sequences(reader.group, *arguments)
        return inputs


def by_next_row(
    replay: Replay, slots: slice, rows: Array, counted: Array
) -> tuple[Array, Array, Array]:
    """Places among `rows`, their next rows, and who counts in each, as bool `[agent, place]`.

    A row has a place for each next row that its `counted` agents have. Most have one.
    """
    after, found = replay.links.following[rows, slots].T, list[Any]()
    while counted.any() or not found:
        next_rows = np.where(counted, after, links.NONE).max(0).astype(np.int64)
        these, places = counted & (after == next_rows), np.flatnonzero(next_rows != links.NONE)
        found.append((places, next_rows[places], these[:, places]))
        counted = counted & ~these
    places, next_rows, counted = (np.concatenate(x, -1) for x in zip(*found, strict=True))
    return places, next_rows, counted
