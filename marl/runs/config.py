"""A run's configuration: the settings of the loop, and `config.json`."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from marl.errors import MarlError, unknown
from marl.learners.settings import Settings

FORMAT = 1
MOST_BYTES = 1 << 20
MOST_NESTING = 32
M = TypeVar("M", bound=BaseModel)


class RunSettings(Settings):
    """The whole run"""

    chosen = frozenset(
        {"num_envs", "threads", "workers", "replay_size", "replay_on_device", "warmup_steps"}
        | {"evaluations", "eval_episodes", "eval_step_budget", "eval_max_episode_steps"}
        | {"competitive"}
    )

    num_envs: int = Field(16, ge=1, le=65_536)
    """Copies of the environment that step together."""
    workers: int = Field(0, ge=0, le=256)
    """Extra processes that step a plugged-in environment."""
    threads: int = Field(1, ge=1, le=256)
    """Threads for torch."""
    replay_size: int = Field(100_000, ge=2, le=2_000_000_000)
    """Joint steps that the replay holds."""
    replay_on_device: bool = False
    """Keep the replay on the run's GPU."""
    warmup_steps: int = Field(1000, ge=0)
    """Steps of random play before the first update."""
    practice_steps: int = Field(0, ge=0)
    """Steps of random play in which encoders learn to predict the next observation."""
    max_episode_steps: int | None = Field(None, ge=1)
    """Truncate episodes after this many steps."""
    evaluations: int = Field(10, ge=1, le=10_000)
    """Evaluations over the budget. Each adds a row to `metrics.csv`."""
    eval_episodes: int = Field(100, ge=1, le=100_000)
    """Episodes in each."""
    eval_step_budget: int | None = Field(None, ge=1)
    """An evaluation begins no more episodes after this many steps."""
    eval_max_episode_steps: int = Field(10_000, ge=1)
    """Stands in for an unset `max_episode_steps` in evaluations, `marl eval` included."""
    competitive: bool = True
    """Whether the learners compete, so that a rising return does not mean a better policy."""
    opponent: str | None = None
    """The player against whom a competitive run is judged, by its win rate."""
    target_score: float | None = None
    """End the run at the first evaluation that scores this much."""
    pool_size: int = Field(0, ge=0, le=1000)
    """Past snapshots kept as opponents for self-play."""
    pool_share: float = Field(0.25, gt=0, le=1)
    """Share of the worlds in which one team faces a past snapshot."""
    checkpoint_seconds: float | None = Field(None, gt=0)
    """Seconds between checkpoints; unset, 20 or as many more as keep their cost under 5%."""
    snapshot_every: int = Field(5, ge=0)
    """Evaluations between numbered snapshots; 0 for none."""
    video_every: int = Field(0, ge=0)
    """Evaluations between videos; 0 for none."""
    tensorboard: bool = False
    """Write the metrics for TensorBoard too."""


