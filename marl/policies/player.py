"""The interface of whatever acts, and the two players that draw random numbers."""

from typing import Protocol

import numpy as np
import torch

from marl.policies.base import PolicyNet
from marl.spaces.actions import ActionCodec
from marl.spaces.inputs import Decision, Inputs
from marl_envs.batch import Group


class Player(Protocol):
    history: int  # how many of its latest observations it needs
    repeat: int  # for how many moves a decision holds
    state_size: int  # of the state that it carries through an episode

    def act(self, inputs: Inputs) -> Decision: ...


class RandomPlayer:
    history = repeat = 1
    state_size = 0

    def __init__(self, group: Group, rng: np.random.Generator) -> None:
        self.codec, self.rng = ActionCodec(group.action_space), rng

    def act(self, inputs: Inputs) -> Decision:
        masks = None if inputs.masks is None else inputs.masks.cpu().numpy()
        return Decision(self.codec.random(self.rng, inputs.acting.shape, masks))


class SamplingPlayer:
    """A policy network that draws its choices from `rng`."""

    def __init__(self, net: PolicyNet, rng: np.random.Generator) -> None:
        self.net, self.rng = net, rng
        self.history, self.repeat, self.state_size = net.history, net.repeat, net.state_size

    @torch.no_grad()
    def act(self, inputs: Inputs) -> Decision:
        return self.net.decide(inputs, self.rng)


def playing(net: PolicyNet, rng: np.random.Generator) -> Player:
    """A policy network as it plays in evaluation."""
    return net if net.spec.greedy else SamplingPlayer(net, rng)


def network_of(player: Player) -> PolicyNet | None:
    net = player.net if isinstance(player, SamplingPlayer) else player
    return net if isinstance(net, PolicyNet) else None
