"""A Q-network: it values every discrete action, and plays the best legal one."""

from itertools import product
from math import prod

import numpy as np
import torch
from torch import Tensor

from marl._utils.errors import MarlError
from marl.policies.base import EncoderPolicy, PolicySetup
from marl.spaces.actions import ActionCodec
from marl.spaces.inputs import Decision, Inputs
from marl_envs.batch import Batch, Group

MOST_COMBINATIONS = 10_000  # of several action branches


class QNetwork(EncoderPolicy):
    """Its output is one value for each combination of the action's branches."""

    kind = "q"
    table: Tensor  # [combination, branch]
    options: Tensor  # the same, as columns of a mask
    strides: Tensor  # [branch]

    @classmethod
    def check(cls, group: Group, batch: Batch, afterstates: bool) -> None:
        super().check(group, batch, afterstates)
        codec = ActionCodec(group.action_space)
        if codec.continuous:
            raise MarlError(f"needs discrete actions, but those of {group.name!r} are continuous")
        if len(codec.branches) > 1 and prod(codec.branches) > MOST_COMBINATIONS:
            raise MarlError(
                f"has one output for each action, but those of {group.name!r} "
                f"combine in more than {MOST_COMBINATIONS:,} ways"
            )

    def __init__(self, setup: PolicySetup) -> None:
        super().__init__(setup)
        counts = torch.tensor(self.head.branches)
        table = torch.tensor(list(product(*map(range, self.head.branches))))
        self.register_buffer("table", table, persistent=False)
        self.register_buffer("options", table + counts.cumsum(0) - counts, persistent=False)
        self.register_buffer("strides", counts.prod() // counts.cumprod(0), persistent=False)

    def outputs(self) -> int:
        return prod(self.head.branches) + self.spec.dueling

    def step(self, inputs: Inputs, features: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        output, state = super().step(inputs, features)
        return dueling(output[..., -1:], output[..., :-1]) if self.spec.dueling else output, state

    def decide(self, inputs: Inputs, rng: np.random.Generator | None = None) -> Decision:
        values, state = self.step(inputs)
        return Decision(self.table[masked_argmax(values, self.legal(inputs))].float(), state)

    def values(self, inputs: Inputs) -> Tensor:
        return _legal_only(self.forward(inputs), self.legal(inputs))

    def legal(self, inputs: Inputs) -> Tensor | None:
        """Which outputs may be played, if there is a mask."""
        if inputs.masks is None or len(self.head.branches) == 1:
            return inputs.masks
        return inputs.masks[..., self.options].all(-1)

    def taken(self, values: Tensor, actions: Tensor) -> Tensor:
        """Of its output `values`, those `[agent, batch]` of the stored `actions`."""
        index = actions.long()
        if len(self.head.branches) > 1:
            index = (index * self.strides).sum(-1, keepdim=True)
        return values.gather(-1, index).squeeze(-1)


def dueling(value: Tensor, advantages: Tensor) -> Tensor:
    return value + advantages - advantages.mean(-1, keepdim=True)


def masked_argmax(values: Tensor, legal: Tensor | None) -> Tensor:
    return _legal_only(values, legal).argmax(-1)


def _legal_only(values: Tensor, legal: Tensor | None) -> Tensor:
    return values if legal is None else values.masked_fill(~legal, -torch.inf)
