"""A scenario is a short script that says what to train, and is a command of its own."""

import sys
from dataclasses import replace
from inspect import signature
from typing import Any

from marl._utils import user_code
from marl.cli import commands, reference
from marl.cli.app import HELP, new_app, run
from marl.config.scenario import Preset


class Scenario(Preset):
    """What to train. Arguments of `train`, and flags on the command line, override its values.

    Only `env` is required. Give the others by name.

    Attributes:
        env: The environment's name, or a class or function that creates it.
        algo: The same as for `train`.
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

    def main(self) -> None:
        """Trains, taking the flags of `marl train` from the command line."""
        if user_code.loading_files:  # a command is only reading the script
            return
        scenario = replace(self, script=user_code.adopt_main())

        def train(**options: Any) -> None:
            commands.train(scenario, **options)  # type: ignore[arg-type]

        flags = list(signature(commands.train).parameters.values())[1:]
        train.__signature__ = signature(train).replace(parameters=flags)  # type: ignore[attr-defined]
        train.__annotations__ = {flag.name: flag.annotation for flag in flags}
        single, about = new_app(), sys.modules["__main__"].__doc__
        single.command(help=about, cls=reference.TrainCommand, context_settings=HELP)(train)
        run(single, None, None)
