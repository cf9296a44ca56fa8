"""What `marl tune` searches, and how Optuna picks each trial from those before it."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState, create_trial

from marl import algorithms
from marl._utils.errors import MarlError
from marl.storage.config import Config
from marl.studies.layout import bare
from marl.studies.trials import Trial

RANDOM_TRIALS = 8  # before the sampler learns from the results
BAR_TRIALS = 4  # finished trials, before any is pruned
# Of the budget. Before these, a slow start is no proof, and after them the end is near.
BAR_SHARES = np.linspace(0.3, 0.8, 6)


def search_space(config: Config, pinned: Collection[str]) -> dict[str, BaseDistribution]:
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


class Search:
    """It keeps no state, so a search that is resumed goes on as if it had never stopped."""

    def __init__(self, space: dict[str, BaseDistribution], defaults: Mapping[str, Any]) -> None:
        self.space = space
        self.defaults = {key: defaults.get(key, defaults.get(bare(key))) for key in space}

    def next_trial(self, trials: Sequence[Trial]) -> Trial:
        """The first has the defaults."""
        if not trials:
            return Trial(number=0, params=self._default_params(), settings={})
        params = self._ask(trials)
        settings = {key: self._setting(key, value) for key, value in params.items()}
        return Trial(number=len(trials), params=params, settings=settings, bar=median_bar(trials))

    def _ask(self, trials: Sequence[Trial]) -> dict[str, Any]:
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=len(trials))
            study = optuna.create_study(direction="maximize", sampler=sampler)
            study.add_trials([self._for_optuna(trial) for trial in trials if trial.ended])
            return study.ask(self.space).params
        finally:
            optuna.logging.set_verbosity(verbosity)

    def _for_optuna(self, trial: Trial) -> optuna.trial.FrozenTrial:
        """One that failed counts as pruned at once, which steers the search away from it."""
        complete = trial.state == "complete"
        return create_trial(
            state=TrialState.COMPLETE if complete else TrialState.PRUNED,
            value=trial.score if complete else None,
            params=trial.params,
            distributions={key: self.space[key] for key in trial.params},
            intermediate_values={index: score for index, (_, score) in enumerate(trial.curve)},
        )

    def _setting(self, key: str, param: Any) -> Any:
        """Where the default is a schedule, the trial's has the same shape and peaks at `param`."""
        if isinstance(self.space[key], CategoricalDistribution):
            return json.loads(param)
        if not isinstance(default := self.defaults[key], list) or not _peak(default):
            return param if isinstance(param, int) else _short(param)
        return [[progress, _short(value * param / _peak(default))] for progress, value in default]

    def _default_params(self) -> dict[str, Any]:
        """Those of the defaults that lie within the space."""
        params = {}
        for key, options in self.space.items():
            default = self.defaults[key]
            if isinstance(options, CategoricalDistribution):
                if alike := [c for c in options.choices if json.loads(str(c)) == default]:
                    params[key] = alike[0]
            elif isinstance(options, IntDistribution | FloatDistribution):
                value = _peak(default) if isinstance(default, list) else default
                if isinstance(value, int | float) and options.low <= value <= options.high:
                    params[key] = type(options.low)(value)
        return params


def median_bar(trials: Sequence[Trial]) -> list[tuple[float, float]]:
    """The median stopping rule: by share of the budget, the finished trials' median score."""
    curves = [np.array(t.curve).T for t in trials if t.state == "complete" and t.curve]
    if len(curves) < BAR_TRIALS:
        return []
    medians = np.median([np.interp(BAR_SHARES, *curve) for curve in curves], axis=0)
    return list(zip(BAR_SHARES.tolist(), medians.tolist(), strict=True))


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
