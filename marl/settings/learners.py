"""The settings that learners have in common, with the rules that choose them."""

from math import inf, isqrt
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from marl.settings.base import Settings, Values, rule, setting
from marl.settings.facts import BATCH_VALUES, SHORT_GAME, Facts, power_of_two
from marl.settings.schedules import Chance, Schedule, line

SHORT_HORIZON = 0.92  # a gamma below this looks only a few steps ahead
MANY_INPUTS, MANY_ACTIONS = 12, 8
PRIORITY_EXPONENT = 0.6
FEW_STEPS = 500_000


def _listed(given: Any) -> Any:
    """`64` and `"64,64"` are lists too."""
    return given.split(",") if isinstance(given, str) else [given] if type(given) is int else given


def _switch(on: Any, off: Any) -> BeforeValidator:
    """Lets true and false stand for two of a setting's values."""
    return BeforeValidator(lambda given: on if given is True else off if given is False else given)


Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=8192)], ...], BeforeValidator(_listed)]


class LearnerSettings(Settings):
    """Every learner"""

    gamma: float = setting(0.99, ge=0, le=1)
    """Discount for each of the agent's own decisions."""
    first_gamma: float | None = setting(None, gt=0, lt=1)
    """If set, the discount grows from this to `gamma` over most of the budget."""
    hidden: Widths = setting((64, 64), min_length=1, max_length=16)
    """Widths of the hidden layers."""
    layer_norm: bool = False
    """Normalise the first hidden layer."""
    lr: Schedule = line(2e-3, 5e-5)
    """Learning rate."""
    optimizer: Literal["adam", "rmsprop", "soap"] = "soap"
    """The optimiser of every network."""
    weight_decay: float = setting(0.0, ge=0, le=1)
    """Decoupled weight decay, as in AdamW."""
    grad_clip: float | None = setting(None, gt=0)
    """Largest norm of a network's gradient."""
    reward_scale: float | None = setting(None, gt=0)
    """Multiplies rewards for learning, in place of the units that are fitted to them."""
    reward_shift: float = 0.0
    """Added to each decision's scaled reward."""
    team_reward: bool = False
    """Learn from the sum of the team's rewards, in place of the agent's own."""
    init_from: str | None = None
    """A run whose best policy is the starting point."""

    @property
    def short_horizon(self) -> bool:
        return (self.first_gamma or self.gamma) < SHORT_HORIZON

    @rule("gamma")
    def horizon(self, facts: Facts) -> Values:
        """It covers the time limit. Without one, good play may last far longer than random play."""
        if facts.turn_based:
            return {"gamma": 0.95} if (facts.episode_steps or inf) <= SHORT_GAME else {}
        return {"gamma": facts.discount(1, 0.95, 0.99)} if facts.time_limit else {}

    @rule("first_gamma")
    def growing_horizon(self, facts: Facts) -> Values:
        """Rewards that come soon are learnt much faster with a short horizon."""
        if not facts.time_limit or "gamma" in self.model_fields_set:
            return {}
        first = facts.discount(6, 0.75, 0.98) if facts.dense else facts.discount(2.5, 0.9, 0.99)
        return {"first_gamma": first} if first < self.gamma == facts.discount(1, 0.95, 0.99) else {}


class NetworkSettings(LearnerSettings):
    """Every learner but `afterstate`"""

    network: str = "mlp"
    """`mlp`; `set`, for entities; `cnn`, which reads matrices as images too; or `file.py:Class`."""
    encoder: str | None = None
    """Your own encoder, as `file.py:Class`."""
    share_weights: bool = True
    """One network for the group. An `mlp` is told the agent's index."""
    rnn: Annotated[Literal["gru"] | None, _switch("gru", None)] = None
    """`gru` carries a recurrent state through the whole episode."""
    window: int = setting(32, ge=1, le=512)
    """Steps through which a recurrent network's gradient flows."""
    burn_in: int = setting(4, ge=0, le=512)
    """Earlier steps that only set the recurrent state, and take no gradient."""
    frame_stack: int = setting(1, ge=1, le=64)
    """Latest observations that are seen together."""
    action_repeat: int = setting(1, ge=1, le=256)
    """Moves for which a decision holds, while it stays legal."""
    encoder_lr: Schedule | None = None
    """Learning rate of the encoder (CNN, set network, GRU or your own), if not `lr`."""
    legacy_lstm: bool = False  # an LSTM over `burn_in + window` decisions

    @rule("frame_stack")
    def motion(self, facts: Facts) -> Values:
        """One image does not show how things move."""
        moving = facts.images and not facts.turn_based and facts.episode_steps != 1
        return {"frame_stack": 3} if moving and not self.rnn else {}

    @rule("network")
    def entities(self, facts: Facts) -> Values:
        """A set network reads observations that are made of entities."""
        return {"network": "set"} if facts.entities and not self.encoder else {}


