"""An afterstate value network: it values the position that each legal move leads to."""

import numpy as np
import torch
from torch import Tensor

from marl._utils.errors import MarlError
from marl.networks import legacy
from marl.networks.head import ILLEGAL
from marl.networks.layers import MLP, Sharing
from marl.networks.normaliser import CONSTANT, Normaliser
from marl.policies.base import PolicyNet, PolicySetup
from marl.spaces.actions import ActionCodec
from marl.spaces.inputs import Candidates, Decision, Inputs
from marl_envs.batch import Array, Batch, Group
from marl_envs.compiled import kernel

NEGLIGIBLE = 1e-12  # a scale that silences a feature, and can still be divided by


class AfterstateNet(PolicyNet):
    """Values the position that each legal move leads to. One network serves the whole group."""

    kind = "afterstate"
    reads_afterstates = True

    @classmethod
    def check(cls, group: Group, batch: Batch, afterstates: bool) -> None:
        if not afterstates or ActionCodec(group.action_space).size > 1:
            raise MarlError(
                f'needs Discrete actions and info["afterstates"] for {group.name!r}, '
                "as with --env-arg afterstates=true"
            )

    def __init__(self, setup: PolicySetup) -> None:
        super().__init__(setup)
        spec, self.history = setup.spec, 0
        features = spec.afterstate_features
        self.normaliser = Normaliser(torch.ones(features, dtype=torch.bool))
        self.mlp = MLP(Sharing(1, True), features, spec.hidden, 1, spec.layer_norm)
        if spec.residual:
            _, width, *hidden = spec.residual
            self.residual = MLP(Sharing(1, True), width, hidden, 1)

    def forward(self, features: Tensor) -> Tensor:
        """`[move, feature]` to `[move]`."""
        if not features.shape[0]:
            return features.new_zeros(0)
        known = legacy.known_features(features, self.spec)
        values: Tensor = self.mlp(self.normaliser(known)[None]).view(-1)
        # A game that does not offer the residual's features is played without it.
        if self.spec.residual and features.shape[1] > self.spec.residual[0]:
            first, width, *_ = self.spec.residual
            values = values + self.residual(features[None, :, first : first + width]).view(-1)
        return values

    def best(self, inputs: Inputs) -> Tensor:
        """The candidate `[agent, batch]` with the highest value, or -1 where there is none."""
        features, owners, _ = self._candidates(inputs)
        best = np.full(inputs.acting.shape, -1)
        _best_of_each(self(features).cpu().numpy(), owners.cpu().numpy(), best.reshape(-1))
        return torch.from_numpy(best).to(owners.device)

    def decide(self, inputs: Inputs, rng: np.random.Generator | None = None) -> Decision:
        actions = self._candidates(inputs).actions
        return Decision(torch.cat([actions, actions.new_zeros(1)])[self.best(inputs), None].float())

    def values(self, inputs: Inputs) -> Tensor:
        scores = self.scores(inputs)
        values = scores.sigmoid() if self.spec.win_chance else scores
        return values.masked_fill(scores == ILLEGAL, -torch.inf)

    def scores(self, inputs: Inputs) -> Tensor:
        features, owners, actions = self._candidates(inputs)
        scores = features.new_full((inputs.acting.numel(), self.head.discrete), ILLEGAL)
        scores[owners, actions] = self(features)
        return scores.view(*inputs.acting.shape, -1)

    def calibrate(self, inputs: Inputs) -> None:
        self.normaliser.calibrate(self._candidates(inputs).features)
        # Nothing has been learnt about a feature that never varied, so it is ignored.
        self.normaliser.scale.masked_fill_(self.normaliser.scale == CONSTANT, NEGLIGIBLE)

    def adapted(self, group: Group) -> PolicyNet:
        """It reads only afterstates, so it can play a game that extends its own, at any table."""
        if group != self.group and legacy.same_prefix(self.group, group):
            return self.copy(group)
        return super().adapted(group)

    def _candidates(self, inputs: Inputs) -> Candidates:
        width = self.spec.afterstate_features
        if inputs.candidates is None or inputs.candidates.features.shape[1] < width:
            raise MarlError(
                f'this policy needs info["afterstates"] with {width} features a move: '
                "make the environment with the arguments that it was trained with, such as "
                "afterstates=True or extra_features=True, and pass its infos"
            )
        return inputs.candidates


@kernel
def _best_of_each(values: Array, owners: Array, best: Array) -> None:
    for move, owner in enumerate(owners):
        if best[owner] < 0 or values[move] > values[best[owner]]:
            best[owner] = move
