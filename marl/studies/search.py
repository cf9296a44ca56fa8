"""The settings that `marl tune` searches, and the Optuna study that chooses and prunes trials."""

import json
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import FrozenTrial, TrialState, create_trial

from marl import algorithms
from marl._utils.errors import MarlError, RunError
from marl._utils.text import assignments
from marl.evaluation.arena import Scores
from marl.storage.archive import write_table
from marl.storage.config import Config
from marl.storage.folder import Folder, Row
from marl.studies.compare import Runner, follow
from marl.studies.job import LOST, PRUNED, Job, Outcome
from marl.studies.layout import JobMaker
from marl.studies.options import Method, bare
from marl.studies.report.words import news
from marl.studies.study import cause
from marl.training.display import Display

JOURNAL = "optuna.log"
TRIAL_SEED = 1_000_000  # of the first trial, far from those of the check and of most studies
RANDOM_TRIALS = 8  # before the sampler learns from the results
ROUNDS = 4  # of trials, at the least, so that the later ones can learn from the earlier
UNPRUNED_TRIALS = 4  # that must finish before any is pruned
# Shares of the budget. Before the first, a slow start is no proof. After the last, the end is near.
PRUNE_FROM, PRUNE_UNTIL = 0.3, 0.8
Space = dict[str, BaseDistribution]


def search_space(config: Config, pinned: Collection[str]) -> Space:
    """By setting: one for all the groups if they have one algorithm, and else one for each."""
    by_group = config.algo if isinstance(config.algo, dict) else {"": str(config.algo)}
    kinds = {group: kind for group, name in by_group.items() if (kind := algorithms.find(name))}
    alike, space = len(set(kinds.values())) == 1, {}
    for group, kind in kinds.items():
        for name, options in kind.search_space().items():
            if name not in kind.Settings.model_fields:
                raise MarlError(f"{kind.__name__}.search_space() has {name!r}, which is no setting")
            key = name if alike else f"{group}.{name}"
            if name not in pinned and key not in pinned:
                space[key] = _distribution(f"{kind.__name__}.search_space()[{name!r}]", options)
    if not space:
        raise MarlError("there is nothing to tune: every setting of the search space has been set")
    return space


@dataclass(frozen=True)
class Pruner:
    """Optuna's median rule. It carries the finished trials, so that it works on any machine."""

    finished: list[FrozenTrial]
    evaluations: int

    def __call__(self, rows: list[Row]) -> bool:
        curve = _curve(rows)
        if not curve or not PRUNE_FROM <= max(curve) / self.evaluations <= PRUNE_UNTIL:
            return False
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(direction="maximize")
        study.add_trials(self.finished)
        trial = create_trial(state=TrialState.RUNNING, intermediate_values=curve)
        return optuna.pruners.MedianPruner(UNPRUNED_TRIALS).prune(study, trial)


