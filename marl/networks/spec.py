"""All that is needed to rebuild a group's policy network. It is saved with the weights."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

GRU_SIZE = 64  # at the most


class NetworkSpec(BaseModel):
    """A user's classes appear by their bare names, from which nothing can be imported."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: str  # the built-in policy that it is, or that the user's derives from
    hidden: tuple[int, ...] = (64,)
    share_weights: bool = True
    layer_norm: bool = False
    dueling: bool = False
    frame_stack: int = 1
    action_repeat: int = 1
    network: Literal["mlp", "cnn", "set"] = "cnn"
    nearest: int = 4  # entities of each list that a set network keeps
    gru: int = 0  # the size of its state; 0 for none
    burn_in: int = 0
    greedy: bool = True  # whether it plays its likeliest actions, or samples them
    afterstate_features: int = 0
    win_chance: bool = False
    residual: tuple[int, ...] = ()  # its first feature, then its layers' widths from the input on
    teams: tuple[tuple[str, ...], ...] = ()  # those of its agents, if it reads its team

    policy: str | None = None  # the user's PolicyNet
    custom: str | None = None  # the user's Network
    encoder: str | None = None  # the user's encoder
    custom_settings: dict[str, Any] = {}  # what those classes read

    window: int = 0  # see legacy.py
    embedding: int = 0  # see legacy.py

    @property
    def users_classes(self) -> dict[str, str]:
        """Their names, by role."""
        names = {"policy": self.policy, "network": self.custom, "encoder": self.encoder}
        return {role: name for role, name in names.items() if name}

    @property
    def history(self) -> int:
        """How many of an agent's latest observations an encoder reads."""
        return (self.burn_in + self.window if self.window else 1) + self.frame_stack - 1
