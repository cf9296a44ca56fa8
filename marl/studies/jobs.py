"""The runs of a study as jobs: what each depends on, and when its stored result still holds."""

import ast
import hashlib
import json
import os
import pickle
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import count, product
from pathlib import Path
from typing import Any, NamedTuple, Self

import cloudpickle
import numpy as np
from pydantic import BaseModel, ValidationError

from marl._utils import user_code
from marl._utils.errors import MarlError
from marl.adapters.batches import measure_behaviour, open_batch, probe_env
from marl.algorithms import is_learner
from marl.config.plan import installed_versions, make_plan
from marl.config.request import Request, Target
from marl.evaluation.arena import Scores, sides_of
from marl.evaluation.loaded import changes_since
from marl.policies.factory import PlayerFactory, is_run
from marl.policies.saved import weights_of
from marl.storage.archive import write_text
from marl.storage.config import Config
from marl.storage.folder import WHICH, Folder, Row
from marl.storage.sources import named_code, with_sources
from marl.studies.options import Method, Options, check_distinct, label
from marl.studies.study import Task, cause, number

RESULT = "scores.json"
PRUNED = "pruned"  # among the scores of a trial that was stopped early
LOST = "it was cut off"  # begins an error that is no fault of the run's own
ONE_CORE = {"threads": 1, "workers": 0}  # unless set: the study's other runs use the other cores
REPLAY_FRACTION = 0.25  # of a run's memory, unless the user sets replay_size
ONLY_SHOWING = {"cli", "viewer", "report"}  # folders of ours that cannot change a result


class Outcome(NamedTuple):
    scores: Scores | None = None
    error: str | None = None

    def __str__(self) -> str:
        if self.scores is None:
            return f"failed: {cause(self.error)}"
        pruned = ", pruned" if PRUNED in self.scores else ""
        return f"score {number(self.scores.get('score'))}{pruned}"


class Result(BaseModel):
    """Written last, so a folder that has one is finished."""

    scoring: dict[str, Any]
    checksum: str  # of the configuration and the weights that were scored
    scores: Scores


@dataclass(frozen=True)
class Job:
    key: str  # the checksum of the request and the versions
    config: Config  # complete, so that every machine trains the same run
    scoring: dict[str, Any]  # the `episodes`, `reference` and `which` of its final scores
    payload: bytes  # the pickle of the user's objects that no worker could import
    files: dict[str, str]  # the checksums of the user's files, by absolute path
    roots: list[str]  # the folders from which the user's modules are imported
    behaviour: list[float]  # of the environment, in the process that asks
    keep_checkpoint: bool
    check_behaviour: bool = True  # whether a worker must see the same
    player: str | None = None  # one that is scored without training
    path: Path = Path()
    prune_below: Mapping[int, float] = field(default_factory=dict)  # by evaluation, from 1

    def seeded(self, seed: int) -> Self:
        config = self.config.model_copy(update={"seed": seed})
        return replace(self, key=checksum([self.key, seed]), config=config)

    def prunes(self, metrics: list[Row]) -> bool:
        best = max((row["score"] for row in metrics if "score" in row), default=np.inf)
        return best < self.prune_below.get(len(metrics), -np.inf)

    def result(self) -> Result | None:
        with suppress(OSError, ValidationError):
            return Result.model_validate_json((self.path / RESULT).read_bytes())
        return None

    def store(self, scores: Scores) -> None:
        result = Result(scoring=self.scoring, checksum=run_checksum(self.path), scores=scores)
        write_text(self.path / RESULT, result.model_dump_json(indent=2) + "\n")
        for checkpoint in () if self.keep_checkpoint else self.path.glob("checkpoint*"):
            checkpoint.unlink()

    def reuse(self, say: Callable[[str], None]) -> Scores | None:
        """The stored scores, if they hold. A run that this job would not give is set aside."""
        if Folder(self.path).config.exists() and (reasons := self._differences()):
            names = (self.path.with_name(f"{self.path.name}.altered{n}") for n in count(1))
            aside = self.path.rename(next(name for name in names if not name.exists()))
            say(f"Training again, since {reasons[0]}. The old run is now {aside}")
        result = None if self.player else self.result()  # a player records none of its sources
        return result.scores if result and result.scoring == self.scoring else None

    def _differences(self) -> list[str]:
        try:
            stored, result = Folder(self.path).read_config(), self.result()
        except MarlError as error:
            return [str(error)]
        # A worker trusts the run, so it must name no code but what the user has just asked for.
        then, now = ((c.steps, c.seconds, set(named_code(c))) for c in (stored, self.config))
        if then != now or (result and result.checksum != run_checksum(self.path)):
            return ["the run has been extended or edited"]
        return changes_since(stored, self.behaviour)


Layout = list[tuple[Task, dict[str, Job]]]  # each task's jobs by method, with seed 0


