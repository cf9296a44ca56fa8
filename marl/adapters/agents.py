"""Who plays in a user's environment: agents' names, their spaces and their groups."""

import re
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from marl._utils.errors import EnvError, MarlError, UnsupportedSpace, unknown, warn
from marl.adapters.apis import Adapter, random_action
from marl.adapters.teams import Teams, declared_teams, teams_by_name
from marl.spaces.actions import ActionCodec
from marl.spaces.masks import find_mask
from marl.spaces.observations import ObservationCodec
from marl_envs.batch import Group, form_groups
from marl_envs.catalog import CATALOG
from marl_envs.entities import parse_layout

SEARCHED_STEPS = 2000  # for agents, where they are not listed
MOST_ACTIONS = 100_000  # each is an output of a network
SEAT = "#"  # marks the names, like car#0, which ids that are made at run time take in turn


@dataclass(frozen=True)
class AgentSpec:
    groups: tuple[Group, ...]
    teams: Teams
    teams_declared: bool
    fps: int
    turn_based: bool = False
    joint: bool = False  # one Gymnasium environment holds them all
    vectorized: bool = False  # one call steps all worlds, so more of them cost little
    process_per_world: bool = False
    wrapped: bool = False  # a VectorEnv's wrapper may mix its worlds, as by normalising them
    # What random play has shown:
    teams_untested: bool = False  # it earned no reward, so the agents were taken for one team
    must_draw: bool = False  # its images stand still unless it has a render mode
    hidden_limit: int = 0  # the step at which a time limit is reported as a termination
    info: tuple[str, ...] = ()  # the names of the numbers in it


class Seats:
    """Lends the names that are marked by `SEAT` to ids that are made at run time."""

    def __init__(self, names: Iterable[str]) -> None:
        # The seat that has gone unused for longest comes first.
        self.holders: dict[str, Hashable] = {n: None for n in names if re.search(rf"{SEAT}\d+$", n)}

    def take(self, agent: Hashable, present: Container[Hashable]) -> tuple[str | None, bool]:
        """The agent's seat, or one that nobody `present` holds, and whether it is new to it."""
        if not self.holders:
            return None, False
        holders, kind = self.holders, _kind(agent) + SEAT
        own = [name for name, holder in holders.items() if holder == agent]
        free = (n for n, holder in holders.items() if n.startswith(kind) and holder not in present)
        if name := own[0] if own else next(free, None):
            del holders[name]
            holders[name] = agent
        return name, not own


def name_of(agent: Hashable) -> str:
    """The text by which an agent with any hashable id is known in results and saved policies."""
    return str(agent.item() if isinstance(agent, np.generic) else agent)


def names_of(agents: Sequence[Hashable]) -> dict[Hashable, str]:
    """Names that differ from each other and are the same in every process."""
    plain = [name_of(agent) for agent in agents]
    if any(" at 0x" in name for name in plain):
        return {agent: f"agent_{index}" for index, agent in enumerate(agents)}
    distinct = len(set(plain)) == len(plain)
    return {agent: name_of(agent) if distinct else repr(agent) for agent in agents}


def agent_spec_for(spaces: Mapping[Any, Any], env: Any, **facts: Any) -> AgentSpec:
    """From each agent's observation and action space. Teams that are not declared go by name."""
    metadata, names = getattr(env, "metadata", None) or {}, names_of(list(spaces))
    if not names:
        raise MarlError("it has no agents: set possible_agents")
    if any(type(s).__module__.startswith("gym.") for pair in spaces.values() for s in pair):
        raise UnsupportedSpace("its spaces are the old gym's: write `from gymnasium import spaces`")
    prefixes = {name: "agent" for agent, name in names.items() if not isinstance(agent, str)}
    prefixes |= {name: name.rpartition(SEAT)[0] for name in Seats(names.values()).holders}
    try:
        groups = form_groups({names[agent]: pair for agent, pair in spaces.items()}, prefixes)
    except ValueError as error:
        raise MarlError(str(error)) from None
    for group in groups:
        ObservationCodec(group.observation_space)  # or refuse
        codec = ActionCodec(group.action_space)
        if (outputs := codec.discrete + codec.continuous) > MOST_ACTIONS:
            raise UnsupportedSpace(
                f"{group.name!r} has {outputs:,} actions, and a network can have {MOST_ACTIONS:,} "
                "outputs: split the action into parts, as a MultiDiscrete space does"
            )
    try:
        groups = _with_layouts(groups, metadata.get("entities"), names)
    except EnvError as error:
        if metadata.get("name") not in CATALOG:
            raise
        warn(f"{error}. A wrapper has changed the observations, so their entities are left out")
    declared = metadata.get("teams")
    teams = declared_teams(declared, names) if declared else teams_by_name(groups)
    fps = max(int(metadata.get("render_fps") or 10), 1)
    return AgentSpec(groups, teams, bool(declared), fps, **facts)


