"""Turns targets and methods into jobs, and refuses any that could not be trained as asked."""

import ast
import json
import os
import pickle
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from marl._utils import user_code
from marl._utils.errors import MarlError
from marl.adapters.batches import measure_behaviour, open_batch, probe_env
from marl.algorithms import is_learner
from marl.config.plan import Plan, installed_versions, make_plan
from marl.config.request import Request, Target
from marl.evaluation.arena import sides_of
from marl.policies.factory import PlayerFactory, is_run
from marl.policies.saved import weights_of
from marl.storage.config import Config
from marl.storage.folder import Folder
from marl.storage.sources import named_code, with_sources
from marl.studies.job import Job, Scoring, checksum
from marl.studies.options import Method, Options, check_distinct, label
from marl.studies.study import Task

ONE_CORE = {"threads": 1, "workers": 0}  # unless set: the study's other runs use the other cores
REPLAY_SHARE = 0.25  # of a run's memory, unless the user sets replay_size
ONLY_SHOWING = {"cli", "viewer", "report"}  # folders of ours that cannot change a result
Layout = list[tuple[Task, dict[str, Job]]]  # each task's jobs by method, with seed 0


def lay_out(
    options: Options,
    targets: Sequence[Target],
    methods: Sequence[Method],
    memory: float,
    env_sweep: Mapping[str, Mapping[str, Any]] | None = None,
) -> Layout:
    """`memory` is the bytes that each run may use, and `env_sweep` has `combinations`."""
    check_distinct("method", [method.name for method in methods])
    check_distinct("target", list(map(label, targets)))
    layout, long_names = [], []
    for target, (words, arguments) in product(targets, (env_sweep or {"": {}}).items()):
        own = options.model_copy(update={"env_args": {**(options.env_args or {}), **arguments}})
        with closing(JobMaker(own, target, memory)) as maker:
            task, jobs = maker.task, {}
            task.name = f"{task.name} {words}".strip()
            for method in methods:
                try:
                    jobs[method.name] = maker.job(method)
                except MarlError as error:
                    raise MarlError(f"{task.name}, {method.name}: {error}") from None
        layout.append((task, jobs))
        long_names.append(f"{label(target)} {words}".strip())
    if len({task.name for task, _ in layout}) < len(layout):
        for (task, _), name in zip(layout, long_names, strict=True):
            task.name = name

    configs = [job.config for _, jobs in layout for job in jobs.values()]
    if not any(config.script for config in configs):
        _refuse_changed_constants({name for config in configs for name in config.code})
    elif len(targets) > 1:  # each script has changed this process for the other targets too
        for _, jobs in layout:
            jobs |= {method: replace(job, check_behaviour=False) for method, job in jobs.items()}
    return layout


