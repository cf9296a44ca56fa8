"""The `marl` command. Heavy libraries load inside the commands that need them."""

from marl.cli.commands import main

__all__ = ["main"]
