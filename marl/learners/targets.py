"""Targets and losses, as pure functions of `[agent, batch]` tensors."""

import torch
from torch import Tensor
from torch.nn import functional

from marl.networks.policies import best_legal


def td_target(returns: Tensor, discounts: Tensor, next_values: Tensor) -> Tensor:
    return torch.addcmul(returns, discounts, next_values)


def greedy_value(choosing: Tensor, valuing: Tensor, legal: Tensor | None) -> Tensor:
    """The value, by one set of Q-values, of the legal action that another likes best."""
    return valuing.gather(-1, best_legal(choosing, legal)[..., None]).squeeze(-1)


def td_loss(values: Tensor, targets: Tensor, weights: Tensor, kind: str) -> Tensor:
    """Half the squared error, or Huber's loss, which is linear beyond an error of 1."""
    if kind == "huber":
        return (functional.huber_loss(values, targets, reduction="none") * weights).sum()
    return (functional.mse_loss(values, targets, reduction="none") * weights).sum() / 2


def smoothed(actions: Tensor, noise: Tensor, clip: float) -> Tensor:
    """TD3's target smoothing, for values in [-1, 1]."""
    return (actions + noise.clamp(-clip, clip)).clamp(-1, 1)


def chance(log_odds: Tensor) -> Tensor:
    """A sigmoid with a slope of 1, through which the squared loss has cross-entropy's gradient."""
    return log_odds.sigmoid().detach() + (log_odds - log_odds.detach())
