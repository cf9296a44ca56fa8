"""The one loop: act, store, step, learn. It names no algorithm and no environment."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np
import torch

from marl import algorithms
from marl._utils.errors import DIVERGED, MarlError, RunError, users_traceback
from marl.config.plan import Plan
from marl.evaluation.episodes import EpisodeStats, team_seats
from marl.learners.learner import Clock, Explorer, Learner, Setup
from marl.learners.saving import fitting
from marl.policies.controller import Controller, GroupController
from marl.policies.factory import PlayerFactory
from marl.policies.player import Player, network_of, playing
from marl.policies.pool import OpponentPool
from marl.policies.saved import SavedPolicy
from marl.replay.buffer import CPU, Replay
from marl.settings.learners import OnPolicySettings
from marl.training.policies import initial_policy

REHEARSED_UPDATES, REHEARSED_STEPS = 4, 100  # the latter are batched steps


class Loop:
    def advance(self, progress: float) -> None:
        """One step in every world, and the updates that it has earned."""
        step, clock = self.batch.now, self.clock
        clock.progress = progress
        with self._users_code():
            moves = self.controller(step)
        state = self.batch.state() if self.plan.contents.state else None
        self.replay.add(step, moves.unit, moves.deciding, self.learning, state, moves.extras)
        clock.steps_before = clock.steps
        clock.steps += int(np.count_nonzero(step.acting.any(1)))

        self.batch.send(moves.real)  # workers step while the learners update
        with self._users_code():
            for learner in self.learners.values():
                learner.train()
        if self.pool:
            self.pool.tick(self.replay.written, progress)
        step = self.episode_stats.add(self.batch.recv())

        if step.done.any():
            self.episodes += int((ended := step.done & ~step.failed).sum())
            self.return_sum += self.episode_stats.returns[ended].sum(0)
            self.failures += int(step.failed.sum())
            self.replay.abandon_episodes(step.failed)

    def __init__(self, plan: Plan, player_factory: PlayerFactory, rehearse: bool = True) -> None:
        self.plan, self.batch = plan, player_factory.batch
        batch, run, config = self.batch, plan.run, plan.config
        self._users = " or ".join(_users_classes(plan))
        if self._users and rehearse:
            _rehearse(plan, player_factory)

        device = torch.device(config.device)
        storage = device if run.replay_on_device else CPU
        self.replay = Replay(batch, run.replay_size, plan.contents, device, storage)
        self.rng = np.random.default_rng([config.seed, 2])  # apart from the worlds' own draws
        self.clock = Clock(run.warmup_steps, run.practice_steps)
        self._torch_rng = torch.Generator().manual_seed(config.seed).get_state()
        with self._users_code(always=True):
            self._build(player_factory, device)
        self.episode_stats = EpisodeStats(batch, run.max_episode_steps)
        self.episode_stats.add(batch.reset(config.seed))
        self.episodes = self.failures = 0
        self.return_sum = np.zeros(len(batch.agents))  # over all finished episodes

    @property
    def steps(self) -> int:
        return self.clock.steps

    def snapshot(self) -> SavedPolicy:
        """A copy of the present policies, on the CPU."""
        found = {name: network_of(player) for name, player in self.players.items()}
        nets = {name: net.copy() for name, net in found.items() if net}
        if not all(p.isfinite().all() for net in nets.values() for p in net.parameters()):
            raise RunError(f"the weights are not finite at step {self.steps:,}: {DIVERGED}")
        config = self.plan.config
        return SavedPolicy(
            self.batch.groups, nets, self.plan.fixed, config.env, config.env_args, self.steps
        )

    def state_dict(self) -> dict[str, Any]:
        counts = ("steps", "episodes", "failures", "return_sum")
        return {
            "counts": {name: getattr(self, name) for name in counts},
            "layout": [self.replay.worlds, self.replay.length],
            "rng": self.rng.bit_generator.state,
            "torch_rng": self._torch_rng,
            "worlds": self.batch.snapshot(),
            "parts": {name: part.state_dict() for name, part in self._parts().items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["layout"] != [self.replay.worlds, self.replay.length]:
            raise ValueError("num_envs or replay_size has changed")
        self._take_counts(state)
        for name, part in self._parts().items():
            part.load_state_dict(state["parts"][name])
        if state["worlds"] is not None:
            self.batch.restore(state["worlds"])
        else:  # the environment cannot be saved, so its worlds begin new episodes
            self._begin_episodes()

    def inherit(self, previous: "Loop") -> None:
        """Goes on from a loop whose environment had other arguments, and perhaps other agents.

        If the spaces are the same, everything carries over. Otherwise the replay begins empty,
        and so does any part of a learner whose shape has changed.
        """
        state = previous.state_dict()
        if (
            previous.batch.groups == self.batch.groups
            and previous.plan.contents == self.plan.contents
        ):
            return self.load_state_dict(state | {"worlds": None})
        for name, policy in self.trained.items():
            previous.trained[name].adapted(policy.group)  # or refuse
        if len(state["counts"]["return_sum"]) != len(self.return_sum):
            state["counts"]["return_sum"] = self.return_sum
        self._take_counts(state)
        for name, learner in self.learners.items():
            saved = state["parts"][f"learner.{name}"] | {"sampler": None}
            learner.load_state_dict(fitting(saved, learner.state_dict()))
        if self.pool:
            self.pool.load_state_dict(state["parts"]["pool"])
        self._begin_episodes()

    def _take_counts(self, state: dict[str, Any]) -> None:
        counts = dict(state["counts"])
        self.clock.steps = counts.pop("steps")
        vars(self).update(counts)
        self.rng.bit_generator.state = state["rng"]
        if state["torch_rng"] is not None:
            self._torch_rng = torch.as_tensor(state["torch_rng"])

    def _begin_episodes(self) -> None:
        self.replay.abandon_episodes()
        self.episode_stats.add(self.batch.reset(int(self.rng.integers(2**31))))

    def _parts(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in ("replay", "controller", "episode_stats")}
        parts |= {f"learner.{name}": learner for name, learner in self.learners.items()}
        return parts | ({"pool": self.pool} if self.pool else {})

    def _build(self, factory: PlayerFactory, device: torch.device) -> None:
        """Every policy comes before any learner, since a centralised critic reads them all."""
        plan, groups = self.plan, {group.name: group for group in self.batch.groups}
        self.trained = {
            group.name: initial_policy(plan, job, group, factory).to(device)
            for job in plan.jobs
            for group in job.groups
        }
        self.players = {name: playing(net, self.rng) for name, net in self.trained.items()}
        for name, source in plan.fixed.items():
            player = factory.player(source, groups[name], self.rng)
            net = network_of(player)
            self.players[name] = playing(net.copy().to(device), self.rng) if net else player

        self.learners: dict[str, Learner] = {}  # by the first of its groups
        by_group: dict[str, Learner] = {}
        for job in plan.jobs:
            names = [group.name for group in job.groups]
            policies = {name: self.trained[name] for name in names}
            setup = Setup(
                settings=plan.learners[names[0]],
                policies=policies,
                replay=self.replay,
                rng=self.rng.spawn(1)[0],
                clock=self.clock,
                players=self.players,
                trained=self.trained,
                learners=by_group,
            )
            learner = job.kind(setup)
            if not hasattr(learner, "setup"):
                raise MarlError(f"{job.kind.__name__}.__init__ must call super().__init__(setup)")
            self.learners[names[0]] = learner
            by_group |= dict.fromkeys(names, learner)
        explorers = {name: Explorer(by_group[name], net) for name, net in self.trained.items()}
        self._seat(self.players | explorers, device)

    def _seat(self, players: dict[str, Player], device: torch.device) -> None:
        """In the pool's worlds one team, in turn, is the learners', and the rest are rivals."""
        batch, run = self.batch, self.plan.run
        self.learning = np.ones((batch.worlds, len(batch.agents)), bool)
        self.pool, rivals = None, {}
        if run.pool_size:
            rivals = {name: net.copy().to(device) for name, net in self.trained.items()}
            self.pool = OpponentPool(self.trained, rivals, run.pool_size, self.rng)
            teams = team_seats(batch)
            worlds = np.arange(max(ceil(batch.worlds * run.pool_share), len(teams)))
            self.learning[worlds] = teams[worlds % len(teams)]
        controllers = []
        for group in batch.groups:
            own = self.learning[:, group.slots] | (group.name not in rivals)
            controllers.append(GroupController(group, players[group.name], own, device))
            if group.name in rivals:
                rival = playing(rivals[group.name], self.rng)
                controllers.append(GroupController(group, rival, ~own, device))
        self.controller = Controller(controllers)

    @contextmanager
    def _users_code(self, always: bool = False) -> Iterator[None]:
        """Gives torch the run's own random state, and shows an error from the user's frames on."""
        if not (self._users or always):
            yield
            return
        outside = torch.get_rng_state()
        torch.set_rng_state(self._torch_rng)
        try:
            yield
        except Exception as error:
            if not self._users or isinstance(error, MarlError | RunError):
                raise
            raise RunError(f"{users_traceback(error)}\n{self._users} raised this error") from error
        finally:
            self._torch_rng = torch.get_rng_state()
            torch.set_rng_state(outside)


def _users_classes(plan: Plan) -> list[str]:
    """The names of the learners and networks that are not built in."""
    kinds = [job.kind for job in plan.jobs]
    own = [kind for kind in kinds if not kind.__module__.startswith(algorithms.__name__)]
    return list(dict.fromkeys(kind.__name__ for kind in [*own, *plan.networks.values()] if kind))


def _rehearse(plan: Plan, player_factory: PlayerFactory) -> None:
    """Makes a few updates and throws them away, so that a user's mistake shows before training."""
    learners = {
        name: s.model_copy(update={"rollout_length": 8}) if isinstance(s, OnPolicySettings) else s
        for name, s in plan.learners.items()
    }
    loop = Loop(replace(plan, learners=learners), player_factory, rehearse=False)
    loop.clock.warmup = loop.clock.practice = 0
    for _ in range(REHEARSED_STEPS):
        loop.advance(0.0)
        if min(learner.updates for learner in loop.learners.values()) >= REHEARSED_UPDATES:
            break
    loop.state_dict()
