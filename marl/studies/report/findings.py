"""Works out all that the report says about one target."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from marl._utils.errors import MarlError, RunError, unknown
from marl.algorithms import built_in
from marl.evaluation.arena import Scores, Side, caveats
from marl.storage.folder import Folder, Row
from marl.studies.report import plots
from marl.studies.report.assets import ReportAssets
from marl.studies.report.words import (
    MOST_SHOWN,
    PLAYERS,
    score_meaning,
    side_meaning,
    task_caveats,
    verdict,
)
from marl.studies.statistics import Band, Comparison, Estimate, band, compare_all, estimate
from marl.studies.study import Entry, Study, Task, cause

MOST_PARTNERS = 10  # seeds in a table of every seed with every other
MOST_CROSSED = 4  # the cost of cross-play grows with the square of this


@dataclass
class Measure:
    """A final score: the task's, or that of one side of a competitive task."""

    key: str
    meaning: str
    estimates: dict[str, Estimate]  # best first
    comparisons: list[Comparison]
    verdict: list[str]
    plot: plots.Plot


class CrossPlay(NamedTuple):
    side: str  # or, in a table of seeds, their method
    meaning: str
    rivals: list[str]
    cells: dict[str, dict[str, Estimate]]  # by row, then by column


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
    budgets: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # about the final scores
    notes: list[str] = field(default_factory=list)


def examine(study: Study, task: Task, clips: bool) -> ReportData:
    return _Examiner(study, task).run(clips) if study.finished(task.name) else ReportData(task)


def colours_of(study: Study, shown: Iterable[str]) -> dict[str, str]:
    """A method keeps its colour in every task, if there are enough colours."""
    methods = list(dict.fromkeys(run.method for run in study.runs))
    colours = dict(
        zip(shown if len(methods) > MOST_SHOWN else methods, plots.COLOURS, strict=False)
    )
    return {method: colours[method] for method in shown}


