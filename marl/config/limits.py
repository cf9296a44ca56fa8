"""Refuses a plan that the machine cannot hold, or whose settings contradict each other."""

from collections.abc import Mapping
from importlib.util import find_spec

import torch

from marl._utils.errors import MarlError, missing_extra, unknown
from marl.config.defaults import Task
from marl.settings.learners import LearnerSettings, OffPolicySettings, OnPolicySettings
from marl.settings.run import RunSettings
from marl_envs.machine import check_memory


def check_memory_needs(
    run: RunSettings, learners: Mapping[str, LearnerSettings], task: Task, row_bytes: int
) -> None:
    needs: dict[str, float] = {
        f"replay_size={run.replay_size:,}": run.replay_size * row_bytes,
        f"num_envs={run.num_envs:,}": run.num_envs * task.floats * 16,
    }
    agents = len(task.batch.agents)
    for name, settings in learners.items():
        values = dict(settings)
        window = values["window"] if values.get("recurrent") else 0
        history = values.get("frame_stack", 1) + window
        row = history * (task.floats + sum(settings.hidden) * agents) * 16
        if isinstance(settings, OnPolicySettings):
            rows = run.num_envs * settings.rollout_length / settings.minibatches
            needs[f"minibatches={settings.minibatches} for {name!r}"] = rows * row
        elif "batch_size" in values:
            needs[f"batch_size={values['batch_size']:,} for {name!r}"] = values["batch_size"] * row
        inputs = task.features(values.get("network", "mlp"))
        weights = inputs * settings.hidden[0] + sum(w * w for w in settings.hidden[1:])
        stack = 1 if values.get("share_weights", True) else agents
        needs[f"hidden={list(settings.hidden)} for {name!r}"] = stack * weights * 40
    for what, size in needs.items():
        check_memory(what, size, MarlError)


def check_consistent(run: RunSettings, learners: Mapping[str, LearnerSettings], task: Task) -> None:
    teams, budget = len(task.batch.teams), task.budget
    on_policy = (s for s in learners.values() if isinstance(s, OnPolicySettings))
    least = max([4, *(s.rollout_length + task.reach(s) for s in on_policy)])
    if run.replay_size < least * run.num_envs:
        raise MarlError(
            f"replay_size={run.replay_size} holds under {least} steps of {run.num_envs} worlds"
        )
    if (run.opponent or run.pool_size) and teams < 2:
        raise MarlError("opponent and pool_size need two teams, and this environment has one")
    if run.pool_size and run.num_envs < teams:
        raise MarlError(f"pool_size needs num_envs={teams} or more, one for each team")
    if run.target_score is not None and run.competitive and not run.opponent:
        raise MarlError("target_score needs a score: set opponent, or competitive=false")
    if run.practice_steps and not all(isinstance(s, OffPolicySettings) for s in learners.values()):
        raise MarlError("practice_steps needs off-policy learners that have an encoder")
    if budget.steps and run.practice_steps >= budget.steps:
        raise MarlError(f"practice_steps={run.practice_steps} leaves no steps for learning")
    if 0 < run.practice_steps <= run.warmup_steps:
        raise MarlError(f"practice_steps={run.practice_steps} would end within warmup_steps")
    if run.tensorboard and not find_spec("tensorboard"):
        raise missing_extra("tensorboard=true", "tensorboard")
    if any(getattr(s, "rnn", None) and getattr(s, "recurrent", False) for s in learners.values()):
        raise MarlError("rnn and recurrent are two kinds of memory: choose one")


def device_named(name: str) -> str:
    if name == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or (index and not index.isdigit())):
        raise unknown("device", name, ("cpu", "cuda", "auto"))
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise MarlError(f"torch finds no device {name!r} here: use --device cpu")
    return name
