"""Decides who plays each agent: an algorithm that suits its group, or a fixed player."""

import inspect
from collections.abc import Sequence
from typing import Any

from pydantic import create_model

from marl import algorithms
from marl._utils import user_code
from marl._utils.errors import MarlError, unknown
from marl.adapters.probing import Probe
from marl.config.sizes import of_group
from marl.learners import Learner, Network, OffPolicyLearner, OnPolicyLearner, OnPolicySettings
from marl.policies.build import policy_class
from marl.policies.factory import full_name
from marl.settings.base import Choice
from marl.settings.facts import Facts
from marl.settings.learners import LearnerSettings, NetworkSettings, ReplaySettings
from marl.settings.run import RunSettings
from marl_envs.batch import Batch, Group

STOCK_NETWORKS = ("mlp", "set", "cnn")
MANY_STEPS, LONG_SELF_PLAY = 1e6, 2e5


def default_algorithm(group: Group, batch: Batch, probe: Probe, facts: Facts) -> Choice:
    """That of the first rule which applies, and whose algorithm suits the group."""
    facts, steps = of_group(facts, group, probe), facts.expected_steps(on_policy=True)
    discrete_team = facts.one_team and not facts.continuous_actions
    cheap, mixed = facts.batched and steps >= MANY_STEPS, not facts.perfect_information
    rules = [
        (True, "afterstate", "The game shows where each move leads."),
        (facts.game and mixed, "ppo", "With hidden moves or cards, the best play may be random."),
        (facts.game and steps >= LONG_SELF_PLAY, "ppo", "Long self-play needs varied games."),
        (discrete_team and facts.dense, "maddpg", "A team's dense reward needs an exact gradient."),
        (discrete_team and cheap, "mappo", "A team's rare rewards need many cheap steps."),
        (True, "dqn", "Q-learning needs the fewest steps for discrete actions."),
        (facts.agents > 1, "maddpg", "An actor takes any action, and its critic sees everyone."),
        (True, "td3", "An actor takes any action, and twin critics keep its values honest."),
    ]
    suiting = _suiting([group], batch, probe)
    return next(Choice(a, "algorithm", why) for holds, a, why in rules if holds and a in suiting)


def seat_players(
    algo: str | dict[str, str] | None, batch: Batch
) -> tuple[dict[str, str | None], dict[str, str]]:
    """Each group's algorithm or player, if it was named, and the agents that have another."""
    named = algo if isinstance(algo, dict) else {"*": algo} if algo else {}
    groups = {group.name: group for group in batch.groups}
    for key in named.keys() - {"*", *groups, *batch.agents}:
        raise unknown("group or agent", key, dict.fromkeys([*groups, *batch.agents]))
    names = {
        key: algorithms.built_in(name) or full_name(name, algorithms.ALGORITHMS)
        for key, name in named.items()
    }
    algos, seats = dict[str, str | None](), dict[str, str]()
    for name, group in groups.items():
        rest = names.get(name, names.get("*"))
        players = {a: rest if a in groups else names.get(a, rest) for a in group.agents}
        learners = [p for p in dict.fromkeys(players.values()) if not p or algorithms.find(p)]
        if len(learners) > 1:
            raise MarlError(f"the agents of {name!r} share one learner: name a single algorithm")
        algos[name] = learners[0] if learners else players[group.agents[-1]]
        seats |= {agent: p for agent, p in players.items() if p and p != algos[name]}
    return algos, seats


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


def default_code(learner: type[Learner]) -> dict[str, str]:
    """The names of the network and the encoder that a learner brings with it."""
    fields = learner.Settings.model_fields
    defaults = {name: fields[name].default for name in ("network", "encoder") if name in fields}
    own = {key: code for key, code in defaults.items() if code and code not in STOCK_NETWORKS}
    return {key: user_code.absolute(user_code.name_for(code)) for key, code in own.items()}


def settings_class(learner: type[Learner], network_name: str) -> type[LearnerSettings]:
    """The learner's settings, and those that a user's network declares."""
    network = network_class(network_name)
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
    name: str, kind: type[Learner], s: Any, groups: Sequence[Group], batch: Batch, probe: Probe
) -> None:
    """Refuses an algorithm that does not suit `groups`, and names those that do."""
    if reason := _objection(kind, s, groups, batch, probe):
        *most, last = _suiting(groups, batch, probe)
        label = algorithms.built_in(name) or kind.__name__
        raise MarlError(f"{label} {reason}; try {', '.join(most)} or {last}")


def _objection(
    kind: type[Learner], settings: Any, groups: Sequence[Group], batch: Batch, probe: Probe
) -> str:
    try:
        needs = kind.needs(settings, groups)
        for group in groups:
            policy_class(kind).check(group, batch, group.name in probe.afterstates)
    except MarlError as error:
        return str(error)
    agents = {agent for group in groups for agent in group.agents}
    teams = [team for team in batch.teams if agents & set(team)]
    if needs.team and batch.teams_declared and len(teams) > 1:
        return f"trains one team, but {teams[0][0]} and {teams[1][0]} are on different teams"
    return ""


def _suiting(groups: Sequence[Group], batch: Batch, probe: Probe) -> list[str]:
    kinds = algorithms.classes().items()
    return [name for name, k in kinds if not _objection(k, k.Settings(), groups, batch, probe)]
