"""Keep-away: an agent makes for its goal, and an adversary tries to shove it off."""

from collections.abc import Sequence

import numpy as np

from marl_envs.batch import Array
from marl_envs.particles.engine import PARTIAL_SIGHT, Body, ParticleArguments, Particles
from marl_envs.particles.steering import approach, length, move, pick, points
from marl_envs.particles.table import Sight

ADVERSARY, AGENT = range(2)
LANDMARK_COLOURS = np.array([(0.1, 0.9, 0.1), (0.1, 0.1, 0.9)])
AGENT_COLOURS = np.array([(0.25, 0.75, 0.25), (0.25, 0.25, 0.75)])  # by its goal
OWN_COLOUR, MARK_COLOURS = slice(3), slice(3, 9)  # rows of the facts


class PushArguments(ParticleArguments):
    namesake = "mpe/simple_push-v3"
    left_out = PARTIAL_SIGHT


class Push(Particles[PushArguments]):
    accepts = PushArguments
    stat_names = ("distance", "adversary_distance")

    def __init__(self, arguments: PushArguments, worlds: int = 1, seed: int | None = None) -> None:
        super().__init__(arguments, worlds, seed)
        agents = dict.fromkeys(["adversary_0", "agent_0"], Body(solid=True))
        self.populate(agents, [Body()] * 2, [[agent] for agent in agents], MARK_COLOURS.stop)

    def arrange(self, worlds: Array) -> None:
        goal = self.draw_landmark(worlds)
        super().arrange(worlds)
        self.set_goal(worlds, goal)
        self.table.facts[OWN_COLOUR, worlds] = AGENT_COLOURS[goal].T
        self.table.facts[MARK_COLOURS, worlds] = LANDMARK_COLOURS.reshape(-1, 1)

    def sight(self, sees: Sight) -> list[Array]:
        if sees.slot == ADVERSARY:
            return [sees.velocity, sees.landmarks, sees.others]
        own, marks = sees.facts(OWN_COLOUR), sees.facts(MARK_COLOURS)
        return [sees.velocity, sees.goal, own, sees.landmarks, marks, sees.others]

    def score(self, rewards: Array) -> None:
        distance = self.goal_distances()
        rewards[ADVERSARY] = distance[AGENT] - distance[ADVERSARY]
        rewards[AGENT] = -distance[AGENT]

    def summary(self) -> Sequence[Array]:
        distance = self.goal_distances()
        return distance[AGENT], distance[ADVERSARY]

    def bot(self, group: str, seats: Array, observations: Array, masks: Array | None) -> Array:
        velocity = observations[:, :2]
        if group == "agent":
            target = observations[:, 2:4]
        else:
            landmarks, rival = points(observations[:, 2:6]), observations[:, None, 6:]
            target = pick(landmarks, length(landmarks - rival).argmin(axis=1))
        return move(approach(target, velocity), self.arguments.continuous_actions)
