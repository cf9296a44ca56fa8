"""AgileRL's MADDPG and replay on mpe2's spread: one learner, without evolution."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from agilerl.algorithms.maddpg import MADDPG
from agilerl.components.data import MultiAgentTransition, transition_to_tensordict
from agilerl.components.replay_buffer import ReplayBuffer

from peers.mpe2_spread import EPISODE, Array, Curve, Worlds

# What the algorithm's own defaults leave open.
UNSET = {"num_envs": 10, "replay_size": 100_000, "warmup_steps": 0}


class Learner:
    """Settings have our names. Those that are left out keep AgileRL's defaults."""

    def __init__(self, agents: int, given: dict[str, Any]) -> None:
        torch.manual_seed(0)
        self.settings = settings = UNSET | given
        self.worlds = Worlds(settings["num_envs"], agents)
        env, names = self.worlds.envs[0], self.worlds.agents
        # AgileRL shares weights between the agents whose names agree up to an underscore.
        self.ids = [n if settings.get("share_weights", True) else n.replace("_", "") for n in names]
        task = [*map(env.observation_space, names)], [*map(env.action_space, names)], self.ids
        options = {key: settings[key] for key in ("batch_size", "gamma", "tau") if key in settings}
        if "hidden" in settings:
            options["net_config"] = _net_config(*settings["hidden"])
        self.maddpg = MADDPG(
            *task, vect_noise_dim=settings["num_envs"], O_U_noise="noise" not in settings, **options
        )
        if "hidden" in settings:
            # Its configuration gives an actor one hidden layer more than its critic: remove it.
            for actor in (*self.maddpg.actors.values(), *self.maddpg.actor_targets.values()):
                actor.encoder.model = actor.encoder.model[:2]
        self.replay = ReplayBuffer(settings["replay_size"])

    def act(self, observations: Array, explore: bool = False) -> tuple[Array, Array]:
        """Actions for the environment, and the same in [-1, 1] for the replay."""
        self.maddpg.set_training_mode(explore)
        real, unit = self.maddpg.get_action(self._by_agent(observations))
        return np.stack([real[i] for i in self.ids], 1), np.stack([unit[i] for i in self.ids], 1)

    def episode(self, seed: int) -> Iterator[Any]:
        """Explores in every world, and yields each step's transitions."""
        now = self.worlds.reset(seed)
        self.maddpg.reset_action_noise(list(range(len(now))))
        for _ in range(EPISODE):
            real, unit = self.act(now, explore=True)
            if self.replay.counter < self.settings["warmup_steps"]:
                real = torch.rand(real.shape).numpy()
                unit = 2 * real - 1
            later, rewards = self.worlds.step(real)
            columns = {"obs": now, "action": unit, "reward": rewards, "next_obs": later}
            columns["done"] = np.zeros_like(rewards)  # a time limit is not a termination
            fields = {key: self._by_agent(column) for key, column in columns.items()}
            transitions = transition_to_tensordict(MultiAgentTransition(**fields))
            transitions.batch_size = torch.Size([len(now)])
            yield transitions
            now = later

    def update(self) -> None:
        self.maddpg.learn(self.replay.sample(self.maddpg.batch_size))

    def follow_schedules(self, curve: Curve) -> None:
        for noise in self.maddpg.expl_noise.values():
            noise.fill_(curve.follow(self.settings["noise"]))
        for network in ("actor", "critic"):
            for _, optimiser in getattr(self.maddpg, f"{network}_optimizers").items():
                optimiser.param_groups[0]["lr"] = curve.follow(self.settings[f"{network}_lr"])

    def _by_agent(self, array: Array) -> dict[str, Array]:
        return dict(zip(self.ids, array.swapaxes(0, 1), strict=True))


def updating(agents: int, rows: int, settings: dict[str, Any]) -> Iterator[int]:
    learner = Learner(agents, settings | {"replay_size": rows})
    played = torch.cat(list(learner.episode(0)))
    while not learner.replay.is_full:  # mpe2 is slow, and what the rows hold costs nothing
        learner.replay.add(played)
    while True:
        learner.update()
        yield 1


def train(settings: dict[str, Any] | None, **budget: Any) -> dict[str, Any]:
    learner, curve = Learner(3, settings or {}), Curve(**budget)
    replay, updates = learner.replay, 0
    every = learner.settings.get("update_every", learner.maddpg.learn_step)
    first = max(learner.settings["warmup_steps"], learner.maddpg.batch_size)
    while True:
        for transitions in learner.episode(replay.counter):
            replay.add(transitions)
            if settings:
                learner.follow_schedules(curve)
            while updates < (replay.counter - first) // every:
                updates += 1
                learner.update()
            curve.tick(lambda observations: learner.act(observations)[0])
            if curve.progress >= 1:
                return {"curve": curve.points, "steps": replay.counter, "updates": updates}


def _net_config(first: int, *rest: int) -> dict[str, Any]:
    return {
        "latent_dim": first,
        "max_latent_dim": 2 * first,
        "encoder_config": {"hidden_size": [first], "layer_norm": False},
        "head_config": {"hidden_size": list(rest), "layer_norm": False},
    }