class JobMaker:
    """Makes the jobs for one target. It holds one world of the environment until it is closed."""

    def __init__(self, options: Options, target: Target, memory: float) -> None:
        self.options, self.target, self.memory = options, target, memory
        request = options.request(target, Method(""))
        settings = {**request.inherited, **request.config.settings}
        env_spec = request.env_spec.for_run(settings)
        self.behaviour = measure_behaviour(env_spec)
        self.batch = batch = open_batch(env_spec, 1)
        try:
            self.probe = probe_env(batch)
        except BaseException:
            self.close()
            raise
        contest = settings.get("competitive", True) and len(batch.teams) > 1
        self.task = Task(
            name=request.name,
            env=env_spec.name,
            env_args=request.config.env_args,
            sides=sides_of(batch),
            has_bot=batch.has_bot,
            reference=("scripted" if batch.has_bot else "random") if contest else None,
        )

    def close(self) -> None:
        self.batch.close()

    def job(self, method: Method) -> Job:
        options = self.options
        player = method.player
        request = options.request(self.target, replace(method, algo=None) if player else method)
        request = replace(request, inherited={**ONE_CORE, **request.inherited})
        if player and method.settings:
            raise MarlError("a heuristic or a saved run is not trained, so it takes no settings")
        config, players = self._of_player(request, player) if player else self._complete(request)
        config = with_sources(config)
        runs = [name for name in players if is_run(name)]
        weights = {str(path): user_code.digest(path) for path in map(weights_of, runs)}
        live = {name: _object_checksum(name) for name in _payload(config).names}
        files = {name: source.sha256 for name, source in config.code.items()}

        # The request, not the plan: under a budget of seconds, a plan depends on the clock. Later
        # edits to files show in the run's own record, but no worker knows what a live object uses.
        asked = [request.config.model_dump(exclude={"algo"}), request.inherited, config.algo]
        data = sorted(name for name in files if not name.endswith(".py"))
        facts = [asked, weights, data, live and [list(live.values()), files], _versions()]
        config = Config.model_validate_json(_with_lasting_names(config.dumps(), live))

        sent = [path for run in runs if (path := Folder(Path(run)).config).is_file()]
        if options.cluster:
            sent += [path for path, name in user_code.users_modules().items() if name != "__main__"]
        files |= weights | {str(path): user_code.digest(path) for path in sent}
        folders = {str(folder) for name in files for folder in Path(name).parents}
        return Job(
            key=checksum(_with_lasting_names(json.dumps(facts, sort_keys=True), live)),
            config=config,
            scoring=Scoring(
                episodes=options.episodes, reference=self.task.reference, which=options.which
            ),
            payload=pickle.dumps(_payload(config)),
            files=files,
            roots=[root for root in map(os.path.realpath, sys.path) if root in folders],
            behaviour=self.behaviour,
            keep_checkpoint=options.keep_checkpoints,
            player=str(config.algo) if player else None,
        )

    def _of_player(self, request: Request, player: str) -> tuple[Config, list[str]]:
        algo = request.config.algo
        if isinstance(algo, dict) and not all(map(is_learner, algo.values())):
            raise MarlError("a player controls every agent, but this target has fixed players")
        for group in self.batch.groups:
            PlayerFactory(self.batch).player(player, group, np.random.default_rng(0))
        settings = {**request.inherited, **request.config.settings}
        return request.config.model_copy(update={"algo": player, "settings": settings}), [player]

    def _complete(self, request: Request) -> tuple[Config, list[str]]:
        """The run's configuration, and the players that it does not train."""
        device = request.config.device
        elsewhere = self.options.cluster and re.fullmatch(r"auto|cuda(:\d+)?", device)
        if elsewhere:  # this machine may have no such device
            request = replace(request, config=request.config.model_copy(update={"device": "cpu"}))
        plan = self._plan(request)
        for group in self.batch.groups:  # a player that cannot play is refused now
            for name in filter(None, (plan.fixed.get(group.name), plan.run.opponent)):
                PlayerFactory(self.batch).player(name, group, np.random.default_rng(0))
        settings = dict(plan.config.settings)
        if elsewhere and "replay_on_device" in plan.chosen:
            del settings["replay_on_device"]
        changes = {"settings": settings, "device": device}
        return plan.config.model_copy(update=changes), plan.outsiders

    def _plan(self, request: Request) -> Plan:
        """A plan takes the machine for its own, so the replay may have to shrink to its share."""
        plan = make_plan(request, self.batch, self.probe)
        fits = int(self.memory * REPLAY_SHARE / plan.contents.row_bytes(self.batch))
        if "replay_size" in plan.chosen and plan.run.replay_size > fits:
            smaller = {**request.inherited, "replay_size": max(fits, 8 * plan.run.num_envs)}
            with suppress(MarlError):  # the learner needs more, as for a whole rollout
                return make_plan(replace(request, inherited=smaller), self.batch, self.probe)
        return plan


@cache
def _versions() -> list[Any]:
    """With our own source, since a clone changes without a new number."""
    roots = [Path(sys.modules[package].__path__[0]) for package in user_code.OURS]
    files = (file for root in roots for file in sorted(root.rglob("*.py")))
    source = [user_code.digest(file) for file in files if file.parent.name not in ONLY_SHOWING]
    return [installed_versions(), checksum(source)]


def _payload(config: Config) -> user_code.Payload:
    return user_code.Payload(named_code(config))


def _object_checksum(name: str) -> str:
    """Of a live object's pickle, without the random id that cloudpickle gives each class."""
    pickle.dumps(user_code.Payload([name]))  # which refuses what cannot be sent
    pickled = cloudpickle.dumps(user_code.resolve(name))
    return checksum(re.sub(rb"\x8c\x20[0-9a-f]{32}", b"", pickled))


def _with_lasting_names(text: str, live: Mapping[str, str]) -> str:
    """A lambda's name has a random end. One made from its checksum holds in a later process."""
    for old, found in live.items():
        if "#" in old:
            new = f"{old.partition('#')[0]}#{found}"
            user_code.live[new] = user_code.live[old]
            text = text.replace(old, new)
    return text


def _refuse_changed_constants(files: set[str]) -> None:
    """A worker imports files afresh, so it would miss a value that this program has changed."""
    for file, module in user_code.users_modules().items():
        if str(file) not in files or file.suffix != ".py" or module == "__main__":
            continue
        tree = ast.parse(file.read_bytes())
        names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
        assigned = [node.id for node in names if isinstance(node.ctx, ast.Store)]
        for statement in tree.body:
            match statement:
                case ast.Assign([ast.Name(name)], ast.Constant(value)) if assigned.count(name) == 1:
                    now = getattr(sys.modules[module], name, value)
                    if isinstance(now, int | float | str) and now != value:
                        raise MarlError(
                            f"{module}.{name} is {now!r} in this program, but workers would read "
                            f"{value!r} from {file}. Set it in a scenario script or pass it as an "
                            "argument. If you have edited the file, import it again"
                        )
