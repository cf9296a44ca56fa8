"""Decides who plays each group: an algorithm that suits it, or a fixed player."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import create_model

from marl import algorithms
from marl._utils import user_code
from marl._utils.errors import MarlError, unknown
from marl.algorithms.choice import preferences
from marl.config.defaults import Task
from marl.config.given import given_for
from marl.learners import Learner, Network, OffPolicyLearner, OnPolicyLearner, OnPolicySettings
from marl.networks.spec import NetworkSpec
from marl.policies.build import policy_class
from marl.policies.factory import full_name, is_run
from marl.policies.saved import spec_of
from marl.settings.learners import LearnerSettings, NetworkSettings, ReplaySettings
from marl.settings.run import RunSettings
from marl.spaces.actions import ActionCodec
from marl_envs.batch import Group

STOCK_NETWORKS = ("mlp", "set", "cnn")


def assign(
    algo: str | dict[str, str] | None,
    task: Task,
    settings: Mapping[str, Any],
    candidates: Sequence[str] = (),
) -> dict[str, str]:
    """The full name of each group's algorithm or player. `settings` are those that were given."""
    wanted = algo if isinstance(algo, dict) else {"*": algo} if algo else {}
    groups = {group.name: group for group in task.batch.groups}
    for name in wanted.keys() - groups.keys() - {"*"}:
        raise unknown("group", name, groups)
    found = {}
    for name, group in groups.items():
        choice = wanted.get(name) or wanted.get("*") or choose(group, task, settings, candidates)
        found[name] = algorithms.built_in(choice) or full_name(choice, algorithms.ALGORITHMS)
    return found


def choose(
    group: Group, task: Task, settings: Mapping[str, Any], candidates: Sequence[str] = ()
) -> str:
    """The best algorithm that suits `group`, among those to which most of `settings` apply."""
    given = given_for(group.name, settings)
    ranked = preferences(
        afterstates=group.name in task.probe.afterstates,
        discrete=not ActionCodec(group.action_space).continuous,
        agents=(agents := len(task.batch.agents)),
        one_team=agents > 1 and len(task.batch.teams) == 1 and not task.batch.turn_based,
        dense=task.dense,
        fast=task.fast and replace(task, on_policy=True).steps >= 1e6,
    )

    start = starting_network(group, given.get("init_from"))

    def misfits(name: str) -> int:
        kind = _built_in(name)
        strangers = given.keys() - {*kind.Settings.model_fields, *RunSettings.model_fields}
        if not issubclass(kind, OffPolicyLearner):
            strangers |= given.keys() & {"practice_steps", "replay_size"}
        return len(strangers) + bool(start and start.kind != policy_class(kind).kind)

    return min(_suiting([*candidates, *ranked], [group], task), key=misfits)


def starting_network(group: Group, init_from: Any) -> NetworkSpec | None:
    """The network that a group would begin with, which no default may contradict."""
    with suppress(MarlError, KeyError):  # the loop reports what is wrong with that run
        if isinstance(init_from, str) and is_run(init_from):
            return spec_of(init_from, group.name)
    return None


def learner_class(name: str) -> type[Learner] | None:
    """None for a fixed player. A class that could not be trained is refused."""
    kind = algorithms.find(name)
    if kind is None:
        return None
    if missing := sorted(getattr(kind, "__abstractmethods__", ())):
        shown = (
            f"{missing[0]}({', '.join(inspect.signature(getattr(kind, missing[0])).parameters)})"
        )
        raise MarlError(f"{kind.__name__} lacks a method: define {shown}")
    policy_class(kind)  # or refuse
    bases = {OffPolicyLearner: ReplaySettings, OnPolicyLearner: OnPolicySettings}
    base = next((s for b, s in bases.items() if issubclass(kind, b)), LearnerSettings)
    if not (isinstance(kind.Settings, type) and issubclass(kind.Settings, base)):
        parent = kind.__mro__[1].__name__
        raise MarlError(f"{kind.__name__}.Settings should be a subclass of {parent}.Settings")
    for clash in kind.Settings.model_fields.keys() & RunSettings.model_fields.keys():
        raise MarlError(f"{kind.__name__}.Settings has {clash!r}, which is the run's: rename it")
    return kind


def network_class(name: str) -> type[Network] | None:
    """None for a built-in network."""
    if name in STOCK_NETWORKS:
        return None
    if not user_code.is_code(name):
        raise unknown("network", name, [*STOCK_NETWORKS, "file.py:Class"])
    found = user_code.resolve(name)
    if not (isinstance(found, type) and issubclass(found, Network)):
        raise MarlError(f"network={name} should be a subclass of marl.learners.Network")
    if not issubclass(found.Settings, Network.Settings):
        raise MarlError(f"{found.__name__}.Settings should be a subclass of Network.Settings")
    return found


def settings_class(learner: type[Learner], network: type[Network] | None) -> type[LearnerSettings]:
    """The learner's settings, and those that a user's network declares."""
    if network is None or not issubclass(learner.Settings, NetworkSettings):
        return learner.Settings
    fields: dict[str, Any] = {
        name: (field.annotation, field)
        for name, field in network.Settings.model_fields.items()
        if name not in Network.OWN or field.default != Network.Settings.model_fields[name].default
    }
    taken = {*learner.Settings.model_fields, *RunSettings.model_fields} - Network.OWN
    for clash in fields.keys() & taken:
        raise MarlError(f"{network.__name__}.Settings has {clash!r}, which is taken: rename it")
    return create_model("Settings", __base__=learner.Settings, **fields)


def check_suits(
    name: str, kind: type[Learner], settings: Any, groups: Sequence[Group], task: Task
) -> None:
    """Refuses an algorithm that does not suit `groups`, and names those that do."""
    if reason := _objection(kind, settings, groups, task):
        label = algorithms.built_in(name) or kind.__name__
        *most, last = _suiting(algorithms.ALGORITHMS, groups, task)
        raise MarlError(f"{label} {reason}; try {', '.join(most)} or {last}")


def _objection(kind: type[Learner], settings: Any, groups: Sequence[Group], task: Task) -> str:
    try:
        needs = kind.needs(settings, groups)
        for group in groups:
            policy_class(kind).check(group, task.batch, group.name in task.probe.afterstates)
    except MarlError as error:
        return str(error)
    agents = {agent for group in groups for agent in group.agents}
    teams = [team for team in task.batch.teams if agents & set(team)]
    if needs.team and task.batch.teams_declared and len(teams) > 1:
        return f"trains one team, but {teams[0][0]} and {teams[1][0]} are on different teams"
    return ""


def _suiting(names: Iterable[str], groups: Sequence[Group], task: Task) -> list[str]:
    kinds = {name: _built_in(name) for name in names}
    return [
        name for name, kind in kinds.items() if not _objection(kind, kind.Settings(), groups, task)
    ]


def _built_in(name: str) -> type[Learner]:
    if kind := algorithms.find(name):
        return kind
    raise unknown("algorithm", name, algorithms.ALGORITHMS)
