"""The `marl` command. Heavy libraries load inside the commands that need them."""

from marl.cli.app import main

__all__ = ["main"]
