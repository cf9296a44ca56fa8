"""Observations are serial numbers, so any misalignment shows."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import assume, given
from hypothesis import strategies as st
from pettingzoo import AECEnv

import toys
from marl.adapters.batches import open_batch
from marl.adapters.spec import EnvSpec
from marl.evaluation.episodes import EpisodeStats
from marl.policies.controller import Controller, GroupController
from marl.policies.player import Player
from marl.replay import links
from marl.replay.buffer import Contents, Replay
from marl.replay.minibatch import Reader
from marl.replay.rewards import Rewards
from marl.replay.rollout import Rollout
from marl.replay.sampling import PrioritySampler, Sampler
from marl.replay.transitions import transitions
from marl.spaces.inputs import Decision


def sampler_of(replay, seed=0, kind=Sampler, **more):
    return kind(replay, Reader(replay.groups[0], 3), replay.groups[0].slots, seed, **more)


class BySerial(Player):
    """Plays its observation's serial modulo 5, and notes the window that it was shown."""

    history = 3

    def __init__(self):
        self.windows = {}

    def act(self, view):
        for window in view.observations[view.acting][..., 0].tolist():
            self.windows[window[-1]] = window
        return Decision(view.observations[:, :, -1] % 5)


def fill(factory, agents, seed, ticks, size, worlds=2, limit=None, each=None, **contents):
    batch = open_batch(EnvSpec.of(factory, {"agents": agents}), worlds)
    replay, player = Replay(batch, size, Contents({"agent"}, **contents)), BySerial()
    controller = Controller(
        [GroupController(batch.groups[0], player, np.ones((worlds, agents), bool))]
    )
    episode_stats = EpisodeStats(batch, limit)
    step = episode_stats.add(batch.reset(seed))
    for _ in range(ticks):
        moves = controller(step)
        replay.add(step, moves.unit, moves.deciding, np.ones_like(step.acting), None)
        step = episode_stats.add(batch.step(moves.real))
        if each:
            each(replay)
    return replay, player


def plain_loop(env, seed):
    """{observation: (agent, action, reward, next observation, terminated)} for one episode."""
    found, pending = {}, {}

    def arrive(agent, observation, reward, terminated):
        if agent in pending:
            before = pending.pop(agent)
            found[before] = (agent, before % 5, reward, int(observation[0]), terminated)

    def choose(agent, observation):
        pending[agent] = int(observation[0])
        return pending[agent] % 5

    if isinstance(env, AECEnv):
        env.reset(seed=seed)
        for agent in env.agent_iter():
            observation, reward, terminated, truncated, _ = env.last()
            arrive(agent, observation, reward, terminated)
            env.step(None if terminated or truncated else choose(agent, observation))
        return found
    observations, _ = env.reset(seed=seed)
    while env.agents:
        actions = {agent: choose(agent, observations[agent]) for agent in env.agents}
        observations, rewards, terminations, _, _ = env.step(actions)
        for agent in rewards:
            arrive(agent, observations[agent], rewards[agent], terminations[agent])
    return found


def truth(factory, agents, seed, worlds=2):
    found = {}
    for world in range(worlds):
        seeds = np.random.default_rng([seed, world])
        for _ in range(40):
            episode = plain_loop(factory(agents), int(seeds.integers(2**31)))
            assume(not found.keys() & episode.keys())  # two seeds gave the same serials
            found |= episode
    return found


def serials(replay):
    return replay.columns["observations.agent"][..., 0].long().numpy()


games = st.sampled_from([toys.ParallelChaos, toys.TurnChaos])


@given(games, st.integers(1, 4), st.integers(0, 50))
def test_stored_transitions_are_those_of_a_plain_loop(factory, agents, seed):
    replay, _ = fill(factory, agents, seed, ticks=200, size=1000, worlds=1)
    seen, book = serials(replay), replay.links
    stored = [
        (
            seen[row, slot],
            (
                f"agent_{slot}",
                replay.columns["actions.agent"][row, slot].item(),
                book.reward[row, slot],
                seen[book.following[row, slot], slot],
                bool(book.flags[row, slot] & links.TERMINAL),
            ),
        )
        for row, slot in np.argwhere(book.following[: replay.filled] != links.NONE)
    ]
    seeds, expected = np.random.default_rng([seed, 0]), []
    for _ in range(3):
        expected += plain_loop(factory(agents), int(seeds.integers(2**31))).items()
    assert sorted(stored[: len(expected)]) == sorted(expected)


