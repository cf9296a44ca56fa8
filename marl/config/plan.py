"""Checks a request against its environment, and completes it into a configuration."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NamedTuple, TypeVar

import torch

from marl._utils.errors import MarlError, caution
from marl.adapters.batches import EnvProbe
from marl.config import assignment, limits
from marl.config.defaults import Task
from marl.config.given import check_names, given_for, warn_without_effect
from marl.config.request import Request
from marl.learners import Learner, Needs, OnPolicyLearner
from marl.networks.custom import Network
from marl.networks.spec import GRU_SIZE, NetworkSpec
from marl.policies.build import policy_class
from marl.policies.factory import full_name
from marl.replay.buffer import Contents
from marl.settings.base import Settings
from marl.settings.learners import LearnerSettings
from marl.settings.run import RunSettings
from marl.storage.config import Config, validate
from marl_envs.batch import Batch, Group

S = TypeVar("S", bound=Settings)
LIBRARIES = ("marl-suite", "torch", "numpy", "numba", "pettingzoo", "gymnasium")
LONGEST_STATE = 4096  # a learner that can do without a longer `state()` does
# What may differ between the groups of one team.
NETWORK_SETTINGS = {*NetworkSpec.model_fields, "rnn", "recurrent", "init_from"} - {"window"}


class Job(NamedTuple):
    """One learner, and the groups that it trains."""

    kind: type[Learner]
    groups: list[Group]
    needs: Needs


@dataclass(frozen=True)
class Plan:
    config: Config
    run: RunSettings
    learners: dict[str, LearnerSettings]  # by group
    fixed: dict[str, str]  # the player of each other group
    contents: Contents
    chosen: dict[str, Any]  # the settings that were chosen for the user
    jobs: list[Job]
    networks: dict[str, type[Network] | None]  # by group: the user's own, if there is one
    fused: bool  # whether the run's threads go to the fused operations, or else to torch

    @property
    def outsiders(self) -> list[str]:
        """The names of every player that is not trained here."""
        starts = (settings.init_from for settings in self.learners.values())
        return [name for name in (*self.fixed.values(), self.run.opponent, *starts) if name]


def make_plan(request: Request, batch: Batch, probe: EnvProbe) -> Plan:
    """`batch` is one world of the environment. Planning a complete config changes nothing."""
    config, inherited = request.config, _fitted(request)
    layers = [inherited, config.settings]
    task = Task(
        batch, probe, config.schedule or config, any("encoder" in layer for layer in layers)
    )

    # Who plays each group.
    algos = assignment.assign(config.algo, task, inherited | config.settings, request.candidates)
    classes = {g: kind for g, name in algos.items() if (kind := assignment.learner_class(name))}
    fixed = {group: name for group, name in algos.items() if group not in classes}
    if not classes:
        raise MarlError("every group is a fixed player, so there is nothing to train")
    task = replace(task, on_policy=any(issubclass(k, OnPolicyLearner) for k in classes.values()))

    # What the user has stated.
    given = {group: given_for(group, *layers) for group in classes}
    networks = {g: assignment.network_class(given[g].get("network", "mlp")) for g in classes}
    kinds = {g: assignment.settings_class(classes[g], networks[g]) for g in classes}
    check_names(inherited, kinds, algos, must_apply=not request.new_algo)
    check_names(config.settings, kinds, algos, must_apply=True)
    stated = {group: _stated(kinds[group], given[group]) for group in classes}
    for_run = _stated(RunSettings, given_for("", *layers)).model_dump(exclude_unset=True)
    jobs = _jobs(algos, classes, stated, task)

    # What is chosen for them.
    guesses = task.run(for_run) | {"competitive": _competitive(batch, jobs)}
    worlds = (guesses | for_run)["num_envs"]
    chosen = {
        g.name: _chosen(task, job, g, stated[g.name], worlds) for job in jobs for g in job.groups
    }
    learners = {
        group: validate(kinds[group], chosen[group] | own.model_dump(exclude_unset=True))
        for group, own in stated.items()
    }
    contents = _contents(batch, jobs, learners, config.afterstates or probe.afterstates)
    device, row_bytes = limits.device_named(config.device), contents.row_bytes(batch)
    guesses["replay_size"] = task.replay_size(row_bytes, worlds, learners.values())
    room = 0 if device == "cpu" else torch.cuda.mem_get_info(device)[0] / 2
    guesses["replay_on_device"] = row_bytes * (guesses | for_run)["replay_size"] < room
    fused = device == "cpu" and task.fused(learners.values())
    guesses["threads"] = task.threads(fused)
    run = validate(RunSettings, guesses | for_run)

    limits.check_memory_needs(run, learners, task, row_bytes)
    limits.check_consistent(run, learners, task)
    summed = *contents.teams, *contents.payers.values()
    if probe.rivals and any(len(team) == len(batch.agents) for team in summed):
        caution("these agents' rewards move against each other, and they will learn from the sum")
    if not config.versions:  # a complete config spells out every setting
        warn_without_effect(config.settings, run, batch.groups, learners)

    complete = {
        "algo": _collapsed(algos),
        "settings": run.model_dump() | _flat({g: s.model_dump() for g, s in learners.items()}),
        "device": device,
        "afterstates": contents.afterstates,
        "versions": config.versions or installed_versions(),
    }
    told = {k: v for k, v in guesses.items() if k not in for_run} | _flat(chosen)
    config = config.model_copy(update=complete)
    return Plan(config, run, learners, fixed, contents, told, jobs, networks, fused)


def _fitted(request: Request) -> dict[str, Any]:
    """A scenario's settings, with any opening phase shrunk that would fill a shorter budget."""
    found, steps = dict(request.inherited), request.config.steps
    for name, share in (("warmup_steps", 10), ("practice_steps", 4)):
        if steps and isinstance(found.get(name), int) and found[name] >= steps:
            found[name] = steps // share
    return found


