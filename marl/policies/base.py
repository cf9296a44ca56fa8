"""The base of every policy, and of those that read observations through an encoder."""

from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from marl._utils.errors import MarlError
from marl.networks.custom import CustomNetworks, Network
from marl.networks.encoder import Encoder, EncoderClass
from marl.networks.head import Head
from marl.networks.layers import MLP, Sharing
from marl.networks.legacy import window_memory
from marl.networks.sets import QUERY, Pointer
from marl.networks.spec import NetworkSpec
from marl.networks.team import TeamEncoder
from marl.policies.randomness import seeded
from marl.spaces import nested
from marl.spaces.actions import ActionCodec
from marl.spaces.inputs import Decision, Inputs
from marl.spaces.layouts import outline, set_layout
from marl_envs.batch import Batch, Group


class PolicySetup(NamedTuple):
    """What a policy is built from. Pass it on to the base class."""

    group: Group
    spec: NetworkSpec
    groups: tuple[Group, ...] = ()  # all of the environment's
    encoder: EncoderClass | None = None
    network: type[Network] | None = None


class PolicyNet(nn.Module):
    """A group's policy. This is what is saved, played and exported."""

    kind: ClassVar[str] = ""
    """The name of the built-in policy that it is, or derives from."""
    reads_afterstates: ClassVar[bool] = False
    reads_team: ClassVar[bool] = False
    """Whether it gets `inputs.team`, the observations of every group that has a teammate."""
    saved_settings: ClassVar[tuple[str, ...]] = ()
    """Those of the learner's settings that it reads, from `self.settings`."""
    state_size = 0
    same_team: Tensor  # bool [agent, sender]

    @classmethod
    def check(cls, group: Group, batch: Batch, afterstates: bool) -> None:
        """Raises `MarlError` if it cannot play `group`, which may offer `afterstates`."""
        if not cls.reads_team:
            return
        if batch.turn_based:
            raise MarlError("reads the teammates that act at the same time, but these take turns")
        if not any(len(team) > 1 and set(team) & set(group.agents) for team in batch.teams):
            raise MarlError(f'reads teammates, but {group.name!r} has none: see metadata["teams"]')

    def __init__(self, setup: PolicySetup) -> None:
        super().__init__()
        self.setup, self.group, self.spec = setup, setup.group, setup.spec
        spec, self.settings = setup.spec, setup.spec.custom_settings
        self.history, self.repeat, self.burn_in = spec.history, spec.action_repeat, spec.burn_in
        self.head = Head(ActionCodec(self.group.action_space))
        side = {agent: number for number, team in enumerate(spec.teams) for agent in team}
        self.team = tuple(group for group in setup.groups if side.keys() & set(group.agents))
        if self.team:
            ours = torch.tensor([side[agent] for agent in self.group.agents])
            theirs = torch.tensor([side.get(a, -1) for group in self.team for a in group.agents])
            self.register_buffer("same_team", ours[:, None] == theirs, persistent=False)

    def teammates(self, inputs: Inputs) -> Tensor:
        """Bool `[agent, sender, batch]`: who is alive and on each agent's team, itself included.

        The senders are the agents of the groups in `self.team`.
        """
        assert inputs.team
        alive = torch.cat([inputs.team[group.name].acting for group in self.team])
        return self.same_team[..., None] & alive

    def decide(self, inputs: Inputs, rng: np.random.Generator | None = None) -> Decision:
        """Its actions in evaluation. Without `rng`, a policy that samples plays the likeliest."""
        raise NotImplementedError

    def explore(self, inputs: Inputs, rng: np.random.Generator) -> Decision:
        """Its actions in training, before any noise that the learner adds."""
        return self.decide(inputs)

    def scores(self, inputs: Inputs) -> Tensor:
        """How much it likes each Discrete action, `[agent, batch, action]`."""
        raise NotImplementedError

    def values(self, inputs: Inputs) -> Tensor:
        """The action values `[agent, batch, action]`, if it has any."""
        raise MarlError(
            f"the policy of {self.group.name!r} is an actor, which has no action values"
        )

    def probabilities(self, inputs: Inputs) -> Tensor:
        """The probability `[agent, batch, action]` that `decide` plays each discrete action."""
        return self.head.vector(self.decide(inputs).actions)[..., : self.head.discrete]

    def calibrate(self, inputs: Inputs) -> None:
        """Moves the statistics that normalise its input towards those of `inputs`."""

    def adapted(self, group: Group) -> "PolicyNet":
        """This network, for the like group of another environment. Refuses one that differs."""
        fix = "; only a policy trained with network=set and share_weights=true adapts"
        require_alike(self.group, group, fix)
        return self

    def copy(self, group: Group | None = None) -> Self:
        """A copy on the CPU, for the same group or for another that its weights fit."""
        with seeded(0):  # leave the user's generators alone
            copy = type(self)(self.setup._replace(group=group or self.group, spec=self.spec))
        copy.load_state_dict(self.state_dict())
        return copy.eval()

    @torch.no_grad()
    def act(self, inputs: Inputs) -> Decision:
        return self.decide(inputs)


