"""A policy that reads its team: the example of messages, where one sees what another must do."""

from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv
from torch import nn

import marl
import toys
from graphs import Exported
from marl._utils.user_code import resolve
from marl.algorithms import DQN, MADDPG, PPO
from marl.learners import Actor, Decision, Network, QNetwork, StochasticActor, TeamEncoder
from marl.policies.acting import Policy

EXAMPLE = Path(__file__).parents[1] / "scenarios" / "examples" / "messages.py"
MESSAGES = f"{EXAMPLE}:Messages"
TEAMS = [["scout_0", "scout_1", "worker_0"], ["scout_2", "worker_1"]]
WORKERS = "worker_0", "worker_1"
pytestmark = pytest.mark.usefixtures("no_curves")


class Relay(ParallelEnv):
    """Scouts see their team's cue, which its blind worker must name. A scout of the first team
    dies half-way, and its last observation is a wrong cue.
    """

    possible_agents: ClassVar = ["scout_0", "scout_1", "scout_2", *WORKERS]
    metadata: ClassVar = {"teams": TEAMS}

    def observation_space(self, agent):
        return spaces.Discrete(1 if agent in WORKERS else 3)

    def action_space(self, agent):
        return spaces.Discrete(3 if agent in WORKERS else 2)

    def reset(self, seed=None, options=None):
        self.rng, self.t = np.random.default_rng(seed), 0
        self.agents, self.victim = list(self.possible_agents), TEAMS[0][self.rng.integers(2)]
        return self.deal(), {agent: {} for agent in self.agents}

    def deal(self):
        self.cues = self.rng.integers(3, size=2)
        cues = {agent: int(self.cues[int(agent in TEAMS[1])]) for agent in self.agents}
        return {agent: 0 if agent in WORKERS else cue for agent, cue in cues.items()}

    def step(self, actions):
        right = [actions[worker] == cue for worker, cue in zip(WORKERS, self.cues, strict=True)]
        rewards = {agent: right[agent in TEAMS[1]] / 4 for agent in self.agents}
        self.t += 1
        seen = self.deal()
        ended = {a: self.t == 4 or (self.t == 2 and a == self.victim) for a in self.agents}
        if self.t == 2:
            seen[self.victim] = (seen[self.victim] + 1) % 3
        self.agents = [agent for agent in self.agents if not ended[agent]]
        return seen, rewards, ended, dict.fromkeys(ended, False), {agent: {} for agent in ended}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = {"share_weights": False, "hidden": [16], "message_size": 8, "lr": 0.01, "gamma": 0}
    settings |= {"num_envs": 8, "rollout_length": 16, "minibatches": 2, "epochs": 2, "magnet": 0}
    settings |= {"evaluations": 1, "eval_episodes": 4, "entropy": 0.01, "optimizer": "adam"}
    out = tmp_path_factory.mktemp("messages")
    return marl.train(Relay, MESSAGES, None, settings, 0, 4000, out=out, quiet=True)


def living(env, observations):
    return {agent: observations[agent] for agent in env.agents}


def test_the_example_is_short_and_uses_only_public_names():
    lines = EXAMPLE.read_text(encoding="utf-8").splitlines()
    imports = {line.split()[1] for line in lines if line.startswith(("from marl", "import marl"))}
    assert len(lines) < 50 and imports == {"marl.algorithms", "marl.learners"}


def test_blind_workers_do_what_their_own_living_scouts_see(run):
    returns = marl.evaluate(run, 40, greedy=True)["returns"]
    assert [returns[worker] for worker in WORKERS] == [1, 1]  # guessing gets a third


def test_act_and_onnx_agree_through_deaths(run, tmp_path):
    policy, env = marl.load(run), Relay()
    scouts, workers = policy._snapshot.groups
    paths = {path.stem: path for path in marl.export(run, out=tmp_path)}
    graph = Exported(paths["worker"], workers, [scouts])
    for seed in range(5):
        observations, _ = env.reset(seed=seed)
        while env.agents:
            seen = living(env, observations)
            ours, theirs = policy.probabilities(seen), graph(seen)["probabilities"]
            for worker, cue in zip(WORKERS, env.cues, strict=True):
                assert ours[worker].argmax() == cue
                assert theirs[worker] == pytest.approx(ours[worker], abs=1e-4)
            observations = env.step(policy.act(seen))[0]


def test_neither_the_dead_nor_opponents_are_heard(run):
    policy = marl.load(run)

    def belief(**scouts):
        return policy.probabilities({"worker_0": 0} | scouts)["worker_0"].tolist()

    alone = belief(scout_1=0, scout_2=0)
    assert belief(scout_0=2, scout_1=0, scout_2=0) != alone
    assert belief(scout_1=0, scout_2=0) == belief(scout_1=0, scout_2=1) == alone


