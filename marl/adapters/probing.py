"""Measures an environment by playing it at random."""

import hashlib
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np

from marl._utils.errors import EnvError
from marl.adapters.teams import Teams, inferred_teams
from marl.spaces.actions import FAR_WIDER, ActionCodec
from marl.spaces.observations import ObservationCodec
from marl_envs.batch import Actions, Array, Batch, Group

FEWEST_STEPS, PROBE_STEPS = 100, 5000
# An episode that outlasts the probe is followed for three times as long again, within these.
LONGEST_EPISODE, FOLLOWING_SECONDS = 100_000, (2, 30)
# For recognising teams: the steps, and the observation values that may go into them.
TEAM_STEPS, MOST_VALUES = (300, 2000), 2_000_000
OVER = b"over"
ENOUGH_CHANGES = 20  # in each agent's reward
# For recognising a time limit: its least length, the episodes that meet it, and agents to watch.
SHORTEST_LIMIT, LIMIT_EPISODES, WATCHED = 10, 3, 8
# Seconds for one world's step, and for a batch's. Below them, pipes cost more than they save.
SLOW_STEP, SLOW_BATCH = 1.5e-4, 2e-3
# For the scale of actions: the sizes to try, and the episodes and steps for each.
SIZES, TRIALS, TRIAL_STEPS = (1, 10, 100, 1000, 10_000, 100_000), 12, 30
WIDE = 300  # bounds that are closer than this are filled evenly


class RandomPlay:
    """Random legal actions for a whole batch."""

    def __init__(self, batch: Batch, seed: int = 0) -> None:
        self.batch, self.rng = batch, np.random.default_rng(seed)
        self.codecs = {group.name: ActionCodec(group.action_space) for group in batch.groups}

    def __call__(self, seed: int | None = None) -> Actions:
        """With a `seed`, those of world 0 depend on nothing else but its masks."""
        actions, batch = {}, self.batch
        for group in batch.groups:
            codec, masks = self.codecs[group.name], batch.now.masks.get(group.name)
            rng = self.rng if seed is None else np.random.default_rng([seed, group.slots.start])
            unit = codec.random(rng, (batch.worlds, group.size), masks)
            actions[group.name] = codec.from_unit(unit)
        return actions


@dataclass(frozen=True)
class Probe:
    """What seeded random play shows. Only the seconds and `longest_episode` depend on a clock."""

    episode_steps: float | None  # None if no episode ended
    longest_episode: int | None  # None if it seems never to end
    time_limited: bool  # every episode was truncated, or some met a hidden limit
    hidden_limit: int  # if not 0, the step at which a time limit is reported as a termination
    reward_density: float  # the fraction of steps whose rewards are not the commonest ones
    paid: bool  # some reward was not zero
    teams: Teams
    rivals: bool  # the teams were declared, or some agents' rewards move against each other
    stats: list[str]  # the names that were reported
    info: list[str]  # the names of the numbers in it
    afterstates: dict[str, tuple[int, float]]  # by group: features, and legal moves a step
    seconds_per_step: float  # of one call, with one world
    zero_sum: bool = False  # of two agents, at every step
    perfect_information: bool = False  # a game of turns, with no chance and no hidden move
    action_scale: float | None = None  # see `find_action_scale`
    divisible: bool = False  # its worlds can be divided among workers
    process_per_world: bool = False

    def workers(self, worlds: int, cores: int) -> int:
        slow = self.divisible and self.seconds_per_step > max(SLOW_STEP, SLOW_BATCH / worlds)
        return min(cores, worlds) if slow and min(cores, worlds) > 1 else 0


@dataclass
class _Episode:
    rewards: list[Array] = field(default_factory=list)
    seen: list[Array] = field(default_factory=list)  # a few agents' observations, without images
    truncated: bool = False


