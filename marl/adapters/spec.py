"""How to build an environment, in a form that can be saved and sent to a worker."""

import importlib
import importlib.util
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import gymnasium
import pettingzoo
from pettingzoo.env_registry.exceptions import FailedToImport
from pettingzoo.env_registry.registration import aec_registry, parallel_registry
from pydantic import ValidationError

from marl._utils import bundle, user_code
from marl._utils.errors import MarlError, UnknownName, loading, missing_extra, unknown
from marl._utils.text import one_line
from marl.adapters.arguments import portable, restored
from marl.adapters.failures import ANY_ERROR, Failures, env_error
from marl.adapters.registry import EXTRAS, known_ids, outdated, registered
from marl.adapters.rendering import render_modes
from marl.settings.run import RunSettings
from marl_envs.batch import Batch
from marl_envs.catalog import CATALOG

Factory = Callable[..., Any]
BEARING = ("max_failures", "action_scale", "image_size", "pool_size", "competitive")
LIMIT = "max_episode_steps"
_FAMILIES = ("classic", "butterfly", "sisl")


@dataclass(frozen=True)
class EnvSpec:
    name: str  # an id, or a name from `user_code`
    args: Mapping[str, Any] = field(default_factory=dict)  # in portable form
    script: str | None = None  # the user's scenario script, which may set the environment up
    learnt: dict[str, Any] = field(default_factory=dict, compare=False)  # about it
    failures: Failures = field(default_factory=Failures, compare=False)
    settings: Mapping[str, Any] = field(default_factory=dict)  # those of a run that bear on it
    contest: bool = False  # the user has asked for opponents, so one team will not do
    pinned: bool = False  # Python's and NumPy's global generators are seeded at every step

    @classmethod
    def of(cls, env: str | Factory, args: Mapping[str, Any], script: str | None = None) -> Self:
        """Checks that `env` names something, and gives it its full name."""
        name = user_code.code_name(env) if callable(env) else env
        if not isinstance(name, str):
            raise MarlError(f"expected an id or a function that makes the environment, not {env}")
        _run_script(script)  # which may register the id
        return cls(
            user_code.absolute(name) if ":" in name else registered(name), portable(args), script
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets a live factory along with its name."""
        return _unpickled, (vars(self), user_code.Payload([self.name]))

    @property
    def built_in(self) -> bool:
        return self.name in CATALOG

    def for_run(self, settings: Mapping[str, Any]) -> Self:
        """The same environment, with those of a run's settings that bear on it."""
        given = {name: settings[name] for name in BEARING if name in settings}
        try:
            given = RunSettings(**given).model_dump(exclude_unset=True)
        except ValidationError:  # it is refused later, with the other settings
            given = {}
        if any(value and key.endswith("encoder") for key, value in settings.items()):
            given.setdefault("image_size", None)  # it may be built for whole frames
        return replace(
            self,
            failures=Failures(given.get("max_failures", 0)),
            settings=given,
            contest=bool(
                settings.get("opponent") or given.get("pool_size") or given.get("competitive")
            ),
        )

    def make(self, render: bool = False, worlds: int = 1) -> Any:
        """One environment or, from a factory that takes their number, a batch of `worlds`."""
        try:
            factory = self._factory()
            args = restored(self.args)
            if isinstance(factory, type) and issubclass(factory, Batch):
                factory = factory.sized
            parameters = (signature := _signature(factory)).parameters
            if "num_envs" in parameters:
                args.setdefault("num_envs", worlds)
            try:
                signature.bind(**args)
            except TypeError as error:
                raise MarlError(f"{self.name} does not take these arguments: {error}") from None
            anything = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
            if render and (anything or "render_mode" in parameters):
                return _made_to_draw(factory, args)
            return factory(**args)
        except MarlError as error:
            if self.name.startswith(f"{error.key}:"):  # there is no such module
                raise _not_installed(error) from None
            raise
        except ANY_ERROR as error:
            raise self._explain(error) from error

    def _factory(self) -> Factory:
        _run_script(self.script)
        if code := user_code.split(self.name):
            if code[0].startswith("pettingzoo.mpe"):
                raise outdated(code[0])
            factory: Factory = user_code.load_object(*code)
            return factory
        if self.name.startswith("mpe/"):
            importlib.import_module("mpe2")
        for kind, registry in (("parallel", parallel_registry), ("aec", aec_registry)):
            if self.name in registry:
                return partial(pettingzoo.make, kind, self.name)
        return partial(_make_gymnasium, self.name)

    def _explain(self, error: BaseException) -> Exception:
        family = re.search(rf"\b({'|'.join(_FAMILIES)})\b", f"{self.name} {error}")
        if isinstance(error, ImportError) and error.name in EXTRAS:
            return missing_extra(self.name, EXTRAS[error.name])
        if isinstance(error, FailedToImport | ImportError) and family:
            return missing_extra(self.name, family[1])
        if isinstance(error, FailedToImport | gymnasium.error.Error):
            return MarlError(f"{self.name}: {one_line(error)}")
        wrong = re.search(r"unexpected keyword argument '(\w+)'", str(error))
        if wrong and wrong[1] in self.args:
            return MarlError(f"{self.name} does not take the argument {wrong[1]!r}")
        return env_error(error, f"{self.name} failed while it was being made")


def env_spec_for(env: str | Factory, args: Mapping[str, Any], script: str | None = None) -> EnvSpec:
    try:
        return EnvSpec.of(env, args, script)
    except UnknownName:
        raise unknown("target", env, [*bundle.scenarios(), *known_ids()]) from None


def _make_gymnasium(name: str, /, **args: Any) -> Any:
    """`gymnasium.make` would keep the limit to itself, and the environment's own would stand."""
    module, _, env_id = name.rpartition(":")
    if module:
        importlib.import_module(module)
    found = gymnasium.registry.get(env_id)
    if found and LIMIT in args and LIMIT in found.kwargs:
        own = replace(found, kwargs={**found.kwargs, LIMIT: args[LIMIT]})
        return gymnasium.make(own, disable_env_checker=True, **args)
    return gymnasium.make(name, disable_env_checker=True, **args)  # we check it


def _run_script(script: str | None) -> None:
    if script:
        with loading(script):
            user_code.load_file(Path(script))


def _unpickled(fields: dict[str, Any], _: user_code.Payload) -> EnvSpec:
    return EnvSpec(**fields)


def _not_installed(error: MarlError) -> MarlError:
    module = str(error.key)
    if (package := module.partition(".")[0]) in EXTRAS and not importlib.util.find_spec(package):
        return missing_extra(module, EXTRAS[package])
    return outdated(module) if module.startswith("mpe2.") else error


def _made_to_draw(factory: Factory, args: Mapping[str, Any]) -> Any:
    try:
        return factory(**{**args, "render_mode": "rgb_array"})
    except Exception:  # it may know only text modes, or none
        env = factory(**args)
        if "rgb_array" in render_modes(env):
            raise
        return env


def _signature(factory: Factory) -> inspect.Signature:
    try:
        return inspect.signature(factory)
    except ValueError:  # none is to be had, so it may take anything
        return inspect.signature(lambda **_: None)
