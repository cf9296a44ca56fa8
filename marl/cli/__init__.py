"""The `marl` command. Heavy libraries load inside the commands that need them."""

from marl.cli.app import main, run_scenario

__all__ = ["main", "run_scenario"]
