"""Builds a batch from an `EnvSpec`, and sizes an environment up by playing it at random."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from marl._utils.errors import EnvError, MarlError, warn
from marl.adapters.agents import AgentSpec
from marl.adapters.arguments import restored
from marl.adapters.copies import PluggedBatch
from marl.adapters.external import AdaptedBatch
from marl.adapters.failures import Failures
from marl.adapters.own import OwnBatch
from marl.adapters.probing import SIMULATORS, find_agents
from marl.adapters.spec import EnvSpec
from marl.adapters.teams import Relations, describe_teams, teams_by_name
from marl.adapters.workers import DividedBatch
from marl.spaces.actions import ActionCodec
from marl.spaces.observations import ObservationCodec
from marl_envs.batch import Actions, Array, Batch
from marl_envs.catalog import make_game

PROBE_STEPS = 5000  # an episode that outlasts this is taken never to end
# Seconds for one world's step, and for a batch's. Below them, pipes cost more than they save.
SLOW_STEP, SLOW_BATCH = 1.5e-4, 2e-3
# Random play for recognising teams: its steps, and the observation values that may go into them.
FEWEST_STEPS, MOST_STEPS, MOST_VALUES = 300, 2000, 2_000_000
ENOUGH_CHANGES = 20  # in each agent's reward


def open_batch(env_spec: EnvSpec, worlds: int, workers: int = 0, render: bool = False) -> Batch:
    if env_spec.built_in:
        try:
            return make_game(env_spec.name, restored(env_spec.args), worlds)
        except ValueError as error:
            raise MarlError(f"{env_spec.name}: {error}") from None
    if "agents" not in env_spec.learnt:  # only once: closing a scout may quit pygame for everyone
        env_spec.learnt["agents"] = _with_teams(env_spec, find_agents(env_spec))
    agent_spec: AgentSpec = env_spec.learnt["agents"]
    no_rivals = env_spec.contest and len(agent_spec.teams) == 1
    if not agent_spec.teams_declared and no_rivals:
        agent_spec = replace(agent_spec, teams=teams_by_name(agent_spec.groups))
        if len(agent_spec.teams) > 1:
            warn(
                "these agents seem to be one team, but an opponent needs several, so they are "
                f"taken as {describe_teams(agent_spec.teams)}"
            )
    return _open(env_spec, agent_spec, worlds, workers, render)


def assumptions(batch: Batch) -> list[str]:
    """What training has assumed about the environment, for it to say as it begins."""
    if batch.teams_declared or len(batch.agents) == 1:
        return []
    how = "give teams to seat()" if isinstance(batch, OwnBatch) else 'set metadata["teams"]'
    return [
        f"Teams, assumed from random play: {describe_teams(batch.teams)}",
        f'  If this is wrong, {how}, as in [["a", "b"], ["c"]]',
    ]


def _open(
    env_spec: EnvSpec, agent_spec: AgentSpec, worlds: int, workers: int = 0, render: bool = False
) -> Batch:
    if agent_spec.api in SIMULATORS:
        if workers:
            warn("workers has no effect: a batched simulator runs in this process")
        return SIMULATORS[agent_spec.api](env_spec, agent_spec, worlds, render)
    # Only a world in another process can be rebuilt after a crash or a hang.
    if not render and (env_spec.failures.limit or (workers and worlds > 1)):
        reason = "it has no import path"
        if not env_spec.factory:
            try:
                return DividedBatch(env_spec, agent_spec, worlds, max(workers, 1))
            except (MarlError, EnvError) as error:  # it needs what the user's script has set up
                reason = str(error).splitlines()[-1]
        warn(
            f"the environment runs in this process, since no worker can make it ({reason}): "
            "put its factory in a file of its own"
        )
    return PluggedBatch(env_spec, agent_spec, worlds, render=render)


def _with_teams(env_spec: EnvSpec, agent_spec: AgentSpec) -> AgentSpec:
    """Where none are declared, agents whose rewards rise and fall together are a team."""
    groups = agent_spec.groups
    if agent_spec.teams_declared or sum(group.size for group in groups) == 1:
        return agent_spec
    # These failures are not the run's, which will report its own.
    failures = Failures(env_spec.failures.limit, quiet=True)
    with _open(replace(env_spec, failures=failures), agent_spec, 1) as batch:
        episodes = _random_rewards(batch)
    relations = Relations.of(episodes, agent_spec.turn_based)
    teams = relations.teams(groups, cooperative=agent_spec.api == "joint")
    return replace(agent_spec, teams=teams, rivals=bool(relations.opposed.any()))


def _random_rewards(batch: Batch) -> list[Array]:
    """Each episode's, as `[step, slot]`. It plays longer where rewards seldom change."""
    values = sum(g.size * ObservationCodec(g.observation_space).size for g in batch.groups)
    play, changes = RandomPlay(batch), np.zeros(len(batch.agents))
    episodes, latest, alike = [list[Array]()], np.zeros_like(changes), True
    with suppress(EnvError):
        batch.reset(0)
        for count in range(min(max(MOST_VALUES // max(values, 1), FEWEST_STEPS), MOST_STEPS)):
            step = batch.step(play())
            if step.first[0] or step.failed[0]:
                continue
            episodes[-1].append(rewards := step.rewards[0].astype(float))
            episodes += [[]] * int(step.done[0])
            changes, latest = changes + (rewards != latest), rewards
            alike &= np.ptp(rewards) == 0
            if changes.min() >= ENOUGH_CHANGES and (alike or count >= FEWEST_STEPS):
                break
    return [np.reshape(rewards, (-1, len(changes))) for rewards in episodes]


class RandomPlay:
    """Random legal actions for a whole batch."""

    def __init__(self, batch: Batch, seed: int = 0) -> None:
        self.batch, self.rng = batch, np.random.default_rng(seed)
        self.codecs = [ActionCodec(group.action_space) for group in batch.groups]

    def __call__(self) -> Actions:
        masks, worlds = self.batch.now.masks, self.batch.worlds
        return {
            g.name: codec.from_unit(codec.random(self.rng, (worlds, g.size), masks.get(g.name)))
            for g, codec in zip(self.batch.groups, self.codecs, strict=True)
        }


@dataclass(frozen=True)
class EnvProbe:
    """What a little seeded random play shows. Only `seconds_per_step` varies between calls."""

    episode_steps: float | None  # None if no episode ended
    time_limited: bool  # every episode was truncated
    reward_sizes: dict[str, float]  # by group: the root mean square of those that are not zero
    stats: list[str]  # the names that were reported
    afterstates: dict[str, tuple[int, float]]  # by group: features, and legal moves a step
    seconds_per_step: float  # of one call, with one world
    paid: bool = True  # some reward was not zero
    rivals: bool = False  # some agents' rewards move against each other
    reward_density: float = 0.0  # the share of steps whose rewards are not the commonest ones

    def workers(self, worlds: int, cores: int) -> int:
        slow = self.seconds_per_step > max(SLOW_STEP, SLOW_BATCH / worlds)
        return min(cores, worlds) if slow and min(cores, worlds) > 1 else 0


def probe_env(batch: Batch) -> EnvProbe:
    """Plays a batch of one world until it has finished some episodes."""
    play, step = RandomPlay(batch), batch.reset(0)
    steps = episodes = truncations = 0
    rewards, times = [], []
    features: dict[str, int] = {}
    moves = dict.fromkeys(step.observations, 0)
    while steps < PROBE_STEPS and not (episodes and steps >= 100 and step.done[0]):
        for name, rows in step.afterstates.items():
            features[name] = rows.shape[1]
            moves[name] += len(rows)
        counts = not step.done[0] or step.failed[0]  # the call that only resets is no step
        actions, start = play(), time.perf_counter()
        step = batch.step(actions)
        times.append(time.perf_counter() - start)
        if counts:
            steps += 1
            rewards.append(step.rewards[0].astype(float))
        if step.done[0] and not step.failed[0]:
            episodes += 1
            truncations += int(step.truncated.any())
    return EnvProbe(
        episode_steps=steps / episodes if episodes else None,
        time_limited=truncations == episodes,
        reward_sizes={g.name: _size(np.array(rewards)[:, g.slots]) for g in batch.groups},
        stats=list(step.stats),
        afterstates={name: (width, moves[name] / steps) for name, width in features.items()},
        seconds_per_step=float(np.median(times)),
        paid=bool(np.any(rewards)),
        rivals=len(batch.teams) > 1 and (batch.teams_declared or _seen_rivals(batch)),
        reward_density=1 - np.unique(rewards, axis=0, return_counts=True)[1].max() / len(rewards),
    )


def _seen_rivals(batch: Batch) -> bool:
    return isinstance(batch, AdaptedBatch) and batch.agent_spec.rivals


def _size(rewards: Array) -> float:
    return float(np.sqrt(np.square(rewards[rewards != 0]).mean())) if rewards.any() else 1.0
