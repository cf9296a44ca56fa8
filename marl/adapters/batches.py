"""Builds a batch from an `EnvSpec`. The first time, it describes, checks and probes it."""

import random
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from gymnasium.vector import VectorEnv

from marl._utils.errors import EnvError, MarlError, warn
from marl.adapters import behaviour
from marl.adapters.agents import AgentSpec
from marl.adapters.arguments import restored
from marl.adapters.copies import Copy
from marl.adapters.external import ExternalBatch, Shard
from marl.adapters.failures import ANY_ERROR, Failures, guarded
from marl.adapters.probing import Probe, find_action_scale, probe, stands_still
from marl.adapters.spec import EnvSpec
from marl.adapters.teams import describe_teams, teams_by_name
from marl.adapters.user_batch import UserBatch, UserShard
from marl.adapters.vector import Vector
from marl.adapters.vmas import Vmas
from marl.adapters.workers import Remote
from marl.spaces.actions import FAR_WIDER, ActionCodec
from marl.spaces.nested import noted
from marl.spaces.observations import ObservationCodec
from marl_envs.batch import Batch
from marl_envs.catalog import make_game

IMAGE_SIZE = 48
T = TypeVar("T")
ALONE = "two copies of the environment in one process share state, or cannot both start"
UNSHARE = (
    "Look for a class attribute, a global or a default argument that is edited, and make it anew "
    "in __init__ or reset()"
)
MUST_DRAW = (
    'its images change only with render_mode="rgb_array", so it is made with that. '
    "Do the same wherever you use the policy"
)


class Survey(NamedTuple):
    kind: type[Shard]
    agent_spec: AgentSpec
    probe: Probe
    totals: list[float]


def open_batch(env_spec: EnvSpec, worlds: int, workers: int = 0, render: bool = False) -> Batch:
    if env_spec.built_in:
        try:
            return make_game(env_spec.name, restored(env_spec.args), worlds)
        except ValueError as error:
            raise MarlError(f"{env_spec.name}: {error}") from None
    kind, agent_spec, facts, _ = _once(_survey, env_spec)
    scale = env_spec.settings.get("action_scale", facts.action_scale)
    agent_spec = _noted(agent_spec, scale, env_spec.settings.get("image_size", IMAGE_SIZE))
    if env_spec.contest and len(agent_spec.teams) == 1 and not agent_spec.teams_declared:
        teams = teams_by_name(agent_spec.groups)
        agent_spec = replace(agent_spec, teams=teams, teams_untested=False)
        if len(teams) > 1:
            warn(
                "these agents seem to be one team, but a contest needs several, so they are "
                f"taken as {describe_teams(teams)}"
            )
    return _open(env_spec, kind, agent_spec, worlds, workers, render)


def probe_env(batch: Batch) -> Probe:
    """The facts about the environment behind a batch of one world, which is left reset."""
    external = isinstance(batch, ExternalBatch) and batch.env_spec
    facts = _once(_survey, external).probe if external else probe(batch)
    batch.reset(0)
    contest = len(batch.teams) > 1 and batch.teams != facts.teams  # the user has asked for one
    return replace(facts, teams=[list(t) for t in batch.teams], rivals=True) if contest else facts


def measure_behaviour(env_spec: EnvSpec) -> list[float]:
    """The `behaviour.totals` on which two copies agree. Empty if it ignores its seed."""
    if not env_spec.built_in:
        return _once(_survey, env_spec).totals
    return behaviour.totals(behaviour.recorded(partial(open_batch, env_spec)))


def assumptions(batch: Batch) -> list[str]:
    """What training has assumed about the environment, for it to say as it begins."""
    found = []
    if not batch.teams_declared and len(batch.agents) > 1:
        how = "give teams to seat()" if isinstance(batch, UserBatch) else 'set metadata["teams"]'
        found += [
            f"Teams, assumed from random play: {describe_teams(batch.teams)}",
            f'  If this is wrong, {how}, as in [["a", "b"], ["c"]]',
        ]
    if isinstance(batch, ExternalBatch) and (limit := batch.agent_spec.hidden_limit):
        found.append(f"Terminations at step {limit:,} look like a time limit, so they truncate")
    return found


def _once(find: Callable[..., T], env_spec: EnvSpec, *arguments: Any) -> T:
    """Closing a copy may quit pygame for all, so nothing is found out twice."""
    key = f"{find.__name__} {env_spec.args}"
    if key not in env_spec.cache:
        # These failures are not the run's, which will report its own.
        failures = Failures(env_spec.failures.limit, quiet=True)
        generators = random.getstate(), np.random.get_state()  # which a comparison seeds
        try:
            env_spec.cache[key] = find(replace(env_spec, failures=failures), *arguments)
        finally:
            random.setstate(generators[0])
            np.random.set_state(generators[1])
    return cast(T, env_spec.cache[key])


