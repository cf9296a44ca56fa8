"""Works out all that the report says about one target."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from marl._utils.errors import MarlError, RunError
from marl.algorithms import is_learner
from marl.storage.folder import Folder, Row
from marl.studies.report import plots
from marl.studies.report.assets import ReportAssets
from marl.studies.report.words import PLAYERS, score_meaning, side_meaning
from marl.studies.statistics import Band, Comparison, Estimate, band, compare_all, estimate
from marl.studies.study import Entry, Scores, Side, Study, Task, cause

MOST_SHOWN = len(plots.COLOURS)  # of a wide sweep, only the best are plotted, paired and filmed
MOST_CROSSED = 4  # the cost of cross-play grows with the square of this


@dataclass
class Measure:
    """A final score: the task's, or that of one side of a competitive task."""

    key: str
    meaning: str
    estimates: dict[str, Estimate]  # best first
    comparisons: list[Comparison]
    plot: plots.Plot


class CrossPlay(NamedTuple):
    side: str
    meaning: str
    rivals: list[str]
    cells: dict[str, dict[str, Estimate]]  # by the method that plays the side, then its rival


class Clip(NamedTuple):
    method: str
    seed: int
    video: bytes


@dataclass
class ReportData:
    task: Task
    colours: dict[str, str] = field(default_factory=dict)  # of the methods that are shown
    references: dict[str, Scores] = field(default_factory=dict)
    measures: list[Measure] = field(default_factory=list)
    curves: list[plots.Plot] = field(default_factory=list)
    cross_play: list[CrossPlay] = field(default_factory=list)
    figures: dict[str, dict[str, Estimate]] = field(default_factory=dict)  # by measure, then method
    clips: list[Clip] = field(default_factory=list)
    settings: dict[str, dict[str, str]] = field(default_factory=dict)  # by name, then method
    notes: list[str] = field(default_factory=list)


def examine(study: Study, task: Task, clips: bool) -> ReportData:
    return _Examiner(study, task).run(clips) if study.finished(task.name) else ReportData(task)


