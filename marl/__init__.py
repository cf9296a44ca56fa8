"""Fast multi-agent reinforcement learning on PettingZoo environments."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from marl._utils.errors import MarlError, RunError

if TYPE_CHECKING:
    from marl.cli.scenario import Scenario
    from marl.config.check import check
    from marl.evaluation.scores import evaluate
    from marl.policies.acting import load
    from marl.policies.export import export
    from marl.studies.api import compare
    from marl.studies.tuning import tune
    from marl.training.api import resume, train
    from marl.training.run import open_run

__all__ = [
    "MarlError",
    "RunError",
    "Scenario",
    "check",
    "compare",
    "evaluate",
    "export",
    "load",
    "open_run",
    "resume",
    "train",
    "tune",
]

# Torch takes seconds to import, which `marl --help` and worker processes must not pay.
_HOMES = {
    "Scenario": "marl.cli.scenario",
    "check": "marl.config.check",
    "compare": "marl.studies.api",
    "evaluate": "marl.evaluation.scores",
    "export": "marl.policies.export",
    "load": "marl.policies.acting",
    "open_run": "marl.training.run",
    "resume": "marl.training.api",
    "train": "marl.training.api",
    "tune": "marl.studies.tuning",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'marl' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
