"""The base of every learner: what it needs, what it is given, and what it can call on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from math import frexp, isfinite
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from marl._utils.errors import DIVERGED, MarlError, RunError
from marl.learners.saving import load_attributes, save_attributes
from marl.networks.layers import agents_rows
from marl.networks.normaliser import InputStatistics
from marl.ops.calls import on_host, unrecordable
from marl.ops.optimizer import Optimizer, follow, gradient_step
from marl.ops.recording.live import live
from marl.ops.recording.recorded import Recorded
from marl.policies.base import EncoderPolicy, PolicyNet
from marl.policies.player import Player
from marl.replay.buffer import Replay
from marl.replay.minibatch import Minibatch
from marl.replay.rewards import GAMMA, Rewards, growing_discount
from marl.settings.learners import CentralisedSettings, LearnerSettings, NetworkSettings
from marl.settings.schedules import Schedule, rate
from marl.spaces.inputs import Decision, Inputs
from marl_envs.batch import Group

GROWN_BY = 0.8  # the fraction of the budget at which a growing discount reaches `gamma`
M = TypeVar("M", bound=nn.Module)
Optimizers = Sequence[Optimizer] | torch.optim.Optimizer  # from `make_optimizer`, or torch's


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a learner asks of the run."""

    team: bool = False  # one learner for all of its groups, which are paid as one agent
    everyone: bool = False  # the observations of every group
    state: bool = False  # the environment's `state()`, if it has one
    info: tuple[str, ...] = ()  # keys of the agents' `info` that hold a number, such as a cost


@dataclass
class Clock:
    """How far the run has come. The loop keeps it up to date."""

    warmup: int  # steps before the first update
    practice: int = 0  # steps in which only encoders learn
    steps: int = 0
    steps_before: int = 0  # before the latest batched step
    progress: float = 0.0  # through the budget, from 0 to 1


@dataclass(frozen=True)
class Setup:
    """What the run gives a learner. Pass it on to the base class."""

    settings: Any
    policies: dict[str, Any]  # by group: those that it trains
    replay: Replay
    rng: np.random.Generator
    clock: Clock
    players: Mapping[str, Player] = field(default_factory=dict)  # every group's, as in evaluation
    trained: Mapping[str, PolicyNet] = field(default_factory=dict)  # every learner's policies
    learners: Mapping[str, "Learner"] = field(default_factory=dict)  # whole once training begins
    record: bool = True  # whether updates may be recorded and replayed


