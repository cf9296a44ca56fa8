"""Checks a request against its environment, and completes it into a configuration."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from itertools import product
from typing import Any, NamedTuple

from marl._utils.errors import MarlError, caution
from marl.adapters.probing import Probe
from marl.config import assignment, limits
from marl.config.given import check_name, given_for, reached, split_key, without_effect
from marl.config.request import Request
from marl.config.sizes import Load, Sizes, measure, of_group
from marl.learners import Learner, Needs, OnPolicyLearner
from marl.networks.spec import GRU_SIZE, NetworkSpec
from marl.policies.build import policy_class
from marl.policies.factory import full_name, is_run
from marl.policies.saved import spec_of
from marl.replay.buffer import Contents
from marl.settings.base import Choice, Settings, Values
from marl.settings.learners import LearnerSettings
from marl.settings.run import RunSettings
from marl.storage.config import Config, validate
from marl_envs.batch import Batch, Group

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
    choices: dict[str, Choice]  # by key: what was chosen for the user, and has an effect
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


class Draft:
    """The settings of the run, or of one group's learner, while they are decided."""

    def __init__(self, kind: type[Settings], given: Values, facts: Any, start: Values) -> None:
        """`start` describes the network of `init_from`, which no rule may contradict."""
        given = {name: value for name, value in given.items() if name in kind.model_fields}
        given = validate(kind, given).model_dump(exclude_unset=True)
        given |= {key: full_name(given[key]) for key in ("init_from", "opponent") if given.get(key)}
        given |= {"league": [*map(full_name, given["league"])]} if "league" in given else {}
        start = {key: start[key] for key in start.keys() & kind.model_fields.keys() - given.keys()}
        self.kind, self.given, self.facts = kind, given, facts
        self.choices = kind.choose(start | given, facts)
        self.choices |= {k: Choice(v, "init_from", "As in that run.") for k, v in start.items()}

    @property
    def settings(self) -> Any:
        return validate(self.kind, {k: c.value for k, c in self.choices.items()} | self.given)


def make_plan(request: Request, batch: Batch, probe: Probe) -> Plan:
    """`batch` is one world of the environment. Planning a complete config changes nothing."""
    config, layers = request.config, (_fitted(request), request.config.settings)
    facts = measure(batch, probe, config.schedule or config, limits.device_named(config.device))

    # Who plays each agent.
    algos, picked, seats = assignment.assign(config.algo, batch, probe, facts)
    classes = {g: kind for g, name in algos.items() if (kind := assignment.learner_class(name))}
    if not classes:
        raise MarlError("every agent has a fixed player, so there is nothing to train")

    # What the user has given.
    given = {g: given_for(g, assignment.default_code(k), *layers) for g, k in classes.items()}
    kinds = {g: assignment.settings_class(k, given[g].get("network")) for g, k in classes.items()}
    for key in (*request.inherited, *config.settings):
        check_name(key, kinds, algos, must_apply=key in config.settings or not request.new_algo)

    # The worlds come first, then each learner, and then the sizes that follow from the learners.
    on_policy = all(issubclass(kind, OnPolicyLearner) for kind in classes.values())
    load, for_run = (
        Load(batch, probe, facts, facts.expected_steps(on_policy)),
        given_for("", *layers),
    )
    facts = replace(facts, worlds=Draft(Sizes, for_run, load, {}).settings.num_envs)
    drafts, trainers = dict[str, Draft](), dict[object, Trainer]()
    for group in (group for group in batch.groups if group.name in classes):
        name, kind = group.name, classes[group.name]
        start = _starting_network(name, given[name].get("init_from"))
        drafts[name] = draft = Draft(kinds[name], given[name], of_group(facts, group), start)
        # An algorithm that trains a team has one learner for all of its groups.
        needs = assignment.needs_of(kind, draft.settings, [group], batch, probe)
        job = trainers.setdefault(kind if needs.team else name, Trainer(kind, [], needs))
        job.groups.append(group)
        assignment.needs_of(kind, draft.settings, job.groups, batch, probe)
        _agree(kind, [drafts[member.name] for member in job.groups])
    jobs, learners = list(trainers.values()), {g: draft.settings for g, draft in drafts.items()}
    contents = _contents(batch, jobs, learners, seats, config.afterstates or probe.afterstates)
    trained = {agent for job in jobs for g in job.groups for agent in g.agents} - seats.keys()
    opposed = sum(bool(trained & set(team)) for team in batch.teams) > 1 and probe.rivals
    load = replace(
        load,
        learners=tuple(learners.values()),
        row_bytes=contents.row_bytes(batch),
        contest=opposed and not (len(jobs) == 1 and jobs[0].needs.team),
    )
    run = (sizes := Draft(Sizes, for_run, load, {})).settings

    limits.check_memory_needs(run, load, {g: (s, drafts[g].facts) for g, s in learners.items()})
    limits.check_consistent(run, load)
    _check_teams(jobs, seats, run, load, contents)
    idle = {g: without_effect(dict(run) | dict(s), drafts[g].facts) for g, s in learners.items()}
    for key, value in {} if config.versions else config.settings.items():
        lacks = [idle[group].get(split_key(key)[1]) for group in reached(key, kinds) or idle]
        if value and all(lacks):
            caution(f"the setting {key!r} has no effect here: it needs {lacks[0]}")

    settings = run.model_dump() | _flat({g: s.model_dump() for g, s in learners.items()})
    complete = {
        "algo": algos | seats if seats or len({*algos.values()}) > 1 else algos[next(iter(algos))],
        "settings": {key: x for key, x in settings.items() if x or "legacy_" not in key},
        "device": facts.device,
        "afterstates": contents.afterstates,
        "versions": config.versions or installed_versions(),
    }
    choices = {g: picked[g] | sizes.choices | draft.choices for g, draft in drafts.items()}
    told = _flat({g: {k: c for k, c in choices[g].items() if k not in idle[g]} for g in choices})
    fixed = {group: name for group, name in algos.items() if group not in classes} | seats
    config = config.model_copy(update=complete)
    return Plan(config, run, learners, fixed, contents, told, jobs, load.fused)


def _fitted(request: Request) -> Values:
    """A scenario's settings, with any opening phase shrunk that would fill a shorter budget."""
    found, steps = dict(request.inherited), request.config.steps
    for name, parts in (("warmup_steps", 10), ("practice_steps", 4)):
        if steps and isinstance(found.get(name), int) and found[name] >= steps:
            found[name] = steps // parts
    return found


def _agree(kind: type[Learner], team: Sequence[Draft]) -> None:
    """A learner's groups differ only in their networks. The largest chooses for them all."""
    leader = max(team, key=lambda draft: draft.facts.group_size)
    for draft, key in product(team, kind.Settings.model_fields.keys() - NETWORK_SETTINGS):
        if draft.given.get(key) != leader.given.get(key):
            raise MarlError(f"the groups of one {kind.__name__} need the same {key}")
        if key in leader.choices:
            draft.choices[key] = leader.choices[key]


def _starting_network(group: str, init_from: Any) -> Values:
    with suppress(MarlError):  # the loop reports what is wrong with that run
        if isinstance(init_from, str) and is_run(init_from) and (spec := spec_of(init_from, group)):
            lstm = {"legacy_lstm": True, "window": spec.window} if spec.window else {}
            return spec.model_dump(include={"hidden", "network", "frame_stack"}) | lstm
    return {}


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
        extras=sum(1 + (GRU_SIZE if getattr(s, "rnn", None) else 0) for s in by_slot.values()),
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
    found = dict.fromkeys(LIBRARIES, "unknown")
    for name in LIBRARIES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found