class _Trace:
    """What random play has shown so far in a batch of one world. The last episode is unfinished."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.play = batch, RandomPlay(batch)
        self.codecs = {g.name: ObservationCodec(g.observation_space) for g in batch.groups}
        self.episodes, self.rewards, self.seconds = [_Episode()], list[Array](), list[float]()
        self.turns: list[tuple[bytes, bytes, bytes]] = []  # a position, a move, the next position
        self.features, self.moves = dict[str, int](), Counter[str]()  # of afterstates, by group
        self.changes = np.zeros(len(batch.agents))  # in each agent's reward
        batch.reset(0)

    def shows_limit(self) -> bool:
        """Whether enough episodes have ended to tell if they meet a time limit."""
        lengths = [len(episode.rewards) for episode in self.episodes[:-1]]
        repeats = lengths.count(max(lengths, default=0))
        enough = len(lengths) >= LIMIT_EPISODES and not 1 < repeats < LIMIT_EPISODES
        return enough or bool(self.batch.now.truncated.any())

    def shows_teams(self) -> bool:
        batch, steps = self.batch, len(self.rewards)
        if self.changes.min() >= ENOUGH_CHANGES:
            return steps >= TEAM_STEPS[0] or not np.ptp(self.rewards, axis=1).any()
        values = sum(group.size * self.codecs[group.name].size for group in batch.groups)
        spent = steps >= np.clip(MOST_VALUES // max(values, 1), *TEAM_STEPS)
        # Random players seldom finish a game such as chess.
        return bool(spent and (self.changes.any() or not batch.turn_based))

    def step(self) -> None:
        batch, episode, actions = self.batch, self.episodes[-1], self.play()
        for name, rows in batch.now.afterstates.items():
            self.features[name] = rows.shape[1]
            self.moves[name] += len(rows)
        resetting = batch.now.done[0]
        before = (_position(batch), _move(batch, actions)) if batch.turn_based else None
        start = time.perf_counter()
        step = batch.step(actions)
        self.seconds.append(time.perf_counter() - start)
        if resetting and not step.failed[0]:
            return
        if before:
            self.turns.append((*before, _position(batch)))
        self.changes += step.rewards[0] != (self.rewards[-1] if self.rewards else 0)
        self.rewards.append(step.rewards[0].astype(float))
        episode.rewards.append(self.rewards[-1])
        if not batch.turn_based:
            wide = [(c.widen(step.observations[g][0, :WATCHED]), c) for g, c in self.codecs.items()]
            episode.seen.append(np.hstack([x[:, c.pixels :].ravel() for x, c in wide]))
        if step.failed[0]:
            self.episodes[-1] = _Episode()
        elif step.done[0]:
            episode.truncated = bool(step.truncated.any())
            self.episodes.append(_Episode())


def probe(batch: Batch, find_limit: bool = False, cooperative: bool = False) -> Probe:
    """Plays a batch of one world until the end of an episode after which it knows enough.

    `cooperative` says that the environment's API is meant for one team.
    """
    trace, started = _Trace(batch), time.perf_counter()
    find_teams = not batch.teams_declared and len(batch.agents) > 1
    find_limit = find_limit and not batch.turn_based
    try:
        while len(trace.rewards) < PROBE_STEPS:
            trace.step()
            if len(trace.rewards) < FEWEST_STEPS or not batch.now.done[0]:
                continue
            if (not find_limit or trace.shows_limit()) and (not find_teams or trace.shows_teams()):
                break
    except EnvError:
        if len(trace.rewards) < FEWEST_STEPS:  # a rarer error is left for the run, which can save
            raise

    rewards, steps, ended = np.array(trace.rewards), len(trace.rewards), trace.episodes[:-1]
    teams, rivals = [list(team) for team in batch.teams], len(batch.teams) > 1
    if find_teams:
        by_episode = [np.reshape(e.rewards, (-1, len(batch.agents))) for e in trace.episodes]
        teams, rivals = inferred_teams(by_episode, batch, cooperative)
    limit = _hidden_limit(trace.episodes) if find_limit else 0
    lengths = [len(episode.rewards) for episode in ended]
    return Probe(
        episode_steps=steps / len(ended) if ended else None,
        longest_episode=max(lengths) if ended else _follow(trace.play, steps, started),
        time_limited=bool(limit) or all(episode.truncated for episode in ended),
        hidden_limit=limit,
        reward_density=1 - max(Counter(map(bytes, rewards + 0.0)).values()) / steps,
        paid=bool(rewards.any()),
        teams=teams,
        rivals=rivals,
        zero_sum=rewards.shape[1] == 2 and bool(rewards.any() and not rewards.sum(1).any()),
        perfect_information=_all_is_seen(trace.turns),
        stats=list(batch.now.stats),
        info=list(batch.now.info),
        afterstates={g: (width, trace.moves[g] / steps) for g, width in trace.features.items()},
        seconds_per_step=float(np.median(trace.seconds)),
    )


def stands_still(opener: Callable[[], Batch]) -> bool:
    """Whether the observations stay the same through a few steps of random play."""
    with suppress(EnvError), opener() as batch:
        play, first = RandomPlay(batch), deepcopy(batch.reset(0).observations)
        later = (batch.step(play()).observations for _ in range(TRIAL_STEPS))
        return all(np.array_equal(seen[group], first[group]) for seen in later for group in first)
    return False


def find_action_scale(groups: Sequence[Group], opener: Callable[[], Batch]) -> float | None:
    """A tenth of the size that useful actions have, if the bounds do not show it.

    Actions are tried in sizes that grow tenfold, and the size that gains most over doing nothing
    is taken. Finite bounds are trusted unless larger actions do much harm.
    """
    widest = max(ActionCodec(group.action_space).widths.max(initial=0) for group in groups)
    if widest < WIDE:
        return None
    best, gain, harm = 0, 0.0, False
    with opener() as batch, suppress(EnvError):  # from actions that are too large
        still = _trials(batch, 0)
        noise = 3 * np.abs(_trials(batch, 1e-3) - still).max()
        for size in (size for size in SIZES if size <= widest):
            gains = _trials(batch, size) - still
            if gains.max() > max(1.5 * gain, noise):
                best, gain = size, gains.max()
            elif harm := bool(gains.mean() < -3 * max(gain, noise)):
                break
    needed = best > 10 if widest == np.inf else harm and 0 < FAR_WIDER * best / 10 < widest
    return best / 10 if needed else None


def _trials(batch: Batch, size: float) -> Array:
    """Returns `[trial, slot]`. Each trial holds wide actions at one random value up to `size`."""
    returns = np.zeros((TRIALS, len(batch.agents)))
    for trial in range(TRIALS):
        play, step = RandomPlay(batch, trial), batch.reset(trial)
        for _ in range(TRIAL_STEPS):
            actions, rng = play(), np.random.default_rng([trial, 1])
            for name, codec in play.codecs.items():
                values = actions[name][0, :, len(codec.branches) :]
                held = codec.origin + rng.uniform(-size, size, values.shape)
                np.copyto(values, held, where=codec.widths >= WIDE)
            step = batch.step(actions)
            returns[trial] += step.rewards[0]
            if step.done[0]:
                break
    return returns


def _hidden_limit(episodes: Sequence[_Episode]) -> int:
    """The step at which the longest episodes were terminated, if nothing foretold that."""
    longest = max(len(episode.rewards) for episode in episodes)
    full = [e for e in episodes[:-1] if len(e.rewards) == longest and not e.truncated]
    if len(full) < max(LIMIT_EPISODES, len(episodes) / 4) or longest < SHORTEST_LIMIT:
        return 0
    paid = np.array([episode.rewards for episode in full])
    if not np.ptp(paid[:, :-1]) and np.ptp(paid):  # the ending is what pays
        return 0
    # An ending that agents can see coming is a real one. It shows values never seen earlier.
    shown = np.concatenate([np.array([episode.seen for episode in full]), paid], axis=2)
    low, high, ending = shown[:, :-2].min((0, 1)), shown[:, :-2].max((0, 1)), shown[:, -2:]
    new = ((ending < low) | (ending > high)).any(1)  # [episode, column]
    foretold = max(new.mean(0).max(), new[:, low == high].any(1).mean()) > 0.5
    return 0 if foretold else longest


def _position(batch: Batch) -> bytes:
    """A digest of what the movers see or, after `OVER`, the last rewards."""
    now = batch.now
    if now.done[0]:
        return OVER + bytes(now.rewards[0] + 0.0)
    seen = [now.observations[g.name][now.acting[:, g.slots]] for g in batch.groups]
    return hashlib.sha256(b"".join(x.tobytes() for x in (now.acting, *seen))).digest()


def _move(batch: Batch, actions: Actions) -> bytes:
    return b"".join(actions[g.name][batch.now.acting[:, g.slots]].tobytes() for g in batch.groups)


def _all_is_seen(turns: Sequence[tuple[bytes, bytes, bytes]]) -> bool:
    """Whether a position and a move always fix what is seen next, and that shows the move."""
    going_on = {turn for turn in turns if not turn[2].startswith(OVER)}
    shown = len({(before, after) for before, _, after in going_on}) == len(going_on)
    # Only a move that was made twice can tell.
    return shown and len({turn[:2] for turn in turns}) == len(set(turns)) < len(turns)


def _follow(play: RandomPlay, steps: int, started: float) -> int | None:
    """The length of the episode under way, if it ends soon enough."""
    now = time.perf_counter()
    deadline = now + np.clip(3 * (now - started), *FOLLOWING_SECONDS)
    with suppress(EnvError):
        while steps < LONGEST_EPISODE and time.perf_counter() < deadline:
            step, steps = play.batch.step(play()), steps + 1
            if step.done[0]:
                return None if step.failed[0] else steps
    return None
