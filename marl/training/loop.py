"""The one loop: act, store, step, learn. It names no algorithm and no environment."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np
import torch

from marl import algorithms
from marl._utils.errors import DIVERGED, MarlError, RunError, users_traceback
from marl.config.plan import Plan
from marl.evaluation.episodes import EpisodeStats, seed_for
from marl.learners.learner import Clock, Explorer, Learner, Setup
from marl.learners.saving import fitting
from marl.policies.build import class_name
from marl.policies.controller import Controller, GroupController
from marl.policies.factory import PlayerFactory
from marl.policies.league import League
from marl.policies.lineup import trained_seats
from marl.policies.player import NetworkPlayer, Player
from marl.policies.randomness import seeded
from marl.policies.saved import SavedPolicy
from marl.replay.buffer import CPU, Replay
from marl.settings.learners import OnPolicySettings
from marl.settings.schedules import rate
from marl.training.policies import initial_policies, users_classes
from marl_envs.batch import Step

REHEARSED_UPDATES, REHEARSED_STEPS = 4, 100  # the latter are batched steps


class Loop:
    def advance(self, progress: float) -> None:
        """One step in every world, and the updates that it has earned."""
        step, clock, league = self.batch.now, self.clock, self.league
        clock.progress, begun = progress, perf_counter()
        if league:
            league.begin(step, clock.steps)
        with self._users_code():
            moves = self.controller(step, league.playing if league else ())
            state = self.batch.state() if self.plan.contents.state else None
            shaped = self._shaped(step)
            self.replay.add(shaped, moves.unit, moves.deciding, self.learning, state, moves.extras)
            clock.steps_before = clock.steps
            clock.steps += int(np.count_nonzero(step.acting.any(1)))

            acted = perf_counter()
            self.batch.send(moves.real)  # workers step while the learners update
            sent = perf_counter()
            for learner in self.learners.values():
                learner.train()
        learning = perf_counter() - sent
        step = self.episode_stats.add(self.batch.recv())
        self.seconds["acting"] += acted - begun
        self.seconds["learning"] += learning
        self.seconds["environment"] += perf_counter() - acted - learning

        if step.done.any():
            returns, ended = self.episode_stats.returns, step.done & ~step.failed
            self.episodes += int(ended.sum())
            self.return_sum += returns[ended].sum(0)
            self.replay.abandon_episodes(step.failed)
            if league:
                league.record(ended, returns, self.episode_stats.stats)

    def __init__(self, plan: Plan, player_factory: PlayerFactory, rehearse: bool = True) -> None:
        self.plan, self.batch = plan, player_factory.batch
        batch, run, config = self.batch, plan.run, plan.config
        self._users = " or ".join(_users_names(plan))
        if self._users and rehearse:
            _rehearse(plan, player_factory)

        device = torch.device(config.device)
        storage = device if run.replay_on_device else CPU
        self.replay = Replay(batch, run.replay_size, plan.contents, device, storage)
        self.rng = np.random.default_rng([config.seed, 2])  # apart from the worlds' own draws
        self.clock = Clock(run.warmup_steps, run.practice_steps)
        with self._guarded(config.seed):
            # Every player comes before any learner, since a centralised critic reads them all.
            policies = initial_policies(plan, player_factory)
            self.trained = {name: net.to(device) for name, net in policies.items()}
            fixed = self._fixed_players(player_factory, device)
            self._seat(self._build_learners(), fixed, player_factory, device)
        self.episode_stats = EpisodeStats(batch, run.max_episode_steps)
        batch.keep_info(list(plan.contents.info))
        self.episode_stats.add(batch.reset(seed_for("training", config.seed)))
        self.episodes, self.seconds = 0, defaultdict[str, float](float)
        self.return_sum = np.zeros(len(batch.agents))  # over all finished episodes

    @property
    def steps(self) -> int:
        return self.clock.steps

    def snapshot(self) -> SavedPolicy:
        """A copy of the present policies, on the CPU."""
        nets = {key: net.copy() for key, net in (self.trained | self._frozen).items()}
        if not all(p.isfinite().all() for net in nets.values() for p in net.parameters()):
            raise RunError(f"the weights are not finite at step {self.steps:,}: {DIVERGED}")
        return replace(self._policy, nets=nets, steps=self.steps)

    def state_dict(self) -> dict[str, Any]:
        return {
            "counts": {name: getattr(self, name) for name in ("steps", "episodes", "return_sum")},
            "layout": [self.replay.worlds, self.replay.length],
            "rng": self.rng.bit_generator.state,
            "worlds": self.batch.snapshot(),
            "parts": {name: part.state_dict() for name, part in self._parts().items()},
        }

    def load_state_dict(self, state: dict[str, Any], keep_replay: bool = True) -> None:
        """Without `keep_replay`, the replay begins empty and every world begins an episode."""
        counts = state["counts"]
        self.clock.steps, self.episodes = counts["steps"], counts["episodes"]
        if len(counts["return_sum"]) == len(self.return_sum):
            self.return_sum = counts["return_sum"]
        self.rng.bit_generator.state = state["rng"]
        if not keep_replay:
            self._load_learners(state["parts"])
        elif state["layout"] != [self.replay.worlds, self.replay.length]:
            raise ValueError("num_envs or replay_size has changed")
        else:
            for name, part in self._parts().items():
                part.load_state_dict(state["parts"][name])
        if keep_replay and state["worlds"] is not None:
            self.batch.restore(state["worlds"])
        else:
            self.replay.abandon_episodes()
            self.episode_stats.add(self.batch.reset(int(self.rng.integers(2**31))))

    def inherit(self, previous: "Loop", keep_replay: bool = True) -> None:
        """Goes on from a loop whose environment had other arguments, and perhaps other agents.

        The replay carries over only if the spaces are the same.
        """
        for policy in self.trained.values():
            previous.snapshot().net_for(policy.group, self.batch.groups)  # or refuse
        same = previous.batch.groups == self.batch.groups
        same = same and previous.plan.contents == self.plan.contents
        self.load_state_dict(previous.state_dict() | {"worlds": None}, keep_replay and same)

    def _load_learners(self, parts: dict[str, Any]) -> None:
        """Any part of a learner whose shape has changed begins anew, unless it is the policy."""
        for name, learner in self.learners.items():
            saved = {key: x for key, x in parts[f"learner.{name}"].items() if key != "sampler"}
            if "policies" not in (kept := fitting(saved, learner.state_dict())):
                raise MarlError(f"the policy of {name!r} does not fit this environment's spaces")
            learner.load_state_dict(kept)
        if self.league:
            self.league.load_state_dict(parts["league"], same_episodes=False)

    def _parts(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in ("replay", "controller", "episode_stats")}
        parts |= {f"learner.{name}": learner for name, learner in self.learners.items()}
        return parts | ({"league": self.league} if self.league else {})

    def _shaped(self, step: Step) -> Step:
        """The step with the rewards that are learnt from."""
        if step.shaping is None or not (weight := rate(self.plan.run.shaping, self.clock.progress)):
            return step
        shaped = copy(step)
        shaped.rewards = step.rewards + weight * step.shaping
        return shaped

    def _fixed_players(self, factory: PlayerFactory, device: torch.device) -> list[GroupController]:
        """Also sets `players`, which are by group, and the networks of the frozen runs."""
        batch, config, fixed = self.batch, self.plan.config, self.plan.fixed
        self._policy = SavedPolicy(batch.groups, self.trained, fixed, config.env, config.env_args)
        self.learning = np.tile(trained_seats(batch.groups, self._policy), (batch.worlds, 1))
        controllers = factory.controllers(self._policy, ~self.learning, self.rng, device)
        self.players: dict[str, Player] = {c.group.name: c.player for c in controllers}
        self.players |= {name: NetworkPlayer(net, self.rng) for name, net in self.trained.items()}
        self._frozen = {
            c.group.name if c.seats.all() and c.group.name in fixed else agent: c.player.net
            for c in controllers
            for agent, seats in zip(c.group.agents, c.seats, strict=True)
            if c.player.net and seats.any()
        }
        return controllers

    def _build_learners(self) -> dict[str, Learner]:
        """Returns them by group. `learners` has each once, under the first of its groups."""
        self.learners, by_group = dict[str, Learner](), dict[str, Learner]()
        for trainer in self.plan.jobs:
            names = [group.name for group in trainer.groups]
            setup = Setup(
                settings=self.plan.learners[names[0]],
                policies={name: self.trained[name] for name in names},
                replay=self.replay,
                rng=self.rng.spawn(1)[0],
                clock=self.clock,
                players=self.players,
                trained=self.trained,
                learners=by_group,
                record=self.plan.run.record,
            )
            learner = trainer.kind(setup)
            if not hasattr(learner, "setup"):
                name = trainer.kind.__name__
                raise MarlError(f"{name}.__init__ must call super().__init__(setup)")
            self.learners[names[0]] = learner
            by_group |= dict.fromkeys(names, learner)
        return by_group

    def _seat(
        self,
        learners: dict[str, Learner],
        fixed: list[GroupController],
        factory: PlayerFactory,
        device: torch.device,
    ) -> None:
        run, controllers = self.plan.run, list[GroupController]()
        for name, net in self.trained.items():
            seats = self.learning[:, net.group.slots].copy()
            explorer = Explorer(learners[name], net)
            controllers.append(GroupController(net.group, explorer, seats, device))
        controllers = sorted(controllers + fixed, key=lambda each: each.group.slots.start)
        self.controller, self.league = Controller(controllers), None
        if run.pool_size or run.league:
            members = run.league, run.pool_size, run.pool_share
            self.league = League(factory, self._policy, *members, self.rng, device)
            self.learning &= ~self.league.seats
            for controller in controllers:
                controller.seats &= ~self.league.seats[:, controller.group.slots].T

    def _users_code(self) -> AbstractContextManager[None]:
        return self._guarded(self.rng) if self._users else nullcontext()

    @contextmanager
    def _guarded(self, seed: int | np.random.Generator) -> Iterator[None]:
        """Seeds the global generators, and shows an error from the user's frames on."""
        try:
            with seeded(seed):
                yield
        except Exception as error:
            if not self._users or isinstance(error, MarlError | RunError):
                raise
            raise RunError(f"{users_traceback(error)}\n{self._users} raised this error") from error


def _users_names(plan: Plan) -> list[str]:
    """Those of the learners, policies, networks and encoders that are not built in."""
    kinds: list[type] = []
    for trainer in plan.jobs:
        if not trainer.kind.__module__.startswith(algorithms.__name__):
            kinds.append(trainer.kind)
        for group in trainer.groups:
            kinds += users_classes(trainer.kind, plan.learners[group.name]).values()
    return list(dict.fromkeys(map(class_name, kinds)))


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
