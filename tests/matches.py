"""A stand-in environment and player for the tests of videos and the window."""

from types import SimpleNamespace

import numpy as np
from gymnasium import spaces

from marl_envs.batch import Batch, Step, form_groups

THREE = spaces.Discrete(3)


class Counter(Batch):
    """Pays each agent its number a step for `length` steps, and notes the moves that it gets."""

    worlds, fps = 1, 10

    def __init__(
        self, length=5, space=THREE, turn_based=False, agents=2, shape=(3, 201), legal=None
    ):
        self.length, self.turn_based, self.shape = length, turn_based, shape
        self.groups = form_groups({f"player_{i}": (THREE, space) for i in range(agents)})
        self.teams, self.moves, self.seeds, self.drawn = [self.agents], [], [], []
        masks = {"player": np.tile(np.isin(range(space.n), legal), (1, agents, 1))} if legal else {}
        self.now = Step.blank({"player": np.zeros((1, agents))}, masks)

    def reset(self, seed=None):
        self.seeds.append(seed)
        return self._show(0)

    def step(self, actions):
        if self.now.done[0]:
            return self._show(0)
        self.moves.append(actions["player"][self.now.acting].ravel().tolist())
        return self._show(self.clock + 1)

    def _show(self, clock):
        self.clock, now, slots = clock, self.now, np.arange(len(self.agents))
        now.first[0], now.done[0], now.rewards[0] = (
            clock == 0,
            clock == self.length,
            slots * (clock > 0),
        )
        now.acting[0] = ~now.done & ((slots == clock % len(slots)) | (not self.turn_based))
        return now

    def state(self):
        return np.array([[self.clock]], np.float32)

    def frame(self):
        self.drawn.append(self.clock)
        return np.full((*self.shape, 3), (200, 40, self.clock % 256), np.uint8)


class Ones:
    """A player that always chooses 1, and notes whether each step that it saw was final."""

    def __init__(self, batch):
        self.groups, self.calls = batch.groups, []

    def __call__(self, step):
        self.calls.append(bool(step.done[0]))
        return {
            g.name: np.ones((1, g.size, int(np.prod(g.action_space.shape))), np.float32)
            for g in self.groups
        }


def cast(batch, act, human=None, advice=None):
    """Stands in for a `Cast`."""
    return SimpleNamespace(
        batch=batch,
        act=act,
        human=human,
        env="",
        seat=lambda episode, seed: ("A test", ()),
        advice=advice or (lambda step, slot: None),
        odds=lambda step, slot: None,
    )