class ReplaySettings(LearnerSettings):
    """Off-policy learners"""

    n_step: int = setting(3, ge=1, le=256)
    """Decisions summed before bootstrapping. It is 1 while huge penalties are being shrunk."""
    batch_size: int = setting(128, ge=1, le=65_536)
    """Joint steps in one update."""
    update_every: float = setting(8, ge=0.01)
    """Environment steps between updates."""
    loss: Literal["squared", "huber"] = "squared"
    """The loss on temporal-difference errors."""
    tau: float = setting(0.04, gt=0, le=1)
    """Fraction of the way that a target network moves towards its source. 1 is a copy."""
    target_every: int = setting(1, ge=1)
    """Updates between two moves of the target networks."""
    epsilon: Chance = line(1.0, 0.03, until=0.4)
    """Probability that an agent's discrete actions are random and legal."""
    prioritized: Annotated[float, _switch(PRIORITY_EXPONENT, 0)] = setting(0.0, ge=0, le=2)
    """Sample in proportion to this power of the error. `true` means 0.6."""

    @rule("hidden")
    def capacity(self, facts: Facts) -> Values:
        """Larger for many inputs or actions, dense rewards or a short horizon, but not a crowd."""
        wide = facts.vector_size > MANY_INPUTS or facts.discrete_actions > MANY_ACTIONS
        if wide and facts.turn_based:
            return {"hidden": [128, 128]}
        if facts.crowd or not (wide or facts.dense or self.short_horizon):
            return {}
        return {"hidden": [96, 96, 96] if self.short_horizon else [96, 96]}

    @rule("lr")
    def step_size(self, facts: Facts) -> Values:
        """Images need small steps. Values with a short horizon settle soon, and bear large ones."""
        if facts.images:
            return {"lr": line(5e-4, 5e-5)}
        return {"lr": line(6e-3, 5e-5)} if self.short_horizon else {}

    @rule("batch_size", "update_every")
    def update_cost(self, facts: Facts) -> Values:
        """The size of an observation, the number of agents, the budget and what a step costs."""
        # Every agent of a joint step is a sample, so a large group needs fewer steps in a batch.
        fewer = power_of_two(facts.group_size / 3, 1, 8)
        fitting = BATCH_VALUES / facts.joint_size / getattr(self, "frame_stack", 1)
        size = power_of_two(fitting, 4, 32 if facts.images else 128 // fewer)
        if facts.steps:
            # Values with a short horizon settle soon. Others gain from more updates in a long run.
            slow = 15_000 if self.short_horizon else 80 * isqrt(facts.steps)
            updates, least = (1200, 4) if facts.images else (3000 if facts.batched else slow, 1)
            every = min(max(facts.steps // updates, least), 64 if facts.batched else 16)
        else:  # about as long in the environment as in the update, where it is slow enough
            balanced = power_of_two(2e-3 / facts.seconds_per_step, 2, 8)
            every = (64 // fewer if facts.batched else balanced) * (2 if facts.images else 1)
        longer = 2 if getattr(self, "rnn", None) else 1  # the steps of a sequence are much alike
        return {"batch_size": size * longer, "update_every": every * longer}

    @rule("weight_decay", "layer_norm", "n_step")
    def reuse(self, facts: Facts) -> Values:
        """A network that learns many times from few steps overfits, unless it is held in check."""
        if not facts.dense or facts.images:  # a rare reward's weak gradient would lose to decay
            return {}
        decays = self.short_horizon and facts.expected_steps(on_policy=False) < FEW_STEPS
        decay = {"weight_decay": 0.1 if facts.batched else 0.3} if decays else {}
        return (
            decay if facts.batched else decay | {"n_step": 1, "layer_norm": not self.short_horizon}
        )

    @rule("tau")
    def target_lag(self, facts: Facts) -> Values:
        """A target that seldom moves is a copy. Values with a short horizon need little lag."""
        if self.target_every > 1:
            return {"tau": 1.0}
        return {"tau": 0.1} if self.short_horizon else {}

    @rule("n_step", "epsilon")
    def turns(self, facts: Facts) -> Values:
        """An opponent may play anything, so trust one move, and play two at random in a game."""
        last = round(min(2 / (facts.episode_steps or 100), 0.2), 3)
        return {"n_step": 1, "epsilon": line(1, last, until=0.1)} if facts.turn_based else {}


class OffPolicySettings(ReplaySettings, NetworkSettings):
    pass


class OnPolicySettings(NetworkSettings):
    """On-policy learners"""

    rollout_length: int = setting(32, ge=1, le=100_000)
    """Steps of each world between one round of updates and the next."""
    epochs: int = setting(1, ge=1, le=1000)
    """Passes over each rollout."""
    minibatches: int = setting(8, ge=1, le=10_000)
    """Updates in each pass."""
    gae_lambda: float = setting(0.9, ge=0, le=1)
    """The λ of generalised advantage estimation."""
    negamax: bool = False
    """Value a move by the reply to it, in a two-player zero-sum game of perfect information."""
    greedy: bool = False
    """After training, play the likeliest discrete actions in place of sampling them."""

    @rule("gamma")
    def sparse_horizon(self, facts: Facts) -> Values:
        """Twice the time limit: λ-returns bear a long horizon."""
        return (
            {"gamma": facts.discount(0.5, 0.95, 0.99)}
            if facts.time_limit and not facts.dense
            else {}
        )

    @rule("lr")
    def step_size(self, facts: Facts) -> Values:
        """Images need smaller steps than vectors do."""
        return {"lr": line(1e-3 if facts.images else 3e-3, 1e-4)}

    @rule("negamax")
    def zero_sum(self, facts: Facts) -> Values:
        """What one player gains, the other loses, so each one's values serve the other too."""
        suits = facts.zero_sum and facts.perfect_information and facts.group_size == 2
        return {"negamax": True} if suits else {}

    @rule("rollout_length", "epochs")
    def budget(self, facts: Facts) -> Values:
        """A short budget needs short rollouts, and three passes over each."""
        steps = facts.expected_steps(on_policy=True)
        length = power_of_two(steps / facts.worlds / 150, 32 if self.rnn else 4, 32)
        return {"rollout_length": length, "epochs": 1 if steps > 1e6 or facts.images else 3}

    @rule("minibatches")
    def minibatch_size(self, facts: Facts) -> Values:
        """Up to eight minibatches of 64 steps or more, and further ones if those are too large."""
        most = power_of_two(BATCH_VALUES / 4 / facts.joint_size, 4, 64 if facts.images else 1024)
        rows = facts.worlds * self.rollout_length
        return {"minibatches": max(rows // most, min(rows // 64, 8), 1)}


class CentralisedSettings(Settings):
    """Centralised critics"""

    critic: Literal["joint", "pooled", "factored"] = "joint"
    """How the critic reads other agents: with weights for each, as a mean, or as summed values."""
    critic_state: bool = False
    """Give the critic the environment's `state()` too."""
    legacy_unmasked: bool = False  # it has no input for whether an agent is present

    @rule("critic")
    def sum_of_parts(self: Any, facts: Facts) -> Values:
        """A value is near to a sum of parts in a crowd, among entities, or if rewards come soon."""
        prompt = isinstance(self, ReplaySettings) and self.short_horizon and facts.dense
        suits = facts.crowd or self.network == "set" or (prompt and facts.group_size > 2)
        return {"critic": "factored"} if suits else {}
