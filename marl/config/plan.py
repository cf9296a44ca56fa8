"""Checks a request against its environment, and completes it into a configuration."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from itertools import product
from typing import Any, NamedTuple, TypeVar

from marl._utils.errors import MarlError, caution
from marl.adapters.probing import Probe
from marl.config import assignment, limits
from marl.config.given import check_name, given_for, reached, split_key
from marl.config.request import Request
from marl.config.sizes import Load, Sizes, measure, of_group
from marl.learners import Learner, Needs, OnPolicyLearner
from marl.networks.spec import GRU_SIZE, NetworkSpec
from marl.policies.build import policy_class
from marl.policies.factory import full_name, is_run
from marl.policies.saved import spec_of
from marl.replay.buffer import Contents
from marl.settings.base import Choice, Settings, Values
from marl.settings.facts import Facts
from marl.settings.learners import LearnerSettings
from marl.settings.run import RunSettings
from marl.storage.config import Budget, Config, validate
from marl_envs.batch import Batch, Group

S = TypeVar("S", bound=Settings)
Choices = dict[str, Choice]
LIBRARIES = ("marl-suite", "torch", "numpy", "numba", "pettingzoo", "gymnasium")
LONGEST_STATE = 4096  # a learner that can do without a longer `state()` does
# What may differ between the groups of one team.
NETWORK_SETTINGS = {*NetworkSpec.model_fields, "rnn", "legacy_lstm", "init_from"} - {"window"}


class Trainer(NamedTuple):
    """One learner, and the groups that it trains."""

    kind: type[Learner]
    groups: list[Group]
    needs: Needs


@dataclass(frozen=True)
class Plan:
    config: Config
    run: RunSettings
    learners: dict[str, LearnerSettings]  # by group
    fixed: dict[str, str]  # the player of each other group, and of any single agent
    contents: Contents
    choices: Choices  # by key: what was chosen for the user, and has an effect
    jobs: list[Trainer]
    fused: bool  # whether the run's threads go to the fused operations, or else to torch

    @property
    def chosen(self) -> Values:
        return {key: c.value for key, c in self.choices.items() if split_key(key)[1] != "algo"}

    @property
    def outsiders(self) -> list[str]:
        """The names of every player that is not trained here."""
        starts = (settings.init_from for settings in self.learners.values())
        players = *self.fixed.values(), *self.run.league, self.run.opponent, *starts
        return [name for name in players if name]


def make_plan(request: Request, batch: Batch, probe: Probe) -> Plan:
    """`batch` is one world of the environment. Planning a complete config changes nothing."""
    config, inherited = request.config, _fitted(request)
    facts = measure(batch, probe, config.schedule or config)
    groups = {group.name: group for group in batch.groups}

    # Who plays each agent.
    named, seats = assignment.seat_players(config.algo, batch)
    picked = {
        g: assignment.default_algorithm(groups[g], batch, probe, facts)
        for g, name in named.items()
        if not name
    }
    algos = {g: name or picked[g].value for g, name in named.items()}
    classes = {g: kind for g, name in algos.items() if (kind := assignment.learner_class(name))}
    if not classes:
        raise MarlError("every agent has a fixed player, so there is nothing to train")

    # What the user has given.
    layers = inherited, config.settings
    given = {g: given_for(g, assignment.default_code(k), *layers) for g, k in classes.items()}
    kinds = {
        g: assignment.settings_class(k, given[g].get("network", "mlp")) for g, k in classes.items()
    }
    for key in (*inherited, *config.settings):
        check_name(key, kinds, algos, must_apply=key in config.settings or not request.new_algo)
    given = {group: _explicit(kinds[group], given[group]) for group in classes}
    for_run = _explicit(Sizes, given_for("", *layers))

    # What is chosen for them.
    on_policy = all(issubclass(kind, OnPolicyLearner) for kind in classes.values())
    load = Load(batch, probe, facts, facts.expected_steps(on_policy))
    facts = replace(facts, worlds=_resolved(Sizes, for_run, Sizes.choose(for_run, load)).num_envs)
    own = {group: of_group(facts, groups[group], probe) for group in classes}
    choices = {group: _choices(group, kinds[group], given[group], own[group]) for group in classes}
    alone = {group: _resolved(kinds[group], given[group], choices[group]) for group in classes}
    jobs = _trainers(algos, classes, alone, batch, probe)
    for job in jobs:
        _agree([group.name for group in job.groups], job.kind, given, choices, own)
    learners = {group: _resolved(kinds[group], given[group], choices[group]) for group in classes}
    contents = _contents(batch, jobs, learners, seats, config.afterstates or probe.afterstates)
    load = replace(
        load,
        learners=tuple(learners.values()),
        row_bytes=contents.row_bytes(batch),
        device=limits.device_named(config.device),
        contest=probe.rivals and _trains_two_teams(batch, jobs, seats),
    )
    run = _resolved(Sizes, for_run, sizes := Sizes.choose(for_run, load))

    limits.check_memory_needs(run, learners, load)
    limits.check_consistent(run, load)
    _check_teams(jobs, seats, run, load, contents)
    idle = {"": run.unused(load)} | {g: s.unused(own[g]) for g, s in learners.items()}
    for key, value in {} if config.versions else config.settings.items():
        needs = [idle[group].get(split_key(key)[1]) for group in reached(key, kinds) or [""]]
        if value and all(needs):
            caution(f"the setting {key!r} has no effect here: it needs {needs[0]}")

    settings = run.model_dump() | _flat({g: s.model_dump() for g, s in learners.items()})
    complete = {
        "algo": algos | seats if seats or len({*algos.values()}) > 1 else algos[next(iter(algos))],
        "settings": {key: x for key, x in settings.items() if x or "legacy_" not in key},
        "device": load.device,
        "afterstates": contents.afterstates,
        "versions": config.versions or installed_versions(),
    }
    told = _flat({g: {"algo": choice} for g, choice in picked.items()})
    for part in {"": sizes}, choices:
        told |= _flat({g: {k: c for k, c in part[g].items() if k not in idle[g]} for g in part})
    config = config.model_copy(update=complete)
    fixed = {group: name for group, name in algos.items() if group not in classes}
    return Plan(config, run, learners, fixed | seats, contents, told, jobs, load.fused)


def preview(batch: Batch, probe: Probe, budget: Budget) -> tuple[dict[str, str], RunSettings]:
    """Each group's algorithm and the worlds, in a run for which nothing is given."""
    facts = measure(batch, probe, budget)
    algos = {g.name: assignment.default_algorithm(g, batch, probe, facts) for g in batch.groups}
    sizes = Sizes.choose({}, Load(batch, probe, facts, facts.expected_steps(on_policy=False)))
    return {group: choice.value for group, choice in algos.items()}, _resolved(Sizes, {}, sizes)


