"""What a policy reads and what it answers. Live play and replayed steps come in the same form."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from marl.spaces.observations import ObservationCodec


class Candidates(NamedTuple):
    """Afterstates: one row for each legal move of each acting agent."""

    features: Tensor  # [move, feature]
    owners: Tensor  # [move]: the index into a flattened [agent, batch]
    actions: Tensor  # [move]


class Sequences(NamedTuple):
    """The runs of consecutive steps that lead a recurrent network up to a batch's steps."""

    inputs: "Inputs"  # its batch is a flattened [time, sequence]
    state: Tensor  # [agent, sequence, size]: stored when each sequence's first step was played
    acting: Tensor  # bool [agent, time, sequence]
    fresh: Tensor  # bool [agent, time, sequence]: there is nothing yet to remember
    places: Tensor  # [batch]: where each of the batch's steps lies among `inputs`
    burn_in: int  # times that only warm the state up


@dataclass
class Inputs:
    """What the agents of one group see, for a batch of worlds or of replayed steps."""

    observations: Tensor  # float [agent, batch, time, feature] at the agent's latest decisions
    depth: Tensor  # [agent, batch]: decisions this episode; earlier times repeat the first
    acting: Tensor  # bool [agent, batch]
    masks: Tensor | None = None  # bool [agent, batch, discrete action]
    candidates: Candidates | None = None
    state: Tensor | None = None  # [agent, batch, size]: a recurrent network's, before this step
    sequences: Sequences | None = None  # in place of `state`, where gradients must go back in time
    team: "Mapping[str, Inputs] | None" = None  # by group: what a policy's whole team sees now

    def if_acting(self, x: Tensor) -> Tensor:
        """`x`, which is `[agent, batch, size]`, with zeros for the agents that are not acting."""
        return x * self.acting[..., None]


class Decision(NamedTuple):
    """A player's answer, as tensors or arrays. Agents that are not acting may have any values."""

    actions: Any  # [agent, batch, size]: an index for each branch, then values in [-1, 1]
    state: Any = None  # [agent, batch, size]: a recurrent network's, after this step
    extras: Mapping[str, Any] = {}  # each [agent, batch, ...]: stored beside the actions


def widen(rows: Tensor, codec: ObservationCodec) -> Tensor:
    """Stored rows as floats."""
    if not codec.packed:
        return rows.float()
    rest = rows[..., codec.packed :].clone(memory_format=torch.contiguous_format)
    return torch.cat([rows[..., : codec.packed].float(), rest.view(torch.float32)], -1)
