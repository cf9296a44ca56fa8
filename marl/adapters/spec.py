"""How to build an environment, in a form that can be saved and sent to a worker."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from traceback import extract_tb
from typing import Any, Self

import gymnasium
from pettingzoo.env_registry.exceptions import FailedToImport
from pydantic import ValidationError

from marl._utils import user_code
from marl._utils.errors import MarlError, loading, missing_extra
from marl._utils.text import one_line
from marl.adapters.arguments import portable, restored
from marl.adapters.failures import ANY_ERROR, Failures, env_error
from marl.adapters.registry import Factory, find_factory, full_name
from marl.adapters.rendering import render_modes
from marl.settings.run import RunSettings
from marl_envs.batch import Batch
from marl_envs.catalog import CATALOG

SETTINGS = ("max_failures", "action_scale", "image_size", "pool_size", "competitive")


@dataclass(frozen=True)
class EnvSpec:
    name: str  # an id, or a name from `user_code`
    args: Mapping[str, Any] = field(default_factory=dict)  # in portable form
    script: str | None = None  # the user's scenario script, which may set the environment up
    cache: dict[str, Any] = field(default_factory=dict, compare=False)  # what probing has found
    failures: Failures = field(default_factory=Failures, compare=False)
    settings: Mapping[str, Any] = field(default_factory=dict)  # those of a run that bear on it
    contest: bool = False  # the user has asked for opponents, so one team will not do
    seed_globals: bool = False  # Python's and NumPy's global generators, at every step

    @classmethod
    def of(cls, env: str | Factory, args: Mapping[str, Any], script: str | None = None) -> Self:
        """Checks that `env` names something, and gives it its full name."""
        name = user_code.code_name(env) if callable(env) else env
        if not isinstance(name, str):
            raise MarlError(f"expected an id or a function that makes the environment, not {env}")
        _run_script(script)  # which may register the id
        return cls(full_name(name), portable(args), script)

    @property
    def built_in(self) -> bool:
        return self.name in CATALOG

    def for_run(self, settings: Mapping[str, Any]) -> Self:
        """The same environment, with those of a run's settings that bear on it."""
        given = {name: settings[name] for name in SETTINGS if name in settings}
        try:
            given = RunSettings(**given).model_dump(exclude_unset=True)
        except ValidationError:  # it is refused later, with the other settings
            given = {}
        if any(value and key.endswith("encoder") for key, value in settings.items()):
            given.setdefault("image_size", None)  # it may be built for whole frames
        contest = settings.get("opponent") or given.get("pool_size") or given.get("competitive")
        failures = Failures(given.get("max_failures", 0))
        return replace(self, failures=failures, settings=given, contest=bool(contest))

    def make(self, render: bool = False, worlds: int = 1) -> Any:
        """One environment or, from a factory that takes their number, a batch of `worlds`."""
        _run_script(self.script)
        try:
            factory, args = find_factory(self.name), restored(self.args)
            if isinstance(factory, type) and issubclass(factory, Batch):
                factory = factory.sized
            parameters = _parameters(factory)
            if "num_envs" in parameters:
                args.setdefault("num_envs", worlds)
            if render and parameters & {"render_mode", "**"}:
                return _made_to_draw(factory, args)
            return factory(**args)
        except MarlError:
            raise
        except ANY_ERROR as error:
            raise self._explain(error) from error

    def _explain(self, error: BaseException) -> Exception:
        extra = re.search(r"\b(classic|butterfly|sisl|supersuit)\b", f"{error} {self.name}")
        if isinstance(error, FailedToImport | ImportError) and extra:
            return missing_extra(self.name, extra[1])
        unbound = isinstance(error, TypeError) and len(extract_tb(error.__traceback__)) == 1
        if unbound or isinstance(error, FailedToImport | gymnasium.error.Error):
            return MarlError(f"{self.name}: {one_line(error)}")
        wrong = re.search(r"unexpected keyword argument '(\w+)'", str(error))
        if wrong and wrong[1] in self.args:
            return MarlError(f"{self.name} does not take the argument {wrong[1]!r}")
        return env_error(error, f"{self.name} failed while it was being made")


def _run_script(script: str | None) -> None:
    if script:
        with loading(script):
            user_code.load_file(Path(script))


def _made_to_draw(factory: Factory, args: Mapping[str, Any]) -> Any:
    try:
        return factory(**{**args, "render_mode": "rgb_array"})
    except Exception:  # it may know only text modes, or none
        env = factory(**args)
        if "rgb_array" in render_modes(env):
            raise
        return env


def _parameters(factory: Factory) -> set[str]:
    """Their names, with "**" if it takes any."""
    try:
        found = inspect.signature(factory).parameters.values()
    except ValueError:  # a compiled class may have no signature
        return {"**"}
    return {"**" if each.kind == each.VAR_KEYWORD else each.name for each in found}
