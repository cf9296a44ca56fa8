"""Predators and prey: slow adversaries are paid for touching fast agents."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from marl_envs.batch import Array, Group
from marl_envs.entities import Layout, Part
from marl_envs.particles.engine import (
    CURRICULUM,
    MAX_BODIES,
    PARTIAL_SIGHT,
    Body,
    Count,
    ParticleArguments,
    Particles,
    named,
    offsets,
)
from marl_envs.particles.physics import distances
from marl_envs.particles.steering import length, move, pick, points
from marl_envs.particles.table import Sight

PREDATOR = Body(0.075, solid=True, thrust=3.0, top_speed=1.0)
PREY = Body(0.05, solid=True, thrust=4.0, top_speed=1.3)
OBSTACLE = Body(0.2, solid=True)
TOUCH = 10.0  # the reward for one

# The pushes that the bots weigh up. Discrete agents have only the first five.
COMPASS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1), (-1, -1), (-1, 1), (1, -1), (1, 1)])
FEAR = 0.15  # the distance over which the prey's dread of a predator fades
EDGE = 0.1  # its dread of the field's edge, where a predator on top of it is 1


class TagArguments(ParticleArguments):
    num_good: Count = 1
    num_adversaries: Count = 3
    num_obstacles: int = Field(2, ge=0, le=MAX_BODIES)

    namesake = "mpe/simple_tag-v4"
    left_out = CURRICULUM + PARTIAL_SIGHT


def straying(coordinate: Array) -> Array:
    """What the prey pays, on each axis, for nearing or leaving the edge of the field."""
    out = np.abs(coordinate)
    beyond = np.exp(np.minimum(2 * out - 2, np.log(10)))
    return np.where(out < 1, 10 * np.maximum(out - 0.9, 0), beyond)


class Tag(Particles[TagArguments]):
    accepts = TagArguments
    stat_names = ("touches",)

    def __init__(self, arguments: TagArguments, worlds: int = 1, seed: int | None = None) -> None:
        super().__init__(arguments, worlds, seed)
        predators = named("adversary", arguments.num_adversaries, PREDATOR)
        prey = named("agent", arguments.num_good, PREY)
        obstacles = [OBSTACLE] * arguments.num_obstacles
        self.populate(predators | prey, obstacles, teams=[list(predators), list(prey)])

    def arrange(self, worlds: Array) -> None:
        super().arrange(worlds)
        self.table.landmarks[..., worlds] *= 0.9

    def sight(self, sees: Sight) -> list[Array]:
        first = self.arguments.num_adversaries
        prey = sees.velocities(range(first, first + self.arguments.num_good))
        return [sees.velocity, sees.position, sees.landmarks, sees.others, prey]

    def layout(self, group: Group) -> Layout:
        given, hunting = self.arguments, group.name == "adversary"
        obstacles = offsets("obstacles", given.num_obstacles)
        predators = offsets("predators", given.num_adversaries - hunting)
        # The prey's positions and velocities lie apart, so their order must be kept.
        return Part(size=4), obstacles, predators, Part(size=4 * (given.num_good - (not hunting)))

    def score(self, rewards: Array) -> None:
        first = self.arguments.num_adversaries
        predators, prey = self.table.agents[:first], self.table.agents[first:]
        caught = (distances(predators, prey) < PREDATOR.radius + PREY.radius).sum(axis=0)
        touches = caught.sum(axis=0)
        rewards[:first] = TOUCH * touches
        rewards[first:] = -TOUCH * caught - straying(prey).sum(axis=1)
        self.tally += touches

    def summary(self) -> Sequence[Array]:
        return (self.tally,)

    def bot(self, group: str, seats: Array, observations: Array, masks: Array | None) -> Array:
        arguments, seen = self.arguments, points(observations)
        velocity, position = seen[:, 0], seen[:, 1]
        obstacles, agents = np.split(seen[:, 2:], [arguments.num_obstacles], axis=1)
        pushes = COMPASS if arguments.continuous_actions else COMPASS[:5]
        if group == "adversary":
            prey, speeds = np.split(agents[:, arguments.num_adversaries - 1 :], 2, axis=1)
            nearest = length(prey).argmin(axis=1)
            prey, speed = pick(prey, nearest), pick(speeds, nearest)
            lead = np.clip(2 * length(prey), 0.2, 0.6)[:, None]  # seconds to aim ahead of it
            ends = _glide(velocity, pushes * PREDATOR.thrust)
            merit = -length(ends - (prey + lead * speed)[:, None])
            merit -= _blocked(ends, obstacles, PREDATOR)
        else:
            ends = _glide(velocity, pushes * PREY.thrust)
            predators = agents[:, None, : arguments.num_adversaries]
            merit = -np.exp(-length(ends[:, :, None] - predators) / FEAR).sum(axis=2)
            merit -= EDGE * ((position[:, None] + ends) ** 4).sum(axis=2)
            merit -= _blocked(ends, obstacles, PREY)
        return move(pushes[merit.argmax(axis=1)], arguments.continuous_actions)


def _glide(velocity: Array, forces: Array) -> Array:
    """`[row, push, axis]`: about how far each force would take an agent in three steps."""
    ends: Array = 0.225 * velocity[:, None] + 0.027 * forces
    return ends


def _blocked(ends: Array, obstacles: Array, body: Body) -> Array:
    """`[row, push]`: how deep in obstacles those places lie."""
    depth = OBSTACLE.radius + body.radius - length(ends[:, :, None] - obstacles[:, None])
    total: Array = np.maximum(depth, 0).sum(axis=2)
    return total
