"""`marl.tune`: searches for settings, checks the best on fresh seeds, and writes a scenario."""

from collections.abc import Collection
from contextlib import ExitStack, closing
from dataclasses import replace
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from marl._utils import user_code
from marl._utils.errors import MarlError, missing_extra
from marl._utils.text import command
from marl.config.request import Target, env_label
from marl.config.scenario import Algo
from marl.storage.archive import write_text
from marl.storage.config import Config, validate
from marl.storage.folder import RUNS
from marl.studies.compare import conduct, open_runner, own_folder
from marl.studies.job import checksum
from marl.studies.layout import JobMaker, lay_out
from marl.studies.options import MOST_RUNS, Method, Options, bare
from marl.studies.report.words import slug, summary
from marl.studies.script import scenario_script
from marl.studies.statistics import ENOUGH_SEEDS, compare_all
from marl.studies.study import read_record, write_record
from marl.training.display import Display

RECORD = "tuning.json"
TUNED, DEFAULTS, GIVEN = "tuned", "defaults", "as given"
RIVALS = {DEFAULTS: "the defaults", GIVEN: "the target's own"}


class Tuning(BaseModel):
    """What `tune` returns.

    Attributes:
        folder: The search's folder.
        table: A row for each trial.
        settings: The settings of the best trial.
        scores: The scores of the final check by method, with one for each seed.
        better: Whether the best trial was clearly better than the defaults in that check.
        verdict: The result of the check, in words.
    """

    folder: Path = Field(exclude=True)
    table: list[dict[str, Any]] = Field([], exclude=True)
    subject: str = ""  # the checksum of the environment, the algorithm and the budget
    earlier: list[dict[str, Any]] = []  # trials that the journal lacks
    script_name: str = "tuned.py"
    script_checksum: str = ""
    settings: dict[str, Any] = {}
    scores: dict[str, list[float]] = {}
    better: bool = False
    verdict: str = ""

    @property
    def script(self) -> Path:
        """The scenario script that has the best trial's settings."""
        return self.folder / self.script_name

    def judge(self, rivals: list[str], failed: Collection[str] = ()) -> None:
        """Sets `better` and `verdict` from the scores."""
        self.better, lines = False, [] if self.settings else ["No trial scored above the defaults."]
        for rival in rivals if self.settings else rivals[1:]:
            scores = {name: self.scores.get(name, []) for name in (TUNED, rival)}
            if min(map(len, scores.values())) < ENOUGH_SEEDS:
                lines.append(
                    f"It takes {ENOUGH_SEEDS} finished seeds to compare with {RIVALS[rival]}."
                )
                continue
            (pair,) = compare_all(scores, failed)
            how = "better" if pair.better == TUNED else "worse"
            how = f"clearly {how} than" if pair.clear else "not clearly different from"
            lines.append(f"The tuned settings are {how} {RIVALS[rival]} (p = {pair.p:.2g}).")
            self.better |= rival == DEFAULTS and pair.clear and pair.better == TUNED
        self.verdict = "\n".join(lines)

    def write_script(self, text: str) -> None:
        """A script that the user has edited is kept, and the new one gets the next free name."""
        numbers = count(2)
        while self.script.exists() and user_code.digest(self.script) != self.script_checksum:
            self.script_name = f"tuned_{next(numbers)}.py"
        write_text(self.script, text)
        self.script_checksum = user_code.digest(self.script)


def tune(target: Target, algo: Algo = None, *, trials: int = 30, **options: Any) -> Tuning:
    """Searches for good settings, and checks the best ones on new seeds.

    If you repeat the call, it continues the search. It needs the extra `tune`.

    Args:
        target: The same as for `train`.
        algo: The same as for `train`.
        trials: How many choices of settings to try, with one run each.
        options: Any of the `Options`. `seeds` and `first_seed` apply to the final check.

    Example:
        tuning = marl.tune("marl/spread-v0", "dqn", trials=20, steps=100_000, out="search")
        print(tuning.settings, tuning.verdict)
    """
    if not find_spec("optuna"):
        raise missing_extra("marl tune", "tune")
    from marl.studies.search import Search, search_space

    shared = validate(Options, {"keep_checkpoints": False} | options, "argument")
    if trials not in range(1, MOST_RUNS + 1):
        raise MarlError(f"trials={trials!r} is not between 1 and {MOST_RUNS:,}")
    display, given = Display(shared.quiet), Method(GIVEN, algo)
    with ExitStack() as stack:
        runner = stack.enter_context(open_runner(shared, display))
        memory = runner.memory_for_each(max(trials, shared.seeds))
        ((task, jobs),) = lay_out(shared, [target], [given], memory)
        start = jobs[GIVEN].config
        space = search_space(start, shared.settings or {})
        # The algorithm is named from here on, so that no trial's settings lead to another.
        defaults = Method(DEFAULTS, start.algo, without={bare(key) for key in space})
        out = shared.out or RUNS / slug("tune", task.name)
        tuning = _open(folder := stack.enter_context(own_folder(out, RECORD, "a search")), start)
        display.say(f"Tuning {', '.join(space)} in {folder}, with {trials} trials")
        with closing(JobMaker(shared, target, memory)) as maker:
            search = Search(folder, space, maker, defaults, display)
            tuning.settings = search.run(runner, trials, tuning.earlier)

        methods = [replace(defaults, name=TUNED, settings=tuning.settings), defaults]
        if any(bare(key) in defaults.without for key in shared.request(target, given).inherited):
            methods.append(given)
        layout = lay_out(shared, [target], methods, memory)
        check = conduct(layout, runner, folder / "check", shared, display)
        tuning.table, tuning.scores = search.table(), check.scores()
        tuning.judge([method.name for method in methods[1:]], check.failures(task.name))
        request = shared.request(target, methods[0])
        tuning.write_script(scenario_script(request, start, folder, tuning.verdict))
        write_record(folder / RECORD, tuning)
    display.say(f"{summary(check, with_verdict=False)}\n\n{tuning.verdict}")
    display.say(f"To train with the best settings:\n  {command('train', tuning.script)}")
    return tuning


def _open(folder: Path, config: Config) -> Tuning:
    """The search in `folder`, or a new one. The user's files may have moved."""
    algos = config.algo.values() if isinstance(config.algo, dict) else [str(config.algo)]
    names = [env_label(name) for name in (config.env, *algos)]
    subject = checksum([names, config.env_args, config.steps, config.seconds])
    path = folder / RECORD
    tuning = read_record(path, Tuning) if path.exists() else Tuning(folder=folder)
    if tuning.subject not in ("", subject):
        raise MarlError(
            f"{folder} holds a search with another target, budget or algorithm: "
            "choose another --out"
        )
    tuning.subject = subject
    write_record(path, tuning)
    return tuning
