"""The code that a saved run needs. Only `config.json` may name it, and never a weights file."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from marl._utils import user_code
from marl._utils.errors import MarlError
from marl.adapters.spec import NO_PATH
from marl.storage.config import Config

PLAIN = ("random", "scripted")
UNTRUSTED = "named only in weights: "  # before a player's name
log = logging.getLogger("marl")


def open_config(config: Config, path: Path, with_env: bool = True) -> Config:
    """`config` as read from `path`, about to be run: says what it imports, and where that now is.

    Without `with_env`, the user is replacing the environment.
    """

    def find(name: Any) -> Any:
        if isinstance(name, dict):
            return {key: find(part) for key, part in name.items()}
        source = (user_code.split(name) or [""])[0] if isinstance(name, str) else ""
        if source.endswith(".py"):
            name = name.replace(source, str(_moved(Path(source), path)), 1)
        if source and source != user_code.UNNAMED:
            names[name.removeprefix(user_code.BATCHED)] = None
        return name

    names: dict[str, None] = {}
    changes = {"algo": find(config.algo), "settings": find(config.settings)}
    if with_env and ":" in config.env:
        changes["env"] = find(config.env)
        names.setdefault(changes["env"])  # Gymnasium imports the module of `module:Name-v0` too
        if config.env_root and not Path(config.env_root).exists():
            package = Path(config.env_root, config.env.partition(":")[0].partition(".")[0])
            places = (_moved(place, path) for place in (package, package.with_suffix(".py")))
            changes["env_root"] = str(next(filter(Path.exists, places), package).parent)
    if names:
        code = ", ".join(names)
        log.info("Importing, as needed, what %s names: %s", path, code, extra={"subject": code})
    return config.model_copy(update=changes)


def vouched(fixed: Mapping[str, str], config: Config | None) -> dict[str, str]:
    """The fixed players of a weights file, with any bot or run taken from its run's `config`."""
    named = config.algo if config and isinstance(config.algo, dict) else {}
    return {
        group: named.get(group, name if name in PLAIN else UNTRUSTED + name.removeprefix(UNTRUSTED))
        for group, name in fixed.items()
    }


def refuse_untrusted_player(name: str) -> None:
    if name.startswith(UNTRUSTED):
        raise MarlError(
            f"a weights file names the player {name.removeprefix(UNTRUSTED)}, and weights may not "
            "name code to run: use them in their run folder, whose config.json names it"
        )


def refuse_untrusted_env(name: str, weights: Path) -> None:
    """A registered id is safe. Anything with a colon is imported."""
    if ":" in name and name != NO_PATH:
        raise MarlError(
            f"{weights} names the code {name}, and weights may not name code to run: "
            "if you trust it, name it yourself with --env or env="
        )


def _moved(file: Path, config: Path) -> Path:
    """Where a missing file is if its project has been moved, with the run inside it.

    That is the longest end of its old path, under the nearest folder above the run. Another
    user's file, in a shared folder such as /tmp, is never taken.
    """
    if file.exists() or not file.is_absolute():
        return file
    owner = config.stat().st_uid
    for folder in config.resolve().parent.parents:
        for start in range(1, len(file.parts)):
            found = folder.joinpath(*file.parts[start:])
            if found.exists() and found.stat().st_uid == owner:
                return found
    return file