class Learner(ABC):
    """Trains the policy of one group, or of a team, from the joint replay.

    Attributes that are modules, optimisers, tensors, arrays or numbers are saved in checkpoints.
    """

    Settings: ClassVar[type[LearnerSettings]] = NetworkSettings
    policy_kind: ClassVar[type[PolicyNet] | str]
    """The class of the policies that it trains, or the `kind` of a built-in one."""
    settings: Any
    policy: Any
    recorded_update: Recorded

    @classmethod
    def needs(cls, settings: Any, groups: Sequence[Group]) -> Needs:
        """What it asks of the run. Raises `MarlError` if it does not suit `groups`."""
        centralised = isinstance(settings, CentralisedSettings)
        return Needs(everyone=centralised, state=centralised and settings.critic_state)

    @classmethod
    def search_space(cls) -> dict[str, Any]:
        """For `marl tune`: by setting, a list of choices, or `(low, high)` on a log scale."""
        return {
            "lr": (1e-4, 2e-2),
            "gamma": [0.7, 0.85, 0.95, 0.98, 0.99, 0.997],
            "hidden": [[64, 64], [96, 96, 96], [128, 128]],
            "optimizer": ["adam", "soap"],
        }

    def __init__(self, setup: Setup) -> None:
        self.setup, self.settings, self.policies = setup, setup.settings, setup.policies
        self.policy = next(iter(setup.policies.values()))  # the only one, unless it trains a team
        self.replay, self.clock, self.device = setup.replay, setup.clock, setup.replay.device
        self.worlds, self.state_size = self.replay.worlds, self.replay.contents.state
        self.slots = self.replay.slots_of([policy.group for policy in self.policies.values()])
        s = self.settings
        self.rewards = Rewards(s.gamma, s.reward_scale or 1.0, s.reward_shift)
        recurrent = any(policy.state_size for policy in self.policies.values())
        self.window: int = self.settings.window if recurrent else 1
        self._optimizers: list[Optimizer] = []
        self._targets: dict[nn.Module, Any] = {}
        self._leading, self._following = list[Tensor](), list[Tensor]()  # their weights
        self._explorers = {
            policy: self.recorded(partial(self.__explore, policy))
            for policy in self.policies.values()
        }
        self._unsaved = {*vars(self), "_unsaved"} - {"policies", "rewards"}
        self.fitted_to = ""  # what was known of the rewards when their units were last fitted
        self.rng, self.updates = setup.rng, 0
        self.warmup_progress = 0.0  # the fraction of the budget that the warm-up took
        self.logged: dict[str, list[float]] = {}  # sum and count, since they were last read

    @abstractmethod
    def train(self) -> None:
        """Called after every batched step. It updates when an update is due."""

    def explore(self, policy: Any, inputs: Inputs) -> Decision:
        """The actions to play in training: by default a stochastic policy's draw, or the best."""
        decision: Decision = policy.explore(inputs, self.rng)
        return decision

    def act(self, policy: PolicyNet, inputs: Inputs) -> Decision:
        """What is played: `explore`, and whatever a base class adds to it."""
        decision: Decision = self._explorers[policy](inputs)
        return decision

    def recorded(self, function: Callable[..., Any]) -> Recorded:
        return Recorded(function, enabled=self.setup.record and self.device.type == "cpu")

    @property
    def why_eager(self) -> str | None:
        """Why its updates are not replayed, once that has been tried."""
        return self.recorded_update.why_eager if hasattr(self, "recorded_update") else None

    def __explore(self, policy: PolicyNet, inputs: Inputs) -> Decision:
        decision, name = self.explore(policy, inputs), type(self).__name__
        if not isinstance(decision, Decision):
            raise MarlError(f"{name}.explore must return Decision(actions, state, extras)")
        each, size = tuple(inputs.acting.shape), self.replay.action_codec[policy.group.name].size
        self.check_shape("explore", "actions", decision.actions, (*each, size))
        if policy.state_size:
            self.check_shape("explore", "state", decision.state, (*each, policy.state_size))
        for key, extra in decision.extras.items():
            self.check_shape("explore", key, extra, (*each, *np.shape(extra)[2:]))
        return decision

    def adapt_rewards(self) -> None:
        """Lets the discount grow, and fits the rewards' units again if there is news of them."""
        s, replay = self.settings, self.replay
        if s.first_gamma:
            grown = min(self.progress / GROWN_BY, 1) ** 2
            self.rewards.numbers[GAMMA] = growing_discount(s.first_gamma, s.gamma, grown)
        if s.reward_scale:
            return
        least, greatest, soonest_end, longest_life = replay.reward_bounds(self.slots)
        same_length = soonest_end >= longest_life
        # An exponent changes whenever its number has doubled.
        exponents = [frexp(x)[1] for x in (least, greatest, replay.written)]
        known = str([same_length, s.reward_shift, *exponents])
        if known != self.fitted_to and len(rewards := replay.closed_rewards(self.slots)):
            horizon = longest_life / max(longest_life * (1 - s.gamma), 1)
            self.rewards.fit(rewards, horizon, same_length, s.reward_shift)
            self.fitted_to = known

    def shape_rewards(self, batch: Minibatch) -> Tensor:
        """The rewards to learn from. It is given each transition once, before any return."""
        return batch.rewards

    def store_shaped(self, transitions: Callable[[], Minibatch]) -> None:
        shapes = type(self).shape_rewards is not Learner.shape_rewards
        if shapes and len((batch := transitions()).rows):
            rewards = self.shape_rewards(batch)
            self.check_shape("shape_rewards", "rewards", rewards, batch.weights.shape)
            batch.store_rewards(rewards)

    @property
    def updates(self) -> int:
        return live(lambda: int(vars(self)["updates"]))

    @updates.setter
    def updates(self, count: int) -> None:
        unrecordable("it changes `updates`")
        vars(self)["updates"] = count

    @property
    def progress(self) -> float:
        """The fraction that is used of the budget after the warm-up. Schedules follow it."""
        return live(self.__progress)

    def __progress(self) -> float:
        before = self.warmup_progress
        return max(self.clock.progress - before, 0) / (1 - before) if before < 1 else 0.0

    def rate(self, schedule: Schedule) -> float:
        """The present value of a setting that may change over the budget."""
        if isinstance(schedule, int | float):
            return schedule
        return live(lambda: float(rate(schedule, self.__progress())))

    def make_optimizer(
        self,
        *modules: nn.Module | nn.Parameter,
        lr: Schedule | None = None,
        agent: int | None = None,
    ) -> tuple[Optimizer, Optimizer]:
        """What `minimize` needs to train `modules`. Encoders among them follow `encoder_lr`.

        With `agent`, an index in the group, it moves only the weights that are that agent's own.
        """
        s, policies = self.settings, self.policies.values()
        encoders = [policy.encoder for policy in policies if isinstance(policy, EncoderPolicy)]
        encoding = {id(p) for encoder in encoders for p in encoder.parameters()}
        holders = [m if isinstance(m, nn.Module) else nn.ParameterList([m]) for m in modules]
        parameters: list[Any] = list(nn.ModuleList(holders).to(self.device).parameters())
        rows: dict[Tensor, slice] = {}
        group = next((m for m in modules if isinstance(m, PolicyNet)), self.policy).group
        if agent is not None and group.size > 1:
            if s.share_weights:
                raise MarlError("one agent can be updated alone only with share_weights=false")
            for holder in holders:
                rows |= agents_rows(holder, agent, group.size)
            parameters = list(rows)

        def part(of_encoders: bool, own: Schedule | None) -> Optimizer:
            schedule = partial(self.rate, s.lr if own is None else own)
            these = [p for p in parameters if (id(p) in encoding) == of_encoders]
            return Optimizer(these, schedule, s.optimizer, s.weight_decay, s.grad_clip, rows)

        made = part(True, getattr(s, "encoder_lr", None)), part(False, lr)
        self._optimizers += made
        return made

    def minimize(self, name: str, loss: Tensor, optimizer: Optimizers) -> None:
        """One gradient step on `loss`, which is logged under `name`."""
        self.check_shape("update", name, loss, ())
        self.log(name, loss)
        if isinstance(optimizer, torch.optim.Optimizer):
            unrecordable("it uses torch.optim in place of make_optimizer")
            optimizer.zero_grad()
            loss.backward(inputs=[p for group in optimizer.param_groups for p in group["params"]])
            optimizer.step()
        else:
            gradient_step(loss, optimizer)

    def log(self, name: str, value: Tensor | float) -> None:
        """Adds `value` to the mean that becomes the column `name/GROUP` of the metrics."""
        on_host(partial(self.__log, name), [value.detach() if isinstance(value, Tensor) else value])

    def __log(self, name: str, value: Tensor | float) -> None:
        if not isfinite(number := float(value)):
            raise RunError(
                f"the {name.replace('_', ' ')} of {self.policy.group.name!r} is not finite "
                f"at update {self.updates}: {DIVERGED}"
            )
        total = self.logged.setdefault(name, [0.0, 0])
        total[0] += number
        total[1] += 1

    def metrics(self) -> dict[str, float]:
        """The means of what was logged since the last call."""
        logged, self.logged = self.logged, {}
        # An optimiser's running mean of the squared gradients gives their norm at no cost.
        norm = sum(float(optimizer.square.sum()) for optimizer in self._optimizers) ** 0.5
        means = {name: total / count for name, (total, count) in logged.items()}
        return means | ({"gradient_norm": norm} if norm else {})

    def make_target(self, module: M) -> M:
        """A target network: a copy of `module` that follows it at each `move_targets`."""
        parts = module.to(self.device).modules()
        shared = {id(m): m for m in parts if isinstance(m, InputStatistics)}
        self._targets[module] = target = deepcopy(module, shared).requires_grad_(False)
        self._leading += [p.data for p in module.parameters()]
        self._following += [p.data for p in target.parameters()]
        return target

    def target_of(self, policy: PolicyNet) -> PolicyNet:
        """What stands for `policy` in the targets of other groups' critics."""
        target: PolicyNet = self._targets.get(policy, policy)
        return target

    def move_targets(self, share: float) -> None:
        """Moves every target network that `share` of the way. The off-policy base calls it."""
        follow(self._following, self._leading, share)

    def check_shape(self, method: str, what: str, given: Any, shape: tuple[int, ...]) -> None:
        if (found := getattr(given, "shape", None)) != shape:
            has = f"no {what}" if found is None else f"{what} of shape {list(found)}"
            wanted = f"[agent, batch, ...], which is {list(shape)} here" if shape else "one number"
            raise MarlError(f"{type(self).__name__}.{method} gave {has}: make it {wanted}")

    def state_dict(self) -> dict[str, Any]:
        return save_attributes(self, self._unsaved)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        s = self.settings  # which the user may have edited since, and which then hold
        load_attributes(
            self, {k: x for k, x in state.items() if k != "rewards" or not s.reward_scale}
        )
        if not s.first_gamma:
            self.rewards.numbers[GAMMA] = s.gamma


class Explorer(Player):
    """One of a learner's policies as a player in training."""

    def __init__(self, learner: Learner, policy: PolicyNet) -> None:
        super().__init__(policy)
        self.learner, self.policy = learner, policy

    def act(self, inputs: Inputs) -> Decision:
        clock = self.learner.clock
        if clock.steps < max(clock.warmup, clock.practice):
            self.learner.warmup_progress = clock.progress
        with torch.no_grad():
            return self.learner.act(self.policy, inputs)
