"""One world being played for an audience, with its running scores."""

from collections.abc import Callable

import numpy as np

from marl.viewer.frames import FrameScene
from marl_envs.batch import Actions, Array, Batch, Step
from marl_envs.drawing.scene import Scene
from marl_envs.game import Game

Act = Callable[[Step], Actions]

HOLD = 0.7  # seconds for which an episode's last picture stays


class Match:
    def __init__(self, batch: Batch, act: Act, seed: int, seat: int | None = None) -> None:
        """`seat` is the slot that a human plays, if any."""
        self.batch, self.act, self.seat = batch, act, seat
        self.episode = 0
        self.restart(seed)

    @property
    def over(self) -> bool:
        return bool(self.batch.now.done[0])

    @property
    def humans_turn(self) -> bool:
        return self.seat is not None and bool(self.batch.now.acting[0, self.seat])

    def restart(self, seed: int) -> None:
        batch = self.batch
        batch.reset(seed)
        self.scene: Scene = (
            batch.scene() if isinstance(batch, Game) else FrameScene(batch, self.seat)
        )
        self.scene.seat = self.seat
        self._count_in()

    def advance(self, move: Array | int | None = None) -> None:
        """Plays one step, with the human's `move` if there is one, or begins the next episode."""
        actions = dict(self.act(self.batch.now))
        if move is not None and self.seat is not None:
            group = next(group for group in self.batch.groups if self.seat < group.slots.stop)
            # A copy, since the player may remember the array that it returned.
            chosen = actions[group.name] = np.array(actions[group.name])
            chosen[0, self.seat - group.slots.start] = np.reshape(move, chosen.shape[2:])
        step = self.batch.step(actions)
        if isinstance(self.scene, FrameScene):
            self.scene.stepped()
        if step.first[0]:
            self._count_in()
        else:
            self.steps += 1
            self.scores += step.rewards[0]

    def _count_in(self) -> None:
        self.episode += 1
        self.steps = 0
        self.scores: Array = self.batch.now.rewards[0].astype(float)
