"""The settings that learners have in common. Any can be set for one group, as `GROUP.name`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from marl.settings.base import Settings, setting
from marl.settings.schedules import Chance, Schedule, line

Width = Annotated[int, Field(ge=1, le=8192)]
RECURRENT = "recurrent or rnn or network"


def _listed(given: Any) -> Any:
    """`64` and `"64,64"` are lists of widths too."""
    return given.split(",") if isinstance(given, str) else [given] if type(given) is int else given


class LearnerSettings(Settings):
    """Every learner"""

    gamma: float = setting(0.99, chosen=True, ge=0, le=1)
    """Discount for each of the agent's own decisions."""
    hidden: Annotated[tuple[Width, ...], BeforeValidator(_listed)] = setting(
        (64, 64), chosen=True, min_length=1, max_length=16
    )
    """Widths of the hidden layers."""
    layer_norm: bool = False
    """Normalise the first hidden layer."""
    lr: Schedule = setting(line(1e-3, 1e-4), chosen=True)
    """Learning rate."""
    optimizer: Literal["adam", "rmsprop", "soap"] = setting("adam", chosen=True)
    """The optimiser of every network."""
    weight_decay: float = setting(0.0, ge=0, le=1)
    """Decoupled weight decay, as in AdamW."""
    grad_clip: float | None = setting(None, gt=0)
    """Largest norm of a network's gradient."""
    reward_scale: float = setting(1.0, chosen=True, gt=0)
    """Multiplies rewards for learning. Reported returns are unscaled."""
    reward_shift: float = 0.0
    """Added to each decision's scaled reward."""
    team_reward: bool = False
    """Learn from the sum of the team's rewards, in place of the agent's own."""
    init_from: str | None = None
    """A run whose best policy is the starting point."""


class NetworkSettings(LearnerSettings):
    """Every learner but `afterstate`"""

    network: str = setting("mlp", chosen=True)
    """`mlp`; `set`, for entities; `cnn`, which reads tables as pictures too; or `file.py:Class`."""
    encoder: str | None = None
    """Your own encoder, as `file.py:Class`."""
    share_weights: bool = True
    """One network for the group. An `mlp` is told the agent's index."""
    rnn: Literal["gru"] | None = None
    """Carry a recurrent state through the whole episode."""
    recurrent: bool = False
    """Give each network an LSTM over its latest `burn_in + window` decisions only."""
    window: int = setting(12, chosen=True, needs=RECURRENT, ge=1, le=512)
    """Steps through which a recurrent network's gradient flows."""
    burn_in: int = setting(4, needs=RECURRENT, ge=0, le=512)
    """Earlier steps that warm its state up and take no gradient."""
    frame_stack: int = setting(1, ge=1, le=64)
    """Latest observations that are seen together."""
    action_repeat: int = setting(1, ge=1, le=256)
    """Moves for which a decision holds, while it stays legal."""
    encoder_lr: Schedule | None = None
    """Learning rate of the encoder (CNN, GRU, practised layer or your own), if not `lr`."""


class ReplaySettings(LearnerSettings):
    """Off-policy learners"""

    n_step: int = setting(3, chosen=True, ge=1, le=256)
    """Decisions summed before bootstrapping."""
    batch_size: int = setting(128, chosen=True, ge=1, le=65_536)
    """Joint steps in one update."""
    update_every: float = setting(8, chosen=True, ge=0.01)
    """Environment steps between updates."""
    loss: Literal["squared", "huber"] = "squared"
    """The loss on temporal-difference errors."""
    target_update: Literal["soft", "hard", "none"] = "soft"
    """How target networks follow: by `tau`, by a copy each `target_every`, or not lagging."""
    tau: float = setting(0.02, chosen=True, needs="target_update=soft", gt=0, le=1)
    """Share of the way that a soft target moves in one update."""
    target_every: int = setting(200, needs="target_update=hard", ge=1)
    """Updates between copies to a hard target."""
    epsilon: Chance = setting(line(1.0, 0.03, until=0.4), chosen=True, needs="discrete actions")
    """Chance that an agent's discrete choices are random and legal."""
    prioritized: bool = False
    """Sample in proportion to the error."""
    priority_alpha: float = setting(0.6, needs="prioritized", ge=0, le=2)
    """Exponent on priorities."""
    priority_beta: Chance = setting(line(0.4, 1.0), needs="prioritized")
    """Exponent on importance weights."""
    priority_base: float = setting(1e-3, needs="prioritized", gt=0)
    """Added to each error, so that every step can be drawn."""


class OffPolicySettings(ReplaySettings, NetworkSettings):
    """Off-policy learners but `afterstate`"""

    practice_lr: float = setting(1e-3, needs="practice_steps", gt=0)
    """Learning rate during `practice_steps`."""


class OnPolicySettings(NetworkSettings):
    """On-policy learners"""

    rollout_length: int = setting(32, chosen=True, ge=1, le=100_000)
    """Steps of each world between one round of updates and the next."""
    epochs: int = setting(1, chosen=True, ge=1, le=1000)
    """Passes over each rollout."""
    minibatches: int = setting(8, chosen=True, ge=1, le=10_000)
    """Updates in each pass."""
    gae_lambda: float = setting(0.9, ge=0, le=1)
    """The λ of generalised advantage estimation."""
    greedy: bool = setting(False, needs="discrete actions")
    """After training, play the likeliest choices in place of sampling them."""


class CentralisedSettings(Settings):
    """Centralised critics"""

    critic: Literal["joint", "pooled", "factored"] = setting("joint", chosen=True)
    """How it reads the others: each by its own weights, by a mean, or by a sum of values."""
    critic_state: bool = False
    """Give the critic the environment's `state()` too."""
    mask_absent: bool = True
    """Hide the agents that are dead or waiting. If false, their last observations stay."""
