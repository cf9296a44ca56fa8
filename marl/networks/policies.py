"""The former home of the policy classes, until nothing imports it."""

from marl.policies.base import EncoderPolicy, PolicyNet, StochasticActor, masked_argmax

__all__ = ["EncoderPolicy", "PolicyNet", "StochasticActor", "masked_argmax"]
