"""Covert communication: Alice tells Bob a secret while Eve listens. Only Eve lacks the key."""

from collections.abc import Sequence

import numpy as np

from marl_envs.batch import Array
from marl_envs.particles.engine import Body, ParticleArguments, Particles
from marl_envs.particles.steering import say
from marl_envs.particles.table import Sight

EVE, BOB, ALICE = range(3)
WORDS = 4  # though the secret and the key are always one of the first two
SECRET, KEY = slice(WORDS), slice(WORDS, 2 * WORDS)  # rows of the facts, one-hot


class CryptoArguments(ParticleArguments):
    namesake = "mpe/simple_crypto-v3"


class Crypto(Particles[CryptoArguments]):
    accepts = CryptoArguments
    stat_names = ("bob_correct", "eve_correct")
    fps = 5

    def __init__(
        self, arguments: CryptoArguments, worlds: int = 1, seed: int | None = None
    ) -> None:
        super().__init__(arguments, worlds, seed)
        agents = dict.fromkeys(["eve_0", "bob_0", "alice_0"], Body(words=WORDS))
        self.populate(agents, [Body()] * 2, [["eve_0"], ["bob_0", "alice_0"]], KEY.stop)

    def arrange(self, worlds: Array) -> None:
        secret, key = self.draw_landmark(worlds), self.draw_landmark(worlds)
        super().arrange(worlds)  # places matter to nobody, but the next episode's draws follow
        self.set_goal(worlds, secret)
        self.table.facts[SECRET][secret, worlds] = self.table.facts[KEY][key, worlds] = 1

    def sight(self, sees: Sight) -> list[Array]:
        if sees.slot == ALICE:
            return [sees.facts(SECRET), sees.facts(KEY)]
        if sees.slot == BOB:
            return [sees.facts(KEY), sees.message(ALICE)]
        return [sees.message(ALICE)]

    def score(self, rewards: Array) -> None:
        guesses = self.table.message[:ALICE]
        # As in mpe2, saying nothing at all is never an error.
        error = ((guesses - self.table.facts[SECRET]) ** 2).sum(axis=1) * guesses.any(axis=1)
        rewards[EVE] = -error[EVE]
        rewards[BOB] = rewards[ALICE] = error[EVE] - error[BOB]

    def summary(self) -> Sequence[Array]:
        guesses = self.table.message
        correct = (guesses.argmax(axis=1) == self.goal) & guesses.any(axis=1)
        return correct[BOB], correct[EVE]

    def bot(self, group: str, seats: Array, observations: Array, masks: Array | None) -> Array:
        continuous = self.arguments.continuous_actions
        if group == "eve" and continuous:
            return np.zeros_like(observations)  # silence costs nothing
        # A one-time pad: Alice adds the key to the secret, modulo 2, and Bob adds it again.
        # Eve can only repeat what she hears.
        words = observations.reshape(len(observations), observations.shape[1] // WORDS, WORDS)
        actions = say(words.argmax(axis=2).sum(axis=1) % 2, WORDS, continuous)
        if continuous:
            actions[~words[:, -1].any(axis=1)] = 0  # Bob waits until Alice has spoken
        return actions
