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


class ConstantPlayer(RandomPlayer):
    """Always the action at one `level` of each range, from 0 to 1, or a random one if illegal."""

    def __init__(self, group: Group, rng: np.random.Generator, level: float) -> None:
        super().__init__(group, rng)
        counts = np.array(self.codec.branches, int)
        self.picks, self.value = np.minimum(level * counts, counts - 1).astype(int), 2 * level - 1

    def act(self, inputs: Inputs) -> Decision:
        actions, count = super().act(inputs).actions, len(self.picks)
        masks, columns = inputs.masks, self.codec.firsts + self.picks
        legal = True if masks is None else masks[..., columns].cpu().numpy()
        np.copyto(actions[..., :count], self.picks, where=legal)
        actions[..., count:] = self.value
        return Decision(actions)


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
