"""The critic: a value for each of a group's agents, from what it and everyone else see and do.

What the critic sees of the others enters its first layer as a *context* `[agent, batch, hidden]`,
which holds nothing of the agent's own. The actor's loss can therefore replace an agent's action
and keep the context as it is.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from marl.networks.layers import MLP, Linear, Sharing, parameter
from marl.networks.legacy import window_memory
from marl.ops.mlp import mlp
from marl.ops.rowwise import sum_of_others
from marl.policies.base import EncoderPolicy
from marl.spaces.inputs import Inputs

Shapes = Sequence[tuple[int, int]]  # agents and width of each group; the critic's own comes first
FEW_ACTIONS = 8


class Company(NamedTuple):
    """How a centralised critic reads the other agents. The global state counts as a group."""

    shapes: Shapes  # of the other groups
    kind: Literal["joint", "pooled", "factored"]
    flags: int  # inputs for an agent's presence: 1, or 0 in a stored run that had none


def shown(inputs: Inputs, features: Tensor, action: Tensor | None) -> Tensor:
    """A group as others' critics read it. An absent agent is zeros, and the rest end in 1."""
    parts = [features] if action is None else [features, action]
    return inputs.if_acting(torch.cat([*parts, features.new_ones(*features.shape[:2], 1)], -1))


class JointContext(nn.Module):
    """The paper's critic: every other agent's features and action have weights of their own."""

    others: Tensor

    def __init__(self, sharing: Sharing, shapes: Shapes, hidden: int) -> None:
        super().__init__()
        self.shared, self.widths = sharing.shared, [width for _, width in shapes]
        self.own_inputs = shapes[0][0] * shapes[0][1]  # the first inputs are the critic's own group
        inputs = sum(agents * width for agents, width in shapes)
        self.weight = parameter(sharing.stack, inputs, hidden, inputs=inputs)
        others = torch.arange(inputs) // shapes[0][1] != torch.arange(sharing.stack)[:, None]
        self.register_buffer("others", others[..., None].float(), persistent=False)

    def forward(self, groups: Sequence[Tensor]) -> Tensor:
        groups = [x[..., :width] for x, width in zip(groups, self.widths, strict=True)]
        (own, *rest), weight = groups, self.weight
        if not self.shared:
            return mlp(_side_by_side(groups), None, weight * self.others, None)
        # With three agents, agent 1's context is x0 W0 + x2 W2: the sum of all, less its own
        # term. So the joint layer is computed once, and not once for each agent.
        of_teammates, of_rest = (
            weight.tensor_split([self.own_inputs], 1) if rest else (weight, None)
        )
        context = sum_of_others(mlp(own, None, of_teammates.view(len(own), own.shape[2], -1), None))
        return context + mlp(_side_by_side(rest), None, of_rest, None) if rest else context