def _survey(env_spec: EnvSpec) -> Survey:
    kind, spec = _describe(env_spec)
    if kind is Copy and any(ObservationCodec(g.observation_space).images for g in spec.groups):
        drawing = replace(spec, must_draw=True)
        still = (stands_still(partial(_open, env_spec, kind, each, 1)) for each in (spec, drawing))
        if next(still) and not next(still):
            spec = drawing
            warn(MUST_DRAW)
    opener = partial(_open, replace(env_spec, seed_globals=True), kind, spec)
    # The worlds of a vectorized simulator draw from one generator, so world 0 depends on the rest.
    totals, interfere = behaviour.compare_copies(opener, not (spec.vectorized or spec.wrapped))
    if interfere and kind is not Copy:
        raise EnvError(f"{env_spec.name}: {ALONE}. {UNSHARE}")
    spec = replace(spec, process_per_world=spec.process_per_world or interfere)

    scale = find_action_scale(spec.groups, partial(_open, env_spec, kind, spec, 1))
    with _open(env_spec, kind, _noted(spec, scale, IMAGE_SIZE), 1) as batch:
        # A user's own Batch can be resumed exactly, and its count of steps could not.
        facts = probe(batch, find_limit=kind is not UserShard, cooperative=spec.joint)
    if interfere:
        warn(f"{ALONE}, so each world gets a process of its own. If that is not meant: {UNSHARE}")
    facts = replace(facts, action_scale=scale, process_per_world=spec.process_per_world)
    untested = not (facts.paid or spec.teams_declared) and len(facts.teams[0]) > 1
    spec = replace(spec, teams=facts.teams, teams_untested=untested)
    spec = replace(spec, hidden_limit=facts.hidden_limit, info=tuple(facts.info))
    return Survey(kind, spec, replace(facts, divisible=kind is Copy and not interfere), totals)


def _describe(env_spec: EnvSpec) -> tuple[type[Shard], AgentSpec]:
    env = env_spec.make()
    kind: Any = Vmas if hasattr(env, "reset_at") else Copy
    kind = UserShard if isinstance(env, Batch) else Vector if isinstance(env, VectorEnv) else kind
    try:
        with guarded(env_spec.name, "as it began"):
            return kind, kind.describe(env)
    finally:
        with suppress(*ANY_ERROR):
            env.close()


def _open(
    env_spec: EnvSpec,
    kind: type[Shard],
    spec: AgentSpec,
    worlds: int,
    workers: int = 0,
    render: bool = False,
) -> Batch:
    if kind is not Copy:
        if workers:
            warn("workers has no effect: a batched simulator runs in this process")
        batch = UserBatch if kind is UserShard else ExternalBatch
        return batch(env_spec, spec, kind, worlds, 1, render)
    alone = spec.process_per_world
    # Only a world in another process can be rebuilt after a crash or a hang.
    if alone or (not render and (env_spec.failures.limit or (workers and worlds > 1))):
        if not (problem := _once(_worker_problem, env_spec, spec)):
            count = worlds if alone else min(max(workers, 1), worlds)
            return ExternalBatch(env_spec, spec, Remote, worlds, count, render)
        fix = "Set it up in its factory or in a scenario script, which every process runs"
        if alone:
            raise EnvError(f"{env_spec.name}: {ALONE}, and {problem}. {fix}")
        warn(f"the environment runs in this process, since {problem}. {fix}")
    return ExternalBatch(env_spec, spec, Copy, worlds, worlds, render)


def _worker_problem(env_spec: EnvSpec, spec: AgentSpec) -> str | None:
    opener = partial(ExternalBatch, replace(env_spec, seed_globals=True), spec)
    return behaviour.worker_problem(partial(opener, Remote), partial(opener, Copy))


def _noted(agent_spec: AgentSpec, scale: float | None, side: int | None) -> AgentSpec:
    """With notes on only those spaces that they change, so that other runs' policies still fit."""
    groups = []
    for group in agent_spec.groups:
        seen, done = noted(group.observation_space, image_size=side), group.action_space
        shrinks = ObservationCodec(seen).size < ObservationCodec(group.observation_space).size
        if shrinks and not group.layout:  # declared entities count the columns of whole images
            group = replace(group, observation_space=seen)
        if scale and ActionCodec(done).widths.max(initial=0) > FAR_WIDER * scale:
            group = replace(group, action_space=noted(done, action_scale=scale))
        groups.append(group)
    return replace(agent_spec, groups=tuple(groups))
