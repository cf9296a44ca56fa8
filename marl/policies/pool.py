"""Self-play against past snapshots, so that a policy does not forget how to beat them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from marl.policies.base import PolicyNet

SWAPS = 200  # times over the budget that the rival changes
LONGEST_STAY = 500  # batched steps


class OpponentPool:
    """`rivals` are spare networks, by group, that take on the weights of past `nets`."""

    def __init__(
        self,
        nets: Mapping[str, PolicyNet],
        rivals: Mapping[str, PolicyNet],
        size: int,
        rng: np.random.Generator,
    ) -> None:
        self.nets, self.rivals, self.size, self.rng = nets, rivals, size, rng
        self.past = [_weights(nets)]
        self.swaps: int | None = None  # that have fallen due, once they have been counted
        self._become(self.past[0])

    def remember(self) -> None:
        self.past = [*self.past, _weights(self.nets)][-self.size :]

    def tick(self, ticks: int, progress: float) -> None:
        """Draws a new rival when one is due, after `ticks` batched steps."""
        swaps = int(progress * SWAPS) + ticks // LONGEST_STAY
        if self.swaps is not None and swaps > self.swaps:
            self._become(self.past[self.rng.integers(len(self.past))])
        self.swaps = swaps

    def state_dict(self) -> dict[str, Any]:
        return {
            "past": {str(i): w for i, w in enumerate(self.past)},
            "swaps": self.swaps,
            "rival": _weights(self.rivals),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.past = list(state["past"].values())
        self.swaps = state["swaps"]
        self._become(state["rival"])

    def _become(self, weights: Mapping[str, Any]) -> None:
        for name, rival in self.rivals.items():
            rival.load_state_dict({k: torch.from_numpy(w) for k, w in weights[name].items()})


def _weights(nets: Mapping[str, PolicyNet]) -> dict[str, Any]:
    return {
        name: {key: tensor.cpu().numpy().copy() for key, tensor in net.state_dict().items()}
        for name, net in nets.items()
    }
