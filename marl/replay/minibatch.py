"""A minibatch: some rows of the joint replay, as the agents of one group saw them."""

from copy import copy
from functools import cached_property
from typing import Any, NamedTuple, Self

from torch import Tensor

from marl.replay import links
from marl.replay.buffer import Replay
from marl.spaces.inputs import Candidates, Inputs
from marl_envs.batch import Array, Group


class Rewards(NamedTuple):
    """A decision counts for `reward * scale + shift`, discounted by `gamma`."""

    gamma: float
    scale: float = 1.0
    shift: float = 0.0


class Reader(NamedTuple):
    """Whose steps are read, and how far back."""

    group: Group
    history: int  # latest observations
    recurrent: bool = False  # whether it is unrolled over sequences
    burn_in: int = 0
    team: tuple[Group, ...] = ()  # the groups whose latest observations it reads too

    @classmethod
    def of(cls, policy: Any) -> Self:
        recurrent, team = policy.state_size > 0, getattr(policy, "team", ())
        return cls(policy.group, policy.history, recurrent, policy.spec.burn_in, team)


class Minibatch:
    """Tensors are `[agent, batch, ...]`. For a team, rewards and weights have one agent."""

    weights: Tensor
    """Multiply a loss by these and sum, to get its mean over the transitions that count."""
    returns: Tensor
    """Off-policy, the discounted rewards up to `next_inputs`. On-policy, the λ-returns."""
    discounts: Tensor
    """Off-policy: the discount on the value of `next_inputs`, which is 0 after termination."""
    advantages: Tensor
    """On-policy: from generalised advantage estimation."""

    counted: Array  # bool: where `weights` is above 0
    next_rows: Array  # [batch]
    next_acting: Array  # bool [batch, slot]: who must choose an action on `next_rows`

    def __init__(
        self, replay: Replay, reader: Reader, rows: Array, acting: Array, starts: Array | None
    ) -> None:
        """`acting` is bool `[batch, slot]`. `starts` is where each row's sequence begins."""
        self.replay, self.reader, self.rows = replay, reader, rows
        self.acting, self.starts = acting, starts

    @cached_property
    def inputs(self) -> Inputs:
        """What the agents saw, for a policy to read."""
        return self._inputs(self.rows, self.acting)

    @cached_property
    def next_inputs(self) -> Inputs:
        """Off-policy: what they saw `n_step` decisions later, or at their end."""
        return self._inputs(self.next_rows, self.next_acting)

    @property
    def actions(self) -> Tensor:
        """`[agent, batch, size]`: an index for each discrete choice, then values in [-1, 1]."""
        return self.replay.by_agent("actions", self.reader.group, self.rows)

    @property
    def afterstates(self) -> Candidates:
        """For an afterstate policy: the positions that `actions` led to."""
        ring, taken = self.replay.rings[self.reader.group.name], self.actions.cpu().numpy()
        return ring.gather(self.rows, self.counted, self.replay.device, taken)

    def extra(self, name: str) -> Tensor:
        """What the learner stored under `name` when it chose `actions`."""
        return self.replay.by_agent(f"extras.{name}", self.reader.group, self.rows)

    @property
    def state(self) -> Tensor:
        """The environment's global state, `[batch, feature]`, if the learner asked for it."""
        return self.replay.read("state", self.rows)

    @property
    def next_state(self) -> Tensor:
        return self.replay.read("state", self.next_rows)

    def of(self, other: Any) -> Self:
        """The same steps, as another group's policy saw them."""
        found = copy(self)
        found.reader = other if isinstance(other, Reader) else Reader.of(other)
        if found.reader.group is not self.reader.group or found.reader.team != self.reader.team:
            vars(found).pop("inputs", None)
            vars(found).pop("next_inputs", None)
        return found

    def _inputs(self, rows: Array, acting: Array) -> Inputs:
        group, history, recurrent, burn_in, team = self.reader
        inputs = self.replay.inputs(group, rows, acting, history)
        if team:
            alive = self.replay.flagged(rows, links.DUE | links.HOLDING)
            inputs.team = {each.name: self.replay.inputs(each, rows, alive, 1) for each in team}
        if recurrent and self.starts is not None:
            inputs.sequences = self.replay.sequences(group, rows, self.starts, history, burn_in)
        return inputs
