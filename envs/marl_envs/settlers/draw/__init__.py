"""The picture of the game, and a human's controls."""

from marl_envs.settlers.draw.scene import SettlersScene

__all__ = ["SettlersScene"]