class EncoderPolicy(PolicyNet):
    """An encoder, then an MLP or the user's network. Calling it gives `[agent, batch, output]`."""

    context_size = 0
    """The width of what `context` adds to the features."""

    def __init__(self, setup: PolicySetup) -> None:
        super().__init__(setup)
        group, spec = self.group, self.spec
        # A set network does not know the agent's index, so that it serves any number of agents.
        self.sharing = sharing = Sharing(group.size, spec.share_weights, spec.network != "set")
        self.encoder = Encoder(sharing, group, spec, setup.encoder)
        self.memory = window_memory(sharing, self.encoder.size, spec)
        picked = [p for p in group.layout if p.first_action is not None and spec.network == "set"]
        self.pointers: Any = nn.ModuleList(Pointer(sharing.stack, group, part) for part in picked)
        inputs = self.encoder.size + self.memory.size + self.context_size
        outputs = self.outputs() + QUERY * len(picked)
        self.mlp = (
            CustomNetworks(setup.network, sharing, inputs, outputs, spec)
            if setup.network
            else MLP(sharing, inputs, spec.hidden, outputs, spec.layer_norm)
        )
        self.state_size = getattr(self.mlp, "state_size", 0)
        if self.state_size and (spec.gru or spec.window):
            raise MarlError(f"{spec.custom} has a state of its own: unset rnn")
        if self.state_size and self.context_size:
            raise MarlError(f"{spec.custom} has a state, which cannot read a context: use rnn=gru")
        self.state_size += spec.gru

    def outputs(self) -> int:
        return self.head.width

    def context(self, inputs: Inputs, features: Tensor) -> Tensor:
        """What an agent reads beside its own `features`, as `[agent, batch, context_size]`."""
        raise MarlError(f"{type(self).__name__} needs a method context(inputs, features)")

    def step(self, inputs: Inputs, features: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """The output and the next state. Give the encoder's `features` if you have them."""
        body, past, gru = self.mlp, inputs.sequences, self.spec.gru
        if past and isinstance(body, CustomNetworks) and body.state_size:
            return body.unroll(self.encoder(past.inputs)[:, :, -1], past), None
        own = self.memory(self.encoder(inputs) if features is None else features, inputs.depth)
        x = torch.cat([own, self.context(inputs, own)], -1) if self.context_size else own
        if isinstance(body, CustomNetworks):
            output, state = body(x, inputs.state, inputs.acting)
        else:
            output, state = body(x), None
        for pointer in self.pointers:
            output = pointer(output, inputs.observations)
        return output, own[..., -gru:] if gru else state

    def forward(self, inputs: Inputs, features: Tensor | None = None) -> Tensor:
        return self.step(inputs, features)[0]

    def scores(self, inputs: Inputs) -> Tensor:
        return self.forward(inputs)

    def calibrate(self, inputs: Inputs) -> None:
        self.encoder.calibrate(inputs)
        for pointer in self.pointers:
            pointer.calibrate(inputs.observations[:, :, -1][inputs.acting])
        for module in self.modules() if self.team else ():
            if isinstance(module, TeamEncoder):
                module.calibrate(inputs)

    def adapted(self, group: Group) -> PolicyNet:
        """A shared set network serves any number of agents, who see any number of entities."""
        ours, theirs = set_layout(self.group), set_layout(group)
        alike = outline(ours) == outline(theirs) and self.spec.network == "set"
        unchanged = self.group.size == group.size and ours == theirs
        if unchanged or self.team or not (alike and self.spec.share_weights):
            return super().adapted(group)
        super().adapted(replace(self.group, action_space=group.action_space))
        return self.copy(group)

    def actor_modules(self) -> list[nn.Module | nn.Parameter]:
        """What an actor's loss trains, where a critic's loss trains the encoder.

        A centralised critic may see what the actor has to remember, so both train a GRU.
        """
        modules = [module for module in self.children() if module is not self.encoder]
        gru = [self.encoder.gru] if self.encoder.gru else []
        return [*modules, *gru, *self.parameters(recurse=False)]

    def actor_features(self, inputs: Inputs, features: Tensor) -> Tensor:
        """The `features` that a critic has been trained on, ready for an actor's loss."""
        return self.encoder(inputs) if self.spec.gru else features.detach()


def require_alike(trained: Group, given: Group, fix: str = "") -> None:
    """Refuses a group that has other agents or spaces than a policy was `trained` for."""
    for what in ("size", "observation_space", "action_space"):
        ours, theirs = getattr(trained, what), getattr(given, what)
        if (was := nested.notes_on(ours)) != (now := nested.notes_on(theirs)):
            name = next(iter(was | now))
            raise MarlError(f"that run had {name}={was.get(name)}, and this needs the same setting")
        if _comparable(ours) != _comparable(theirs):
            raise MarlError(
                f"that run's {given.name!r} has {what.replace('_', ' ')} {ours}, "
                f"but this environment's has {theirs}{'' if what == 'action_space' else fix}"
            )


def _comparable(fact: Any) -> Any:
    """Spaces as they are saved: MultiBinary(3) and MultiBinary([3]) are then the same."""
    return fact if isinstance(fact, int) else nested.to_json(fact)
