"""Measures how a run's learners behave, and names the symptoms of one that learns badly."""

from collections.abc import Iterator

import numpy as np
import torch

from marl.learners import Learner, PolicyNet
from marl.policies.player import NetworkPlayer
from marl.replay.minibatch import Minibatch, Reader
from marl.replay.rewards import SHRINK
from marl.replay.sampling import Sampler
from marl.storage.folder import Row
from marl.training.loop import Loop

SAMPLE_VALUES, MOST_ROWS = 1 << 21, 1024  # of the replay, on which the policy is tried
RETURN_STEPS = 256
MOST_ACTIONS = 16  # that each get a column
LIMIT = 0.99  # of a continuous action's range
FEW_UPDATES = 2000
# A column of the metrics, when its value is a symptom, and what to say then.
SYMPTOMS = (
    (
        "at_limit",
        lambda x: x > 0.9,
        "{group!r} holds {value:.0%} of its action values at their limits. "
        "Widen the bounds, or try a lower lr or --algo sac.",
    ),
    (
        "value_error",
        lambda x: x > 3,
        "The values of {group!r} are far above every real return. "
        "Try a lower gamma or tau, or an algorithm with twin critics.",
    ),
    (
        "clip_fraction",
        lambda x: x > 0.4,
        "PPO clips {value:.0%} of the updates of {group!r}. Try a lower lr, or fewer epochs.",
    ),
    (
        "explained_variance",
        lambda x: x < 0.05,
        "The critic of {group!r} cannot predict its returns. If an agent needs what it saw "
        "earlier, give it memory: --set frame_stack=4.",
    ),
    (
        "unused_action",
        lambda x: True,
        "{group!r} never takes action {value:.0f}, though it is legal. "
        "If it should, explore more: raise epsilon or entropy.",
    ),
)


def measure(loop: Loop) -> Row:
    """Columns of the metrics. It draws nothing from the run's generators."""
    row: Row = {f"seconds_in/{part}": round(x, 3) for part, x in loop.seconds.items()}
    loop.seconds.clear()
    for group, learner in loop.learners.items():
        found = learner.metrics()
        for name, policy in learner.policies.items():
            if batch := _sample(learner, policy):
                row |= {f"{key}/{name}": x for key, x in _actions(policy, batch).items()}
                found |= _returns(batch, found.get("mean_q"))
        row |= {f"{key}/{group}": value for key, value in found.items()}
    return row


def symptoms(row: Row) -> Iterator[str]:
    """Those that a row of the metrics shows, the gravest first."""
    if row["updates"] < FEW_UPDATES:
        yield f"It made only {row['updates']:,} updates: give it more --steps or --seconds."
    for kind, present, words in SYMPTOMS:
        for column, value in row.items():
            if column.startswith(f"{kind}/") and present(value):
                yield words.format(group=column.partition("/")[2], value=value)


def _sample(learner: Learner, policy: PolicyNet) -> Minibatch | None:
    sampler = Sampler(learner.replay, Reader.of(policy), learner.slots, seed=0)
    values = learner.replay.obs_codec[policy.group.name].size * policy.group.size
    rows = np.clip(SAMPLE_VALUES // (values * max(policy.history, 1)), 1, MOST_ROWS)
    return sampler.sample(int(rows), RETURN_STEPS, learner.rewards) if sampler.ready() else None


def _actions(policy: PolicyNet, batch: Minibatch) -> Row:
    """What the policy would do in evaluation, at the steps of `batch`."""
    inputs, head, found = batch.inputs, policy.head, dict[str, float]()
    if not inputs.acting.any():
        return found
    actions = NetworkPlayer(policy, np.random.default_rng(0)).act(inputs).actions[inputs.acting]
    if head.continuous:
        found["at_limit"] = float((actions[:, -head.continuous :].abs() > LIMIT).float().mean())
    if len(head.branches) == 1 and head.discrete <= MOST_ACTIONS:
        start = batch.replay.action_codec[policy.group.name].starts[0]
        taken = head.vector(actions)[:, : head.discrete].mean(0)
        found |= {f"action_{start + i}": x for i, x in enumerate(taken.tolist())}
        legal = True if inputs.masks is None else inputs.masks[inputs.acting].any(0)
        for index in torch.nonzero((taken == 0) & legal)[:1]:
            found["unused_action"] = int(start + index)
    return found


def _returns(batch: Minibatch, mean_q: float | None) -> Row:
    """The discounted returns that were really earned, in the units of the values."""
    if mean_q is None or batch.terms.numbers[SHRINK] < 1:  # those returns have only one step
        return {}
    returns = batch.returns[batch.counted]
    # Where an episode was cut, its values count on more of the same.
    whole = returns / (1 - batch.discounts[batch.counted]).clamp(min=1e-3)
    size = float(whole.abs().max()) or 1.0
    return {"real_return": float(whole.mean()), "value_error": (mean_q - float(whole.max())) / size}
