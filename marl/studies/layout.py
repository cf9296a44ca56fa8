"""Turns methods into jobs for one target, and refuses those that could not be trained."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from marl._utils import user_code
from marl._utils.errors import MarlError
from marl.adapters.batches import open_batch, probe_env
from marl.adapters.spec import EnvSpec
from marl.config.plan import Plan, make_plan
from marl.config.request import Request, Target, make_request
from marl.config.scenario import Algo
from marl.evaluation.loaded import as_configured
from marl.policies.factory import PlayerFactory, is_run
from marl.policies.saved import weights_of
from marl.storage.config import Config
from marl.storage.folder import Folder
from marl.studies import objects
from marl.studies.arena import sides_of
from marl.studies.files import digest, digests, has_own_code, named_in, root_of, sources
from marl.studies.job import Job
from marl.studies.study import Task

ONE_CORE = {"threads": 1, "workers": 0}  # unless set: the study's other runs use the other cores
REPLAY_SHARE = 0.25  # of a run's memory, unless the user sets replay_size


@dataclass(frozen=True)
class Method:
    """One line of a comparison. What it leaves out comes from the target."""

    name: str
    algo: Algo = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    without: Collection[str] = ()  # settings of the target that go back to their defaults


@dataclass(frozen=True)
class Terms:
    """What all the runs of a study have in common."""

    settings: Mapping[str, Any]
    steps: int | None
    seconds: float | None
    env: str | Callable[..., Any] | None
    env_args: Mapping[str, Any] | None
    device: str | None
    episodes: int
    keep_checkpoints: bool
    remote: bool  # the devices are then another machine's
    memory: float  # bytes for each run

    def request(self, target: Target, method: Method) -> Request:
        settings = {**self.settings, **method.settings}
        budget = self.steps, self.seconds
        request = make_request(
            target, method.algo, self.env_args, settings, 0, *budget, self.device, self.env
        )
        kept = {k: v for k, v in request.inherited.items() if bare(k) not in method.without}
        return replace(request, inherited=kept)


class JobMaker:
    """It holds one world of the environment until it is closed."""

    def __init__(self, terms: Terms, target: Target, first: Method, name: str = "") -> None:
        self.terms, self.target = terms, target
        request = terms.request(target, first)
        env_spec = request.env_spec
        self.batch = open_batch(as_configured(env_spec, request.config, request.inherited), 1)
        try:
            self.probe = probe_env(self.batch)
            if not env_spec.factory:  # now that it is imported, it has a root
                env_spec = EnvSpec.of(env_spec.name, env_spec.args, env_spec.root)
            self.env_spec = env_spec
            self.script = request.script if has_own_code(request.script) else None
            self.task = self._task(request, name or request.name)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.batch.close()

    def job(self, method: Method) -> Job:
        """With seed 0."""
        task, terms = self.task, self.terms
        request = terms.request(self.target, method)
        inherited = {**ONE_CORE, **request.inherited}
        request = replace(request, env_spec=self.env_spec, inherited=inherited)
        asked = request.config
        elsewhere = terms.remote and re.fullmatch(r"auto|cuda(:\d+)?", asked.device)
        here = asked.model_copy(update={"device": "cpu"}) if elsewhere else asked
        plan = self._plan(replace(request, config=here))
        settings = dict(plan.config.settings)
        if elsewhere and "replay_on_device" in plan.chosen:
            del settings["replay_on_device"]

        algo = plan.config.algo
        algos = algo.values() if isinstance(algo, dict) else [algo]
        code = _code_among([task.factory, task.encoder, *algos, *settings.values()])
        players = _runs_files(plan, PlayerFactory(self.batch, None, request.encoder))
        files = task.files | digests(players.union(*map(_sources, code)))
        cargo = objects.Cargo([name for name in code if name.startswith(user_code.UNNAMED)])

        # The request, not the plan: under a budget of seconds, a plan depends on the clock.
        layers = {"own": asked.settings, "inherited": inherited}
        whole = asked.model_copy(update={"algo": algo, "settings": layers})
        wanted = Config.model_validate_json(cargo.renamed(whole.dumps()))
        facts = wanted.model_dump(exclude={"env_root"}, exclude_defaults=True)
        changes = {"settings": settings, "device": asked.device, "env_root": self.env_spec.root}
        config = plan.config.model_copy(update=changes | {"versions": {}})
        return Job(
            key=digest([facts, task.encoder, files, *cargo.digests]),
            config=json.loads(cargo.renamed(config.dumps())),
            factory=cargo.names.get(task.factory or ""),
            encoder=task.encoder,
            script=self.script and str(self.script),
            roots=[root for name in code if (root := root_of(name))],
            objects=cargo.pickled,
            files=files,
            episodes=terms.episodes,
            reference=task.reference,
            keep_checkpoint=terms.keep_checkpoints,
        )

    def _task(self, request: Request, name: str) -> Task:
        env_spec, batch = self.env_spec, self.batch
        factory, encoder = (
            thing and user_code.name_for(thing).removeprefix(user_code.BATCHED)
            for thing in (env_spec.factory, request.encoder)
        )
        args = json.loads(request.config.dumps())["env_args"]
        files = {*sources(env_spec.name, env_spec.root), *named_in(args)}
        files |= _sources(encoder or "") | sources(f"{self.script}:" if self.script else "")
        told = {**request.inherited, **request.config.settings}.get("competitive", True)
        reference = "scripted" if batch.has_bot else "random"
        return Task(
            name=name,
            env=env_spec.name,
            env_args=args,
            sides=sides_of(batch),
            has_bot=batch.has_bot,
            reference=reference if told and len(batch.teams) > 1 else None,
            factory=factory,
            encoder=encoder,
            files=digests(files),
        )

    def _plan(self, request: Request) -> Plan:
        """A plan takes the machine for its own, so the replay may have to shrink to its share."""
        plan = make_plan(request, self.batch, self.probe)
        fits = int(self.terms.memory * REPLAY_SHARE / plan.contents.row_bytes(self.batch))
        if "replay_size" in plan.chosen and plan.run.replay_size > fits:
            smaller = {**request.inherited, "replay_size": max(fits, 8 * plan.run.num_envs)}
            with suppress(MarlError):  # the learner needs more, as for a whole rollout
                return make_plan(replace(request, inherited=smaller), self.batch, self.probe)
        return plan


def bare(setting: str) -> str:
    """A setting's name without its group."""
    return setting.rpartition(".")[2]


def seeded(job: Job, seed: int) -> Job:
    config = job.config.model_copy(update={"seed": seed})
    return job.model_copy(update={"key": digest([job.key, seed]), "config": config})


def _code_among(values: Iterable[Any]) -> list[str]:
    names = (value for value in values if isinstance(value, str) and user_code.split(value))
    return sorted({name.removeprefix(user_code.BATCHED) for name in names})


def _sources(name: str) -> set[Path]:
    return sources(name, root_of(name))


def _runs_files(plan: Plan, player_factory: PlayerFactory) -> set[Path]:
    """Each player is seated once, so that one that cannot play is refused now."""
    for group in player_factory.batch.groups:
        for name in filter(None, (plan.fixed.get(group.name), plan.run.opponent)):
            player_factory.player(name, group, np.random.default_rng(0))
    runs = list(filter(is_run, plan.outsiders))
    configs = (Folder(Path(name)).config for name in runs)
    return {*map(weights_of, runs), *filter(Path.is_file, configs)}
