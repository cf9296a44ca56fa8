"""Works out all that the report says, about each task and across them."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain, product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from marl._utils.errors import MarlError, RunError, unknown
from marl.adapters.batches import measure_behaviour, open_batch
from marl.algorithms import built_in
from marl.evaluation.arena import Arena, Scores, Side, caveats, score_of
from marl.evaluation.episodes import seed_for
from marl.evaluation.loaded import LoadedRun, changes_since
from marl.policies.factory import PlayerFactory
from marl.policies.lineup import Lineup
from marl.storage.folder import Folder, Row
from marl.studies import statistics
from marl.studies.report import plots
from marl.studies.statistics import Band, Comparison, Estimate, compare_all, estimate
from marl.studies.study import MOST_SHOWN, PLAYERS, Entry, Study, Task, cause, verdict

MOST_PARTNERS = 10  # seeds in a table of every seed with every other
MOST_CROSSED = 4  # methods, since the cost of cross-play grows with the square of this
CLIP_FRAMES = 150
THRESHOLDS = np.linspace(0, 1, 51)  # of a performance profile
SEED = seed_for("final", 0)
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
        self.colours, self.caveats = _colours(study, shown), study.caveats(task)
        self.trained = {method: own for method, own in shown.items() if own[0].trained}
        self.configs = {m: self._folder(own[0]).read_config() for m, own in self.trained.items()}
        keys = dict.fromkeys(key for run in chain(*shown.values()) for key in run.scores or ())
        self.figures: Cells = {
            key: {method: estimate(own) for method, own in study.ranked(task.name, key).items()}
            for key in keys
        }
        # On a competitive task, the sides that some method has trained.
        self.sides = [side for side in task.sides if f"versus/{side.name}/score" in keys]

        self.references: dict[str, Scores] = {}
        self.cross_play: dict[str, Cells] = {}  # by side or, in a cooperative task, by method
        self.clips: list[tuple[Entry, bytes]] = []
        self._open = cache(lambda folder: LoadedRun.open(study.folder / folder, study.which))
        if self.trained:
            with self._noting("reference scores, cross-play or clips"):
                self._play([method for method in ranking if method in self.trained], clips)
        self.curves = self._curves() if self.trained else []
        self.measures = [*map(self._measure, self.sides)] or ([self._measure(None)] if runs else [])

    def summary(self) -> dict[str, Any]:
        return {
            "estimates": self.figures,
            "references": self.references,
            "comparisons": {measure.key: measure.comparisons for measure in self.measures},
            "cross_play": self.cross_play,
            "notes": self.caveats + self.notes,
        }

    def _play(self, ranking: list[str], clips: bool) -> None:
        """Finds all that needs the environment, which must be the one that gave the scores."""
        task, best = self.task, {method: self.trained[method] for method in ranking[:MOST_CROSSED]}
        home = self._open(next(iter(self.trained.values()))[0].folder)
        assert home.config
        changes = changes_since(home.config, measure_behaviour(home.env_spec))
        for file in filter(Path.is_file, map(Path, task.files)):
            if hashlib.sha256(file.read_bytes()).hexdigest() != task.files[str(file)]:
                changes.append(f"{file} has changed")
        if changes:
            raise MarlError(f"since the runs were trained, {changes[0]}")

        with Arena(home.env_spec, home.limit, self.study.episodes) as arena:
            for player in ["random", "scripted"] if task.has_bot else ["random"]:
                self.references[player] = arena.final_scores(player, task.reference)
            self.notes += caveats({PLAYERS[name]: [s] for name, s in self.references.items()})
            for side in self.sides:
                rows = {m: best[m] for m in best if m in self.figures[f"versus/{side.name}/score"]}
                self._cross(arena, side.name, side, rows, best)
            teammates = any(len(side.agents) > len(side.teams) for side in task.sides)
            for method, runs in best.items() if teammates and not task.reference else ():
                if len(seeds := {f"seed {run.seed}": [run] for run in runs[:MOST_PARTNERS]}) > 1:
                    self._cross(arena, method, None, seeds, seeds)
            with self._noting("clips"):
                for runs in self.trained.values() if clips else ():
                    ordered = sorted(runs, key=lambda run: (run.scores or {}).get("score", -np.inf))
                    median = ordered[(len(runs) - 1) // 2]
                    self.clips.append((median, self._clip(median)))

    def _cross(self, arena: Arena, name: str, side: Side | None, rows: Runs, rest: Runs) -> None:
        """Each row's runs play `side` against each column's or, with no side, beside them."""
        cells, results = dict[str, dict[str, Estimate]](), []
        for (row, runs), (column, others) in product(rows.items(), rest.items()):
            for run in runs:  # it meets the next seed, and so not those that it was trained with
                other = next((other for other in others if other.seed > run.seed), others[0])
                ours, theirs = (arena.enter(self._open(each.folder)) for each in (run, other))
                seats: Any = (
                    {"against": theirs, "teams": side.teams} if side else {"partner": theirs}
                )
                results.append(arena.play(Lineup.of(arena.batch, ours, **seats), SEED).means())
            cells.setdefault(row, {})[column] = estimate([*map(score_of, results[-len(runs) :])])
        self.cross_play[name] = cells
        self.notes += caveats({f"the cross-play of {name}": results})

    def _clip(self, run: Entry) -> bytes:
        """A few seconds of the run in every seat, as a small MP4."""
        from marl.viewer.match import Cast  # these load pygame
        from marl.viewer.video import record

        loaded = self._open(run.folder)
        with open_batch(loaded.env_spec, 1, render=True) as batch, TemporaryDirectory() as scratch:
            cast = Cast(PlayerFactory(batch, loaded.folder), loaded.snapshot, run.method)
            record(cast, path := Path(scratch, "clip.mp4"), SEED, CLIP_FRAMES, small=True)
            return path.read_bytes()

    @contextmanager
    def _noting(self, what: str) -> Iterator[None]:
        """An environment that cannot be built or drawn here costs one part, not the report."""
        try:
            yield
        except (MarlError, RunError) as error:
            self.notes.append(f"No {what}: {cause(str(error))}")

    def _folder(self, run: Entry) -> Folder:
        return Folder(self.study.folder / run.folder)

    def _measure(self, side: Side | None) -> Measure:
        study, task = self.study, self.task
        key = f"versus/{side.name}/score" if side else "score"
        meaning, failed = study.meaning(task, side), study.failures(task.name)
        shown = {m: own for m, own in study.ranked(task.name, key).items() if m in self.colours}
        lines = {PLAYERS[name]: s[key] for name, s in self.references.items() if key in s}
        bars = {method: self.figures[key][method] for method in shown}
        plot = plots.intervals(bars, shown, self.colours, lines, meaning)
        comparisons, words = compare_all(shown, failed), verdict(shown, failed)
        return Measure(key, meaning, self.figures[key], comparisons, words, plot)

    def _curves(self) -> list[plots.Plot]:
        """From the evaluations during training. Reference lines must face the same opponents."""
        metrics = {
            method: [self._folder(run).read_metrics() for run in runs]
            for method, runs in self.trained.items()
        }
        references = {PLAYERS[name]: scores for name, scores in self.references.items()}
        for player in (method for method in self.colours if method not in self.trained):
            figures = self.figures.items()
            references[player] = {key: row[player].value for key, row in figures if player in row}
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
            plot(["mean_return"], self.study.meaning(self.task))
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


def across_tasks(study: Study) -> tuple[dict[str, Any], dict[str, plots.Plot]]:
    """The contents of `overall.json`, after Agarwal et al. (2021), and their plots by name."""
    scores = statistics.normalised([study.scores(task.name) for task in study.tasks])
    if len(study.tasks) < 2 or len(scores) < 2:
        return {}, {}
    iqm = {method: statistics.overall_iqm(own) for method, own in scores.items()}
    iqm = dict(sorted(iqm.items(), key=lambda row: -row[1].value))
    shown = list(iqm)[:MOST_SHOWN]
    improvement = {  # of one method, over each that ranks below it
        better: {
            worse: statistics.improvement(scores[better], scores[worse]) for worse in shown[n:]
        }
        for n, better in enumerate(shown[:-1], 1)
    }
    profiles = {method: statistics.profile(scores[method], THRESHOLDS) for method in shown}

    colours, best = _colours(study, shown), shown[0]
    bars, above = {method: iqm[method] for method in shown}, [("normalised score", profiles)]
    wins, better = improvement[best], f"P({best} is better)"
    return {"iqm": iqm, "improvement": improvement, "profiles": profiles}, {
        "overall-iqm": plots.intervals(bars, {}, colours, {}, "normalised score (IQM)"),
        "overall-improvement": plots.intervals(wins, {}, colours, {}, better),
        "overall-profiles": plots.curves(above, colours, {}, "fraction of runs above"),
    }


def _colours(study: Study, shown: Iterable[str]) -> dict[str, str]:
    """A method keeps its colour in every task, if there are enough colours."""
    methods = list(study.finished() if len(study.finished()) <= MOST_SHOWN else shown)
    return {method: plots.COLOURS[methods.index(method)] for method in shown}


def _bands(metrics: dict[str, list[list[Row]]], clock: str, keys: Sequence[str]) -> dict[str, Band]:
    """Each method's band for the mean of the columns `keys`."""

    def curve(rows: list[Row]) -> list[tuple[float, float]]:
        values = ([row[key] for key in keys if key in row] for row in rows)
        return [(row[clock], sum(y) / len(y)) for row, y in zip(rows, values, strict=True) if y]

    curves = {m: [np.array(c).T for c in map(curve, runs) if c] for m, runs in metrics.items()}
    return {method: statistics.band(own) for method, own in curves.items() if own}
