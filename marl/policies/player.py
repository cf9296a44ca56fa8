"""The base of whatever acts, random play, and a policy network as it plays in evaluation."""

from contextlib import nullcontext

import numpy as np
import torch

from marl.policies.base import PolicyNet
from marl.policies.randomness import seeded
from marl.spaces.actions import ActionCodec
from marl.spaces.inputs import Decision, Inputs
from marl_envs.batch import Group


class Player:
    history = 1  # how many of its latest observations it needs
    repeat = 1  # for how many moves a decision holds
    state_size = 0  # of the state that it carries through an episode
    team: tuple[Group, ...] = ()  # the groups that it needs in `Inputs.team`
    net: PolicyNet | None = None

    def __init__(self, net: PolicyNet | None = None) -> None:
        if net:
            self.net, self.team, self.state_size = net, net.team, net.state_size
            self.history, self.repeat = net.history, net.repeat

    def act(self, inputs: Inputs) -> Decision:
        raise NotImplementedError


class RandomPlayer(Player):
    def __init__(self, group: Group, rng: np.random.Generator) -> None:
        self.codec, self.rng = ActionCodec(group.action_space), rng

    def act(self, inputs: Inputs) -> Decision:
        masks = None if inputs.masks is None else inputs.masks.cpu().numpy()
        return Decision(self.codec.random(self.rng, inputs.acting.shape, masks))


class NetworkPlayer(Player):
    """A policy network, all of whose random numbers follow from `rng`."""

    net: PolicyNet

    def __init__(self, net: PolicyNet, rng: np.random.Generator) -> None:
        super().__init__(net)
        self.rng = rng
        self.users_code = bool(net.spec.policy or net.spec.custom or net.spec.encoder)

    def act(self, inputs: Inputs) -> Decision:
        with torch.no_grad(), seeded(self.rng) if self.users_code else nullcontext():
            return self.net.decide(inputs, self.rng)
