"""Works out all that the report says about one target."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import NamedTuple

import numpy as np

from marl._utils.errors import MarlError, RunError, unknown
from marl.algorithms import built_in
from marl.evaluation.arena import Scores, Side, caveats
from marl.storage.folder import Folder, Row
from marl.studies.report import plots, words
from marl.studies.report.assets import Assets
from marl.studies.report.words import MOST_SHOWN, PLAYERS
from marl.studies.statistics import Band, Comparison, Estimate, band, compare_all, estimate
from marl.studies.study import Entry, Study, Task, cause

MOST_PARTNERS = 10  # seeds in a table of every seed with every other
MOST_CROSSED = 4  # methods, since the cost of cross-play grows with the square of this
Cells = dict[str, dict[str, Estimate]]  # by row, then by column
Runs = Mapping[str, list[Entry]]


class Measure(NamedTuple):
    """A final score: the task's, or that of one side of a competitive task."""

    key: str
    meaning: str
    estimates: dict[str, Estimate]  # best first
    comparisons: list[Comparison]
    verdict: list[str]
    plot: plots.Plot


class Findings:
    def __init__(self, study: Study, task: Task, clips: bool) -> None:
        self.study, self.task, self.notes = study, task, list[str]()
        runs, ranking = study.finished(task.name), list(study.ranked(task.name))
        shown = {method: runs[method] for method in runs if method in ranking[:MOST_SHOWN]}
        if len(runs) > MOST_SHOWN:
            self.notes.append(
                f"Only the best {MOST_SHOWN} of {len(runs)} methods are plotted and compared. "
                "The best of many is often lucky, so confirm a winner on other seeds."
            )
        self.colours, self.caveats = colours_of(study, shown), words.task_caveats(study, task)
        self.trained = {method: own for method, own in shown.items() if own[0].trained}
        self.configs = {m: self._folder(own[0]).read_config() for m, own in self.trained.items()}
        keys = dict.fromkeys(key for run in chain(*shown.values()) for key in run.scores or ())
        self.figures: Cells = {key: self._estimates(key) for key in keys}
        # On a competitive task, the sides that some method has trained.
        self.sides = [side for side in task.sides if f"versus/{side.name}/score" in keys]

        self.references: dict[str, Scores] = {}
        self.cross_play: dict[str, Cells] = {}  # by side or, in a cooperative task, by method
        self.clips: list[tuple[Entry, bytes]] = []
        if self.trained:
            self._play([method for method in ranking if method in self.trained], clips)
        self.curves = self._curves() if self.trained else []
        sides: list[Side | None] = [*self.sides] if self.sides else [None]
        self.measures = [self._measure(side) for side in sides if runs]

    def _play(self, ranking: list[str], clips: bool) -> None:
        task, first = self.task, next(iter(self.trained.values()))[0]
        best = {method: self.trained[method] for method in ranking[:MOST_CROSSED]}
        with ExitStack() as stack:
            assets = Assets(self.study, task, first, stack)
            with self._noting("reference scores"):
                for player in ["random", "scripted"] if task.has_bot else ["random"]:
                    self.references[player] = assets.reference(player)
            self.notes += caveats({PLAYERS[name]: [s] for name, s in self.references.items()})
            with self._noting("cross-play"):
                for side in self.sides:
                    trained = self.figures[f"versus/{side.name}/score"]
                    rows = {method: runs for method, runs in best.items() if method in trained}
                    self._cross(assets, side.name, side, rows, best)
                teammates = any(len(side.agents) > len(side.teams) for side in task.sides)
                for method, runs in best.items() if teammates and not task.reference else ():
                    if len(seeds := {f"seed {r.seed}": [r] for r in runs[:MOST_PARTNERS]}) > 1:
                        self._cross(assets, method, None, seeds, seeds)
        with self._noting("clips"):
            for runs in self.trained.values() if clips else ():
                ordered = sorted(runs, key=lambda run: (run.scores or {}).get("score", -np.inf))
                median = ordered[(len(runs) - 1) // 2]
                self.clips.append((median, assets.clip(median)))

    def _cross(self, assets: Assets, name: str, side: Side | None, rows: Runs, rest: Runs) -> None:
        """Each run meets the next seed, so that none plays those that it was trained with."""
        cells: Cells = {row: {} for row in rows}
        played: list[Scores] = []
        for row, ours in rows.items():
            for column, theirs in rest.items():
                for run in ours:
                    other = next((other for other in theirs if other.seed > run.seed), theirs[0])
                    played.append(assets.cross_play(side, run, other))
                cells[row][column] = estimate([scores["score"] for scores in played[-len(ours) :]])
        self.cross_play[name] = cells
        self.notes += caveats({f"the cross-play of {name}": played})

    @contextmanager
    def _noting(self, what: str) -> Iterator[None]:
        """An environment that cannot be built or drawn here costs one part, not the report."""
        try:
            yield
        except (MarlError, RunError) as error:
            self.notes.append(f"No {what}: {cause(str(error))}")

    def _folder(self, run: Entry) -> Folder:
        return Folder(self.study.folder / run.folder)

    def _estimates(self, key: str) -> dict[str, Estimate]:
        return {m: estimate(values) for m, values in self.study.ranked(self.task.name, key).items()}

    def _measure(self, side: Side | None) -> Measure:
        study, task = self.study, self.task
        key = f"versus/{side.name}/score" if side else "score"
        meaning, failed = words.score_meaning(study, task, side), study.failures(task.name)
        shown = {m: own for m, own in study.ranked(task.name, key).items() if m in self.colours}
        lines = {PLAYERS[name]: s[key] for name, s in self.references.items() if key in s}
        bars = {method: estimate(own) for method, own in shown.items()}
        plot = plots.intervals(bars, shown, self.colours, lines, meaning)
        verdict = words.verdict(shown, failed)
        return Measure(key, meaning, self.figures[key], compare_all(shown, failed), verdict, plot)

    def _curves(self) -> list[plots.Plot]:
        """From the evaluations during training. Reference lines must face the same opponents."""
        metrics = {
            method: [self._folder(run).read_metrics() for run in runs]
            for method, runs in self.trained.items()
        }
        references = {PLAYERS[name]: scores for name, scores in self.references.items()}
        for player in (method for method in self.colours if method not in self.trained):
            references[player] = {
                k: e[player].value for k, e in self.figures.items() if player in e
            }
        # A user's class counts as a fixed player here, since finding out would run its code.
        algos = [config.algo for config in self.configs.values() if isinstance(config.algo, dict)]
        if not all(built_in(name) for algo in algos for name in algo.values()):
            references = {}
        opponents = {config.settings.get("opponent") for config in self.configs.values()}
        alone, versus = opponents == {None}, opponents == {self.task.reference}
        drawn = []

        def plot(columns: Sequence[str], meaning: str, versus_keys: Sequence[str] = ()) -> None:
            keys = columns if alone else versus_keys if versus else []
            lines = {
                player: float(np.mean([scores[key] for key in keys]))
                for player, scores in references.items()
                if keys and all(key in scores for key in keys)
            }
            steps, seconds = (_bands(metrics, clock, columns) for clock in ("steps", "seconds"))
            panels = [("steps", steps), ("seconds of training", seconds)]
            drawn.append(plots.curves(panels, self.colours, lines, meaning))
            if len(steps) > plots.MOST_BANDS:
                panels = [("steps", {method: own}) for method, own in steps.items()]
                drawn.append(plots.curves(panels, self.colours, lines, meaning))

        against = PLAYERS[str(self.task.reference)] if versus and not alone else "its opponent"
        if not self.sides:
            plot(["mean_return"], words.score_meaning(self.study, self.task))
        elif None not in opponents:
            rates = [f"versus/{side.name}/win_rate" for side in self.sides for _ in side.teams]
            plot(["win_rate"], f"win rate against {against}", rates)
        for side in self.sides:
            columns = [f"return/{agent}" for agent in side.agents]
            where = "within its own run" if alone else f"against {against}"
            plot(columns, f"mean return of {side.name}, {where}", [f"versus/{side.name}/return"])
        logged = {key for runs in metrics.values() for run in runs for row in run for key in row}
        for name in dict.fromkeys(self.study.curves):
            if (column := name if name in logged else f"stats/{name}") in logged:
                plot([column], name.removeprefix("stats/"))
            else:
                self.notes.append(f"No curve: {unknown('column', name, sorted(logged))}")
        return drawn


def colours_of(study: Study, shown: Iterable[str]) -> dict[str, str]:
    """A method keeps its colour in every task, if there are enough colours."""
    methods = list(study.finished() if len(study.finished()) <= MOST_SHOWN else shown)
    return {method: plots.COLOURS[methods.index(method)] for method in shown}


def _bands(
    metrics: Mapping[str, list[list[Row]]], clock: str, columns: Sequence[str]
) -> dict[str, Band]:
    """Each method's band for the mean of `columns`."""

    def curve(rows: list[Row]) -> list[tuple[float, float]]:
        values = ([row[column] for column in columns if column in row] for row in rows)
        return [(row[clock], sum(y) / len(y)) for row, y in zip(rows, values, strict=True) if y]

    curves = {m: [np.array(c).T for c in map(curve, runs) if c] for m, runs in metrics.items()}
    return {method: band([(x, y) for x, y in own]) for method, own in curves.items() if own}
