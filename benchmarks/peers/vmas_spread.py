"""VMAS's version of spread."""

from collections.abc import Iterator
from itertools import cycle

import torch
import vmas

from peers.mpe2_spread import EPISODE


def stepping(agents: int, worlds: int) -> Iterator[int]:
    torch.set_grad_enabled(False)
    env = vmas.make_env("simple_spread", worlds, seed=0, n_agents=agents, max_steps=EPISODE)
    draws = cycle([env.get_random_actions() for _ in range(5)])
    while True:
        for _ in range(EPISODE):
            env.step(next(draws))
            yield worlds
        env.reset()
