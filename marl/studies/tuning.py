"""`marl.tune`: searches for settings, checks the best on fresh seeds, and writes a scenario."""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from itertools import count
from math import isfinite
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from marl._utils import user_code
from marl._utils.errors import MarlError, missing_extra
from marl._utils.text import command
from marl.config.request import Request, Target, env_label
from marl.config.scenario import Algo
from marl.storage.archive import write_table, write_text
from marl.storage.config import Config, validate
from marl.storage.sources import root_of
from marl.studies.compare import Runner
from marl.studies.jobs import JobMaker, checksum, refuse_changed_constants
from marl.studies.options import MOST_RUNS, Method, Options, bare
from marl.studies.statistics import ENOUGH_SEEDS, compare_all
from marl.studies.study import read_record, slug, write_record

RECORD = "tuning.json"
TUNED, DEFAULTS, GIVEN = "tuned", "defaults", "as given"
BASELINES = {DEFAULTS: "the defaults", GIVEN: "the target's own"}
SCRIPT = '''"""Settings found by `marl tune`.

{verdict}
"""

{opening}

scenario = Scenario(
{arguments}
)

if __name__ == "__main__":
    scenario.main()
'''
WITH_FILES = """import sys
from pathlib import Path

from marl import Scenario
from marl._utils.user_code import load_file

HERE = Path(__file__).resolve().parent"""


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
    trials: list[dict[str, Any]] = []  # the settings of each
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

    def judge(self, baselines: list[str], failed: Collection[str] = ()) -> None:
        """Sets `better` and `verdict` from the scores."""
        self.better, lines = False, [] if self.settings else ["No trial scored above the defaults."]
        for name in baselines if self.settings else baselines[1:]:
            scores, baseline = {m: self.scores.get(m, []) for m in (TUNED, name)}, BASELINES[name]
            if min(map(len, scores.values())) < ENOUGH_SEEDS:
                lines.append(f"It takes {ENOUGH_SEEDS} finished seeds to compare with {baseline}.")
                continue
            (pair,) = compare_all(scores, failed)
            how = "better" if pair.better == TUNED else "worse"
            how = f"clearly {how} than" if pair.clear else "not clearly different from"
            lines.append(f"The tuned settings are {how} {baseline} (p = {pair.p:.2g}).")
            self.better |= name == DEFAULTS and pair.clear and pair.better == TUNED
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
    with Runner(shared) as runner:
        say, memory = runner.display.say, runner.workers.memory_for_each(max(trials, shared.seeds))
        maker, given = JobMaker(shared, target, memory, runner), Method(GIVEN, algo)
        refuse_changed_constants([start := maker.job(given).config])
        space = search_space(start, shared.settings or {})
        # The algorithm is named from here on, so that no trial's settings lead to another.
        defaults = Method(DEFAULTS, start.algo, without={bare(key) for key in space})
        tuning = _open(
            folder := runner.claim(slug("tune", maker.task.name), RECORD, "search"), start
        )
        search = Search(runner, maker, defaults, space, tuning.trials)

        def save() -> None:
            tuning.trials, tuning.table = search.trials, search.table()
            write_record(folder / RECORD, tuning)
            write_table(folder / "trials.csv", tuning.table)

        say(f"Tuning {', '.join(space)} in {folder}, with {trials} trials")
        tuning.settings = search.run(folder, trials, save)
        methods = [replace(defaults, name=TUNED, settings=tuning.settings), defaults]
        if any(bare(key) in defaults.without for key in shared.request(target, given).inherited):
            methods.append(given)
        check = runner.conduct([(maker.task, maker.jobs(methods))], folder / "check")
        tuning.scores = check.scores()
        tuning.judge([method.name for method in methods[1:]], check.failures(maker.task.name))
        tuning.write_script(_script(shared.request(target, methods[0]), start, tuning))
        save()
    say(f"{check.summary(with_verdict=False)}\n\n{tuning.verdict}")
    say(f"To train with the best settings:\n  {command('train', tuning.script)}")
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
    return tuning


def _script(request: Request, recorded: Config, tuning: Tuning) -> str:
    """`request` as a scenario that names the user's files, of `recorded`, relative to itself."""

    def place(path: str | Path) -> str:
        with suppress(ValueError):  # it is on another drive
            path = Path(os.path.relpath(path, tuning.folder.resolve())).as_posix()
        return f"(HERE / {str(path)!r}).resolve()"

    def literal(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key!r}: {literal(v)}" for key, v in value.items()) + "}"
        if isinstance(value, list):
            return f"[{', '.join(map(literal, value))}]"
        if isinstance(value, float) and not isfinite(value):
            return f"float('{value}')"
        path = (user_code.split(value) or [value])[0] if isinstance(value, str) else ""
        if not (os.path.isabs(path) and os.path.exists(path)):
            return repr(value)
        before, _, after = value.partition(path)
        parts = before and repr(before), f"str({place(path)})", after and repr(after)
        return " + ".join(filter(None, parts))

    config = request.config
    values = config.model_dump(include={"env", "algo", "env_args", "steps", "seconds"})
    lines = [f"    {key}={literal(value)}," for key, value in values.items() if value]
    settings = {**request.inherited, **config.settings}.items()
    lines += ["    settings={", *(f"        {k!r}: {literal(v)}," for k, v in settings), "    },"]
    roots = {
        root_of(Path(name), code.module) for name, code in recorded.code.items() if code.module
    }
    setup = [f"sys.path.append(str({place(root)}))" for root in sorted(roots)]
    if config.script:
        setup.append(f"load_file({place(config.script)})  # the first scenario's own code")
    with_files = setup or any("HERE" in line for line in lines)
    opening = "\n".join([WITH_FILES, *setup]) if with_files else "from marl import Scenario"
    return SCRIPT.format(verdict=tuning.verdict, opening=opening, arguments="\n".join(lines))
