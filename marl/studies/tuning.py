"""`marl tune`: searches for settings, checks the best on fresh seeds, and writes a scenario."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from marl._utils.errors import MarlError, RunError, missing_extra
from marl._utils.text import assignments, command
from marl.config.request import Target
from marl.config.scenario import Algo
from marl.evaluation.scores import check_episodes
from marl.storage.archive import write_text
from marl.storage.folder import RUNS, Folder
from marl.studies.compare import Runner, check_count, conduct, open_runner, refuse_if_foreign
from marl.studies.files import digest
from marl.studies.job import PRUNED, Job, scores_of
from marl.studies.layout import JobMaker, Method, Terms, bare, seeded
from marl.studies.options import lay_out
from marl.studies.report.summary import summary
from marl.studies.report.words import number, slug
from marl.studies.script import scenario_script
from marl.studies.statistics import ENOUGH_SEEDS, compare_all
from marl.studies.study import cause
from marl.studies.trials import RECORD, Trial, Tuning
from marl.training.display import Display
from marl.training.stopping import StopRequests

if TYPE_CHECKING:
    from marl.studies.search import Search

TRIAL_SEED = 1_000_000  # of the first trial, far from those of the check and of most studies
TUNED, DEFAULTS, GIVEN = "tuned", "defaults", "as given"
RIVALS = {DEFAULTS: "the defaults", GIVEN: "the target's own"}


def tune(
    target: Target,
    algo: Algo = None,
    *,
    trials: int = 30,
    seeds: int = 5,
    steps: int | None = None,
    seconds: float | None = None,
    settings: Mapping[str, Any] | None = None,
    env: str | Callable[..., Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
    device: str | None = None,
    episodes: int = 100,
    jobs: int | None = None,
    cluster: str | None = None,
    out: str | PathLike[str] | None = None,
    quiet: bool = False,
) -> Tuning:
    """Searches for good settings, and checks the best ones on new seeds.

    If you repeat the call, it continues the search. It needs the extra `tune`.

    Args:
        target: The same as for `train`.
        algo: The same as for `train`.
        trials: How many choices of settings to try, with one run each.
        seeds: The number of runs for each method in the final check.
        steps: The budget of each run in steps. The default is the target's own budget.
        seconds: The budget of each run in seconds.
        settings: Settings that are fixed, and not searched.
        env: An environment to use in place of the target's own.
        env_args: Arguments for the environment.
        device: The same as for `train`.
        episodes: The number of episodes for each final score.
        jobs: The number of local processes. The default is one for each core.
        cluster: The address of a Dask scheduler, to use in place of local processes.
        out: A new folder, or a search to continue.
        quiet: Whether to print nothing.

    Example:
        tuning = marl.tune("marl/spread-v0", "dqn", trials=20, steps=100_000, out="search")
        print(tuning.settings, tuning.verdict)
    """
    if not find_spec("optuna"):
        raise missing_extra("marl tune", "tune")
    from marl.studies.search import Search, search_space

    check_episodes(episodes, 0)
    check_count("trials", trials)
    check_count("seeds", seeds)
    display, fixed = Display(quiet), dict(settings or {})
    with ExitStack() as stack:
        runner = open_runner(stack, jobs, cluster, display)
        terms = Terms(
            settings=fixed,
            steps=steps,
            seconds=seconds,
            env=env,
            env_args=env_args,
            device=device,
            episodes=episodes,
            keep_checkpoints=False,
            remote=cluster is not None,
            memory=runner.memory_for_each(max(trials, seeds)),
        )
        given = Method(GIVEN, algo)
        maker = stack.enter_context(closing(JobMaker(terms, target, given)))
        start = maker.job(given)
        space = search_space(start.config, fixed)
        # The algorithm is named from here on, so that no trial's settings lead to another.
        searched = {bare(key) for key in space}
        defaults = Method(DEFAULTS, start.config.algo, without=searched)
        search = Search(space, maker.job(defaults).config.settings)

        folder = Path(out).expanduser() if out else RUNS / slug("tune", maker.task.name)
        refuse_if_foreign(folder, RECORD, "a search")
        tuning = Tuning.open(folder, digest([start.key, episodes, repr(space)]))
        stack.enter_context(Folder.create(folder, "").locked())
        display.say(f"Tuning {', '.join(space)} in {folder}, with {trials} trials")
        _Trials(tuning, search, maker, defaults, display).run(runner, trials)

        winner = _winner(tuning)
        new = f"{seeds} new seeds" if seeds > 1 else "a new seed"
        display.say(f"\nTrial {winner.number} scored best. Checking it on {new}")
        methods = [replace(defaults, name=TUNED, settings=winner.settings), defaults]
        if searched & set(map(bare, terms.request(target, given).inherited)):
            methods.append(given)
        layout = lay_out(terms, [target], methods, range(seeds))
        study = conduct(layout, runner, folder / "check", episodes, "", display)

    display.say(summary(study, with_verdict=False))
    tuning.settings, tuning.scores = winner.settings, study.scores()
    tuning.better, tuning.verdict = _judge(tuning.scores, winner, [m.name for m in methods[1:]])
    tuning.save()
    write_text(tuning.script, scenario_script(terms.request(target, methods[0]), tuning.verdict))
    display.say(f"\n{tuning.verdict}")
    display.say(f"To train with the best settings:\n  {command('train', tuning.script)}")
    return tuning


class _Trials:
    """Keeps the runner busy, choosing each trial only when there is room for it."""

    def __init__(
        self, tuning: Tuning, search: "Search", maker: JobMaker, defaults: Method, display: Display
    ) -> None:
        self.tuning, self.search, self.maker = tuning, search, maker
        self.defaults, self.display = defaults, display
        self.jobs: dict[Path, Job] = {}
        self.running: dict[Path, Trial] = {}

    def run(self, runner: Runner, count: int) -> None:
        trials = self.tuning.trials

        def fill() -> None:
            while len(self.running) < runner.slots and len(trials) < count:
                trials.append(self.search.next_trial(trials))
                self._begin(trials[-1])
                self.tuning.save()

        # If none has finished, the fault may have been mended since, so they are tried again.
        retry = all(trial.state != "complete" for trial in trials)
        for trial in trials:
            if not trial.ended or (retry and trial.state == "failed"):
                self._begin(trial)
        fill()
        with StopRequests(self.display) as stop, closing(runner.run(self.jobs)) as outcomes:
            try:
                for ended in outcomes:
                    stop.check()
                    for path, error in ended.items():
                        self._end(path, error)
                    fill()
            except KeyboardInterrupt:
                self.display.say("Stopped. Run the same command to continue.")
                raise

    def _begin(self, trial: Trial) -> None:
        path = self.tuning.folder / "runs" / trial.name
        trial.state, trial.error = "running", None
        try:
            job = self.maker.job(replace(self.defaults, settings=trial.settings))
        except MarlError as error:  # these settings do not go together
            trial.state, trial.error = "failed", str(error)
            return self._report(trial)
        job = seeded(job, TRIAL_SEED + trial.number).model_copy(update={"bar": trial.bar})
        self.jobs[path], self.running[path] = job, trial

    def _end(self, path: Path, error: str | None) -> None:
        trial, job = self.running.pop(path), self.jobs[path]
        scores = scores_of(job, path) or {}
        trial.score, trial.error = scores.get("score"), error
        trial.state = (
            "failed" if trial.score is None else "pruned" if PRUNED in scores else "complete"
        )
        trial.curve = [
            (job.config.share(int(row["steps"]), row["seconds"]), row["score"])
            for row in Folder(path).read_metrics()
            if "score" in row
        ]
        self._report(trial)

    def _report(self, trial: Trial) -> None:
        self.tuning.save()
        news = f"failed: {cause(trial.error)}" if trial.error else f"score {number(trial.score)}"
        news += ", pruned" * (trial.state == "pruned")
        chosen = assignments(trial.settings) or "the defaults"
        self.display.say(f"Trial {trial.number}: {news} ({chosen})")


def _winner(tuning: Tuning) -> Trial:
    complete = [(t.score, -t.number, t) for t in tuning.trials if t.state == "complete"]
    if not complete:
        raise RunError(f"every trial failed. The first: {cause(tuning.trials[0].error)}")
    return max(complete)[2]


def _judge(scores: Mapping[str, list[float]], winner: Trial, rivals: list[str]) -> tuple[bool, str]:
    """Whether the winner clearly beats the defaults, and what can be said of it."""
    better, lines = False, [] if winner.settings else ["No trial scored above the defaults."]
    for rival in rivals if winner.settings else rivals[1:]:
        if min(len(scores.get(name, ())) for name in (TUNED, rival)) < ENOUGH_SEEDS:
            lines.append(
                f"It takes {ENOUGH_SEEDS} finished seeds to say whether the tuned settings are "
                f"better than {RIVALS[rival]}."
            )
            continue
        (pair,) = compare_all({name: scores[name] for name in (TUNED, rival)})
        how = "better" if pair.better == TUNED else "worse"
        how = f"clearly {how} than" if pair.clear else "not clearly different from"
        lines.append(f"The tuned settings are {how} {RIVALS[rival]} (p = {pair.p:.2g}).")
        better |= rival == DEFAULTS and pair.clear and pair.better == TUNED
    return better, "\n".join(lines)
