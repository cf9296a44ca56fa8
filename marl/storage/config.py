"""A run's configuration, which is saved as `config.json`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from marl._utils.errors import MarlError, unknown
from marl.storage.edited import located, read_json
from marl.storage.upgrade import FORMAT, upgrade
from marl_envs.validation import first_problem

M = TypeVar("M", bound=BaseModel)


class Budget(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    steps: int | None = Field(None, ge=1, le=10**15)
    seconds: float | None = Field(None, gt=0, le=10**9)

    def share(self, steps: int, seconds: float) -> float:
        """How much of it is used."""
        return steps / self.steps if self.steps else seconds / (self.seconds or 1)


class Source(BaseModel):
    """One of the user's files."""

    path: str = ""  # relative to the run's folder
    sha256: str = ""
    module: str | None = None  # its dotted name, if the run imports it by that


class Behaviour(BaseModel):
    """What seeded random play gave, and in which environment."""

    env: str
    env_args: dict[str, Any]
    totals: list[float]


class Config(Budget):
    """What was asked for or, once `plan` has completed it, all that a run depends on."""

    format: int = FORMAT
    env: str
    env_args: dict[str, Any] = {}
    script: str | None = None  # the user's scenario script, which runs before any other code
    algo: str | dict[str, str] | None = None
    settings: dict[str, Any] = {}
    seed: int = Field(0, ge=0, lt=2**63)
    device: str = "cpu"
    schedule: Budget | None = None  # the first budget, if `resume` has changed it since
    afterstates: dict[str, tuple[int, float]] = {}  # by group: features, and moves a step
    curriculum: dict[int, dict[str, Any]] = {}  # by step: `env_args`, as callbacks set them
    auto: dict[str, Any] = {}  # the settings that were chosen for the user, with their values
    versions: dict[str, str] = {}
    code: dict[str, Source] = {}  # by absolute path
    commit: str | None = None  # of the git repository that holds that code
    behaviour: Behaviour | None = None

    def dumps(self) -> str:
        first = {"format": FORMAT, "env": self.env}
        return json.dumps(first | self.model_dump(), indent=2, ensure_ascii=False) + "\n"


def validate(model: type[M], given: Mapping[str, Any], kind: str = "setting") -> M:
    """`given` as a `model`, or a MarlError of one line."""
    for name in given:
        if name not in model.model_fields:
            raise unknown(kind, name, model.model_fields)
    try:
        found = model.model_validate(given)
    except ValidationError as error:
        (name, *_), _, reason = first_problem(error)
        if name not in given:
            raise MarlError(f"the {kind} {name!r} is missing") from None
        problem = f"{name}={given[name]!r}: {reason[0].lower()}{reason[1:]}"
        raise MarlError(problem, key=name) from None
    if isinstance(found, Budget) and found.steps and found.seconds:
        raise MarlError("give steps or seconds, not both")
    return found


def read_config(path: Path) -> Config:
    data = read_json(path)
    try:
        if not isinstance(data, dict):
            raise MarlError("it should hold one JSON object")
        return validate(Config, upgrade(data), "key")
    except MarlError as error:
        raise located(error, path) from None
