"""What a centralised critic reads of the other groups, and of the global state."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from marl._utils.errors import MarlError
from marl.learners.critic import Company, shown
from marl.learners.learner import Learner
from marl.networks.encoder import Encoder
from marl.networks.head import Head
from marl.networks.layers import Sharing
from marl.networks.normaliser import Normaliser
from marl.networks.spec import NetworkSpec
from marl.ops.calls import on_host
from marl.policies.actor import StochasticActor
from marl.policies.base import EncoderPolicy
from marl.replay.links import HOLDING
from marl.replay.minibatch import Minibatch, Reader
from marl.settings.learners import CentralisedSettings
from marl.spaces.inputs import Inputs


class _Peer(NamedTuple):
    reader: Reader
    head: Head
    encoder: Encoder
    learns: bool  # and so trains that encoder


class JointInputs(nn.Module):
    """Gives a critic's `others`: one tensor for each other group, and then the state.

    There are none unless the learner's settings are `CentralisedSettings`. Without `actions`,
    they hold observations alone.
    """

    def __init__(self, learner: Learner, actions: bool = True) -> None:
        super().__init__()
        self.setup, self.actions, self.peers = learner.setup, actions, list[_Peer]()
        self.owned = nn.ModuleList()  # encoders for groups that train none, and the state's
        self.company: Company | None = None
        s, replay = learner.settings, learner.replay
        self.reads_state = isinstance(s, CentralisedSettings) and s.critic_state
        if not isinstance(s, CentralisedSettings):
            return
        for group in (group for group in replay.groups if group.name not in learner.policies):
            player = self.setup.players[group.name]
            policy = self.setup.trained.get(group.name)
            if learns := isinstance(policy, EncoderPolicy):
                encoder = policy.encoder
            else:
                encoder = Encoder(Sharing(group.size, True), group, NetworkSpec(kind="q"))
                self.owned.append(encoder)
            head = Head(replay.action_codec[group.name])
            reader = Reader(group, max(player.history, 1), team=player.team)
            self.peers.append(_Peer(reader, head, encoder, learns))
        shapes = [
            (p.reader.group.size, p.encoder.size + p.head.width * actions) for p in self.peers
        ]
        if self.reads_state:
            if not (size := replay.contents.state):
                raise MarlError("critic_state=true needs an environment that has a usable state()")
            self.owned.append(Normaliser(torch.ones(size, dtype=torch.bool)))
            shapes.append((1, size))
        self.company = Company(shapes, s.critic, 0 if s.legacy_unmasked else 1)
        self.to(replay.device)

    @torch.no_grad()
    def now(self, batch: Minibatch) -> list[Tensor]:
        """With the actions that were taken."""
        found = []
        for reader, head, encoder, learns in self.peers:
            theirs = self._of(batch, reader)
            if not learns:
                on_host(partial(_settle, encoder), [theirs.inputs], list(encoder.buffers()))
            action = head.vector(theirs.actions) if self.actions else None
            found.append(shown(theirs.inputs, encoder(theirs.inputs)[:, :, -1], action))
        if self.reads_state:
            self.owned[-1].settle(state := batch.state)  # type: ignore[operator]
            found.append(self._state(state))
        return found

    @torch.no_grad()
    def next(
        self, batch: Minibatch, vector: Callable[[Head, Tensor], Tensor] = Head.vector
    ) -> list[Tensor]:
        """With the actions that their target policies would take, each passed through `vector`."""
        found, setup = [], self.setup
        for reader, head, encoder, learns in self.peers:
            name, inputs = reader.group.name, self._of(batch, reader).next_inputs
            policy: Any = setup.trained.get(name)
            if isinstance(policy, StochasticActor):
                action = policy.explore(inputs, setup.rng).actions
            elif policy:
                policy = setup.learners[name].target_of(policy)
                action, encoder = policy.act(inputs).actions, policy.encoder if learns else encoder
            else:
                shape = *inputs.acting.shape, batch.replay.action_codec[name].size
                action = inputs.acting.new_empty(shape, dtype=torch.float32)
                on_host(partial(self._play, name), [inputs], [action])
            found.append(shown(inputs, encoder(inputs)[:, :, -1], vector(head, action)))
        return [*found, self._state(batch.next_state)] if self.reads_state else found

    def _play(self, group: str, inputs: Inputs, action: Tensor) -> None:
        action.copy_(torch.as_tensor(self.setup.players[group].act(inputs).actions))

    def _of(self, batch: Minibatch, reader: Reader) -> Minibatch:
        """The steps as that group saw them. An agent that repeats its action is present."""
        theirs, flagged = batch.of(reader), batch.replay.flagged
        if self.setup.players[reader.group.name].repeat > 1:
            theirs.acting = batch.acting | flagged(batch.rows, HOLDING)
            theirs.next_acting = batch.next_acting | flagged(batch.next_rows, HOLDING)
        return theirs

    def _state(self, state: Tensor) -> Tensor:
        return functional.pad(self.owned[-1](state)[None], (0, 1), value=1)


def _settle(encoder: Encoder, inputs: Inputs, *_: Tensor) -> None:
    if encoder.normaliser.unsettled:
        encoder.calibrate(inputs)
