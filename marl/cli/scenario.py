"""A scenario is a short script that says what to train, and is a command of its own."""

import sys
from dataclasses import replace
from functools import partial

import marl
from marl._utils import user_code
from marl.cli import commands
from marl.cli.app import HELP, TrainCommand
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
        train, about = partial(marl.train, scenario), sys.modules["__main__"].__doc__
        TrainCommand(None, HELP, train, commands.train.params[1:], about).main()
