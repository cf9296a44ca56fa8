"""What `marl.evaluate` counts, and whom it seats."""

import random
from collections import defaultdict

import numpy as np
import pytest
import torch
from torch import nn

import marl
import toys
from marl.evaluation.episodes import play
from marl.policies.factory import PlayerFactory
from marl.policies.lineup import Lineup, winners
from marl_envs.batch import Batch
from marl_envs.game import Game
from runs import outcome, train

pytestmark = pytest.mark.usefixtures("no_curves")


def test_a_reported_win_outranks_the_returns():
    teams, returns = np.array([[1, 1, 0], [0, 0, 1]], bool), np.array([[2.0, 2, 3], [1, 3, 2]])
    assert winners(returns, {}, teams).tolist() == [[0, 1], [0, 0]]
    won = {"won": np.array([[np.nan, 1, 0], [0, 0, 1]])}
    assert winners(returns, won, teams).tolist() == [[1, 0], [0, 1]]


class Shaped(Batch):
    """It pays 1 for an episode of one step, and 10 more as shaping."""

    def __init__(self, num_envs=1):
        self.worlds = num_envs
        self.seat({"agent_0": (toys.spaces.Box(0, 1, (1,)), toys.Quiz.does)})
        self.now.shaping = np.zeros_like(self.now.rewards)

    def reset(self, seed=None):
        self.now.done[:] = True
        return self.step({})

    def step(self, actions):
        now, ending = self.now, ~self.now.done[:, None]
        now.rewards[:], now.shaping[:], now.terminated[:] = ending, 10 * ending, ending
        now.acting[:], now.first[:], now.done[:] = ~ending, ~ending[:, 0], ending[:, 0]
        return now


@pytest.mark.parametrize(("pay", "mean"), [(4, 3), (-4, -4)])
def test_episodes_that_crash_are_counted_and_never_flatter(pay, mean):
    class Fragile(Shaped):
        def step(self, actions):
            now = super().step(actions)
            now.failed[0] = now.done[0]
            now.rewards[:] *= pay * ~now.failed[:, None]
            return now

    batch = Fragile(4)
    result = play(PlayerFactory(batch), Lineup.of(batch, "random"), 12, 0, None).summary()
    assert (result["episodes"], result["failed_episodes"]) == (12, 3)
    assert (result["mean_return"], result["finished_return"]) == (mean, pay)


def test_an_episode_is_scored_whole_though_it_is_longer_than_in_training(tmp_path):
    run = train(tmp_path, toys.Salary, 20, env_args={"length": 2}, warmup_steps=0)
    result = marl.evaluate(run, 1, env_args={"length": 10_500})
    assert (result["mean_return"], result["horizon"]) == (10_500, None)


def test_the_horizon_is_named_only_where_it_has_cut_an_episode(tmp_path):
    run = train(
        tmp_path, toys.Salary, 20, env_args={"length": 10**9}, max_episode_steps=7, warmup_steps=0
    )
    found = [marl.evaluate(run, 2, env_args={"length": length}) for length in (10**9, 7)]
    assert [(r["horizon"], r["mean_return"]) for r in found] == [(7, 7), (None, 7)]


def test_training_and_each_kind_of_score_begin_with_other_episodes(tmp_path, monkeypatch):
    seeds, reset = defaultdict(set), Game.reset

    def noted(self, seed=None):
        if self.worlds > 1:  # not a probe
            seeds[self.worlds].add(seed % 2**32)  # some simulators keep no more bits
        return reset(self, seed)

    monkeypatch.setattr(Game, "reset", noted)
    settings = toys.QUICK | {"num_envs": 5, "eval_episodes": 6}
    marl.evaluate(marl.train("marl/spread-v0", None, None, settings, steps=50, out=tmp_path), 7)
    training, evaluations_and_fresh, final = seeds[5], seeds[6], seeds[7]
    assert len(training | evaluations_and_fresh | final) == 4


