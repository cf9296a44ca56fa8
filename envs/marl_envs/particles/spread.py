"""Cooperative navigation: cover every landmark without bumping into each other."""

from collections.abc import Sequence
from math import sqrt

import numpy as np
from pydantic import Field

from marl_envs.batch import Array, Group
from marl_envs.compiled import kernel
from marl_envs.entities import Layout, Part
from marl_envs.particles.engine import (
    CURRICULUM,
    PARTIAL_SIGHT,
    Body,
    Count,
    ParticleArguments,
    Particles,
    named,
    offsets,
)
from marl_envs.particles.physics import distances
from marl_envs.particles.steering import approach, assigned, length, move, points
from marl_envs.particles.table import Sight

RADIUS = 0.15
COVERED = 0.1  # from a landmark's centre to an agent's


class SpreadArguments(ParticleArguments):
    N: Count = 3
    local_ratio: float = Field(0.5, ge=0, le=1)

    namesake = "mpe/simple_spread-v4"
    left_out = CURRICULUM + PARTIAL_SIGHT


@kernel
def _score(agents: Array, landmarks: Array, local: float, rewards: Array, tally: Array) -> None:
    count, _, worlds = agents.shape
    shortfall, nearest, bumps = np.zeros(worlds), np.empty(worlds), np.empty(worlds)
    for mark in range(count):
        nearest[:] = np.inf
        for a in range(count):
            for w in range(worlds):
                x, y = (
                    agents[a, 0, w] - landmarks[mark, 0, w],
                    agents[a, 1, w] - landmarks[mark, 1, w],
                )
                nearest[w] = min(nearest[w], x * x + y * y)
        for w in range(worlds):
            shortfall[w] += sqrt(nearest[w])
    for a in range(count):
        bumps[:] = 0
        for b in range(count):
            for w in range(worlds if a != b else 0):
                x, y = agents[a, 0, w] - agents[b, 0, w], agents[a, 1, w] - agents[b, 1, w]
                bumps[w] += x * x + y * y < (2 * RADIUS) ** 2
        for w in range(worlds):
            rewards[a, w] = -(1 - local) * shortfall[w] - local * bumps[w]
            tally[a, w] += bumps[w]


class Spread(Particles[SpreadArguments]):
    accepts = SpreadArguments
    stat_names = ("landmarks_covered", "collisions")

    def __init__(
        self, arguments: SpreadArguments, worlds: int = 1, seed: int | None = None
    ) -> None:
        super().__init__(arguments, worlds, seed)
        self.populate(named("agent", arguments.N, Body(RADIUS, solid=True)), [Body()] * arguments.N)

    def sight(self, sees: Sight) -> list[Array]:
        silence = sees.zeros(2 * (self.arguments.N - 1))  # mpe2's channel, which nobody can use
        return [sees.velocity, sees.position, sees.landmarks, sees.others, silence]

    def layout(self, group: Group) -> Layout:
        count = self.arguments.N
        silence = Part(size=2 * (count - 1), ignore=True)
        return Part(size=4), offsets("landmarks", count), offsets("teammates", count - 1), silence

    def score(self, rewards: Array) -> None:
        table = self.table
        _score(table.agents, table.landmarks, self.arguments.local_ratio, rewards, self.tally)

    def summary(self) -> Sequence[Array]:
        nearest = distances(self.table.agents, self.table.landmarks).min(axis=0)
        return (nearest < COVERED).sum(axis=0), self.tally

    def bot(self, group: str, seats: Array, observations: Array, masks: Array | None) -> Array:
        count, seen = self.arguments.N, points(observations)
        velocity, landmarks, mates = (
            seen[:, 0],
            seen[:, 2 : 2 + count],
            seen[:, 2 + count : 1 + 2 * count],
        )
        gaps = length(mates)[..., None] + 1e-9
        crowding = (mates / gaps * np.maximum(4 * RADIUS - gaps, 0)).sum(axis=1)
        push = approach(assigned(mates, landmarks) - 0.3 * crowding, velocity)
        return move(push, self.arguments.continuous_actions)
