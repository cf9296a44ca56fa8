"""Small environments for the tests, and a way to train on them without a run folder."""

from contextlib import ExitStack, contextmanager

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

SMALL = {"hidden": [16], "batch_size": 16, "num_envs": 4, "warmup_steps": 40, "update_every": 8}
SMALL_ON_POLICY = {"hidden": [16], "num_envs": 4, "warmup_steps": 0, "rollout_length": 4}
BRISK = {"update_every": 2, "lr": [[0, 0.02], [1, 0.001]], "tau": 0.2, "batch_size": 32}
QUICK = SMALL | {"evaluations": 2, "eval_episodes": 4}


@contextmanager
def looping(target, /, algo=None, env_args=None, steps=0, base=None, encoder=None, **settings):
    """A training loop that has made `steps` steps."""
    # Not at the top: workers import this file, and torch would take them seconds.
    from marl.config.request import make_request
    from marl.training.build import build

    small = SMALL_ON_POLICY if str(algo).endswith(("ppo", "pqn", "Reinforce")) else SMALL
    small = base or small
    request = make_request(
        target, algo, env_args, small | settings, steps=max(steps, 10_000), encoder=encoder
    )
    with ExitStack() as stack:
        loop, _, _ = build(request, None, stack)
        while loop.steps < steps:
            loop.advance(loop.steps / steps)
        yield loop


def mean_return(saved, env, episodes=30):
    """Of the worst-paid agent, in a plain loop."""
    from marl.policies.acting import Policy

    policy, total = Policy(saved), 0.0
    for seed in range(episodes):
        policy.reset()
        observations, infos = env.reset(seed=seed)
        while env.agents:
            observations, rewards, _, _, infos = env.step(policy.act(observations, infos))
            total += min(rewards.values())
    return total / episodes


class Quiz(ParallelEnv):
    """Pays 1 over the episode for repeating a cue. Subclasses change one thing each."""

    names = ("agent_0", "agent_1")
    sees = spaces.Discrete(3)
    does = spaces.Discrete(3)

    def __init__(self, length=1, truncate=False):
        self.possible_agents = list(self.names)
        self.metadata, self.length, self.truncate = {}, length, truncate

    def observation_space(self, agent):
        return self.sees

    def action_space(self, agent):
        return self.does

    def reset(self, seed=None, options=None):
        self.rng, self.agents, self.t = np.random.default_rng(seed), list(self.names), 0
        self.cue = int(self.rng.integers(3))
        return {a: self.see(a) for a in self.agents}, {a: self.info(a) for a in self.agents}

    def step(self, actions):
        assert all(self.action_space(a).contains(actions[a]) for a in self.agents), actions
        rewards = {a: self.pay(a, actions) for a in self.agents}
        self.t += 1
        over, present = self.t >= self.length, self.agents
        self.agents = [] if over else present
        ended, cut = (dict.fromkeys(present, over and self.truncate == t) for t in (False, True))
        return (
            {a: self.see(a) for a in present},
            rewards,
            ended,
            cut,
            {a: self.info(a) for a in present},
        )

    def see(self, agent):
        return self.cue

    def info(self, agent):
        return {}

    def pay(self, agent, actions):
        return float(actions[agent] == self.cue) / self.length


class Salary(Quiz):
    """1 a step, whatever is done."""

    does = spaces.Box(-1, 1, (1,))

    def pay(self, agent, actions):
        return 1.0


class Dependent(Salary):
    """Each agent is paid the other's action."""

    def pay(self, agent, actions):
        return float(actions[self.names[1 - self.names.index(agent)]][0])


class Recall(Quiz):
    """The cue shows at the first step, and counts at the last."""

    sees = spaces.Discrete(4)

    def see(self, agent):
        return 3 if self.t else self.cue

    def pay(self, agent, actions):
        return float(self.t == self.length - 1 and actions[agent] == self.cue)


class Forbidden(Quiz):
    """The answer after the cue would pay most, but is masked."""

    def info(self, agent):
        return {"action_mask": (np.arange(3) != (self.cue + 1) % 3).astype(np.int8)}

    def pay(self, agent, actions):
        assert self.info(agent)["action_mask"][actions[agent]]
        return super().pay(agent, actions)


class Everything(Quiz):
    """Odd ids, a picture beside numbers, and an action that is part discrete, part continuous."""

    names = (0, ("left", 1))
    sees = spaces.Dict(
        eye=spaces.Box(0, 255, (16, 20, 3), np.uint8),
        rest=spaces.Tuple([spaces.Discrete(3, start=4), spaces.Box(-np.inf, np.inf, (2,))]),
    )
    does = spaces.Dict(
        keys=spaces.MultiDiscrete([2, 3], start=[1, -1]),
        lever=spaces.Box(
            np.array([2.0, 0.0, -np.inf]), np.array([9.0, np.inf, np.inf]), dtype=float
        ),
    )

    def see(self, agent):
        eye = np.full((16, 20, 3), 80 * self.cue, np.uint8)
        return {"eye": eye, "rest": (self.cue + 4, self.rng.normal(size=2).astype(np.float32))}

    def pay(self, agent, actions):
        return float(actions[agent]["keys"][1] == self.cue - 1)


