"""Who the learners meet: single fixed seats, and the members of a league."""

import shutil
from typing import ClassVar

import numpy as np
import pytest
from gymnasium import spaces
from safetensors.numpy import load_file

import formats
import marl
import toys
from marl.replay.rewards import Rewards
from runs import outcome, train

pytestmark = pytest.mark.usefixtures("no_curves")


class Duel(toys.Quiz):
    """Whoever names the higher number takes 1 from the other. It notes every episode's moves."""

    games: ClassVar = []
    does = spaces.Discrete(4)

    def __init__(self, teams=(["agent_0"], ["agent_1"])):
        super().__init__(length=3)
        self.metadata = {"teams": teams}

    def reset(self, seed=None, options=None):
        self.moves = []
        return super().reset(seed, options)

    def step(self, actions):
        self.moves.append([int(actions[agent]) for agent in self.names])
        if len(self.moves) == self.length:
            self.games.append(self.moves)
        return super().step(actions)

    def pay(self, agent, actions):
        return float(np.sign(2 * actions[agent] - sum(actions.values())))


def always(action):
    return lambda observations: np.full(len(observations), action)


def opponents_moves(teams, steps=900):
    """`[episode, step]` of the second seat's, where only the first learns."""
    settings = {"league": [always(0), always(3)], "pool_share": 1, "epsilon": 1}
    with toys.looping(
        Duel, {"agent": "dqn", "agent_1": "random"}, {"teams": teams}, **settings
    ) as loop:
        Duel.games.clear()
        while loop.steps < steps:
            loop.advance(0)
    return np.array(Duel.games)[..., 1]


def test_an_opponent_stays_for_the_episode_and_comes_more_often_if_it_wins():
    moves = opponents_moves([["agent_0"], ["agent_1"]])
    assert set(moves.ravel()) == {0, 3} and (moves == moves[:, :1]).all()
    assert (moves == 3).mean() == pytest.approx(5 / 6, abs=0.07)


def test_partners_are_drawn_evenly():
    moves = opponents_moves([["agent_0", "agent_1"]])
    assert (moves == 3).mean() == pytest.approx(0.5, abs=0.1) and (moves == moves[:, :1]).all()


def test_a_members_seats_are_not_learnt_from():
    with toys.looping(Duel, "dqn", {}, 300, pool_size=2, pool_share=0.5) as loop:
        sample = loop.learners["agent"].sampler.sample(400, 1, Rewards(0.9))
    assert [set(sample.rows[counted].numpy() % 4) for counted in sample.counted] == [
        {0, 2, 3},
        {1, 2, 3},
    ]


def test_a_snapshot_that_has_left_finishes_its_episodes():
    with toys.looping(toys.ParallelChaos, "dqn", pool_size=1, pool_share=1, num_envs=12) as loop:
        league, met, holders = loop.league, set(), {}
        while loop.steps < 600:
            first = loop.batch.now.first.copy()
            loop.advance(0)
            for world, member in league.drawn.items():
                assert member is (league.snapshots[0] if first[world] else holders[world])
                holders[world] = member
            met |= set(holders.values())
    assert len(met) > 10 and len(league.snapshots) == 1


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_evaluations_steer_nothing_and_resuming_is_exact(tmp_path, algo):
    settings = {"pool_size": 2, "league": ["scripted", "marl/push-v0"], "pool_share": 0.75}
    settings |= {"lr": 0.01, "gamma": 0.9, "rnn": "gru", "window": 4, "burn_in": 1}
    settings |= {"rollout_length": 8, "entropy": 0.01} if algo == "ppo" else {"epsilon": 0.2}
    options = {"target": "marl/push-v0", "algo": algo, "env_args": {"max_cycles": 7}} | settings
    whole = train(tmp_path / "whole", steps=240, **options)
    half = train(tmp_path / "half", steps=120, evaluations=5, eval_episodes=2, **options)
    weights = [
        load_file(run.folder / "last.safetensors")
        for run in (whole, marl.resume(half, 240, quiet=True))
    ]
    np.testing.assert_equal(*weights)
    assert outcome(whole)[0][-1]["updates"] > 0


def test_a_stored_pool_becomes_the_league_whole(tmp_path):
    run = shutil.copytree(formats.FIXTURES / "format-2/magnet", tmp_path / "run")
    old = {k: x for k, x in load_file(run / "checkpoint.safetensors").items() if "/pool/" in k}
    marl.resume(run, marl.open_run(run).metrics[-1]["steps"] + 1, quiet=True)
    new = load_file(run / "checkpoint.safetensors")
    saved = {x.tobytes() for key, x in new.items() if "/league/" in key}
    assert len(old) > 10 and all(x.tobytes() in saved for x in old.values())


def test_one_agent_of_a_group_can_be_a_frozen_run(tmp_path):
    frozen = train(tmp_path / "frozen", toys.Quiz, 8, "dqn", warmup_steps=0)
    algo = {"agent": "dqn", "agent_0": frozen.folder}
    run = train(tmp_path / "run", toys.Quiz, 500, algo, **toys.BRISK)
    shutil.move(frozen.folder, tmp_path / "moved")
    before, after = marl.load(tmp_path / "moved"), marl.load(run)
    for cue in range(3):
        seen = dict.fromkeys(toys.Quiz.names, cue)
        assert after.values(seen)["agent_0"].tolist() == before.values(seen)["agent_0"].tolist()
        assert after.act(seen) == {"agent_0": before.act(seen)["agent_0"], "agent_1": cue}
    result = marl.evaluate(run, 30)
    assert result["mean_return"] == 1 > result["returns"]["agent_0"]
    assert (
        result["returns"]["agent_0"] == marl.evaluate(tmp_path / "moved", 30)["returns"]["agent_0"]
    )


def test_one_agent_can_be_a_bot_whose_moves_are_not_learnt_from():
    with toys.looping(Duel, {"agent": "maddpg", "agent_0": always(2)}, {}, 200) as loop:
        sample = loop.learners["agent"].sampler.sample(100, 1, Rewards(0.9))
    assert sample.counted.all(1).tolist() == [False, True] and not sample.counted[0].any()
    assert (sample.actions[0] == 2).all()


def test_a_best_response_gains_what_the_policy_leaves(tmp_path):
    run = train(tmp_path, Duel, 8, "ppo", rollout_length=4, greedy=False)  # it is still uniform
    settings = toys.QUICK | toys.BRISK | {"gamma": 0}
    result = marl.exploit(run, 600, 200, algo="dqn", settings=settings, quiet=True)
    exact = 3 * 3 / 4  # the highest number wins three moves in four
    low, high = result["interval"]
    assert low < exact < high < low + 0.5 and result["lower_bound"]
    assert [side["agents"] for side in result["sides"]] == [["agent_0"], ["agent_1"]]