def _fitted(request: Request) -> Values:
    """A scenario's settings, with any opening phase shrunk that would fill a shorter budget."""
    found, steps = dict(request.inherited), request.config.steps
    for name, parts in (("warmup_steps", 10), ("practice_steps", 4)):
        if steps and isinstance(found.get(name), int) and found[name] >= steps:
            found[name] = steps // parts
    return found


def _explicit(kind: type[Settings], given: Mapping[str, Any]) -> Values:
    """Those of `given` that `kind` has, validated, and with players by their full names."""
    own = {name: value for name, value in given.items() if name in kind.model_fields}
    own = validate(kind, own).model_dump(exclude_unset=True)
    own |= {name: full_name(own[name]) for name in ("init_from", "opponent") if own.get(name)}
    return own | ({"league": [*map(full_name, own["league"])]} if "league" in own else {})


def _resolved(kind: type[S], given: Values, choices: Choices) -> S:
    return validate(kind, {name: choice.value for name, choice in choices.items()} | given)


def _choices(group: str, kind: type[LearnerSettings], given: Values, facts: Facts) -> Choices:
    start = _starting_network(group, given.get("init_from"))
    start = {key: value for key, value in start.items() if key in kind.model_fields.keys() - given}
    reason = "The network is that of the run which it starts from."
    kept = {key: Choice(value, "init_from", reason) for key, value in start.items()}
    return kind.choose(start | given, facts) | kept


def _agree(
    team: Sequence[str],
    kind: type[Learner],
    given: Mapping[str, Values],
    choices: Mapping[str, Choices],
    facts: Mapping[str, Facts],
) -> None:
    """A learner's groups differ only in their networks. The best paid chooses for them all."""
    leader = max(team, key=lambda group: facts[group].reward_size)
    for group, key in product(team, kind.Settings.model_fields.keys() - NETWORK_SETTINGS):
        if given[group].get(key) != given[leader].get(key):
            raise MarlError(
                f"{kind.__name__} trains its groups as one, so they need the same {key}"
            )
        if key in choices[leader]:
            choices[group][key] = choices[leader][key]


