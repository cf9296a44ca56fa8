"""Cooperative communication: one agent knows the goal, and only the other can move."""

from collections.abc import Sequence

import numpy as np

from marl_envs.batch import Array
from marl_envs.particles.engine import Body, ParticleArguments, Particles
from marl_envs.particles.steering import approach, move, pick, points, say
from marl_envs.particles.table import Sight

SPEAKER, LISTENER = range(2)
WORDS = 3
RADIUS, LANDMARK_RADIUS = 0.075, 0.04
COLOURS = 0.15 + 0.5 * np.eye(3)  # the landmarks: red, green and blue


class SpeakerListenerArguments(ParticleArguments):
    namesake = "mpe/simple_speaker_listener-v4"


class SpeakerListener(Particles[SpeakerListenerArguments]):
    accepts = SpeakerListenerArguments
    stat_names = ("target_reached", "distance")

    def __init__(
        self, arguments: SpeakerListenerArguments, worlds: int = 1, seed: int | None = None
    ) -> None:
        super().__init__(arguments, worlds, seed)
        agents = {"speaker_0": Body(RADIUS, words=WORDS), "listener_0": Body(RADIUS)}
        self.populate(agents, [Body(LANDMARK_RADIUS)] * len(COLOURS), facts=3)

    def arrange(self, worlds: Array) -> None:
        goal = self.draw_landmark(worlds)
        super().arrange(worlds)
        self.set_goal(worlds, goal)
        self.table.facts[:, worlds] = COLOURS[goal].T

    def sight(self, sees: Sight) -> list[Array]:
        if sees.slot == SPEAKER:
            return [sees.facts(slice(3))]
        return [sees.velocity, sees.landmarks, sees.message(SPEAKER)]

    def score(self, rewards: Array) -> None:
        rewards[:] = -(self.goal_distances()[LISTENER] ** 2)

    def summary(self) -> Sequence[Array]:
        distance = self.goal_distances()[LISTENER]
        return distance < RADIUS + LANDMARK_RADIUS, distance

    def bot(self, group: str, seats: Array, observations: Array, masks: Array | None) -> Array:
        continuous = self.arguments.continuous_actions
        if group == "speaker":
            return say(observations.argmax(axis=1), WORDS, continuous)
        seen, heard = points(observations[:, :-WORDS]), observations[:, -WORDS:]
        velocity, landmarks = seen[:, 0], seen[:, 1:]
        named = pick(landmarks, heard.argmax(axis=1))
        target = np.where(heard.any(axis=1, keepdims=True), named, landmarks.mean(axis=1))
        return move(approach(target, velocity), continuous)