def test_a_heuristic_is_scored_on_any_environment():
    def copy(observations):
        return observations.argmax(1)

    assert marl.evaluate(copy, 20, env=toys.Quiz)["mean_return"] == 1
    bot, chance = (marl.evaluate(name, 20, env="spread") for name in ("scripted", "random"))
    assert bot["intervals"]["mean_return"][0] > chance["intervals"]["mean_return"][1]
    with pytest.raises(marl.MarlError, match="name an environment"):
        marl.evaluate("scripted")


class Pair(toys.Quiz):
    """Each is paid its own number, and ten times its teammate's."""

    names = "agent_0", "agent_1", "agent_2", "agent_3"

    def __init__(self):
        super().__init__()
        self.metadata = {"teams": [self.names[:2], self.names[2:]]}

    def pay(self, agent, actions):
        return float(actions[agent] + 10 * actions[self.names[self.names.index(agent) ^ 1]])


def test_a_partner_fills_the_other_seats_of_the_team():
    zero, one, two = (lambda x, n=n: np.full(len(x), n) for n in range(3))
    result = marl.evaluate(one, 8, env=Pair, partner=two)
    assert result["returns"] == dict.fromkeys(Pair.names, 21) and "win_rate" not in result
    assert marl.evaluate(one, 8, zero, env=Pair, partner=two)["win_rate"] == 1
    assert marl.evaluate(one, 8, two, env=Pair, partner=zero)["loss_rate"] == 1
    with pytest.raises(marl.MarlError, match="no seat for a partner"):
        marl.evaluate("random", env="CartPole-v1", partner="random")


def test_a_game_that_leaves_the_seat_empty_is_no_loss():
    options = {"env": "marl/settlers-v0", "env_args": {"player_counts": [2]}}
    result = marl.evaluate("scripted", 8, "random", **options)
    assert (result["episodes"], result["win_rate"]) == (4, 1)


class Jittery(nn.Linear):
    def __init__(self, space):
        super().__init__(3, 4)

    def forward(self, x):
        return super().forward(x) + torch.randn(len(x), 4) + np.random.randn() + random.random()


def erratic(observation, action_space):
    return (action_space.sample() + np.random.randint(3) + random.randrange(3)) % 3


def test_users_code_that_draws_random_numbers_is_seeded(tmp_path):
    import rich.style  # noqa: F401 (its first import draws a number)

    def everything(number):
        for seed in torch.manual_seed, np.random.seed, random.seed:
            seed(number)
        run = train(tmp_path / str(number), toys.Quiz, 100, "dqn", encoder=Jittery)
        policy = marl.load(run)
        moves = [policy.act({"agent_0": 0}) for _ in range(20)]
        scores = marl.evaluate(run, 20), marl.evaluate(f"{__file__}:erratic", 20, env=toys.Quiz)
        assert len({move["agent_0"] for move in moves}) > 1
        assert torch.rand(1) == torch.rand(1, generator=torch.Generator().manual_seed(number))
        assert random.random() == random.Random(number).random()
        return outcome(run), moves, scores

    assert everything(1) == everything(2)


def test_shaping_is_learnt_from_until_it_has_faded_and_is_in_no_score(tmp_path):
    run = train(tmp_path, Shaped, 100, "dqn", num_envs=1)
    rewards = run.transitions()["reward"].ravel()
    assert rewards[0] > 10 and (np.diff(rewards) <= 0).all() and set(rewards[55:]) == {1}
    assert {row[key] for row in run.metrics for key in ("score", "training_return/agent_0")} == {1}


def test_a_loop_can_go_on_with_an_empty_replay():
    with toys.looping(toys.Quiz, "dqn", {}, 100) as old, toys.looping(toys.Quiz, "dqn") as new:
        new.load_state_dict(old.state_dict(), keep_replay=False)
        assert (new.steps, new.replay.filled) == (old.steps, 0)
        assert new.learners["agent"].updates == old.learners["agent"].updates > 0
        torch.testing.assert_close(*(loop.trained["agent"].state_dict() for loop in (old, new)))
        with toys.looping(toys.Recall, "dqn") as other, pytest.raises(marl.MarlError, match="fit"):
            other.load_state_dict(old.state_dict(), keep_replay=False)