@given(games, st.integers(1, 3), st.integers(0, 50), st.integers(1, 4), st.sampled_from([None, 4]))
def test_samples_follow_the_links_through_wrap_around_and_cuts(factory, agents, seed, steps, limit):
    replay, player = fill(factory, agents, seed, ticks=70, size=40, limit=limit)
    real, seen = truth(factory, agents, seed), serials(replay)
    sample = sampler_of(replay, seed).sample(64, steps, Rewards(0.5, scale=2.0, shift=1.0))
    assert sample.counted.any(0).all()
    assert sample.weights.sum() == pytest.approx(1)
    for slot, index in sample.counted.nonzero().tolist():
        at, total, discount = seen[sample.rows[index], slot], 0.0, 1.0
        for _ in range(steps):
            _, _, reward, at, terminated = real[at]
            total += discount * (2 * reward + 1)
            discount *= 0.5 * (not terminated)
            if terminated or at == seen[sample.next_rows[index], slot]:
                break
        else:
            pytest.fail("the next row is not on this agent's path")
        assert (sample.returns[slot, index], sample.discounts[slot, index]) == (total, discount)
        assert terminated or sample.next_acting[index, slot]

    view = sample.inputs
    oldest = set(seen.ravel())
    for window in view.observations[view.acting][..., 0].tolist():
        live = player.windows[window[-1]]
        kept = window[0]
        # What the ring has overwritten is replaced by the earliest observation that is left.
        assert window == [max(serial, kept) for serial in live]
        assert kept in oldest


def test_windows_match_live_play_exactly_before_the_ring_wraps():
    replay, player = fill(toys.TurnChaos, 3, 0, ticks=100, size=1000)
    sample = sampler_of(replay).sample(200, 1, Rewards(0.9))
    view = sample.inputs
    windows = view.observations[view.acting][..., 0].tolist()
    assert windows == [player.windows[window[-1]] for window in windows]
    assert view.depth[view.acting].tolist() == [len(set(window)) for window in windows]


def test_a_truncated_transition_with_an_empty_mask_is_dropped():
    class Blind(toys.Quiz):
        def info(self, agent):
            return {"action_mask": np.full(3, self.t < 2, np.int8)}

    with toys.looping(lambda: Blind(2, truncate=True), steps=30, warmup_steps=99) as loop:
        sample = loop.learners["agent"].sampler.sample(100, 3, Rewards(0.5))
        assert (sample.discounts == 0.5).all()  # only ever the first step, bootstrapped once
        assert loop.replay.columns["masks.agent"][sample.next_rows].all()


def test_pictures_stay_bytes():
    with toys.looping(toys.Everything) as loop:
        column = loop.replay.columns["observations.agent"]
        assert (column.dtype, column.shape[2]) == (torch.uint8, 16 * 20 * 3 + 4 * 5)
        assert isinstance(loop.batch.groups[0].observation_space, spaces.Dict)


def test_priorities_set_the_odds_and_weights_undo_them():
    replay, _ = fill(toys.ParallelChaos, 1, 0, ticks=30, size=100, worlds=1)
    sampler = sampler_of(replay, 0, PrioritySampler, alpha=0.5, base=1.0)
    rows = np.flatnonzero(replay.links.following[: replay.filled, 0] != links.NONE)
    replay.closed = rows[:, None]
    sampler.add_priorities(1.0)
    sample = sampler.sample(5000, 1, Rewards(0.9))
    sampler.update_priorities(sample, -80.0 * (sample.rows == rows[0])[None], 0)
    assert sampler.priorities[rows].tolist() == [9.0] + [1.0] * (len(rows) - 1)

    sample = sampler.sample(20_000, 1, Rewards(0.9))
    favourite = sample.rows.numpy() == rows[0]
    assert favourite.mean() == pytest.approx(9 / (8 + len(rows)), abs=0.01)
    weights = sample.weights[0].numpy() * 20_000
    assert weights[favourite] == pytest.approx(1 / 9)
    assert weights[~favourite] == pytest.approx(1)
    replay.closed = rows[1:2, None]
    sampler.add_priorities(1.0)
    assert sampler.priorities[rows[1]] == 9


