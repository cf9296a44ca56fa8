"""A scenario is a short script that says what to train."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from os import PathLike
from typing import Any

Algo = str | type | Mapping[str, str | PathLike[str] | Callable[..., Any]] | None


@dataclass(frozen=True)
class Scenario:
    """What to train. Arguments of `train`, and flags on the command line, override its values.

    Only `env` is required. Give the others by name.

    Attributes:
        env: The environment's name, or a class or function that creates it.
        algo: The same as for `train`, or a tuple of built-in algorithms. The first of those to
            which the settings apply is then used.
        env_args: Arguments for the environment.
        settings: Settings of training.
        seed: The random seed. The default is 0.
        steps: The budget in steps.
        seconds: The budget in seconds of training.
        encoder: Your own encoder class.

    Example:
        scenario = marl.Scenario("marl/spread-v0", algo="mappo", steps=100_000)
        run = marl.train(scenario, steps=500)
    """

    env: str | Callable[..., Any]
    _: KW_ONLY
    algo: Algo | tuple[str, ...] = None
    env_args: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    steps: int | None = None
    seconds: float | None = None
    encoder: Callable[..., Any] | None = None

    def main(self) -> None:
        """Trains, taking the flags of `marl train` from the command line."""
        from marl.cli import run_scenario

        run_scenario(self)
