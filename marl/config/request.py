"""Turns a TARGET and the user's overrides into a request for a run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from marl import algorithms
from marl._utils import bundle, user_code
from marl._utils.errors import MarlError, loading
from marl.adapters.importing import load_file
from marl.adapters.spec import NO_PATH, EnvSpec, env_spec_for
from marl.config.scenario import Algo, Scenario
from marl.learners import OnPolicyLearner
from marl.storage.config import Config, read_config, validate
from marl.storage.folder import Folder
from marl.storage.named_code import open_config

Target = str | PathLike[str] | Callable[..., Any] | Scenario
DEFAULT_SECONDS = 60.0


@dataclass(frozen=True)
class Request:
    name: str  # for the run folder and titles
    env_spec: EnvSpec
    config: Config  # with only the settings that the user gave
    inherited: Mapping[str, Any] = field(default_factory=dict)  # from a scenario or config.json
    new_algo: bool = False  # inherited settings that no longer apply are then dropped
    encoder: Callable[..., Any] | None = None
    source: Path | None = None  # the config.json that errors should point into
    script: Path | None = None  # the user's scenario script, whose code a worker must run too
    candidates: tuple[str, ...] = ()  # the algorithms that a scenario leaves to choose from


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
    args = {**base.env_args, **(env_args or {})}
    env_spec = env_spec_for(env or base.env, args, saved.env_root if saved and not env else None)
    encoder = encoder or base.encoder
    if saved and saved.encoder and not encoder:
        raise MarlError(f"{source} needs marl.train(..., encoder={saved.encoder})")
    own_budget = steps is not None or seconds is not None
    if not own_budget:
        steps, seconds = base.steps, base.seconds
    candidates, stated = (base.algo, None) if isinstance(base.algo, tuple) else ((), base.algo)
    given = {
        "env": env_spec.name,
        "env_args": env_spec.args,
        "env_root": env_spec.root,
        "algo": _merged(stated, algo),
        "settings": _plain(settings or {}),
        "seed": base.seed if seed is None else seed,
        "steps": steps,
        "seconds": DEFAULT_SECONDS if steps is None and seconds is None else seconds,
        "schedule": saved.schedule if saved and not own_budget else None,
        "device": device or (saved.device if saved else "cpu"),
        "encoder": getattr(encoder, "__name__", "encoder") if encoder else None,
    }
    config = validate(Config, given, "argument")
    inherited = _plain(base.settings)
    if saved:
        inherited = _without_old_defaults(inherited, saved.algo, config.algo)
    path = Path(target if isinstance(target, str | PathLike) else "").expanduser()
    script = path.resolve() if path.suffix == ".py" else None
    new_algo = algo is not None
    return Request(name, env_spec, config, inherited, new_algo, encoder, source, script, candidates)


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


def _without_old_defaults(settings: dict[str, Any], before: Algo, after: Algo) -> dict[str, Any]:
    """A complete config spells out its algorithms' defaults, which must not reach a new one."""
    old, new = _by_group(before), _by_group(after)
    keyed = {key.rpartition(".")[0] for key in settings}
    groups = (old.keys() | new.keys() | keyed) - {"*", ""}
    found = dict(settings)
    for group in ["*", *groups]:
        was, now = (algorithms.find(x.get(group, x.get("*", ""))) for x in (old, new))
        if not was or not now or was is now:
            continue
        if issubclass(was, OnPolicyLearner) != issubclass(now, OnPolicyLearner):
            owner = "" if group == "*" else f"{group}."
            chosen = [owner + name for name in now.Settings.chosen()]
            for key in ("replay_size", "num_envs", *chosen):
                found.pop(key, None)
        for name, own in now.Settings.model_fields.items():
            if own.default == was.Settings.model_fields.get(name, own).default:
                continue
            if group == "*":
                found.pop(name, None)
            else:
                found[f"{group}.{name}"] = own.default
    return found


def _base(target: Target, with_env: bool) -> tuple[str, Scenario, Path | None, Config | None]:
    """A name for the target, its defaults, and the config.json that they came from."""
    if isinstance(target, Scenario):
        return _env_name(target.env), target, None, None
    if callable(target):
        return _env_name(target), Scenario(target), None, None
    if not isinstance(target, str | PathLike):
        raise MarlError(f"the target is a {type(target).__name__}: pass a class or a factory")
    text = fspath(target)
    path = bundle.scenarios().get(text) or Path(text).expanduser()
    if path.suffix == ".py":
        return path.stem, _scenario_in(path.resolve()), None, None
    if path.suffix == ".json" or (path / "config.json").is_file():
        source = path if path.suffix == ".json" else Folder.open(path).config
        saved = open_config(read_config(source), source, with_env)
        fields = saved.model_dump(
            include={"algo", "env_args", "settings", "seed", "steps", "seconds"}
        )
        return _env_name(saved.env), Scenario(saved.env, **fields), source, saved
    return _env_name(text), Scenario(text), None, None


def _scenario_in(path: Path) -> Scenario:
    with loading(path):
        module = load_file(path)
    found = [value for value in vars(module).values() if isinstance(value, Scenario)]
    chosen = getattr(module, "scenario", found[0] if found else None)
    if not isinstance(chosen, Scenario):
        raise MarlError(f"{path} defines no Scenario; for an environment, write {path}:factory")
    return chosen


def _env_name(env: str | Callable[..., Any]) -> str:
    text = env if isinstance(env, str) else getattr(env, "__name__", "env")
    return "env" if text == NO_PATH else text.replace(":", "/").rpartition("/")[2]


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