class Search:
    """Trains trials, choosing each only when there is room for it.

    Each call is a new Optuna study, which begins with the trials of the earlier ones. Their runs
    are reused as in any study. So a trial that failed, or whose code has changed, is trained again.
    """

    def __init__(
        self, folder: Path, space: Space, maker: JobMaker, base: Method, display: Display
    ) -> None:
        self.folder, self.space, self.maker = folder, space, maker
        self.base, self.display = base, display
        self.defaults = maker.job(base).config.settings
        self.queue = deque[Job]()
        self.running: dict[str, int] = {}  # the number of each trial under way, by its job's key
        self.scores: dict[int, Scores] = {}
        self.errors: dict[int, str | None] = {}
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        # The default lock is a symbolic link, which Windows does not let every user make.
        journal = str(folder / JOURNAL)
        self.storage = JournalStorage(JournalFileBackend(journal, JournalFileOpenLock(journal)))
        self.study = optuna.create_study(storage=self.storage, direction="maximize")

    @property
    def trials(self) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False)

    def run(self, runner: Runner, total: int, earlier: list[dict[str, Any]]) -> dict[str, Any]:
        """Gives the best settings. `earlier` are trials that the journal may lack."""
        for name in optuna.get_all_study_names(self.storage):
            trials = optuna.load_study(study_name=name, storage=self.storage).trials
            known = [{"params": t.params} | t.user_attrs for t in trials if t.user_attrs]
            earlier = max(earlier, known, key=len)
        defaults = {key: self._default_param(key) for key in self.space}
        for old in earlier or [{"params": defaults, "settings": {}}]:
            params = {k: v for k, v in old["params"].items() if _holds(self.space.get(k), v)}
            trial = create_trial(
                state=TrialState.RUNNING,
                params=params,
                distributions={key: self.space[key] for key in params},
                user_attrs={"settings": {k: v for k, v in old["settings"].items() if k in params}},
            )
            self.study.add_trial(trial)
        waiting = deque(range(len(self.trials)))

        def fill() -> None:
            while len(self.running) < min(runner.slots, max(total // ROUNDS, RANDOM_TRIALS)):
                # The sampler needs the results of the random trials, or it would be random too.
                early = any(number < RANDOM_TRIALS for number in self.running.values())
                allowed = min(total, RANDOM_TRIALS) if early else total
                if not waiting and len(self.trials) >= allowed:
                    break
                self._begin(waiting.popleft() if waiting else self._ask())
            write_table(self.folder / "trials.csv", self.table())

        def record(outcome: Outcome) -> None:
            self._end(outcome)
            fill()

        fill()
        left = max(total, len(self.trials)) - len(self.errors)
        follow(runner, self.queue, left, record, self.display)
        if not self.study.get_trials(states=[TrialState.COMPLETE]):
            raise RunError(f"every trial failed. The first: {cause(self.errors[0])}")
        best = self.study.best_trial.number
        self.display.say(f"\nTrial {best} scored best. Checking it on new seeds")
        return self._settings(best)

    def table(self) -> list[dict[str, Any]]:
        rows = []
        for number, trial in enumerate(self.trials):
            scores, error = self.scores.get(number, {}), cause(self.errors.get(number))
            row = {"trial": number, "state": "failed" if error else trial.state.name.lower()}
            row |= {"score": scores.get("score"), **self._settings(number)}
            row |= {key: scores[key] for key in ("horizon", "failed_episodes") if key in scores}
            rows.append(row | {"error": error or None})
        return rows

    def _ask(self) -> int:
        # The liar keeps it away from trials under way, and from those that failed.
        self.study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=RANDOM_TRIALS, seed=len(self.trials), constant_liar=True
        )
        trial = self.study.ask(self.space)
        trial.set_user_attr("settings", {k: self._setting(k, v) for k, v in trial.params.items()})
        return trial.number

    def _begin(self, number: int) -> None:
        try:
            job = self.maker.job(replace(self.base, settings=self._settings(number)))
        except MarlError as error:  # these settings do not go together
            self.errors[number] = str(error)
            return self.display.say(f"Trial {number}: failed: {cause(str(error))}")
        job = job.seeded(TRIAL_SEED + number)
        path = (self.folder / "runs" / f"trial-{number}-{job.key}").absolute()
        finished = self.study.get_trials(states=[TrialState.COMPLETE])
        job = replace(job, path=path, prune=Pruner(finished, self.defaults["evaluations"]))
        self.running[job.key] = number
        if reason := job.set_aside_if_outdated():
            self.display.say(reason)
        if scores := job.stored_scores():
            return self._end(Outcome(job, scores, None))
        self.queue.append(job)

    def _end(self, outcome: Outcome) -> None:
        job, scores, error = outcome
        number, text = self.running[job.key], news(outcome)
        again = str(error).startswith(LOST) and number not in self.errors
        self.errors[number] = error
        if again:
            self.queue.append(job)
            return self.display.say(f"Trial {number}: {error}. Trying it again")
        del self.running[job.key]
        if scores:
            self.scores[number] = scores
            study = self.storage.get_study_id_from_name(self.study.study_name)
            trial = self.storage.get_trial_id_from_study_id_trial_number(study, number)
            for step, score in _curve(Folder(job.path).read_metrics()).items():
                self.storage.set_trial_intermediate_value(trial, step, score)
            if PRUNED in scores:
                self.study.tell(number, state=TrialState.PRUNED)
                text += ", pruned"
            else:
                self.study.tell(number, scores["score"])
        chosen = assignments(self._settings(number)) or "the defaults"
        self.display.say(f"Trial {number}: {text} ({chosen})")

    def _settings(self, number: int) -> dict[str, Any]:
        return dict(self.trials[number].user_attrs["settings"])

    def _default(self, key: str) -> Any:
        return self.defaults.get(key, self.defaults.get(bare(key)))

    def _setting(self, key: str, param: Any) -> Any:
        """Where the default is a schedule, the trial's has the same shape and peaks at `param`."""
        if isinstance(self.space[key], CategoricalDistribution):
            return json.loads(param)
        if not isinstance(default := self._default(key), list) or not _peak(default):
            return param if isinstance(param, int) else _short(param)
        return [[progress, _short(value * param / _peak(default))] for progress, value in default]

    def _default_param(self, key: str) -> Any:
        default = self._default(key)
        if isinstance(self.space[key], CategoricalDistribution):
            return json.dumps(default)
        return _peak(default) if isinstance(default, list) else default


def _holds(distribution: Any, param: Any) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return param in distribution.choices
    kinds = int if isinstance(distribution, IntDistribution) else int | float
    return (
        distribution and isinstance(param, kinds) and distribution.low <= param <= distribution.high
    )


def _curve(rows: list[Row]) -> dict[int, float]:
    return {step: row["score"] for step, row in enumerate(rows, 1) if "score" in row}


def _distribution(where: str, options: Any) -> BaseDistribution:
    match options:
        case [_, *_] if isinstance(options, list):  # as JSON, since a choice may be a list
            return CategoricalDistribution([json.dumps(choice) for choice in options])
        case (int(low), int(high)) if 0 < low <= high:
            return IntDistribution(low, high, log=True)
        case (int(low) | float(low), int(high) | float(high)) if 0 < low <= high:
            return FloatDistribution(low, high, log=True)
    raise MarlError(f"{where} should be a list of choices, or (low, high) with 0 < low <= high")


def _peak(schedule: list[Any]) -> float:
    return float(max((point[1] for point in schedule if isinstance(point, list)), default=0))


def _short(value: float) -> float:
    return float(f"{value:.3g}")
