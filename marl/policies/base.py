"""The networks that choose actions: a deterministic actor, a stochastic one, and a Q-network."""

from dataclasses import replace
from itertools import product
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from marl._utils.errors import MarlError
from marl._utils.runtime import torch_seed
from marl.networks.custom import CustomNetworks, Network
from marl.networks.distribution import Distribution
from marl.networks.encoder import Encoder, EncoderClass
from marl.networks.head import Head
from marl.networks.layers import MLP, Sharing
from marl.networks.recurrent import window_memory
from marl.networks.spec import NetworkSpec
from marl.spaces import nested
from marl.spaces.actions import ActionCodec
from marl.spaces.inputs import Decision, Inputs
from marl.spaces.layouts import outline, set_layout
from marl_envs.batch import Group


class UserClasses(NamedTuple):
    """The classes behind the names in a `NetworkSpec`."""

    encoder: EncoderClass | None = None
    network: type[Network] | None = None


class PolicyNet(nn.Module):
    """A group's policy. This is what is saved, played and exported."""

    state_size = 0

    def __init__(self, group: Group, spec: NetworkSpec, classes: UserClasses) -> None:
        super().__init__()
        self.group, self.spec, self.classes = group, spec, classes
        self.history, self.repeat = spec.history, spec.action_repeat
        self.head = Head(ActionCodec(group.action_space))

    def decide(self, inputs: Inputs, rng: np.random.Generator | None = None) -> Decision:
        """Its best legal actions. With `rng`, a stochastic policy samples its choices."""
        raise NotImplementedError

    def scores(self, inputs: Inputs) -> Tensor:
        """How much it likes each Discrete action, `[agent, batch, action]`."""
        raise NotImplementedError

    def values(self, inputs: Inputs) -> Tensor:
        """The action values `[agent, batch, action]`, if it has any."""
        raise MarlError(
            f"the policy of {self.group.name!r} is an actor, which has no action values"
        )

    def probabilities(self, inputs: Inputs) -> Tensor:
        """The chance `[agent, batch, option]` that it plays each option of each choice."""
        return self.head.vector(self.decide(inputs).actions)[..., : self.head.options]

    def calibrate(self, inputs: Inputs) -> None:
        """Moves the statistics that normalise its input towards those of `inputs`."""
        raise NotImplementedError

    def adapted(self, group: Group) -> "PolicyNet":
        """This network, for the like group of another environment. Refuses one that differs."""
        for what in ("size", "observation_space", "action_space"):
            trained, given = getattr(self.group, what), getattr(group, what)
            if _comparable(trained) != _comparable(given):
                fix = "; only a policy trained with network=set and share_weights=true adapts"
                raise MarlError(
                    f"that run's {group.name!r} has {what.replace('_', ' ')} {trained}, "
                    f"but this environment's has {given}{fix * (what != 'action_space')}"
                )
        return self

    def copy(self, group: Group | None = None) -> Self:
        """A copy on the CPU, for the same group or for another that its weights fit."""
        with torch_seed(0):  # leave the user's seed alone
            copy = type(self)(group or self.group, self.spec, self.classes).eval()
        copy.load_state_dict(self.state_dict())
        return copy

    @torch.no_grad()
    def act(self, inputs: Inputs) -> Decision:
        return self.decide(inputs)


