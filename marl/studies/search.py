"""The search of `marl tune`. A trial is its settings, and Optuna chooses the next from the rest."""

import json
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from marl import algorithms
from marl._utils.errors import MarlError, RunError
from marl._utils.text import assignments
from marl.storage.config import Config
from marl.storage.folder import Folder, Row
from marl.studies.compare import Runner
from marl.studies.jobs import LOST, PRUNED, Job, JobMaker, Outcome
from marl.studies.options import Method, bare
from marl.studies.study import cause

TRIAL_SEED = 1_000_000  # of the first trial, far from those of the check and of most studies
RANDOM_TRIALS = 8  # before the sampler learns from the results
ROUNDS = 4  # of trials, at the least, so that the later ones can learn from the earlier
UNPRUNED_TRIALS = 4  # that must finish before any is pruned
# Of the evaluations. Before the first, a slow start is no proof. After the last, the end is near.
PRUNE_FROM, PRUNE_UNTIL = 0.3, 0.8
Settings = dict[str, Any]
Space = dict[str, Any]  # of Optuna's distributions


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


def pruning_thresholds(finished: Sequence[list[Row]], evaluations: int) -> dict[int, float]:
    """The median score of the `finished` trials, at each evaluation after which one may stop."""
    scores: dict[int, list[float]] = {}
    for rows in finished if len(finished) >= UNPRUNED_TRIALS else ():
        for index, row in enumerate(rows, 1):
            if "score" in row and PRUNE_FROM <= index / evaluations <= PRUNE_UNTIL:
                scores.setdefault(index, []).append(row["score"])
    return {index: median(values) for index, values in scores.items()}


