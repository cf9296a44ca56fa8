"""A run, as Python programs see it."""

import json
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from marl._utils.errors import MarlError, unknown
from marl.storage.archive import load_tree
from marl.storage.folder import Folder, Row
from marl_envs.batch import Array


@dataclass(frozen=True)
class Run:
    """What `train`, `resume` and `open_run` return. You can use it wherever its folder is needed.

    Attributes:
        folder: The run's folder.
    """

    folder: Path

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def config(self) -> dict[str, Any]:
        """The contents of `config.json`."""
        return dict(json.loads(Folder(self.folder).read_config().dumps()))

    @property
    def metrics(self) -> list[Row]:
        """The rows of `metrics.csv`, one for each evaluation, without their empty cells."""
        return Folder(self.folder).read_metrics()

    def transitions(self, group: str | None = None) -> dict[str, Array]:
        """A group's transitions in the replay buffer of the latest checkpoint, as arrays."""
        from marl.policies.saved import groups_in
        from marl.replay.transitions import transitions  # these need torch

        folder = Folder(self.folder)
        if not folder.checkpoint.exists():
            raise MarlError(f"{folder.path} has no checkpoint, which is where the replay is kept")
        groups = {g.name: g for g in groups_in(load_tree(folder.weights("last"), arrays=False))}
        if group is None and len(groups) > 1:
            raise MarlError(f"this run has several groups: name one of {', '.join(groups)}")
        if group is not None and group not in groups:
            raise unknown("group", group, groups)
        state = load_tree(folder.checkpoint)["loop"]
        chosen = groups[group or next(iter(groups))]
        return transitions(state["parts"]["replay"], chosen, worlds=state["layout"][0])


def open_run(run: str | PathLike[str]) -> Run:
    """Opens a saved run, without importing any of the code that it names.

    Args:
        run: The run's folder.

    Example:
        run = marl.open_run("first")
        print(run.config["settings"]["gamma"])
    """
    folder = Folder.open(run)
    folder.read_config()  # which refuses a newer format
    return Run(folder.path.absolute())
