"""Refuses a plan that the machine cannot hold, or whose settings contradict each other."""

from collections.abc import Mapping
from importlib.util import find_spec

import torch

from marl._utils.errors import MarlError, missing_extra, unknown
from marl.config.sizes import Load, reach
from marl.settings.facts import Facts
from marl.settings.learners import LearnerSettings, OffPolicySettings, OnPolicySettings
from marl.settings.run import RunSettings
from marl_envs.machine import check_memory

BYTES_PER_ACTIVATION, BYTES_PER_WEIGHT = 16, 40  # with gradients, targets and an optimiser's state


def check_memory_needs(
    run: RunSettings, load: Load, learners: Mapping[str, tuple[LearnerSettings, Facts]]
) -> None:
    needs: dict[str, float] = {
        f"replay_size={run.replay_size:,}": run.replay_size * load.row_bytes,
        f"num_envs={run.num_envs:,}": run.num_envs * load.facts.joint_size * BYTES_PER_ACTIVATION,
    }
    for name, (s, facts) in learners.items():
        outputs = facts.discrete_actions + facts.continuous_actions
        values = dict(s)
        activations = facts.joint_size + (sum(s.hidden) + outputs) * facts.agents
        row = values.get("frame_stack", 1) * activations * BYTES_PER_ACTIVATION
        if isinstance(s, OnPolicySettings):
            rows = run.num_envs * s.rollout_length / s.minibatches
            needs[f"minibatches={s.minibatches} for {name!r}"] = rows * row
        elif "batch_size" in values:
            needs[f"batch_size={values['batch_size']:,} for {name!r}"] = values["batch_size"] * row
        inputs = facts.vector_size * (facts.agents if values.get("critic") == "joint" else 1)
        weights = (inputs + outputs) * s.hidden[0] + sum(w * w for w in s.hidden[1:])
        stack = 1 if values.get("share_weights", True) else facts.agents
        needs[f"hidden={list(s.hidden)} for {name!r}"] = stack * weights * BYTES_PER_WEIGHT
    for what, size in needs.items():
        check_memory(what, size, MarlError)


def check_consistent(run: RunSettings, load: Load) -> None:
    teams, steps = len(load.batch.teams), load.facts.steps
    on_policy = (s for s in load.learners if isinstance(s, OnPolicySettings))
    least = max([4, *(s.rollout_length + reach(s, load.facts) for s in on_policy)])
    if run.replay_size < least * run.num_envs:
        raise MarlError(
            f"replay_size={run.replay_size} holds under {least} steps of {run.num_envs} worlds"
        )
    if run.opponent and teams < 2:
        raise MarlError("opponent needs two teams, and this environment has one")
    if run.has_league and load.facts.agents < 2:
        raise MarlError("pool_size and league need two agents, and this environment has one")
    if run.target_score is not None and run.competitive and not run.opponent:
        raise MarlError("target_score needs a score: set opponent, or competitive=false")
    if run.practice_steps and not all(isinstance(s, OffPolicySettings) for s in load.learners):
        raise MarlError("practice_steps needs off-policy learners that have an encoder")
    if steps and run.practice_steps >= steps:
        raise MarlError(f"practice_steps={run.practice_steps} leaves no steps for learning")
    if 0 < run.practice_steps <= run.warmup_steps:
        raise MarlError(f"practice_steps={run.practice_steps} would end within warmup_steps")
    two_who_alternate = (
        load.facts.zero_sum and load.facts.turn_based and len(load.batch.groups) == 1
    )
    if any(getattr(s, "negamax", False) for s in load.learners) and not two_who_alternate:
        raise MarlError("negamax needs a zero-sum game in which two agents of one group take turns")
    if run.tensorboard and not find_spec("tensorboard"):
        raise missing_extra("tensorboard=true", "tensorboard")


def device_named(name: str) -> str:
    if name == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or (index and not index.isdigit())):
        raise unknown("device", name, ("cpu", "cuda", "auto"))
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise MarlError(f"torch finds no device {name!r} here: use --device cpu")
    return name
