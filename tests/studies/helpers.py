"""A user's own project in a temporary folder, and small things that the tests share."""

import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from marl.cli import main
from marl.studies.workers import Workers, attempt

TINY = {"evaluations": 2, "eval_episodes": 4, "num_envs": 4, "hidden": [8], "batch_size": 8}
TINY |= {"update_every": 8}
TINY_FLAGS = [word for key, value in TINY.items() for word in ("--set", f"{key}={value}")]
SPREAD = ["compare", "spread", "--algo", "maddpg", "--algo", "ddpg", "--seeds", "3"]
SPREAD += ["--steps", "400", "--episodes", "8", *TINY_FLAGS]
MARKUP = "=<script>console.error(1)</script> $x^$"

GAME = f'''
import os

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

from prize import PRIZE


class Bid(ParallelEnv):
    """One move: whoever bids higher takes the prize from the other."""

    metadata = {{"name": "bid"}}
    possible_agents = ("left", "right")

    def __init__(self, table=None):
        self.prize = PRIZE if table is None else float(open(table).read())

    def observation_space(self, agent):
        return Box(0, 1, (1,), np.float32)

    def action_space(self, agent):
        return Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self.each(np.ones(1, np.float32)), self.each({{}})

    def step(self, actions):
        gain = self.prize * np.sign(actions["left"] - actions["right"])
        stats = {{"pid": os.getpid(), "path_length": len(__file__), {MARKUP!r}: 1}}
        self.agents = []
        seen, rewards = self.each(np.ones(1, np.float32)), {{"left": gain, "right": -gain}}
        return seen, rewards, self.each(True), self.each(False), self.each({{"stats": stats}})

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)
'''
BOTS = """
import os
from pathlib import Path

BROKEN = Path(__file__).with_name("broken")


def timid(observation):
    return 0


def raises(observation):
    if BROKEN.exists():
        raise KeyError("out of ideas")
    return 0


def dies(observation):
    if BROKEN.exists():
        os.kill(os.getpid(), 9)
    return 0
"""
LEARNER = """
from marl.algorithms import DQN


class Marked(DQN):
    def metrics(self):
        return super().metrics() | {{"mark": {mark}}}
"""


class InThisProcess(Workers):
    def __init__(self, slots):
        super().__init__(1)

    def run(self, queue):
        while queue:
            yield [(job := queue.popleft(), attempt(job))]


def make_project(folder):
    """Gives the target. The game imports its neighbour `prize`."""
    for name, text in {"bid": GAME, "prize": "PRIZE = 1\n", "bidders": BOTS}.items():
        (folder / f"{name}.py").write_text(text)
    return f"{folder / 'bid.py'}:Bid"


def exit_code(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return stop.value.code


def same_weights(one, other):
    ours, theirs = (load_file(Path(folder, "last.safetensors")) for folder in (one, other))
    return ours.keys() == theirs.keys() and all(np.array_equal(ours[k], theirs[k]) for k in ours)


def written(study):
    """When each run's files were written."""
    return {path: path.stat().st_mtime_ns for path in Path(study).glob("runs/*/*.*")}


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found