class Search:
    """Trains trials, choosing each only when there is room for it.

    It begins with the `earlier` trials, whose runs are reused as in any study. So a trial that
    failed, or whose code has changed, is trained again.
    """

    def __init__(
        self, runner: Runner, maker: JobMaker, base: Method, space: Space, earlier: list[Settings]
    ) -> None:
        self.runner, self.maker, self.base, self.space = runner, maker, base, space
        self.defaults, self.say = maker.job(base).config.settings, runner.display.say
        self.trials = [{k: v for k, v in each.items() if k in space} for each in earlier or [{}]]
        self.outcomes: list[Outcome] = []  # of the trials that have begun; empty while they run
        self.finished: list[list[Row]] = []  # the metrics of those that were not pruned
        self.queue, self.retried = deque[Job](), set[int]()

    def run(self, folder: Path, total: int, save: Callable[[], None]) -> Settings:
        """Gives the best settings."""
        total = max(total, len(self.trials))
        most = min(self.runner.workers.slots, max(total // ROUNDS, RANDOM_TRIALS))

        def fill() -> None:
            while (begun := len(self.outcomes)) < total:
                running = self._in_state("running")
                # The sampler needs the results of the random trials, or it would be random too.
                if len(running) >= most or (running and running[0] < RANDOM_TRIALS <= begun):
                    break
                self._begin(begun, folder)

        def record(job: Job, outcome: Outcome) -> None:
            self._end(job, outcome)
            fill()

        fill()
        self.runner.follow(self.queue, total - len(self.outcomes) + len(self.queue), record, save)
        if not (complete := self._in_state("complete")):
            raise RunError(f"every trial failed. The first: {cause(self.outcomes[0].error)}")
        best = max(complete, key=lambda number: (self.outcomes[number].scores or {})["score"])
        self.say(f"\nTrial {best} scored best. Checking it on new seeds")
        return self.trials[best]

    def table(self) -> list[dict[str, Any]]:
        rows = []
        for number, (settings, outcome) in enumerate(zip(self.trials, self.outcomes, strict=False)):
            scores = outcome.scores or {}
            row = {"trial": number, "state": _state(outcome), "score": scores.get("score")}
            caveats = {key: scores[key] for key in ("horizon", "failed_episodes") if key in scores}
            rows.append(row | settings | caveats | {"error": cause(outcome.error) or None})
        return rows

    def _in_state(self, state: str) -> list[int]:
        return [number for number, outcome in enumerate(self.outcomes) if _state(outcome) == state]

    def _begin(self, number: int, folder: Path) -> None:
        if number == len(self.trials):
            self.trials.append(self._suggest())
        self.outcomes.append(Outcome())
        try:
            job = self.maker.job(replace(self.base, settings=self.trials[number]))
        except MarlError as error:  # these settings do not go together
            return self._note(number, Outcome(error=str(error)))
        job = job.seeded(TRIAL_SEED + number)
        path = (folder / "runs" / f"trial-{number}-{job.key}").absolute()
        thresholds = pruning_thresholds(self.finished, self.defaults["evaluations"])
        job = replace(job, path=path, prune_below=thresholds)
        if scores := job.reuse(self.say):
            return self._end(job, Outcome(scores))
        self.queue.append(job)

    def _end(self, job: Job, outcome: Outcome) -> None:
        number = job.config.seed - TRIAL_SEED
        if str(outcome.error).startswith(LOST) and number not in self.retried:
            self.retried.add(number)
            self.queue.append(job)
            return self.say(f"Trial {number}: {outcome.error}. Trying it again")
        if _state(outcome) == "complete":
            self.finished.append(Folder(job.path).read_metrics())
        self._note(number, outcome)

    def _note(self, number: int, outcome: Outcome) -> None:
        self.outcomes[number] = outcome
        chosen = assignments(self.trials[number]) or "the defaults"
        self.say(f"Trial {number}: {outcome} ({chosen})")

    def _suggest(self) -> Settings:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=RANDOM_TRIALS, seed=len(self.trials), constant_liar=True
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.add_trials(map(self._for_optuna, self.trials, self.outcomes))
        return {k: self._setting(k, param) for k, param in study.ask(self.space).params.items()}

    def _for_optuna(self, settings: Settings, outcome: Outcome) -> FrozenTrial:
        """A trial that failed counts as running, so the constant liar keeps away from it too."""
        params: dict[str, Any] = {}
        for key, options in self.space.items():
            value = settings.get(key, self._default(key))
            if isinstance(options, CategoricalDistribution):
                params |= {key: json.dumps(value)} if json.dumps(value) in options.choices else {}
            elif options.low <= (peak := _peak(value)) <= options.high:
                params[key] = round(peak) if isinstance(options, IntDistribution) else peak
        states = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED}
        return create_trial(
            state=states.get(_state(outcome), TrialState.RUNNING),
            value=(outcome.scores or {}).get("score"),
            params=params,
            distributions={key: self.space[key] for key in params},
        )

    def _default(self, key: str) -> Any:
        return self.defaults.get(key, self.defaults.get(bare(key)))

    def _setting(self, key: str, param: Any) -> Any:
        """Where the default is a schedule, the trial's has the same shape and peaks at `param`."""
        if isinstance(self.space[key], CategoricalDistribution):
            return json.loads(param)
        if not isinstance(default := self._default(key), list) or not _peak(default):
            return param if isinstance(param, int) else _short(param)
        return [[progress, _short(value * param / _peak(default))] for progress, value in default]


def _state(outcome: Outcome) -> str:
    if outcome.scores is None:
        return "failed" if outcome.error else "running"
    return "pruned" if PRUNED in outcome.scores else "complete"


def _distribution(where: str, options: Any) -> Any:
    match options:
        case [_, *_] if isinstance(options, list):  # as JSON, since a choice may be a list
            return CategoricalDistribution([json.dumps(choice) for choice in options])
        case (int(low), int(high)) if 0 < low <= high:
            return IntDistribution(low, high, log=True)
        case (int(low) | float(low), int(high) | float(high)) if 0 < low <= high:
            return FloatDistribution(low, high, log=True)
    raise MarlError(f"{where} should be a list of choices, or (low, high) with 0 < low <= high")


def _peak(value: Any) -> Any:
    """A number, or the highest value of a schedule, and otherwise 0."""
    if isinstance(value, list):
        return max((point[1] for point in value if isinstance(point, list)), default=0)
    return value if isinstance(value, int | float) else 0


def _short(value: float) -> float:
    return float(f"{value:.3g}")