def test_afterstates_stay_with_their_rows_when_their_ring_wraps():
    settings = {"replay_size": 4000, "warmup_steps": 10**6}
    with toys.looping("marl/settlers-v0", None, {"afterstates": True}, **settings) as loop:
        replay, group, shown = loop.replay, loop.batch.groups[0], {}
        ring = replay.rings["player"]
        ring.features, ring.actions = ring.features[:2000], ring.actions[:2000]
        for tick in range(1500):
            shown[tick] = loop.batch.now.afterstates["player"].copy()
            loop.advance(0)
        assert replay.oldest > replay.written - replay.length
        assert "observations.player" not in replay.columns
        for row in loop.learners["player"].sampler.sample(50, 1, Rewards(0.9)).rows:
            rows = row - row % 4 + torch.arange(4)
            moves = replay.inputs(group, rows, torch.ones(4, 4, dtype=bool), 1).candidates
            order = np.argsort(moves.owners.numpy() % 4, kind="stable")
            assert np.array_equal(moves.features[order], shown[replay.links.serial[row]])


@given(st.integers(0, 50))
def test_transitions_come_out_as_plain_arrays(seed):
    replay, _ = fill(toys.TurnChaos, 3, seed, ticks=70, size=40)
    real = truth(toys.TurnChaos, 3, seed)
    found = transitions(replay.state_dict(), replay.groups[0], 2)
    assert len(found["step"]) > 10 and (np.diff(found["step"]) >= 0).all()
    for row in map(dict, zip(*([(k, x) for x in v] for k, v in found.items()), strict=True)):
        ours = row["action"][0], row["reward"], row["next_observation"][0], row["terminated"]
        assert real[row["observation"][0]] == (f"agent_{row['agent']}", *ours)


def value_of(observations):
    return observations % 7


def estimated(replay, gamma, lam, window=1):
    """{observation: (advantage, λ-return)} for the next rollout."""
    rollout = Rollout(replay, Reader(replay.groups[0], 1), replay.groups[0].slots, window)
    rollout.estimate(lambda b: value_of(b.inputs.observations[:, :, 0, 0]), 3, Rewards(gamma), lam)
    found = {}
    for batch in rollout.minibatches(2, np.random.default_rng(0)):
        assert batch.weights.sum() == pytest.approx(1)
        columns = batch.inputs.observations[:, :, 0, 0], batch.advantages, batch.returns
        for serial, *figures in zip(*(x[batch.weights > 0].tolist() for x in columns), strict=True):
            assert serial not in found
            found[serial] = figures
    return found


@pytest.mark.parametrize(
    ("truncate", "expected"), [(False, [-1.4375, -1.75, -3]), (True, [-1.3125, -1.25, -1])]
)
def test_gae_by_hand(truncate, expected):
    """The reward is 1 and the value 4, so δ = 1 + 2 − 4, or 1 − 4 at a termination."""
    with toys.looping(toys.Salary, "ddpg", {"length": 3, "truncate": truncate}, num_envs=1) as loop:
        for _ in range(4):
            loop.advance(0)
    rollout = Rollout(loop.replay, Reader(loop.batch.groups[0], 1), slice(0, 2))
    rollout.estimate(lambda b: torch.full((2, len(b.rows)), 4.0), 1, Rewards(0.5), 0.5)
    assert rollout.advantages[0, :3].tolist() == expected
    assert rollout.returns[0, :3].tolist() == [4 + advantage for advantage in expected]


@given(games, st.integers(1, 3), st.integers(0, 50), st.sampled_from([None, 4]), st.integers(1, 3))
def test_rollouts_hold_each_action_once_with_a_slow_loops_gae(factory, agents, seed, limit, window):
    real, rollouts = truth(factory, agents, seed), []

    def take(replay):
        if replay.written % 7 == 0:
            rollouts.append(estimated(replay, 0.5, 0.8, window))

    replay, _ = fill(factory, agents, seed, ticks=70, size=200, limit=limit, each=take)
    closed = serials(replay)[: replay.filled][replay.links.following[: replay.filled] != links.NONE]
    assert sorted(serial for rollout in rollouts for serial in rollout) == sorted(closed)
    for rollout in rollouts:
        for serial, (advantage, lambda_return) in rollout.items():
            at, expected, weight = serial, 0.0, 1.0
            while at in rollout:
                _, _, reward, after, terminated = real[at]
                expected += weight * (
                    reward + 0.5 * value_of(after) * (not terminated) - value_of(at)
                )
                at, weight = after, weight * 0.5 * 0.8
            assert advantage == pytest.approx(expected, abs=1e-4)
            assert lambda_return == pytest.approx(expected + value_of(serial), abs=1e-4)