def _starting_network(group: str, init_from: str | None) -> Values:
    with suppress(MarlError):  # the loop reports what is wrong with that run
        if init_from and is_run(init_from) and (spec := spec_of(init_from, group)):
            lstm = {"legacy_lstm": True, "window": spec.window} if spec.window else {}
            return spec.model_dump(include={"hidden", "network"}) | lstm
    return {}


def _trainers(
    algos: Mapping[str, str],
    classes: Mapping[str, type[Learner]],
    learners: Mapping[str, LearnerSettings],
    batch: Batch,
    probe: Probe,
) -> list[Trainer]:
    """A learner for each group, but one for all the groups of an algorithm that trains a team."""
    jobs: dict[str | type[Learner], Trainer] = {}
    for group in (group for group in batch.groups if group.name in classes):
        name, kind, settings = algos[group.name], classes[group.name], learners[group.name]
        assignment.check_suits(name, kind, settings, [group], batch, probe)
        needs = kind.needs(settings, [group])
        job = jobs.setdefault(kind if needs.team else group.name, Trainer(kind, [], needs))
        job.groups.append(group)
        assignment.check_suits(name, kind, settings, job.groups, batch, probe)
    return list(jobs.values())


def _trains_two_teams(batch: Batch, jobs: Sequence[Trainer], seats: Mapping[str, str]) -> bool:
    if len(jobs) == 1 and jobs[0].needs.team:
        return False
    trained = {agent for job in jobs for group in job.groups for agent in group.agents}
    return sum(bool(trained.difference(seats) & set(team)) for team in batch.teams) > 1


def _check_teams(
    jobs: Sequence[Trainer], seats: Mapping[str, str], run: Sizes, load: Load, contents: Contents
) -> None:
    for job in (job for job in jobs if job.needs.team):
        partners = run.has_league and len(load.batch.teams) == 1
        if partners or any(agent in seats for group in job.groups for agent in group.agents):
            raise MarlError(f"{job.kind.__name__} trains a whole team, so no other player can join")
    summed = *contents.teams, *contents.payers.values()
    if load.probe.rivals and any(len(team) == load.facts.agents for team in summed):
        caution("these agents' rewards move against each other, and they will learn from the sum")


def _contents(
    batch: Batch,
    jobs: Sequence[Trainer],
    learners: Mapping[str, LearnerSettings],
    seats: Mapping[str, str],
    offered: Mapping[str, tuple[int, float]],
) -> Contents:
    def slots(groups: Sequence[Group]) -> list[int]:
        return [slot for group in groups for slot in range(group.slots.start, group.slots.stop)]

    central = any(job.needs.everyone for job in jobs)
    policies = {group.name: policy_class(job.kind) for job in jobs for group in job.groups}
    judges = {name for name, policy in policies.items() if policy.reads_afterstates}
    reads_team = any(policy.reads_team for policy in policies.values())
    everyone = {group.name for group in batch.groups}
    # A centralised critic replays every other player's policy, which may read afterstates.
    read = judges | (everyone - learners.keys() if central else set())
    state = 0
    with suppress(MarlError):
        state = batch.state().shape[1] if any(job.needs.state for job in jobs) else 0
    insisted = any(getattr(s, "critic_state", False) for s in learners.values())

    by_slot = {slot: learners[g.name] for job in jobs for g in job.groups for slot in slots([g])}
    teams = [slots(job.groups) for job in jobs if job.needs.team]  # which are paid as one already
    sharing = [i for i, s in by_slot.items() if s.team_reward and batch.agents[i] not in seats]
    sharing = [slot for slot in sharing if not any(slot in team for team in teams)]
    sides = [[batch.agents.index(agent) for agent in team] for team in batch.teams]
    if not batch.teams_declared and all(len(side) == 1 for side in sides):
        sides = [sharing]
    return Contents(
        observed=everyone if central or reads_team else learners.keys() - judges,
        afterstates={name: shape for name, shape in offered.items() if name in read},
        state=state if insisted or state <= LONGEST_STATE else 0,
        teams=teams,
        payers={slot: side for side in sides for slot in side if slot in sharing},
        gammas={slot: settings.gamma for slot, settings in by_slot.items()},
        extras=sum(1 + GRU_SIZE * bool(getattr(s, "rnn", None)) for s in by_slot.values()),
        info=sorted({key for job in jobs for key in job.needs.info}),
    )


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
