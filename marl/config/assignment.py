"""Decides who plays each agent: an algorithm that suits its group, or a fixed player."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from pydantic import create_model

from marl import algorithms
from marl._utils import user_code
from marl._utils.errors import MarlError, unknown
from marl.adapters.probing import Probe
from marl.config.sizes import of_group
from marl.learners import Learner, Needs, Network, OffPolicyLearner, OnPolicyLearner
from marl.policies.build import policy_class
from marl.policies.factory import full_name
from marl.settings.base import Choice
from marl.settings.facts import Facts
from marl.settings.learners import (
    LearnerSettings,
    NetworkSettings,
    OnPolicySettings,
    ReplaySettings,
)
from marl.settings.run import RunSettings
from marl_envs.batch import Batch, Group

STOCK_NETWORKS = ("mlp", "set", "cnn")
MANY_STEPS, LONG_SELF_PLAY = 1e6, 2e5


def _default(group: Group, batch: Batch, probe: Probe, facts: Facts) -> Choice:
    """That of the first rule which applies, and whose algorithm suits the group."""
    facts, steps = of_group(facts, group), facts.expected_steps(on_policy=True)
    discrete_team = facts.one_team and not facts.continuous_actions
    cheap, mixed = facts.batched and steps >= MANY_STEPS, not facts.perfect_information
    scarce = not (facts.batched or facts.discrete_actions or facts.images)
    rules = [
        (True, "afterstate", "The game shows where each move leads."),
        (facts.game and mixed, "ppo", "With hidden moves or cards, the best play may be random."),
        (facts.game and steps >= LONG_SELF_PLAY, "ppo", "Long self-play needs varied games."),
        (facts.one_team and facts.images, "ppo", "A team sees many images, and each is used once."),
        (discrete_team and facts.dense, "maddpg", "A team's dense reward needs an exact gradient."),
        (discrete_team and cheap, "mappo", "A team's rare rewards need many cheap steps."),
        (True, "dqn", "Q-learning needs the fewest steps for discrete actions."),
        (scarce and facts.agents > 1, "masac", "Steps are scarce, and its critic sees everyone."),
        (scarce, "sac", "Steps are scarce, and it learns how widely to explore."),
        (facts.agents > 1, "maddpg", "An actor takes any action, and its critic sees everyone."),
        (True, "td3", "An actor takes any action, and twin critics keep its values honest."),
    ]
    suiting = set(_suiting([group], batch, probe))
    return next(Choice(a, "algorithm", why) for holds, a, why in rules if holds and a in suiting)


def assign(
    algo: str | dict[str, str] | None, batch: Batch, probe: Probe, facts: Facts
) -> tuple[dict[str, str], dict[str, dict[str, Choice]], dict[str, str]]:
    """Each group's algorithm or player, why any was chosen, and the agents that have another."""
    named = algo if isinstance(algo, dict) else {"*": algo} if algo else {}
    groups = {group.name: group for group in batch.groups}
    for key in named.keys() - {"*", *groups, *batch.agents}:
        raise unknown("group or agent", key, dict.fromkeys([*groups, *batch.agents]))
    names = {
        key: algorithms.built_in(name) or full_name(name, algorithms.ALGORITHMS)
        for key, name in named.items()
    }
    algos, picked, seats = dict[str, str](), dict[str, dict[str, Choice]](), dict[str, str]()
    for name, group in groups.items():
        rest = names.get(name, names.get("*"))
        players = {a: rest if a in groups else names.get(a, rest) for a in group.agents}
        learners = [p for p in dict.fromkeys(players.values()) if not p or algorithms.find(p)]
        if len(learners) > 1:
            raise MarlError(f"the agents of {name!r} share one learner: name a single algorithm")
        player = learners[0] if learners else players[group.agents[-1]]
        picked[name] = {} if player else {"algo": _default(group, batch, probe, facts)}
        algos[name] = player or picked[name]["algo"].value
        seats |= {agent: p for agent, p in players.items() if p and p != algos[name]}
    return algos, picked, seats