class Bequest(toys.Quiz):
    """agent_0 dies at once, and is paid 8 three steps later."""

    def step(self, actions):
        self.t += 1
        present, self.agents = self.agents, ["agent_1"] * (self.t < 4)
        ended = {agent: agent not in self.agents for agent in present}
        rewards = {"agent_0": 8.0, "agent_1": 1.0} if self.t == 4 else {}
        return dict.fromkeys(present, 0), rewards, ended, {}, {}


@pytest.mark.parametrize(("team_reward", "expected"), [(False, 1), (True, 9 / 8)])
def test_a_reward_after_death_joins_the_last_action(team_reward, expected):
    settings = {"gamma": 0.5, "num_envs": 1, "team_reward": team_reward, "warmup_steps": 99}
    with toys.looping(Bequest, "dqn", **settings) as loop:
        found = []
        for _ in range(15):
            loop.advance(0)
            rollout = Rollout(loop.replay, Reader(loop.batch.groups[0], 1), slice(0, 1))
            found += loop.replay.links.reward[rollout.rows[rollout.counted[0]], 0].tolist()
    assert loop.replay.links.reward[[0, 5, 10], 0].tolist() == [expected] * 3
    assert found == [0, expected, expected]  # once it has been seen, a rollout waits for it


def test_a_team_is_paid_the_sum_and_outlives_its_members():
    with toys.looping(Bequest, "vdn", steps=32, warmup_steps=99) as loop:
        loop.advance(0)  # which stores the last episodes' final rows
        batch = loop.learners["agent"].sampler.sample(50, 4, Rewards(0.5))
    step = loop.replay.links.serial[batch.rows] % 5
    assert batch.returns.tolist() == [(9 * 0.5 ** (3 - step)).tolist()]
    assert not batch.discounts.any()
    assert batch.inputs.acting.tolist() == [(step == 0).tolist(), [True] * 50]


class Relay(toys.TurnChaos):
    """red_0 and blue_0 take turns for ever, or until both are truncated after `limit` turns."""

    def __init__(self, limit=None):
        super().__init__()
        self.possible_agents, self.limit = ["red_0", "blue_0"], limit

    def begin(self, seed):
        super().begin(seed)
        self.agents, self.turns = list(self.possible_agents), 0

    def step(self, action):
        if self.truncations[self.agent_selection]:
            return self._was_dead_step(action)
        self.turns += 1
        self.truncations = dict.fromkeys(self.agents, self.turns == self.limit)
        self.agent_selection = self.agents[1 - self.agents.index(self.agent_selection)]


@pytest.mark.parametrize("group", ["red", "blue"])
@pytest.mark.parametrize(("limit", "cap"), [(5, None), (None, 5)])
def test_a_turn_based_team_bootstraps_through_a_time_limit(group, limit, cap):
    algo = {"*": "random", group: "vdn"}
    with toys.looping(Relay, algo, {"limit": limit}, 100, max_episode_steps=cap) as loop:
        batch = loop.learners[group].sampler.sample(100, 1, Rewards(0.5))
    assert (batch.discounts == 0.5).all() and batch.next_inputs.acting.all()


def test_a_turn_is_valued_with_at_most_one_agent_present():
    with toys.looping(Relay, "ppo", {"limit": 5}, 60, rollout_length=100) as loop:
        group, most = loop.batch.groups[0], []
    rollout = Rollout(loop.replay, Reader(group, 1), group.slots)
    rollout.estimate(
        lambda b: most.append(b.acting.sum(1).max()) or torch.zeros(1, 1), 1, Rewards(1), 1
    )
    assert most == [1]


def test_with_negamax_a_move_is_worth_minus_the_reply():
    with toys.looping("classic/tictactoe-v3", "dqn", num_envs=1) as loop:
        while not loop.episodes:
            loop.advance(0)
        loop.advance(0)
    rollout = Rollout(loop.replay, Reader(loop.batch.groups[0], 1), slice(0, 2))
    rollout.estimate(lambda b: torch.full((2, len(b.rows)), 0.5), 1, Rewards(0.25), 0.5, True)
    moves = (rollout.returns * rollout.counted).sum(0)[rollout.counted.any(0)]
    assert moves[-1] == loop.return_sum[(len(moves) - 1) % 2] == 1
    # G = -√γ ((1 − λ) V' + λ G'), where the primes are the opponent's.
    np.testing.assert_allclose(moves[:-1], -0.5 * (0.5 * 0.5 + 0.5 * moves[1:]), rtol=1e-6)
