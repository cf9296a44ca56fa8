"""Hands a policy to the viewer: a match to watch, to film or to play in."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from marl.adapters.batches import open_batch
from marl.bundle import scenarios, shipped_policy
from marl.errors import MarlError, unknown
from marl.networks.policies import PolicyNet
from marl.runs.folder import Folder
from marl.training.episodes import team_seats
from marl.training.evaluation import Source, Subject, seat
from marl.training.opponents import Bench, full_name
from marl.training.process import torch_threads
from marl.training.request import make_request
from marl_envs.batch import Actions, Array, Step


class Match:
    """`source` takes every seat, but for those of a `human` ("" is the first agent).

    A player `against` it takes all but the first team's seats, or all but the human's.
    """

    def __init__(
        self,
        bench: Bench,
        source: Source,
        title: str,
        seed: int = 0,
        against: Source | None = None,
        human: str | None = None,
    ) -> None:
        self.batch, self.title, self.seed = bench.batch, title, seed
        agents = self.batch.agents
        self.human = agents[0] if human == "" else human
        if self.human and self.human not in agents:
            raise unknown("agent", human, agents)
        seats = np.ones((1, len(self.batch.agents)), bool)
        sides = [(source, seats)]
        if against:
            if not self.human and len(self.batch.teams) < 2:
                raise MarlError("there is nobody to play against: this environment has one team")
            own = team_seats(self.batch, [[self.human]] if self.human else None)[:1]
            sides = [(source, own), (against, ~own)]
        self.lineup = seat(bench, sides, seed)

    @classmethod
    def open(
        cls,
        stack: ExitStack,
        target: str,
        which: str = "best",
        seed: int = 0,
        against: str | None = None,
        env: str | None = None,
        env_args: Mapping[str, Any] | None = None,
        human: str | None = None,
    ) -> Self:
        """A run's policy; or an environment's shipped policy, else its bot, else random moves."""
        path = Path(target).expanduser()
        path = path.parent if path.name == "config.json" else path
        stack.enter_context(torch_threads(1))
        source: Source
        if (
            Folder(path).config.is_file()
            or path.suffix == ".safetensors"
            or (path.is_dir() and target not in scenarios())
        ):
            subject = Subject.open(path, which, env, env_args)
            bench = subject.bench(stack.enter_context(open_batch(subject.recipe, 1, render=True)))
            source, who = subject.snapshot, "trained policy"
        else:
            recipe = make_request(target, env=env, env_args=env_args).recipe
            source, who = ("scripted", "bot") if recipe.built_in else ("random", "random moves")
            if recipe.built_in and (shipped := shipped_policy(recipe.name)):
                subject = Subject.open(shipped, env_args=recipe.args)
                if _fits(subject):
                    recipe, source, who = subject.recipe, subject.snapshot, "shipped policy"
            bench = Bench(stack.enter_context(open_batch(recipe, 1, render=True)))
        rival = full_name(against) if against else None
        return cls(bench, source, f"{path.name}: {who}", seed, rival, human)

    def record(self, path: Path, frames: int | None = None) -> int:
        from marl import viewer

        return viewer.record(
            self.batch, self._act, path, title=self.title, seed=self.seed, frames=frames
        )

    def show(self) -> None:
        from marl import viewer

        viewer.show(
            self.batch,
            self._act,
            title=self.title,
            seed=self.seed,
            human=self.human,
            advice=self._advice,
        )

    def _act(self, step: Step) -> Actions:
        return self.lineup(step).real

    @torch.no_grad()
    def _advice(self, step: Step, slot: int) -> Array | None:
        for seating in self.lineup.seatings:
            slots, net = seating.group.slots, seating.player
            if slots.start <= slot < slots.stop and isinstance(net, PolicyNet):
                scores: Array = net.scores(seating.view(step, step.acting[:, slots].T)).numpy()
                return scores[slot - slots.start, 0]  # type: ignore[no-any-return]
        return None


def _fits(subject: Subject) -> bool:
    """Whether the policy can still play, now that the user has changed the arguments."""
    with open_batch(subject.recipe, 1) as batch:
        try:
            for group in batch.groups:
                subject.snapshot.net_for(group)
        except MarlError:
            return False
    return True
