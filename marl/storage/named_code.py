"""The code that a saved run needs. Only `config.json` may name it, and never a weights file."""

from collections.abc import Mapping
from pathlib import Path

from marl._utils import user_code
from marl._utils.errors import MarlError
from marl.storage.config import Config
from marl.storage.sources import open_config as open_config

PLAIN = ("random", "scripted")
UNTRUSTED = "named only in weights: "  # before a player's name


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
    if ":" in name and name not in user_code.live:
        raise MarlError(
            f"{weights} names the code {name}, and weights may not name code to run: "
            "if you trust it, name it yourself with --env or env="
        )