def _stated(kind: type[S], given: Mapping[str, Any]) -> S:
    """Those of `given` that `kind` has, with players by their full names."""
    own = {name: value for name, value in given.items() if name in kind.model_fields}
    players = {name: full_name(own[name]) for name in ("init_from", "opponent") if own.get(name)}
    return validate(kind, own | players)


def _competitive(batch: Batch, jobs: Sequence[Job]) -> bool:
    if len(jobs) == 1 and jobs[0].needs.team:
        return False
    trained = {agent for job in jobs for group in job.groups for agent in group.agents}
    return sum(bool(trained & set(team)) for team in batch.teams) > 1


def _chosen(
    task: Task, job: Job, group: Group, own: LearnerSettings, worlds: int
) -> dict[str, Any]:
    """Values for the settings that were left unset. A team differs only in its networks."""
    best_paid = max(job.groups, key=lambda member: task.probe.reward_sizes[member.name])
    ideas = task.learner(best_paid, own, worlds)
    ideas |= {k: v for k, v in task.learner(group, own, worlds).items() if k in NETWORK_SETTINGS}
    if start := assignment.starting_network(group, own.init_from):
        ideas |= start.model_dump(include={"hidden", "network"})
    return {k: v for k, v in ideas.items() if k in own.chosen() - own.model_fields_set}


def _jobs(
    algos: Mapping[str, str],
    classes: Mapping[str, type[Learner]],
    stated: Mapping[str, LearnerSettings],
    task: Task,
) -> list[Job]:
    """A learner for each group, but one for all the groups of an algorithm that trains a team."""
    jobs: dict[str | type[Learner], Job] = {}
    for group in (group for group in task.batch.groups if group.name in classes):
        name, kind, settings = algos[group.name], classes[group.name], stated[group.name]
        assignment.check_suits(name, kind, settings, [group], task)
        needs = kind.needs(settings, [group])
        job = jobs.setdefault(kind if needs.team else group.name, Job(kind, [], needs))
        job.groups.append(group)
        assignment.check_suits(name, kind, settings, job.groups, task)
        first = stated[job.groups[0].name]
        for key, value in stated[group.name]:
            if key not in NETWORK_SETTINGS and value != getattr(first, key, value):
                raise MarlError(f"{name} trains its groups together, so they need the same {key}")
    return list(jobs.values())


def _contents(
    batch: Batch,
    jobs: Sequence[Job],
    learners: Mapping[str, LearnerSettings],
    offered: Mapping[str, tuple[int, float]],
) -> Contents:
    def slots(groups: Sequence[Group]) -> list[int]:
        return [slot for group in groups for slot in range(group.slots.start, group.slots.stop)]

    central = any(job.needs.everyone for job in jobs)
    judges = {
        g.name for job in jobs for g in job.groups if policy_class(job.kind).reads_afterstates
    }
    everyone = {group.name for group in batch.groups}
    # A centralised critic replays every other player's policy, which may read afterstates.
    read = judges | (everyone - learners.keys() if central else set())
    state = 0
    with suppress(MarlError):
        state = batch.state().shape[1] if any(job.needs.state for job in jobs) else 0
    insisted = any(getattr(s, "critic_state", False) for s in learners.values())

    teams = [slots(job.groups) for job in jobs if job.needs.team]
    by_slot = {slot: learners[g.name] for job in jobs for g in job.groups for slot in slots([g])}
    sharing = [slot for slot, settings in by_slot.items() if settings.team_reward]
    sides = [[batch.agents.index(agent) for agent in team] for team in batch.teams]
    if not batch.teams_declared and all(len(side) == 1 for side in sides):
        sides = [sharing]
    return Contents(
        observed=everyone
        if central or any(policy_class(job.kind).reads_team for job in jobs)
        else learners.keys() - judges,
        afterstates={name: shape for name, shape in offered.items() if name in read},
        state=state if insisted or state <= LONGEST_STATE else 0,
        teams=teams,
        payers={slot: side for side in sides for slot in side if slot in sharing},
        gammas={slot: settings.gamma for slot, settings in by_slot.items()},
        extras=sum(1 + GRU_SIZE * bool(getattr(s, "rnn", None)) for s in by_slot.values()),
    )


def _collapsed(algos: dict[str, str]) -> str | dict[str, str]:
    names = set(algos.values())
    return names.pop() if len(names) == 1 else algos


def _flat(by_group: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """One key where all the groups that have a setting agree, and `GROUP.key` elsewhere."""
    flat: dict[str, Any] = {}
    for key in dict.fromkeys(key for settings in by_group.values() for key in settings):
        values = {group: s[key] for group, s in by_group.items() if key in s}
        first = next(iter(values.values()))
        alike = all(value == first for value in values.values())
        flat |= {key: first} if alike else {f"{g}.{key}": value for g, value in values.items()}
    return flat


def installed_versions() -> dict[str, str]:
    def installed(name: str) -> str:
        try:
            return version(name)
        except PackageNotFoundError:
            return "unknown"

    return {name: installed(name) for name in LIBRARIES}