class _Examiner:
    def __init__(self, study: Study, task: Task) -> None:
        self.study, self.task, self.found = study, task, ReportData(task)
        runs, best = study.finished(task.name), study.ranking(task.name)[:MOST_SHOWN]
        self.shown = {method: runs[method] for method in runs if method in best}
        self.configs = {method: self._folder(runs[method][0]).read_config() for method in runs}
        self.found.colours = dict(zip(self.shown, plots.COLOURS, strict=False))
        if len(runs) > MOST_SHOWN:
            self.found.notes.append(
                f"Only the best {MOST_SHOWN} of {len(runs)} methods are plotted and compared. "
                "The best of many is often lucky, so confirm a winner on other seeds."
            )
        # On a competitive task, the sides that some method has trained.
        self.sides = [s for s in task.sides if study.scores(task.name, f"versus/{s.name}/score")]

    def run(self, clips: bool) -> ReportData:
        study, task, found = self.study, self.task, self.found
        with ExitStack() as stack:
            assets = ReportAssets(study, task, stack)
            with self._noting("reference scores"):
                found.references = assets.references()
            with self._noting("cross-play"):
                found.cross_play = [self._cross_play(assets, side) for side in self.sides]
        with self._noting("clips"):
            for method, runs in self.shown.items() if clips else ():
                median = sorted(runs, key=_score)[(len(runs) - 1) // 2]
                found.clips.append(Clip(method, median.seed, assets.clip(median)))

        for side in self.sides:
            meaning = f"{side_meaning(study, task, side)} against {PLAYERS[str(task.reference)]}"
            found.measures.append(self._measure(f"versus/{side.name}/score", meaning))
        if not self.sides:
            found.measures.append(self._measure("score", score_meaning(study, task)))
        found.curves = self._curves()
        names = (name for runs in self.shown.values() for run in runs for name in run.scores or ())
        found.figures = {name: self._estimates(name) for name in dict.fromkeys(names)}
        found.settings = self._settings()
        return found

    @contextmanager
    def _noting(self, what: str) -> Iterator[None]:
        """An environment that cannot be built or drawn here costs one part, not the report."""
        try:
            yield
        except (MarlError, RunError) as error:
            self.found.notes.append(f"No {what}: {cause(str(error))}")

    def _folder(self, run: Entry) -> Folder:
        return Folder(self.study.folder / run.folder)

    def _estimates(self, key: str) -> dict[str, Estimate]:
        return {m: estimate(values) for m, values in self.study.scores(self.task.name, key).items()}

    def _measure(self, key: str, meaning: str) -> Measure:
        estimates = dict(sorted(self._estimates(key).items(), key=lambda item: -item[1].value))
        scores = self.study.scores(self.task.name, key)
        shown = {method: scores[method] for method in estimates if method in self.shown}
        lines = {name: s[key] for name, s in self.found.references.items() if key in s}
        plot = plots.intervals(shown, self.found.colours, lines, meaning)
        return Measure(key, meaning, estimates, compare_all(shown), plot)

    def _cross_play(self, assets: ReportAssets, side: Side) -> CrossPlay:
        trained = self.study.scores(self.task.name, f"versus/{side.name}/score")
        best = self.study.ranking(self.task.name)[:MOST_CROSSED]
        crossed = {method: runs for method, runs in self.shown.items() if method in best}
        cells = {
            method: {
                rival: estimate(assets.cross_play(side, ours, theirs))
                for rival, theirs in crossed.items()
            }
            for method, ours in crossed.items()
            if method in trained
        }
        return CrossPlay(side.name, side_meaning(self.study, self.task, side), list(crossed), cells)

    def _curves(self) -> list[plots.Plot]:
        """From the evaluations during training. Reference lines must face the same opponents."""
        metrics = {m: [self._folder(r).read_metrics() for r in rs] for m, rs in self.shown.items()}
        configs = [self.configs[method] for method in self.shown]
        opponents = {config.settings.get("opponent") for config in configs}
        all_trained = all(_all_trained(config.algo) for config in configs)
        references = self.found.references if all_trained else {}
        alone = opponents == {None}

        def plot(columns: Sequence[str], meaning: str, keys: Sequence[str]) -> list[plots.Plot]:
            bands = {clock: _bands(metrics, clock, columns) for clock in ("steps", "seconds")}
            lines = {
                player: float(np.mean([scores[key] for key in keys]))
                for player, scores in references.items()
                if keys and all(key in scores for key in keys)
            }
            drawn = [plots.curves(bands, self.found.colours, lines, meaning)]
            if len(bands["steps"]) > plots.MOST_BANDS:
                drawn.append(plots.each_curve(bands["steps"], self.found.colours, lines, meaning))
            return drawn

        if not self.sides:
            meaning = score_meaning(self.study, self.task)
            return plot(["mean_return"], meaning, ["mean_return"] if alone else [])
        drawn, against = [], "against the run's opponent"
        if versus := opponents == {self.task.reference}:
            against = f"against {PLAYERS[str(self.task.reference)]}"
        if None not in opponents:
            keys = [f"versus/{side.name}/win_rate" for side in self.sides for _ in side.teams]
            drawn += plot(["win_rate"], f"win rate {against}", keys if versus else [])
        for side in self.sides:
            columns = [f"return/{agent}" for agent in side.agents]
            keys = columns if alone else [f"versus/{side.name}/return"] if versus else []
            where = "within its own run" if alone else against
            drawn += plot(columns, f"mean return of {side.name}, {where}", keys)
        return drawn

    def _settings(self) -> dict[str, dict[str, str]]:
        found: dict[str, dict[str, str]] = {}
        for method, config in self.configs.items():
            budget: dict[str, Any] = config.model_dump(
                include={"steps", "seconds"}, exclude_none=True
            )
            versions = {f"{name} version": version for name, version in config.versions.items()}
            facts = {"algo": config.algo, **budget, **config.settings, "device": config.device}
            for name, value in (facts | versions).items() if method in self.shown else ():
                text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                found.setdefault(name, {})[method] = text
        return found


def _score(run: Entry) -> float:
    return (run.scores or {}).get("score", -np.inf)


def _all_trained(algo: str | dict[str, str] | None) -> bool:
    return not isinstance(algo, dict) or all(map(is_learner, algo.values()))


def _bands(
    metrics: Mapping[str, list[list[Row]]], clock: str, columns: Sequence[str]
) -> dict[str, Band]:
    """Each method's band for the mean of `columns`."""
    bands = {}
    for method, runs in metrics.items():
        points = [
            [(row[clock], np.mean(seen)) for row in rows if (seen := _present(row, columns))]
            for rows in runs
        ]
        if curves := [(x, y) for x, y in (np.array(run).T for run in points if run)]:
            bands[method] = band(curves)
    return bands


def _present(row: Row, columns: Sequence[str]) -> list[float]:
    return [row[column] for column in columns if column in row]