def lay_out(
    options: Options,
    targets: Sequence[Target],
    env_sweep: Mapping[str, Mapping[str, Any]],
    methods: Sequence[Method],
    memory: float,
) -> Layout:
    """Refuses any job that could not be trained. `memory` is the bytes that each run may use."""
    check_distinct("method", [method.name for method in methods])
    check_distinct("target", list(map(label, targets)))
    layout, long_names = [], []
    for target, (words, arguments) in product(targets, env_sweep.items()):
        own = options.model_copy(update={"env_args": {**(options.env_args or {}), **arguments}})
        with ExitStack() as stack:
            maker = JobMaker(own, target, memory, stack)
            maker.task.name = f"{maker.task.name} {words}".strip()
            layout.append((maker.task, maker.jobs(methods)))
        long_names.append(f"{label(target)} {words}".strip())
    if len({task.name for task, _ in layout}) < len(layout):
        for (task, _), name in zip(layout, long_names, strict=True):
            task.name = name

    configs = [job.config for _, jobs in layout for job in jobs.values()]
    refuse_changed_constants(configs)
    if len(targets) > 1 and any(config.script for config in configs):
        for _, jobs in layout:  # each script has changed this process for the other targets too
            jobs |= {method: replace(job, check_behaviour=False) for method, job in jobs.items()}
    return layout


class JobMaker:
    """Makes the jobs for one target. It holds one world of the environment until `stack` closes."""

    def __init__(self, options: Options, target: Target, memory: float, stack: ExitStack) -> None:
        self.options, self.target, self.memory = options, target, memory
        request = options.request(target, Method(""))
        settings = {**request.inherited, **request.config.settings}
        env_spec = request.env_spec.for_run(settings)
        self.behaviour = measure_behaviour(env_spec)
        self.batch = batch = stack.enter_context(open_batch(env_spec, 1))
        self.probe = probe_env(batch)
        contest = settings.get("competitive", True) and len(batch.teams) > 1
        self.task = Task(
            name=request.name,
            env=env_spec.name,
            env_args=request.config.env_args,
            sides=sides_of(batch),
            has_bot=batch.has_bot,
            reference=("scripted" if batch.has_bot else "random") if contest else None,
        )

    def jobs(self, methods: Sequence[Method]) -> dict[str, Job]:
        found = {}
        for method in methods:
            try:
                found[method.name] = self.job(method)
            except MarlError as error:
                raise MarlError(f"{self.task.name}, {method.name}: {error}") from None
        return found

    def job(self, method: Method) -> Job:
        options, player = self.options, method.player
        if player and method.settings:
            raise MarlError("a heuristic or a saved run is not trained, so it takes no settings")
        request = options.request(self.target, replace(method, algo=None) if player else method)
        request = replace(request, inherited={**ONE_CORE, **request.inherited})
        config, players = self._of_player(request, player) if player else self._planned(request)
        config, runs = with_sources(config), list(filter(is_run, players))
        payload = user_code.Payload(named_code(config))
        live = {name: _object_checksum(name) for name in payload.names}
        weights = {str(path): user_code.digest(path) for path in map(weights_of, runs)}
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
        scoring = options.model_dump(include={"episodes", "which"})
        return Job(
            key=checksum(_with_lasting_names(json.dumps(facts, sort_keys=True), live)),
            config=config,
            scoring=scoring | {"reference": self.task.reference},
            payload=pickle.dumps(user_code.Payload(named_code(config))),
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
        self._try_players({}, player)
        settings = {**request.inherited, **request.config.settings}
        return request.config.model_copy(update={"algo": player, "settings": settings}), [player]

    def _planned(self, request: Request) -> tuple[Config, list[str]]:
        """The run's configuration, and the players that it does not train."""
        device = request.config.device
        elsewhere = self.options.cluster and re.fullmatch(r"auto|cuda(:\d+)?", device)
        if elsewhere:  # this machine may have no such device
            request = replace(request, config=request.config.model_copy(update={"device": "cpu"}))
        plan = make_plan(request, self.batch, self.probe)
        # A plan takes the machine for its own, so the replay may have to shrink.
        fits = int(self.memory * REPLAY_FRACTION / plan.contents.row_bytes(self.batch))
        if "replay_size" in plan.chosen and plan.run.replay_size > fits:
            smaller = {**request.inherited, "replay_size": max(fits, 8 * plan.run.num_envs)}
            with suppress(MarlError):  # the learner needs more, as for a whole rollout
                plan = make_plan(replace(request, inherited=smaller), self.batch, self.probe)
        self._try_players(plan.fixed, plan.run.opponent)
        settings = dict(plan.config.settings)
        if elsewhere and "replay_on_device" in plan.chosen:
            del settings["replay_on_device"]
        changes = {"settings": settings, "device": device}
        return plan.config.model_copy(update=changes), plan.outsiders

    def _try_players(self, by_group: Mapping[str, str], for_all: str | None) -> None:
        for group in self.batch.groups:
            for name in filter(None, (by_group.get(group.name), for_all)):
                PlayerFactory(self.batch).player(name, group, np.random.default_rng(0))


def refuse_changed_constants(configs: Sequence[Config]) -> None:
    """A worker imports files afresh, so it would miss a value that this program has changed."""
    if any(config.script for config in configs):  # a worker runs that too
        return
    files = {name for config in configs for name in config.code}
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


def run_checksum(path: Path) -> str:
    folder = Folder(path)
    return checksum([user_code.digest(f) for f in (folder.config, *map(folder.weights, WHICH))])


def checksum(value: Any) -> str:
    """A short name for bytes, or for a value that JSON can hold."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:12]


@cache
def _versions() -> list[Any]:
    """With our own source, since a clone changes without a new number."""
    roots = [Path(sys.modules[package].__path__[0]) for package in user_code.OURS]
    files = (file for root in roots for file in sorted(root.rglob("*.py")))
    source = [user_code.digest(file) for file in files if file.parent.name not in ONLY_SHOWING]
    return [installed_versions(), checksum(source)]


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