class PooledContext(nn.Module):
    """The mean of an embedding over each group's other agents. Its cost per agent is flat."""

    def __init__(self, sharing: Sharing, shapes: Shapes, hidden: int) -> None:
        super().__init__()
        size = max(hidden // 2, 1)
        self.embeddings: Any = nn.ModuleList(Linear(1, width, size) for _, width in shapes)
        self.out = Linear(sharing.stack, len(shapes) * size, hidden)

    def forward(self, groups: Sequence[Tensor]) -> Tensor:
        means: list[Tensor] = []
        for embed, x in zip(self.embeddings, groups, strict=True):
            present = x[..., -1:].detach()
            total = (lambda y: y.sum(0, keepdim=True)) if means else sum_of_others
            mean = total(embed(x[..., : embed.weight.shape[1]]).relu() * present) / total(
                present
            ).clamp(min=1)
            means.append(mean.expand(len(groups[0]), -1, -1))
        context: Tensor = self.out(torch.cat(means, -1) if len(means) > 1 else means[0])
        return context


class Critic(nn.Module):
    """A critic for the agents of `policy`. Without `company`, it sees each agent alone.

    `actions` says how it reads the agent's own action. "input" is Q(o, a) as in DDPG, and "none"
    is a state value, V(o). With "options", a replaced action may hold probabilities in place of a
    one-hot one, and gets its exact expected value. A few discrete actions are then inputs that
    are tried in turn, which learns from fewer steps. Otherwise each has an output, as in DQN.
    """

    def __init__(
        self,
        policy: EncoderPolicy,
        company: Company | None = None,
        actions: Literal["input", "options", "none"] = "input",
    ) -> None:
        super().__init__()
        sharing, spec, head = policy.sharing, policy.spec, policy.head
        self.memory = window_memory(sharing, policy.encoder.size, spec)
        exact, self.branches = head.discrete if actions == "options" else 0, len(head.branches)
        few = self.branches == 1 and exact <= FEW_ACTIONS
        self.tried, self.outputs = (exact, 0) if few else (0, exact)
        width = policy.encoder.size + self.memory.size + (0 if actions == "none" else head.width)
        self.factored = bool(company and company.kind == "factored" and sharing.agents > 1)
        outputs = (self.outputs or 1) * (1 + self.factored)
        self.mlp = MLP(sharing, width - self.outputs, spec.hidden, outputs, spec.layer_norm)
        self.context: nn.Module | None = None
        if company and (company.shapes or (sharing.agents > 1 and not self.factored)):
            shapes = [(n, w + company.flags) for n, w in [(sharing.agents, width), *company.shapes]]
            context = JointContext if company.kind == "joint" else PooledContext
            self.context = context(sharing, shapes, spec.hidden[0])

    def forward(
        self,
        inputs: Inputs,
        features: Tensor,
        action: Tensor | None = None,
        others: Sequence[Tensor] = (),
    ) -> Tensor:
        """Values `[agent, batch]`, from the encoder's `features` and the group's `action`."""
        own = self.memory(features, inputs.depth)
        terms = self._terms(own, action, self._context(inputs, own, action, others))
        return terms.sum(-1) + _of_teammates(inputs, terms) if self.factored else terms.squeeze(-1)

    @torch.no_grad()
    def of_own_action(
        self,
        inputs: Inputs,
        features: Tensor,
        action: Tensor,
        others: Sequence[Tensor],
        whole: bool = True,
    ) -> Callable[[Tensor], Tensor]:
        """Q as a function of each agent's own action, through which only that gets a gradient.

        Unless it is `whole`, it may leave out terms that do not depend on that action.
        """
        own = self.memory(features.detach(), inputs.depth)
        context = self._context(inputs, own, action, others)
        value = partial(self._expected if self.tried else self._own_value, own, context)
        if not (self.factored and whole):
            return value
        rest = _of_teammates(inputs, self._terms(own, action, context))
        return lambda own_action: value(own_action) + rest

    def _own_value(self, own: Tensor, context: Tensor | None, action: Tensor) -> Tensor:
        terms = self._terms(own, action, context, frozen=True)
        return terms.sum(-1) if self.factored else terms.squeeze(-1)

    def _expected(self, own: Tensor, context: Tensor | None, action: Tensor) -> Tensor:
        """Tries every discrete action, in a batch that is as many times longer."""
        (agents, batch, width), count = action.shape, self.tried
        tried = torch.eye(count).to(own).repeat_interleave(batch, 0).expand(agents, -1, -1)
        if width > count:
            tried = torch.cat([tried, action[..., count:].repeat(1, count, 1)], -1)
        context = None if context is None else torch.cat([context] * count, 1)
        values = self._own_value(torch.cat([own] * count, 1), context, tried)
        return (values.view(agents, count, batch) * action[..., :count].mT).sum(1)

    def _context(
        self, inputs: Inputs, own: Tensor, action: Tensor | None, others: Sequence[Tensor]
    ) -> Tensor | None:
        # Only an agent's own path trains the encoder, so it cannot lean on what others see.
        return (
            self.context([shown(inputs, own.detach(), action), *others]) if self.context else None
        )

    def _terms(
        self, own: Tensor, action: Tensor | None, context: Tensor | None, frozen: bool = False
    ) -> Tensor:
        """`[agent, batch, term]`: its own value and, if factored, what it adds to everyone's."""
        count = self.outputs
        if action is not None and action.shape[-1] > count:
            own = torch.cat([own, action[..., count:] if count else action], -1)
        values: Tensor = self.mlp(own, context, frozen)
        if action is None or not count:
            return values
        by_action = values.view(*own.shape[:2], -1, count)
        return (by_action * action[..., None, :count]).sum(-1) / self.branches


def _of_teammates(inputs: Inputs, terms: Tensor) -> Tensor:
    return sum_of_others(inputs.if_acting(terms[..., 1:])).squeeze(-1)


def _side_by_side(groups: Sequence[Tensor]) -> Tensor:
    return torch.cat([x.transpose(0, 1).flatten(1) for x in groups], 1)[None]
