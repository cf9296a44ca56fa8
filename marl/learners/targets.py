"""Targets, as pure functions of `[agent, batch]` tensors."""

from torch import Tensor

from marl.policies.q_network import masked_argmax


def td_target(returns: Tensor, discounts: Tensor, next_values: Tensor) -> Tensor:
    return returns + discounts * next_values


def greedy_value(choosing: Tensor, valuing: Tensor, legal: Tensor | None) -> Tensor:
    """The value, by one set of Q-values, of the legal action that another likes best."""
    return valuing.gather(-1, masked_argmax(choosing, legal)[..., None]).squeeze(-1)
