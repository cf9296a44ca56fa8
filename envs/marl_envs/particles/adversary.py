"""Physical deception: reach the goal without showing an adversary which landmark it is."""

from collections.abc import Sequence

import numpy as np

from marl_envs.batch import Array, Group
from marl_envs.entities import Layout, Part
from marl_envs.particles.engine import (
    PARTIAL_SIGHT,
    Body,
    Count,
    ParticleArguments,
    Particles,
    named,
    offsets,
)
from marl_envs.particles.steering import assigned, length, move, points
from marl_envs.particles.table import Sight

ADVERSARY = 0
AGENT, LANDMARK = Body(0.15), Body(0.08)


class AdversaryArguments(ParticleArguments):
    N: Count = 2

    namesake = "mpe/simple_adversary-v3"
    left_out = PARTIAL_SIGHT


class Adversary(Particles[AdversaryArguments]):
    accepts = AdversaryArguments
    stat_names = ("goal_reached", "adversary_reached")

    def __init__(
        self, arguments: AdversaryArguments, worlds: int = 1, seed: int | None = None
    ) -> None:
        super().__init__(arguments, worlds, seed)
        spy, team = named("adversary", 1, AGENT), named("agent", arguments.N, AGENT)
        self.populate(spy | team, [LANDMARK] * arguments.N, teams=[list(spy), list(team)])

    def arrange(self, worlds: Array) -> None:
        goal = self.draw_landmark(worlds)
        super().arrange(worlds)
        self.set_goal(worlds, goal)

    def sight(self, sees: Sight) -> list[Array]:
        if sees.slot == ADVERSARY:
            return [sees.landmarks, sees.others]
        return [sees.goal, sees.landmarks, sees.others]

    def layout(self, group: Group) -> Layout:
        count = self.arguments.N
        if group.name == "adversary":
            return offsets("landmarks", count), offsets("agents", count)
        goal = adversary = Part(size=2)
        return goal, offsets("landmarks", count), adversary, offsets("teammates", count - 1)

    def score(self, rewards: Array) -> None:
        distance = self.goal_distances()
        rewards[ADVERSARY] = -distance[ADVERSARY]
        rewards[1:] = distance[ADVERSARY] - distance[1:].min(axis=0)

    def summary(self) -> Sequence[Array]:
        touching = self.goal_distances() < AGENT.radius + LANDMARK.radius
        return touching[1:].max(axis=0), touching[ADVERSARY]

    def bot(self, group: str, seats: Array, observations: Array, masks: Array | None) -> Array:
        count, seen = self.arguments.N, points(observations)
        landmarks, others = seen[:, -2 * count : -count], seen[:, -count:]
        if group == "adversary":
            # The nearer the team is to a landmark, the likelier that it is the goal.
            gap = length(landmarks[:, :, None] - others[:, None]).min(axis=2)
            belief = np.exp((gap.min(axis=1, keepdims=True) - gap) / 0.1)[..., None]
            target = (belief * landmarks).sum(axis=1) / belief.sum(axis=1)
        else:
            target = assigned(others[:, 1:], landmarks)  # covering them all gives nothing away
        # Nobody sees its own velocity, so push gently enough for friction to do the braking.
        continuous = self.arguments.continuous_actions
        return move(target * (1 if continuous else 3), continuous)
