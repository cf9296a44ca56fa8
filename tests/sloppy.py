"""Small environments with the habits that people's own have."""

import os
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Scripted(ParallelEnv):
    """Returns what `script` lists for each step: (env.agents, rewards, terminations)."""

    def __init__(self, script, agents=("a", "b")):
        self.script, self.possible_agents, self.metadata = script, list(agents), {}

    def observation_space(self, agent):
        return spaces.Box(0, 99, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, list(self.possible_agents)
        return self.observe(), {}

    def step(self, actions):
        self.agents, rewards, terminations, *rest = self.script[self.t]
        self.t += 1
        return self.observe(), rewards, terminations, rest[0] if rest else {}, {}

    def observe(self):
        return {agent: np.float32([self.t]) for agent in self.possible_agents}


class Paid(Scripted):
    """Ten steps, in which `pay(rng, step)` gives a reward for each agent."""

    def __init__(self, pay, agents, **metadata):
        super().__init__(None, agents)
        self.pay, self.metadata = pay, metadata

    def reset(self, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        return super().reset()

    def step(self, actions):
        self.t += 1
        rewards = dict(zip(self.agents, self.pay(self.rng, self.t), strict=True))
        self.agents = self.agents if self.t < 10 else []
        return self.observe(), rewards, {}, dict.fromkeys(rewards, self.t == 10), {}


class Slip(Paid):
    """Sound, but for the one slip that is named."""

    board = {}  # noqa: RUF012 (the slip)

    def __init__(self, slip=None):
        super().__init__(lambda rng, t: [self.board["cue"], 1], ("a", "b"))
        self.slip, self.board = slip, Slip.board if "class state" in str(slip) else {}
        if slip == "selector":
            from pettingzoo.utils import agent_selector

            agent_selector(self.possible_agents)
        if slip == "method":
            self.action_masks = lambda: [True, False]

    def observation_space(self, agent):
        return {
            "fractions": spaces.Box(0, 99, (1,), np.int64),
            "overflow": spaces.Box(-128, 127, (1,), np.int8),
            "choices": spaces.MultiDiscrete([99]),
            "strays": spaces.Discrete(2),
            "gym": type("Box", (), {"__module__": "gym.spaces.box"})(),
        }.get(self.slip) or super().observation_space(agent)

    def reset(self, seed=None, options=None):
        observations, _ = super().reset(seed)
        rng = np.random if "global" in str(self.slip) else self.rng
        self.board["cue"] = rng.random()
        if self.slip == "one list":
            self.agents = self.possible_agents
        info = {
            "info": {"avail_actions": [1, 0]},
            "moves": {"legal_moves": [1]},
            "bare name": {"mask": [1, 0]},
            "additive": {"action_mask": [0, -np.inf]},
        }.get(self.slip, {})
        return observations, dict.fromkeys(self.agents, info)

    def step(self, actions):
        if self.slip == "one list":
            observations = self.observe()
            self.agents.pop()
            return observations, {"a": 1}, {"a": True, "b": True}, {}, {}
        observations, rewards, *rest = super().step(actions)
        return observations, {} if self.slip == "unpaid" else rewards, *rest

    def observe(self):
        value = {"fractions": 0.5, "choices": 1.5, "overflow": 300}.get(self.slip, self.t)
        return {agent: np.array([value]) for agent in self.possible_agents}

    def render(self):
        print(f"step {self.t}")


class Turns(AECEnv):
    """Six moves, each of which pays the mover 1. `skip` names the line that is left out."""

    def __init__(self, skip=None):
        self.skip, self.possible_agents, self.metadata = skip, ["x", "o"], {}

    def observation_space(self, agent):
        return spaces.Discrete(7)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return self.t

    def reset(self, seed=None, options=None):
        self.t, self.agents, self.agent_selection = 0, ["x", "o"], "x"
        self.rewards, self._cumulative_rewards = {"x": 0, "o": 0}, {"x": 0, "o": 0}
        self.terminations, self.truncations = ({"x": False, "o": False} for _ in range(2))
        self.infos = {"x": {}, "o": {}}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        if self.skip != "zero":
            self._cumulative_rewards[mover] = 0
        if self.skip != "clear":
            self._clear_rewards()
        self.t, self.rewards[mover] = self.t + 1, 1
        self.agent_selection = "xo"[self.t % 2]
        self.terminations = dict.fromkeys(self.agents, self.t == 6)
        if self.skip != "accumulate":
            self._accumulate_rewards()
        if self.skip == "last turns" and self.t == 6:
            self.agents = []


class Crew(gymnasium.Env):
    """Two agents in one Gymnasium environment. Each is paid its action, unless `pooled`."""

    def __init__(self, keys=None, pooled=False):
        both = (
            (lambda s: spaces.Dict(dict.fromkeys(keys, s)))
            if keys
            else lambda s: spaces.Tuple([s, s])
        )
        self.observation_space = self.action_space = both(spaces.Discrete(3))
        self.keys, self.pooled = keys, pooled

    def reset(self, seed=None, options=None):
        return dict.fromkeys(self.keys, 0) if self.keys else (0, 0), {}

    def step(self, actions):
        assert self.action_space.contains(actions)
        if self.keys:
            return actions, actions, {"__all__": True}, {"__all__": False}, {}
        return actions, sum(actions) if self.pooled else list(actions), True, False, {}


class Stacked(gymnasium.Env):
    """The same, with a row of an array for each agent."""

    observation_space, action_space = spaces.Box(0, 2, (2, 1)), spaces.MultiDiscrete([3, 3])

    def reset(self, seed=None, options=None):
        return np.zeros((2, 1), np.float32), {}

    def step(self, actions):
        return actions[:, None].astype(np.float32), actions, np.ones(2, bool), False, {}


class Flaky(Paid):
    """Fails in the way that `how` names, in the first copy to reach step 3 while `fuse` exists."""

    def __init__(self, how, fuse):
        super().__init__(self.reward, ("a", "b"), teams=[["a", "b"]])
        self.how, self.fuse, self.wrecked = how, Path(fuse), False

    def reward(self, rng, t):
        assert not self.wrecked
        try:
            self.wrecked = t == 3 and not self.fuse.unlink()
        except FileNotFoundError:
            return [1, 1]
        ways = {
            "raise": lambda: 1 / 0,
            "exit": lambda: sys.exit(0),
            "crash": lambda: os._exit(11),
            "hang": lambda: time.sleep(60),
            "stall": lambda: time.sleep(0.5) or 1,
            "nan": lambda: np.nan,
        }
        return [ways[self.how]() if self.wrecked else 1, 1]


class Engine(Slip):
    """It wraps something that a process can start only once."""

    started = False

    def __init__(self):
        super().__init__()
        assert not Engine.started, "the engine has been started already"
        Engine.started = True


class Traffic(ParallelEnv):
    """A new car arrives at each step, and stays for two. It is paid for repeating what it sees."""

    def __init__(self):
        self.issued, self.metadata = 0, {}

    def observation_space(self, agent):
        return spaces.Discrete(2)

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.rng, self.t, self.moves, self.agents, self.cues = (
            np.random.default_rng(seed),
            0,
            0,
            [],
            {},
        )
        self.arrive()
        return dict(self.cues), {}

    def arrive(self):
        self.issued += 1
        self.agents.append(car := f"car_{self.issued}")
        self.cues[car] = int(self.rng.integers(2))

    def step(self, actions):
        self.t, self.moves = self.t + 1, self.moves + len(self.agents)
        rewards = {car: float(actions[car] == self.cues[car]) for car in self.agents}
        ended = dict.fromkeys(self.agents if self.t == 8 else self.agents[:-1], True)
        self.agents = [car for car in self.agents if car not in ended]
        if self.agents:
            self.arrive()
        return {car: self.cues[car] for car in [*ended, *self.agents]}, rewards, ended, {}, {}


class MultiAgentEnv(gymnasium.Env):
    """RLlib's layout. Two agents move in turn, and each is then paid its action."""

    observation_space = action_space = None

    def __init__(self, shared):
        self.agents = self.possible_agents = [0, 1]
        if shared:
            self.observation_space = self.action_space = spaces.Discrete(3)
        else:
            self.observation_spaces = self.action_spaces = dict.fromkeys([0, 1], spaces.Discrete(3))

    def reset(self, *, seed=None, options=None):
        self.played = {}
        return {0: 0}, {}

    def step(self, actions):
        self.played |= actions
        if 0 in actions:
            return {1: 0}, {}, {"__all__": False}, {}, {}
        return {}, self.played, {"__all__": True}, {}, {}