class EncoderPolicy(PolicyNet):
    """An encoder, then an MLP or the user's network. Calling it gives `[agent, batch, output]`."""

    def __init__(self, group: Group, spec: NetworkSpec, classes: UserClasses) -> None:
        super().__init__(group, spec, classes)
        # A set network does not know the agent's index, so that it serves any number of agents.
        self.sharing = sharing = Sharing(group.size, spec.share_weights, spec.network != "set")
        self.encoder = Encoder(sharing, group, spec, classes.encoder)
        self.memory = window_memory(sharing, self.encoder.size, spec)
        inputs, outputs = self.encoder.size + self.memory.size, self.outputs()
        self.mlp = (
            CustomNetworks(classes.network, sharing, inputs, outputs, spec)
            if classes.network
            else MLP(sharing, inputs, spec.hidden, outputs, spec.layer_norm)
        )
        self.state_size = getattr(self.mlp, "state_size", 0)
        if self.state_size and (spec.gru or spec.window):
            raise MarlError(f"{spec.custom} has a state of its own: unset rnn and recurrent")
        self.state_size += spec.gru

    def outputs(self) -> int:
        return self.head.width

    def step(self, inputs: Inputs, features: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """The output and the next state. Give the encoder's `features` if you have them."""
        body, past, gru = self.mlp, inputs.sequences, self.spec.gru
        if past and isinstance(body, CustomNetworks) and body.state_size:
            return body.unroll(self.encoder(past.inputs)[:, :, -1], past), None
        x = self.memory(self.encoder(inputs) if features is None else features, inputs.depth)
        output, state = body(x, inputs.state) if self.spec.custom else (body(x), None)
        return output, x[..., -gru:] if gru else state

    def forward(self, inputs: Inputs, features: Tensor | None = None) -> Tensor:
        return self.step(inputs, features)[0]

    def scores(self, inputs: Inputs) -> Tensor:
        return self.forward(inputs)

    def calibrate(self, inputs: Inputs) -> None:
        self.encoder.calibrate(inputs)

    def adapted(self, group: Group) -> PolicyNet:
        """A shared set network serves any number of agents, who see any number of entities."""
        ours, theirs = set_layout(self.group), set_layout(group)
        alike = outline(ours) == outline(theirs) and self.spec.network == "set"
        unchanged = self.group.size == group.size and ours == theirs
        if unchanged or not (alike and self.spec.share_weights):
            return super().adapted(group)
        super().adapted(replace(self.group, action_space=group.action_space))
        return self.copy(group)

    def actor_modules(self) -> list[nn.Module]:
        """What an actor's loss trains, where a critic's loss trains the encoder.

        A centralised critic may see what the actor has to remember, so both train a GRU.
        """
        return [self.memory, self.mlp, *([self.encoder.gru] if self.encoder.gru else [])]

    def actor_features(self, inputs: Inputs, features: Tensor) -> Tensor:
        """The `features` that a critic has been trained on, ready for an actor's loss."""
        return self.encoder(inputs) if self.spec.gru else features.detach()


class Actor(EncoderPolicy):
    """A deterministic policy. Its output has a logit for each option, then each value."""

    def decide(self, inputs: Inputs, rng: np.random.Generator | None = None) -> Decision:
        output, state = self.step(inputs)
        output = output if rng is None or self.spec.greedy else self.head.gumbel(output, rng)
        return Decision(self.head.greedy(output, inputs.masks), state)


class StochasticActor(Actor):
    """A policy whose output is a distribution. In play, values are the Gaussian's mean."""

    def outputs(self) -> int:
        return self.head.width + self.head.continuous

    def distribution(self, inputs: Inputs, features: Tensor | None = None) -> Distribution:
        output, state = self.step(inputs, features)
        return Distribution(self.head, output, inputs.masks, state)

    def probabilities(self, inputs: Inputs) -> Tensor:
        if self.spec.greedy:
            return super().probabilities(inputs)
        return self.distribution(inputs).probabilities()


class QNetwork(EncoderPolicy):
    """Its output is one value for each combination of the action's choices."""

    table: Tensor  # [combination, choice]
    options: Tensor  # the same, as columns of a mask
    strides: Tensor  # [choice]

    def __init__(self, group: Group, spec: NetworkSpec, classes: UserClasses) -> None:
        super().__init__(group, spec, classes)
        counts = torch.tensor(self.head.choices)
        table = torch.tensor(list(product(*map(range, self.head.choices))))
        self.register_buffer("table", table, persistent=False)
        self.register_buffer("options", table + counts.cumsum(0) - counts, persistent=False)
        self.register_buffer("strides", counts.prod() // counts.cumprod(0), persistent=False)

    def outputs(self) -> int:
        return prod(self.head.choices) + self.spec.dueling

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
        if inputs.masks is None or len(self.head.choices) == 1:
            return inputs.masks
        return inputs.masks[..., self.options].all(-1)

    def taken(self, values: Tensor, actions: Tensor) -> Tensor:
        """Of its output `values`, those `[agent, batch]` of the stored `actions`."""
        index = actions.long()
        if len(self.head.choices) > 1:
            index = (index * self.strides).sum(-1, keepdim=True)
        return values.gather(-1, index).squeeze(-1)


def dueling(value: Tensor, advantages: Tensor) -> Tensor:
    return value + advantages - advantages.mean(-1, keepdim=True)


def masked_argmax(values: Tensor, legal: Tensor | None) -> Tensor:
    return _legal_only(values, legal).argmax(-1)


def _legal_only(values: Tensor, legal: Tensor | None) -> Tensor:
    return values if legal is None else values.masked_fill(~legal, -torch.inf)


def _comparable(fact: Any) -> Any:
    """Spaces as they are saved: MultiBinary(3) and MultiBinary([3]) are then the same."""
    return fact if isinstance(fact, int) else nested.to_json(fact)