def learner_class(name: str) -> type[Learner] | None:
    """None for a fixed player. A class that could not be trained is refused."""
    kind = algorithms.find(name)
    if kind is None:
        return None
    for missing in sorted(getattr(kind, "__abstractmethods__", ())):
        parameters = ", ".join(inspect.signature(getattr(kind, missing)).parameters)
        raise MarlError(f"{kind.__name__} lacks a method: define {missing}({parameters})")
    policy_class(kind)  # or refuse
    bases = {OffPolicyLearner: ReplaySettings, OnPolicyLearner: OnPolicySettings}
    base = next((s for b, s in bases.items() if issubclass(kind, b)), LearnerSettings)
    if not (isinstance(kind.Settings, type) and issubclass(kind.Settings, base)):
        parent = kind.__mro__[1].__name__
        raise MarlError(f"{kind.__name__}.Settings should be a subclass of {parent}.Settings")
    for clash in kind.Settings.model_fields.keys() & RunSettings.model_fields.keys():
        raise MarlError(f"{kind.__name__}.Settings has {clash!r}, which is the run's: rename it")
    return kind


def default_code(learner: type[Learner]) -> dict[str, str]:
    """The names of the network and the encoder that a learner brings with it."""
    fields = learner.Settings.model_fields
    defaults = {name: fields[name].default for name in ("network", "encoder") if name in fields}
    own = {key: code for key, code in defaults.items() if code and code not in STOCK_NETWORKS}
    return {key: user_code.absolute(user_code.name_for(code)) for key, code in own.items()}


def settings_class(learner: type[Learner], name: Any) -> type[LearnerSettings]:
    """The learner's settings, and those that the network of that `name` declares."""
    if name in (None, *STOCK_NETWORKS) or not issubclass(learner.Settings, NetworkSettings):
        return learner.Settings
    if not user_code.is_code(str(name)):
        raise unknown("network", name, [*STOCK_NETWORKS, "file.py:Class"])
    network = user_code.resolve(name)
    if not (isinstance(network, type) and issubclass(network, Network)):
        raise MarlError(f"network={name} should be a subclass of marl.learners.Network")
    if not issubclass(network.Settings, Network.Settings):
        raise MarlError(f"{network.__name__}.Settings should be a subclass of Network.Settings")
    fields: dict[str, Any] = {
        name: (field.annotation, field)
        for name, field in network.Settings.model_fields.items()
        if name not in Network.OWN or field.default != Network.Settings.model_fields[name].default
    }
    taken = {*learner.Settings.model_fields, *RunSettings.model_fields} - Network.OWN
    for clash in fields.keys() & taken:
        raise MarlError(f"{network.__name__}.Settings has {clash!r}, which is taken: rename it")
    return create_model("Settings", __base__=learner.Settings, **fields)


def needs_of(
    kind: type[Learner], settings: Any, groups: Sequence[Group], batch: Batch, probe: Probe
) -> Needs:
    """Refuses an algorithm that does not suit `groups`, and names those that do."""
    try:
        return _needs(kind, settings, groups, batch, probe)
    except MarlError as error:
        *most, last = _suiting(groups, batch, probe)
        label = next((n for n, k in algorithms.classes().items() if k is kind), kind.__name__)
        raise MarlError(f"{label} {error}; try {', '.join(most)} or {last}") from None


def _needs(
    kind: type[Learner], settings: Any, groups: Sequence[Group], batch: Batch, probe: Probe
) -> Needs:
    needs = kind.needs(settings, groups)
    for group in groups:
        policy_class(kind).check(group, batch, group.name in probe.afterstates)
    teams = [team for team in batch.teams if any(set(g.agents) & set(team) for g in groups)]
    if needs.team and batch.teams_declared and len(teams) > 1:
        raise MarlError(
            f"trains one team, but {teams[0][0]} and {teams[1][0]} are on different teams"
        )
    return needs


def _suiting(groups: Sequence[Group], batch: Batch, probe: Probe) -> Iterator[str]:
    for name, kind in algorithms.classes().items():
        with suppress(MarlError):
            _needs(kind, kind.Settings(), groups, batch, probe)
            yield name
