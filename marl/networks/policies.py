"""The networks that choose actions: an actor, a Q-network, and a judge of afterstates."""

from itertools import product

import numpy as np
import torch
from torch import Tensor, nn

from marl.adapters.actions import ActionCodec
from marl.errors import MarlError
from marl.networks.blueprint import Blueprint
from marl.networks.encoder import Encoder, EncoderClass, Normaliser
from marl.networks.head import ILLEGAL, Head
from marl.networks.stacked import MLP, Crew, Latest, Memory
from marl.replay.view import Candidates, View
from marl_envs.batch import Array, Group
from marl_envs.compiled import kernel


def memory_for(crew: Crew, inputs: int, blueprint: Blueprint) -> Memory | Latest:
    return (
        Memory(crew, inputs, min(blueprint.hidden[0], 64), blueprint.burn_in)
        if blueprint.window
        else Latest()
    )


class PolicyNet(nn.Module):
    """A group's greedy policy. This is what a saved policy holds."""

    def __init__(self, group: Group, blueprint: Blueprint) -> None:
        super().__init__()
        self.group, self.blueprint = group, blueprint
        self.history, self.repeat = blueprint.history, blueprint.action_repeat
        self.head = Head(ActionCodec(group.action_space))

    def greedy(self, view: View) -> Tensor:
        """Unit actions `[agent, batch, size]`."""
        raise NotImplementedError

    def scores(self, view: View) -> Tensor:
        """How much it likes each Discrete action, `[agent, batch, action]`."""
        raise NotImplementedError

    def calibrate(self, view: View) -> None:
        """Moves the statistics that normalise its input towards those of `view`."""
        raise NotImplementedError

    @torch.no_grad()
    def act(self, view: View) -> Array:
        return self.greedy(view).cpu().numpy()


class Perceiver(PolicyNet):
    """Encoder, memory and MLP."""

    def __init__(self, group: Group, blueprint: Blueprint, custom: EncoderClass | None) -> None:
        super().__init__(group, blueprint)
        self.crew = crew = Crew(group.size, blueprint.share_weights)
        self.encoder = Encoder(crew, group.observation_space, blueprint, custom)
        self.memory = memory_for(crew, self.encoder.size, blueprint)
        inputs = self.encoder.size + self.memory.size
        self.mlp = MLP(crew, inputs, blueprint.hidden, self.outputs(), blueprint.layer_norm)

    def outputs(self) -> int:
        return self.head.width

    def forward(self, features: Tensor, view: View) -> Tensor:
        output: Tensor = self.mlp(self.memory(features, view.depth))
        return output

    def scores(self, view: View) -> Tensor:
        output: Tensor = self(self.encoder(view), view)
        return output

    def calibrate(self, view: View) -> None:
        self.encoder.calibrate(view)


class Actor(Perceiver):
    def greedy(self, view: View) -> Tensor:
        return self.head.greedy(self.scores(view), view.masks)


class QNetwork(Perceiver):
    """One value for each combination of the action's choices."""

    table: Tensor  # [combination, choice]
    options: Tensor  # the same, as columns of a mask
    strides: Tensor  # [choice]

    def __init__(self, group: Group, blueprint: Blueprint, custom: EncoderClass | None) -> None:
        super().__init__(group, blueprint, custom)
        counts = torch.tensor(self.head.choices)
        table = torch.tensor(list(product(*map(range, self.head.choices))))
        self.register_buffer("table", table, persistent=False)
        self.register_buffer("options", table + counts.cumsum(0) - counts, persistent=False)
        self.register_buffer("strides", counts.prod() // counts.cumprod(0), persistent=False)

    def outputs(self) -> int:
        return int(torch.tensor(self.head.choices).prod()) + self.blueprint.dueling

    def forward(self, features: Tensor, view: View) -> Tensor:
        output = super().forward(features, view)
        return dueling(output[..., -1:], output[..., :-1]) if self.blueprint.dueling else output

    def legal(self, view: View) -> Tensor | None:
        if view.masks is None or len(self.head.choices) == 1:
            return view.masks
        return view.masks[..., self.options].all(-1)

    def greedy(self, view: View) -> Tensor:
        return self.table[best_legal(self.scores(view), self.legal(view))].float()

    def index(self, unit: Tensor) -> Tensor:
        """The combination `[agent, batch]` that unit actions stand for."""
        return (unit.long() * self.strides).sum(-1)


class AfterstateNet(PolicyNet):
    """Values the position that each legal move leads to. One network serves the whole group."""

    def __init__(self, group: Group, blueprint: Blueprint, custom: EncoderClass | None) -> None:
        super().__init__(group, blueprint)
        features = blueprint.afterstate_features
        self.normaliser = Normaliser(torch.ones(features, dtype=torch.bool))
        self.mlp = MLP(Crew(1, True), features, blueprint.hidden, 1, blueprint.layer_norm)

    def forward(self, features: Tensor) -> Tensor:
        """`[move, feature]` to `[move]`."""
        if not len(features):
            return features.new_zeros(0)
        values: Tensor = self.mlp(self.normaliser(features)[None]).view(-1)
        return values

    def best(self, view: View) -> Tensor:
        """The candidate `[agent, batch]` with the highest value, or -1 where there is none."""
        features, owners, _ = self._candidates(view)
        best = np.full(view.acting.shape, -1)
        _best_of_each(self(features).cpu().numpy(), owners.cpu().numpy(), best.reshape(-1))
        return torch.from_numpy(best).to(owners.device)

    def greedy(self, view: View) -> Tensor:
        actions = self._candidates(view).actions
        return torch.cat([actions, actions.new_zeros(1)])[self.best(view), None].float()

    def scores(self, view: View) -> Tensor:
        features, owners, actions = self._candidates(view)
        scores = features.new_full((view.acting.numel(), self.head.options), ILLEGAL)
        scores[owners, actions] = self(features)
        return scores.view(*view.acting.shape, -1)

    def calibrate(self, view: View) -> None:
        self.normaliser.calibrate(self._candidates(view).features)

    def _candidates(self, view: View) -> Candidates:
        width = self.blueprint.afterstate_features
        if view.candidates is None or view.candidates.features.shape[1] != width:
            raise MarlError(
                f'this policy needs info["afterstates"] with {width} features a move: '
                "make the environment with afterstates=True, and pass its infos"
            )
        return view.candidates


@kernel
def _best_of_each(values: Array, owners: Array, best: Array) -> None:
    for move, owner in enumerate(owners):
        if best[owner] < 0 or values[move] > values[best[owner]]:
            best[owner] = move


def dueling(value: Tensor, advantages: Tensor) -> Tensor:
    return value + advantages - advantages.mean(-1, keepdim=True)


def best_legal(values: Tensor, legal: Tensor | None) -> Tensor:
    return (values if legal is None else values.masked_fill(~legal, -torch.inf)).argmax(-1)


def build_policy(
    group: Group, blueprint: Blueprint, encoder: EncoderClass | None = None
) -> PolicyNet:
    if blueprint.encoder and not encoder:
        raise MarlError(
            f"this run was trained with the encoder {blueprint.encoder}: "
            f"open it from Python, passing encoder={blueprint.encoder}"
        )
    kinds = {"actor": Actor, "q": QNetwork, "afterstate": AfterstateNet}
    net: PolicyNet = kinds[blueprint.kind](group, blueprint, encoder if blueprint.encoder else None)
    return net.eval()