@pytest.mark.parametrize("settings", [{}, {"rnn": "gru", "window": 4}, {"action_repeat": 2}])
def test_an_update_sees_the_inputs_that_the_policy_acted_on(settings):
    gaps = []

    class Checked(resolve(MESSAGES)):
        def update(self, batch):
            pi = self.policy.evaluate(batch.inputs, batch.actions)
            gap = (pi.log_prob(batch.actions) - batch.extra("log_prob"))[batch.weights > 0]
            gaps.append(gap.abs().max().item())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Checked.policy_kind, "calibrate", lambda *_: None)
        with toys.looping(Relay, Checked, {}, 100, toys.SMALL_ON_POLICY, **settings) as loop:
            assert loop.trained["scout"].shared is loop.trained["worker"].shared
    assert len(gaps) > 10 and max(gaps) < 1e-5


def hearing(base):
    class Hearing(base):
        reads_team, context_size = True, 8

        def __init__(self, setup):
            super().__init__(setup)
            self.shared = TeamEncoder(self.team, self.spec, 8)

        def context(self, inputs, features):
            return (self.teammates(inputs)[..., None] * self.shared(inputs)).sum(1)

    return Hearing


@pytest.mark.parametrize(("base", "kind"), [(DQN, QNetwork), (MADDPG, Actor)])
def test_off_policy_learners_can_read_their_team_too(base, kind):
    class Learner(base):
        policy_kind = hearing(kind)

    settings = toys.BRISK | {"gamma": 0.1, "update_every": 8, "lr": 0.01, "optimizer": "adam"}
    with toys.looping(Relay, Learner, {}, 1600, **settings) as loop:
        policy = Policy(loop.snapshot())
    policy._snapshot.play_greedily(True)
    for cue in range(3):
        actions = policy.act({"scout_1": cue, "scout_2": 2 - cue, "worker_0": 0, "worker_1": 0})
        assert [actions[worker] for worker in WORKERS] == [cue, 2 - cue]


@pytest.mark.parametrize(
    ("target", "message"), [("classic/tictactoe-v3", "take turns"), ("CartPole-v1", "has none")]
)
def test_messages_that_nobody_could_hear_are_refused(tmp_path, target, message):
    with pytest.raises(marl.MarlError, match=message):
        marl.train(target, MESSAGES, steps=10, out=tmp_path / "run")


def test_a_network_that_looks_across_agents_is_told_of_team_policies():
    class Mean(Network):
        def __init__(self, inputs, outputs, settings):
            super().__init__(inputs, outputs, settings)
            self.layer = nn.Linear(inputs, outputs)

        def forward(self, x, state):
            return self.layer(x + x.mean(0)), state

    with (
        pytest.warns(UserWarning, match="reads_team"),
        toys.looping(toys.Quiz, "dqn", network=Mean) as loop,
    ):
        policy = Policy(loop.snapshot())
    alone = policy.values({"agent_0": 0})["agent_0"].tolist()
    assert policy.values({"agent_0": 0, "agent_1": 2})["agent_0"].tolist() != alone
    assert policy.values({"agent_0": 0})["agent_0"].tolist() == alone  # as before the other came


class Follower(StochasticActor):
    """The second agent is told the first one's action."""

    context_size = 2

    def context(self, inputs, features):
        return self.told

    def evaluate(self, inputs, actions, features=None):
        first = self.head.vector(actions[:1])
        self.told = torch.cat([first * 0, first])
        return self.distribution(inputs, features)

    def sample(self, inputs, rng):
        first = self.evaluate(inputs, torch.zeros(*inputs.acting.shape, 1)).sample(rng)
        both = self.evaluate(inputs, first)
        return torch.cat([first[:1], both.sample(rng)[1:]]), both

    def decide(self, inputs, rng=None):
        return Decision(self.sample(inputs, rng)[0])


def test_a_policy_can_act_in_turn_and_evaluate_given_actions():
    class Agree(toys.Quiz):
        does = spaces.Discrete(2)

        def pay(self, agent, actions):
            return float(actions["agent_0"] == actions["agent_1"]) if agent == "agent_1" else 0.0

    class InTurn(PPO):
        policy_kind = Follower

    settings = {"rollout_length": 16, "minibatches": 1, "lr": 0.02, "entropy": 0.1, "gamma": 0}
    settings |= {"share_weights": False, "optimizer": "adam", "magnet": 0, "epochs": 2}
    with toys.looping(Agree, InTurn, {}, 1500, toys.SMALL_ON_POLICY, **settings) as loop:
        policy = Policy(loop.snapshot())
    first, second = np.array(
        [[*policy.act({"agent_0": 0, "agent_1": 0}).values()] for _ in range(100)]
    ).T
    assert 0.2 < first.mean() < 0.8 and (first == second).mean() > 0.9