class Budget(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    steps: int | None = Field(None, ge=1, le=10**15)
    seconds: float | None = Field(None, gt=0, le=10**9)

    def share(self, steps: int, seconds: float) -> float:
        """How much of it is used."""
        return steps / self.steps if self.steps else seconds / (self.seconds or 1)


class Config(Budget):
    """What was asked for or, once `plan` has completed it, all that a run depends on."""

    format: Literal[1] = 1
    env: str
    env_args: dict[str, Any] = {}
    env_root: str | None = None
    algo: str | dict[str, str] | None = None
    settings: dict[str, Any] = {}
    seed: int = Field(0, ge=0, lt=2**63)
    device: str = "cpu"
    encoder: str | None = None  # the name of the user's class
    schedule: Budget | None = None  # the first budget, if `resume` has changed it since
    afterstates: dict[str, tuple[int, float]] = {}  # by group: features, and moves a step
    versions: dict[str, str] = {}

    def dumps(self) -> str:
        """JSON with one key to a line, which is easy to edit."""
        return _lines({"format": FORMAT, "env": self.env} | self.model_dump(), 2) + "\n"


def validate(model: type[M], given: Mapping[str, Any], kind: str = "setting") -> M:
    """`given` as a `model`, or a MarlError of one line."""
    for name in given:
        if name not in model.model_fields:
            raise unknown(kind, name, model.model_fields)
    try:
        found = model.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        name, reason = str(problem["loc"][0]), problem["msg"].removeprefix("Value error, ")
        if name not in given:
            raise MarlError(f"the {kind} {name!r} is missing") from None
        raise MarlError(f"{name}={given[name]!r}: {reason[0].lower()}{reason[1:]}") from None
    if isinstance(found, Budget) and found.steps and found.seconds:
        raise MarlError("give steps or seconds, not both")
    return found


def read_config(path: Path) -> Config:
    """Reads a file that may have been edited by hand, in any Unicode encoding."""
    try:
        with path.open("rb") as file:
            raw = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise MarlError(f"cannot read {path}: {error.strerror}") from None
    if len(raw) > MOST_BYTES:
        raise MarlError(f"{path} is larger than the limit of 1 MiB")
    try:
        text = raw.decode(json.detect_encoding(raw)).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise MarlError(f"{path}, line {line}: this is not UTF-8; save it as UTF-8") from None
    try:
        data = parse_json(text)
        if not isinstance(data, dict):
            raise MarlError("it should hold one JSON object")
        check_format(data.get("format", FORMAT))
        return validate(Config, data, "key")
    except json.JSONDecodeError as error:
        before = text[: error.pos].rstrip()
        if before.endswith(",") and text[error.pos : error.pos + 1] in ("]", "}"):
            line = before.count("\n") + 1
            raise MarlError(f"{path}, line {line}: remove the trailing comma") from None
        found = text[error.pos : error.pos + 12].partition("\n")[0]
        raise MarlError(f"{path}, line {error.lineno}: {error.msg}, at {found!r}") from None
    except MarlError as error:
        raise located(error, path) from None


def located(error: MarlError, path: Path) -> MarlError:
    """`error` with the line of `path` that holds the key it is about, if there is one."""
    raw = path.read_bytes()
    lines = raw.decode(json.detect_encoding(raw)).splitlines()
    for quoted, assigned in re.findall(r"'([^']+)'|([\w.]+)=", str(error))[:1]:
        key = re.compile(rf'["\.]{re.escape(quoted or assigned)}"\s*:')
        for number, line in enumerate(lines, 1):
            if key.search(line):
                return MarlError(f"{path}, line {number}: {error}")
    return MarlError(f"{path}: {error}")


def parse_json(text: str) -> Any:
    depth = 0
    for token in re.findall(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]', text):
        depth += (token in "[{") - (token in "]}")
        if depth > MOST_NESTING:
            raise MarlError(f"values are nested deeper than the limit of {MOST_NESTING}")
    return json.loads(text, object_pairs_hook=_unique, parse_int=_integer)


def check_format(number: Any) -> None:
    if isinstance(number, int) and number > FORMAT:
        raise MarlError(
            f"it has format {number}, but this marl-suite reads up to {FORMAT}: upgrade marl-suite"
        )


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise MarlError(f"the key {key!r} is given twice")
        found[key] = value
    return found


def _integer(digits: str) -> int:
    if len(digits) > 100:
        raise MarlError(f"the number {digits[:12]}... is too long")
    return int(digits)


def _lines(value: Any, levels: int, indent: str = "") -> str:
    if not (levels and isinstance(value, dict) and value):
        return json.dumps(value, ensure_ascii=False)
    inner = indent + "  "
    pairs = (f"{inner}{_lines(key, 0)}: {_lines(v, levels - 1, inner)}" for key, v in value.items())
    return "{\n" + ",\n".join(pairs) + f"\n{indent}}}"
