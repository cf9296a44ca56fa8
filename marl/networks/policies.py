"""The former home of the policy classes, until nothing imports it."""

from marl.policies.actor import StochasticActor
from marl.policies.base import EncoderPolicy, PolicyNet
from marl.policies.q_network import masked_argmax

__all__ = ["EncoderPolicy", "PolicyNet", "StochasticActor", "masked_argmax"]
