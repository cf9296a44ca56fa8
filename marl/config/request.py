"""Turns a TARGET and the user's overrides into a request for a run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from marl._utils import bundle, user_code
from marl._utils.errors import MarlError, loading
from marl.adapters.spec import EnvSpec
from marl.config.scenario import Algo, Preset, has_own_code
from marl.storage.config import Config, read_config, validate
from marl.storage.folder import Folder
from marl.storage.sources import open_config

Target = str | PathLike[str] | Callable[..., Any] | Preset
DEFAULT_SECONDS = 60.0


@dataclass(frozen=True)
class Request:
    name: str  # for the run folder and titles
    env_spec: EnvSpec
    config: Config  # with only the settings that the user gave
    inherited: Mapping[str, Any] = field(default_factory=dict)  # from a scenario or config.json
    new_algo: bool = False  # inherited settings that no longer apply are then dropped
    source: Path | None = None  # the config.json that errors should point into

    def auto(self, complete: Mapping[str, Any]) -> dict[str, Any]:
        """Those of a run's `complete` settings that nobody gave, here or in the run it repeats."""
        given = explicit({**self.inherited, **self.config.settings}, self.config.auto)
        for_a_group = {key.rpartition(".")[2] for key in given}
        return {
            key: value
            for key, value in complete.items()
            if not (key in given or key in for_a_group or key.rpartition(".")[2] in given)
        }


def make_request(
    target: Target,
    algo: Algo = None,
    env_args: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    steps: int | None = None,
    seconds: float | None = None,
    device: str | None = None,
    env: str | Callable[..., Any] | None = None,
    encoder: Callable[..., Any] | None = None,
) -> Request:
    name, base, source, saved = _base(target, with_env=not env)
    script = str(base.script) if base.script and has_own_code(base.script) else None
    env_spec = EnvSpec.of(env or base.env, {**base.env_args, **(env_args or {})}, script)
    own_budget = steps is not None or seconds is not None
    if not own_budget:
        steps, seconds = base.steps, base.seconds
    given = _plain({**(settings or {}), **({"encoder": encoder} if encoder else {})})
    inherited = _plain({**base.settings, **({"encoder": base.encoder} if base.encoder else {})})
    auto = {k: v for k, v in saved.auto.items() if k not in given} if saved else {}
    algos = _merged(base.algo, algo)
    # What was chosen for one request must not reach another. Only a run that has `behaviour`
    # says in full what was chosen, so an older one keeps its values under the same algorithm.
    if saved and (algos != saved.algo or (saved.behaviour and (given or env or env_args))):
        inherited = explicit(inherited, auto)
    fields = {
        "env": env_spec.name,
        "env_args": env_spec.args,
        "script": script,
        "algo": algos,
        "settings": given,
        "auto": auto,
        "seed": base.seed if seed is None else seed,
        "steps": steps,
        "seconds": DEFAULT_SECONDS if steps is None and seconds is None else seconds,
        "schedule": saved.schedule if saved and not own_budget else None,
        "device": device or (saved.device if saved else "cpu"),
    }
    config = validate(Config, fields, "argument")
    return Request(name, env_spec, config, inherited, algo is not None, source)


def explicit(settings: Mapping[str, Any], auto: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that were given, or edited after they were chosen."""
    return {key: value for key, value in settings.items() if key not in auto or auto[key] != value}


def _plain(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings as JSON can hold them: NumPy's numbers as Python's, and code by its full name."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if callable(value) or isinstance(value, PathLike):
            value = user_code.name_for(value)
        return user_code.absolute(value) if isinstance(value, str) else value

    return {key: plain(value) for key, value in settings.items()}


def _base(target: Target, with_env: bool) -> tuple[str, Preset, Path | None, Config | None]:
    """A name for the target, its defaults, and the config.json that they came from."""
    if isinstance(target, Preset):
        return env_label(target.env), target, None, None
    if callable(target):
        return env_label(target), Preset(target), None, None
    if not isinstance(target, str | PathLike):
        raise MarlError(f"the target is a {type(target).__name__}: pass a class or a factory")
    text = fspath(target)
    path = bundle.scenarios().get(text) or Path(text).expanduser()
    if path.suffix == ".py":
        return path.stem, _scenario_in(path.resolve()), None, None
    if path.suffix == ".json" or (path / "config.json").is_file():
        source = path if path.suffix == ".json" else Folder.open(path).config
        saved = open_config(read_config(source), source, with_env)
        shared = {"algo", "env_args", "settings", "seed", "steps", "seconds"}
        script = Path(saved.script) if saved.script else None
        preset = Preset(saved.env, **saved.model_dump(include=shared), script=script)
        return env_label(saved.env), preset, source, saved
    return env_label(text), Preset(text), None, None


def _scenario_in(path: Path) -> Preset:
    with loading(path):
        module = user_code.load_file(path)
    found = [value for value in vars(module).values() if isinstance(value, Preset)]
    chosen = getattr(module, "scenario", found[0] if found else None)
    if not isinstance(chosen, Preset):
        raise MarlError(f"{path} defines no Scenario; for an environment, write {path}:factory")
    return replace(chosen, script=path)


def env_label(env: str | Callable[..., Any]) -> str:
    """A short name for an environment, without its folder or module."""
    text = env if isinstance(env, str) else getattr(env, "__name__", "env")
    return text.replace(":", "/").rpartition("/")[2].partition("#")[0]


def _merged(base: Algo, given: Algo) -> str | dict[str, str] | None:
    """Groups that `given` leaves out keep the scenario's choice. `*` stands for all the rest."""
    before, after = _by_group(base), _by_group(given)
    merged = after if "*" in after else before | after
    return merged["*"] if merged.keys() == {"*"} else merged or None


def _by_group(algo: Algo) -> dict[str, str]:
    if algo is None:
        return {}
    if isinstance(algo, Mapping):
        return {group: user_code.name_for(player) for group, player in algo.items()}
    if isinstance(algo, type):
        return {"*": user_code.name_for(algo)}
    if not isinstance(algo, str):
        raise MarlError(f"algo should be a name, a class or {{group: name}}, not {algo!r}")
    pairs = (part.strip().partition("=") for part in algo.split(","))
    return {
        (group if equals else "*"): (name if equals else group) for group, equals, name in pairs
    }
