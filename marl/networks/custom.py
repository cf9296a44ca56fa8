"""A user's own network, in the place of a policy's MLP."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from marl._utils.errors import MarlError
from marl.networks.layers import Sharing
from marl.networks.spec import NetworkSpec
from marl.spaces.inputs import Sequences


class Network(nn.Module):
    """The base of a user's network, which maps the features of an observation to outputs.

    It is built as `Network(inputs, outputs, settings)`, once for a group that shares weights and
    otherwise once for each agent.
    """

    class Settings(BaseModel, frozen=True, use_attribute_docstrings=True):
        """A subclass may add fields. Each becomes a setting of the run."""

        hidden: tuple[int, ...] = (64, 64)
        layer_norm: bool = False

    state_size: int = 0
    """The length of the state that it carries through an episode, which begins as zeros."""

    OWN: ClassVar[frozenset[str]] = frozenset(Settings.model_fields)

    def __init__(self, inputs: int, outputs: int, settings: Any) -> None:
        super().__init__()

    def forward(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """From `[agent, batch, inputs]` to `[agent, batch, outputs]`, and the next state."""
        raise MarlError(f"{type(self).__name__} needs a method forward(x, state)")


class CustomNetworks(nn.Module):
    """A group's copies of the user's network. It checks what they return."""

    def __init__(
        self, kind: type[Network], sharing: Sharing, inputs: int, outputs: int, spec: NetworkSpec
    ) -> None:
        super().__init__()
        given = spec.model_dump(include=set(Network.OWN)) | spec.custom_settings
        copies = [kind(inputs, outputs, kind.Settings(**given)) for _ in range(sharing.stack)]
        self.copies, self.name, self.outputs = nn.ModuleList(copies), kind.__name__, outputs
        self.inputs, self.state_size = inputs, copies[0].state_size
        if not any(p.requires_grad for p in self.parameters()):
            raise MarlError(f"{self.name} has no weights to train: keep its layers as attributes")

    def forward(
        self, x: Tensor, state: Tensor | None, acting: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        # A network may look across the agents, and must not find what an absent one last saw.
        x, count = x.where(acting[..., None], 0.0), len(self.copies)
        states = state.chunk(count) if state is not None and self.state_size else [None] * count
        pairs = [self._one(*each) for each in zip(self.copies, x.chunk(count), states, strict=True)]
        outputs, after = zip(*pairs, strict=True)
        return torch.cat(outputs), torch.cat(after) if self.state_size else None

    def unroll(self, x: Tensor, past: Sequences) -> Tensor:
        """The outputs for a batch, from the features of the sequences that lead up to it."""
        state, outputs = past.state, []
        for time, features in enumerate(x.view(*past.acting.shape, -1).unbind(1)):
            state = state * ~past.fresh[:, time, :, None]
            output, after = self(features, state, past.acting[:, time])
            state = after.where(past.acting[:, time, :, None], state)
            state = state.detach() if time < past.burn_in else state
            outputs.append(output)
        return torch.cat(outputs, 1).index_select(1, past.places)

    def mixes_agents(self) -> bool:
        """Whether one agent's output depends on the input of another."""
        x = torch.rand(2, 1, self.inputs, requires_grad=True)
        state = torch.zeros(2, 1, self.state_size) if self.state_size else None
        with suppress(Exception):  # it may be written for another number of agents
            (slope,) = torch.autograd.grad(self.copies[0](x, state)[0][0].square().sum(), x)
            return bool(slope[1].any())
        return False

    def _one(self, copy: Callable[..., Any], x: Tensor, state: Tensor | None) -> Any:
        found = copy(x, state)
        if not isinstance(found, tuple) or len(found) != 2:
            raise MarlError(
                f"{self.name}.forward must return a pair: end with `return output, state`"
            )
        sizes = {"output": self.outputs} | ({"state": self.state_size} if self.state_size else {})
        for (what, size), tensor in zip(sizes.items(), found, strict=False):
            if (shape := getattr(tensor, "shape", ())) != (*x.shape[:2], size):
                raise MarlError(
                    f"{self.name}.forward gave its {what} the shape {list(shape)}: "
                    f"make it [agent, batch, {what}s], which is {[*x.shape[:2], size]} here"
                )
        return found
