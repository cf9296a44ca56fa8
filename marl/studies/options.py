"""What a user asks of a study or a search: the options that all runs share, and the methods."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from os import PathLike, fspath
from os.path import exists
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from marl._utils import user_code
from marl._utils.errors import MarlError, loading, unknown
from marl._utils.text import assignments
from marl.algorithms import ALGORITHMS, is_learner
from marl.config.request import Request, Target, make_request
from marl.evaluation.scores import MOST_EPISODES
from marl.policies.factory import full_name

MOST_RUNS = 10_000


@dataclass(frozen=True)
class Method:
    """One row of a comparison. What it leaves out comes from the target."""

    name: str
    algo: Any = None  # as for `train`, or a player
    settings: Mapping[str, Any] = field(default_factory=dict)
    without: Collection[str] = ()  # settings of the target that go back to their defaults

    @property
    def player(self) -> str | None:
        """Its full name, if it is a heuristic or a saved run, which is scored but not trained."""
        by_group = isinstance(self.algo, str) and "=" in self.algo and not exists(self.algo)
        if not self.algo or by_group or isinstance(self.algo, Mapping):
            return None
        name = user_code.absolute(user_code.name_for(self.algo))
        return None if is_learner(name) else full_name(name, also=ALGORITHMS)


class Options(BaseModel):
    """The keyword arguments that `compare` and `tune` share.

    Attributes:
        steps: The budget of each run in steps. The default is the target's own budget.
        seconds: The budget of each run in seconds.
        settings: Settings for every run. A search keeps them fixed.
        env: An environment to use in place of the target's own.
        env_args: Arguments for the environment.
        device: The same as for `train`.
        seeds: The number of runs for each method. The default is 5.
        first_seed: The seed of each method's first run.
        episodes: The number of episodes for each final score. The default is 100.
        which: The snapshot that is scored, `"best"` or `"last"`.
        jobs: The number of local processes. The default is one for each core.
        cluster: The address of a Dask scheduler, to use in place of local processes.
        out: A new folder, or one to continue.
        keep_checkpoints: Whether finished runs can be extended. Only `compare` keeps them by
            default.
        command: The command that a report gives as the way to reproduce it.
        trust: Whether a run from someone else may run the code that it names.
        quiet: Whether to print nothing.
    """

    model_config = ConfigDict(frozen=True)

    steps: int | None = None
    seconds: float | None = None
    settings: Mapping[str, Any] | None = None
    env: str | Callable[..., Any] | None = None
    env_args: Mapping[str, Any] | None = None
    device: str | None = None
    seeds: int = Field(5, ge=1, le=MOST_RUNS)
    first_seed: int = Field(0, ge=0, le=10**12)
    episodes: int = Field(100, ge=1, le=MOST_EPISODES)
    which: Literal["best", "last"] = "best"
    jobs: int | None = Field(None, ge=1, le=1024)
    cluster: str | None = None
    out: Path | None = None
    keep_checkpoints: bool = True
    command: str = ""
    trust: bool = False
    quiet: bool = False

    def request(self, target: Target, method: Method) -> Request:
        settings = {**(self.settings or {}), **method.settings}
        budget = self.steps, self.seconds
        request = make_request(
            target, method.algo, self.env_args, settings, 0, *budget, self.device, self.env
        )
        kept = {k: v for k, v in request.inherited.items() if bare(k) not in method.without}
        return replace(request, inherited=kept)


def list_methods(
    algo: Any, methods: Mapping[str, Any] | str | PathLike[str] | None, sweep: Mapping[str, Any]
) -> list[Method]:
    """Each algorithm and each named method, with each of the `combinations` in `sweep`."""
    if isinstance(methods, str | PathLike):
        with loading(path := Path(methods).expanduser().resolve()):
            methods = getattr(user_code.load_file(path), "methods", None) or {}
    if methods is not None and not (isinstance(methods, Mapping) and methods):
        raise MarlError('methods should be {"Name": {"algo": ..., "settings": {...}}, ...}')
    algos = algo if isinstance(algo, list | tuple) else [algo] if algo else []
    given = [Method(label(each) if each else "", each) for each in algos]
    for name, entry in (methods or {}).items():
        parts = entry if isinstance(entry, Mapping) else {"algo": entry}
        for key in parts.keys() - {"algo", "settings"}:
            raise unknown(f"key of the method {name!r}:", key, ["algo", "settings"])
        if not isinstance(settings := parts.get("settings") or {}, Mapping):
            raise MarlError(f"the settings of the method {name!r} should be a dict")
        given.append(Method(str(name), parts.get("algo"), settings))
    found = []
    for method in given or [Method("")]:
        for words, swept in ({"": {}} if method.player else sweep).items():
            for key in swept.keys() & method.settings.keys():
                raise MarlError(f"{key!r} is both swept and set by the method {method.name!r}")
            name = f"{method.name} {words}".strip() or "default"
            found.append(Method(name, method.algo, {**method.settings, **swept}))
    return found


def combinations(
    sweep: Mapping[str, Sequence[Any]] | None, fixed: Collection[str] | None
) -> dict[str, dict[str, Any]]:
    """Each choice of one value for every key of `sweep`, by its name."""
    sweep = sweep or {}
    for key, values in sweep.items():
        if not isinstance(values, list | tuple | range | np.ndarray) or not len(values):
            raise MarlError(f"the sweep of {key!r} needs a JSON list like [1,2], not {values!r}")
        if key in (fixed or ()):
            raise MarlError(f"{key!r} is both swept and set")
    check_size(prod(map(len, sweep.values())), "combinations")
    choices = []
    for values in product(*sweep.values()):
        plain = (v.tolist() if isinstance(v, np.generic | np.ndarray) else v for v in values)
        choices.append(dict(zip(sweep, plain, strict=True)))
    names = [assignments(choice, label) for choice in choices]
    check_distinct("swept value", names)
    return dict(zip(names, choices, strict=True))


def label(thing: object) -> str:
    """What a target, an algorithm or a player is called in a report."""
    if isinstance(thing, str | PathLike):
        return str(fspath(thing))
    if isinstance(thing, Mapping):
        return ",".join(f"{group}={label(part)}" for group, part in thing.items())
    return getattr(thing, "__name__", type(thing).__name__ if callable(thing) else repr(thing))


def bare(setting: str) -> str:
    """A setting's name without its group."""
    return setting.rpartition(".")[2]


def check_size(count: int, what: str) -> None:
    if not 1 <= count <= MOST_RUNS:
        raise MarlError(f"the grid has {count:,} {what}, and a study takes 1 to {MOST_RUNS:,}")


def check_distinct(kind: str, names: Sequence[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise MarlError(f"the {kind} {name!r} is given twice")