def spaces_of(adapter: Adapter) -> dict[Hashable, Any]:
    """Every agent's spaces. Without `possible_agents`, random play finds out who appears."""
    if agents := adapter.possible_agents():
        try:
            return {agent: adapter.spaces(agent) for agent in agents}
        except (AttributeError, KeyError):  # some environments make their spaces in reset()
            list(adapter.reset(0))
            return {agent: adapter.spaces(agent) for agent in agents}
    rng, spaces, actions = np.random.default_rng(0), dict[Hashable, Any](), dict[Hashable, Any]()
    crowds, playing, latest_arrival = list[Counter[str]](), set[Hashable](), 0
    for number in range(SEARCHED_STEPS):
        playing = playing if actions else set()
        steps = list(adapter.step(actions) if actions else adapter.reset(int(rng.integers(2**31))))
        masks = {s.agent: find_mask(s.observation, s.info) for s in steps if s.acting}
        latest_arrival = number if masks.keys() - spaces.keys() else latest_arrival
        spaces |= {agent: adapter.spaces(agent) for agent in masks}
        actions = {a: random_action(spaces[a][1], mask, rng) for a, mask in masks.items()}
        playing |= masks.keys()
        crowds.append(Counter(map(_kind, playing)))
        playing -= {s.agent for s in steps if s.terminated or s.truncated}
    given = (getattr(adapter.env, "metadata", None) or {}).get("max_agents")
    most = max(map(Counter.total, crowds))
    if not (given or (latest_arrival > SEARCHED_STEPS / 2 and len(spaces) > 2 * most)):
        return {agent: spaces[agent] for agent in sorted(spaces, key=_natural_order)}
    seats: dict[Hashable, Any] = {}  # for ids that keep coming
    for kind, pair in {_kind(agent): pair for agent, pair in spaces.items()}.items():
        counts = {crowd[kind] for crowd in crowds}
        count = given or max(counts) * (1 if len(counts) == 1 else 2)  # with room to grow
        seats |= {f"{kind}{SEAT}{index}": pair for index in range(count)}
    return seats


def _natural_order(agent: Hashable) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name_of(agent))


def _kind(agent: Hashable) -> str:
    """What comes before the number in an id like car_17."""
    found = re.fullmatch(r"([A-Za-z_]*[A-Za-z])[-_ :]?\d+", name_of(agent))
    return found[1] if found else "agent"


def _with_layouts(
    groups: tuple[Group, ...], entities: Any, names: Mapping[Hashable, str]
) -> tuple[Group, ...]:
    """`entities` is one list of parts for every agent, or a dict of them by group or agent."""
    if not entities:
        return groups
    if not isinstance(entities, Mapping):
        entities = {group.name: entities for group in groups}
    given = {names.get(key, key): parts for key, parts in entities.items()}
    valid = [*(group.name for group in groups), *names.values()]
    for key in given:
        if key not in valid:
            raise EnvError(unknown('group or agent in metadata["entities"]:', key, valid))
    described = []
    for group in groups:
        size = ObservationCodec(group.observation_space).size
        each = [given.get(agent, given.get(group.name)) for agent in group.agents]
        try:
            layouts = {() if parts is None else parse_layout(parts, size) for parts in each}
            if len(layouts) > 1:
                raise ValueError("its agents need the same parts, or names that differ in prefix")
        except ValueError as error:
            raise EnvError(f'metadata["entities"] for {group.name!r}: {error}') from None
        described.append(replace(group, layout=layouts.pop()))
    return tuple(described)