class _Examiner:
    def __init__(self, study: Study, task: Task) -> None:
        self.study, self.task, self.found = study, task, ReportData(task)
        runs, ranking = study.finished(task.name), list(study.ranked(task.name))
        self.shown = {method: runs[method] for method in runs if method in ranking[:MOST_SHOWN]}
        self.trained = {method: own for method, own in self.shown.items() if own[0].trained}
        best = [method for method in ranking if method in self.trained][:MOST_CROSSED]
        self.crossed = {method: own for method, own in self.trained.items() if method in best}
        self.configs = {m: self._folder(own[0]).read_config() for m, own in self.trained.items()}
        self.found.colours = colours_of(study, self.shown)
        if len(runs) > MOST_SHOWN:
            self.found.notes.append(
                f"Only the best {MOST_SHOWN} of {len(runs)} methods are plotted and compared. "
                "The best of many is often lucky, so confirm a winner on other seeds."
            )
        # On a competitive task, the sides that some method has trained.
        self.sides = [s for s in task.sides if study.scores(task.name, f"versus/{s.name}/score")]

    def run(self, clips: bool) -> ReportData:
        study, task, found = self.study, self.task, self.found
        names = (name for runs in self.shown.values() for run in runs for name in run.scores or ())
        found.figures = {name: self._estimates(name) for name in dict.fromkeys(names)}
        if self.trained:
            self._play(clips)
            found.curves = self._curves()
        budgets = (config.model_dump() for config in self.configs.values())
        found.budgets = [f"{b[k]:,.10g} {k}" for b in budgets for k in ("steps", "seconds") if b[k]]
        found.caveats = task_caveats(study, task)
        found.notes += caveats({PLAYERS[name]: [s] for name, s in found.references.items()})

        for side in self.sides:
            meaning = f"{side_meaning(study, task, side)} against {PLAYERS[str(task.reference)]}"
            found.measures.append(self._measure(f"versus/{side.name}/score", meaning))
        if not self.sides:
            found.measures.append(self._measure("score", score_meaning(study, task)))
        found.settings = self._settings()
        return found

    def _play(self, clips: bool) -> None:
        task, found = self.task, self.found
        with ExitStack() as stack:
            assets = ReportAssets(self.study, task, next(iter(self.trained.values()))[0], stack)
            with self._noting("reference scores"):
                for player in ["random", "scripted"] if task.has_bot else ["random"]:
                    found.references[player] = assets.reference(player)
            with self._noting("cross-play"):
                found.cross_play = [self._cross_play(assets, side) for side in self.sides]
                if not task.reference and any(len(s.agents) > len(s.teams) for s in task.sides):
                    several = [method for method, runs in self.crossed.items() if len(runs) > 1]
                    found.cross_play = [self._partners(assets, method) for method in several]
        with self._noting("clips"):
            for method, runs in self.trained.items() if clips else ():
                median = sorted(runs, key=_score)[(len(runs) - 1) // 2]
                found.clips.append(Clip(method, median.seed, assets.clip(median)))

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
        scores = self.study.ranked(self.task.name, key)
        estimates = {method: estimate(values) for method, values in scores.items()}
        shown = {method: scores[method] for method in estimates if method in self.shown}
        lines = {PLAYERS[name]: s[key] for name, s in self.found.references.items() if key in s}
        plot = plots.intervals(
            {method: estimates[method] for method in shown},
            shown,
            self.found.colours,
            lines,
            meaning,
        )
        failed = self.study.failures(self.task.name)
        pairs = compare_all(shown, failed)
        return Measure(key, meaning, estimates, pairs, verdict(shown, failed), plot)

    def _cross_play(self, assets: ReportAssets, side: Side) -> CrossPlay:
        """Each run meets the next seed, so that none plays those that it was trained with."""
        trained = self.study.scores(self.task.name, f"versus/{side.name}/score")
        cells: dict[str, dict[str, Estimate]] = {m: {} for m in self.crossed if m in trained}
        played = []
        for method, (rival, theirs) in product(cells, self.crossed.items()):
            results = [
                assets.cross_play(
                    side, run, next((r for r in theirs if r.seed > run.seed), theirs[0])
                )
                for run in self.crossed[method]
            ]
            cells[method][rival] = estimate([result["score"] for result in results])
            played += results
        self.found.notes += caveats({f"the cross-play of {side.name}": played})
        meaning = side_meaning(self.study, self.task, side)
        return CrossPlay(side.name, meaning, list(self.crossed), cells)

    def _partners(self, assets: ReportAssets, method: str) -> CrossPlay:
        runs = {f"seed {run.seed}": run for run in self.crossed[method][:MOST_PARTNERS]}
        played = {(a, b): assets.cross_play(None, runs[a], runs[b]) for a in runs for b in runs}
        self.found.notes += caveats({f"the cross-play of {method}": list(played.values())})
        cells = {a: {b: estimate([played[a, b]["score"]]) for b in runs} for a in runs}
        return CrossPlay(method, f"the seeds of {method}", list(runs), cells)

    def _curves(self) -> list[plots.Plot]:
        """From the evaluations during training. Reference lines must face the same opponents."""
        metrics = {
            m: [self._folder(r).read_metrics() for r in rs] for m, rs in self.trained.items()
        }
        configs = self.configs.values()
        opponents = {config.settings.get("opponent") for config in configs}
        all_trained = all(_all_trained(config.algo) for config in configs)
        references = {PLAYERS[name]: scores for name, scores in self.found.references.items()}
        for method in (method for method in self.shown if method not in self.trained):
            references[method] = {
                k: e[method].value for k, e in self.found.figures.items() if method in e
            }
        alone = opponents == {None}

        def plot(columns: Sequence[str], meaning: str, keys: Sequence[str]) -> list[plots.Plot]:
            bands = {clock: _bands(metrics, clock, columns) for clock in ("steps", "seconds")}
            lines = {
                player: float(np.mean([scores[key] for key in keys]))
                for player, scores in references.items()
                if all_trained and keys and all(key in scores for key in keys)
            }
            drawn = [plots.curves(bands, self.found.colours, lines, meaning)]
            if len(bands["steps"]) > plots.MOST_BANDS:
                drawn.append(plots.each_curve(bands["steps"], self.found.colours, lines, meaning))
            return drawn

        asked = []
        logged = dict.fromkeys(
            key for runs in metrics.values() for run in runs for row in run for key in row
        )
        for name in dict.fromkeys(self.study.curves):
            if (column := name if name in logged else f"stats/{name}") in logged:
                asked += plot([column], name.removeprefix("stats/"), [column] if alone else [])
            else:
                self.found.notes.append(f"No curve: {unknown('column', name, logged)}")
        if not self.sides:
            meaning = score_meaning(self.study, self.task)
            return plot(["mean_return"], meaning, ["mean_return"] if alone else []) + asked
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
        return drawn + asked

    def _settings(self) -> dict[str, dict[str, str]]:
        found: dict[str, dict[str, str]] = {}
        for method, config in self.configs.items():
            budget: dict[str, Any] = config.model_dump(
                include={"steps", "seconds"}, exclude_none=True
            )
            versions = {f"{name} version": version for name, version in config.versions.items()}
            facts = {"algo": config.algo, **budget, **config.settings, "device": config.device}
            for name, value in (facts | versions).items():
                text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                found.setdefault(name, {})[method] = text
        return found


def _score(run: Entry) -> float:
    return (run.scores or {}).get("score", -np.inf)


def _all_trained(algo: str | dict[str, str] | None) -> bool:
    """Without running any code that the run names, so a user's class counts as a player."""
    return not isinstance(algo, dict) or all(map(built_in, algo.values()))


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