class Faulty(Quiz):
    """Goes wrong in the way that `fault` names, on its third step."""

    sees = spaces.Box(0, 3, (2,))

    def __init__(self, fault=None, after=0):
        super().__init__(length=5)
        self.fault, self.after, self.resets = fault, after, 0
        if fault == "graph":
            self.sees = spaces.Graph(self.sees, None)
        if fault == "flat teams":
            self.metadata = {"teams": self.possible_agents}

    def render(self):
        return {"floats": [[[0, 0.5, 1]]], "channels first": np.ones((3, 8, 8))}.get(self.fault)

    def reset(self, seed=None, options=None):
        self.resets += 1
        return super().reset(None if self.fault == "unseeded" else seed)

    def has(self, fault, agent):
        return (
            self.fault == fault and self.t == 3 and agent == "agent_1" and self.resets > self.after
        )

    def see(self, agent):
        if self.has("raise", agent):
            raise ZeroDivisionError("the user's own mistake")
        value = np.nan if self.has("nan", agent) else 9 if self.has("stray", agent) else self.cue
        return np.full(3 if self.has("shape", agent) else 2, value, np.float32)

    def info(self, agent):
        return {"action_mask": np.zeros(3, np.int8)} if self.has("stuck", agent) else {}

    def step(self, actions):
        print("chatter")
        if self.fault == "lingers":
            actions = {agent: actions[agent] for agent in self.agents}
        result = list(super().step(actions))
        if self.has("lingers", "agent_1"):
            result[2]["agent_1"] = True
        if self.has("team reward", "agent_1"):
            result[1] = 1.0
        if self.has("shared stats", "agent_1"):
            result[4]["stats"] = {"points": 1}
        if self.fault == "worded stat":
            result[4]["agent_0"] = {"stats": {"cause": "lava"}}
        if self.fault == "unseen end" and not self.agents:
            result[0], result[2], result[3] = {}, {}, dict.fromkeys(actions, True)
        if self.has("stranger", "agent_1"):
            result[1]["ghost"] = 1.0
        if self.has("reward", "agent_1"):
            result[1]["agent_1"] = float("nan")
        return result


class Chaos:
    """Random turns, deaths, arrivals and cuts. Every observation is a new serial number."""

    def __init__(self, agents=3):
        self.possible_agents, self.metadata = [f"agent_{i}" for i in range(agents)], {}
        self.sees, self.does = spaces.Box(0, np.inf, (1,)), spaces.Discrete(5)

    def observation_space(self, agent):
        return self.sees

    def action_space(self, agent):
        return self.does

    def serial(self):
        self.count += 1
        return np.array([self.count], np.float32)

    def begin(self, seed):
        self.rng, self.count = np.random.default_rng(seed), seed % 10_000 * 1000
        starters = self.rng.integers(1, len(self.possible_agents) + 1)
        self.agents, self.waiting = self.possible_agents[:starters], self.possible_agents[starters:]

    def chances(self, chance):
        return {agent: bool(self.rng.random() < chance) for agent in self.agents}

    def pay(self):
        return {agent: float(self.rng.integers(-3, 4)) for agent in self.agents}


class ParallelChaos(Chaos, ParallelEnv):
    def reset(self, seed=None, options=None):
        self.begin(seed)
        return {a: self.serial() for a in self.agents}, {"extra": {}}

    def step(self, actions):
        rewards, ended, cut = self.pay(), self.chances(0.15), self.chances(0.1)
        if self.waiting and self.rng.random() < 0.4:
            self.agents.append(joiner := self.waiting.pop())
            rewards[joiner], ended[joiner], cut[joiner] = 0.0, False, False
        observations = {a: self.serial() for a in self.agents}
        self.agents[:] = [a for a in self.agents if not (ended[a] or cut[a])]
        return observations, rewards, ended, cut, {}


class TurnChaos(Chaos, AECEnv):
    def reset(self, seed=None, options=None):
        self.begin(seed)
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0.0) for _ in "ab")
        self.terminations, self.truncations = self.chances(0), self.chances(0)
        self.infos = {a: {} for a in self.agents}
        self.agent_selection = self.agents[-1]

    def observe(self, agent):
        return self.serial()

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            return self._was_dead_step(action)
        if self.waiting and self.rng.random() < 0.4:
            self.agents.append(joiner := self.waiting.pop())
            self._cumulative_rewards[joiner], self.infos[joiner] = 0.0, {}
        self._cumulative_rewards[mover] = 0.0
        self.rewards, self.terminations, self.truncations = (
            self.pay(),
            self.chances(0.08),
            self.chances(0.05),
        )
        self._accumulate_rewards()
        live = [a for a in self.agents if not (self.terminations[a] or self.truncations[a])]
        self.agent_selection = str(self.rng.choice(live or self.agents))
        self._deads_step_first()
