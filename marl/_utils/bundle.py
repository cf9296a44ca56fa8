"""The scenarios and trained policies that ship with the package."""

from pathlib import Path
from pkgutil import resolve_name

from marl_envs.catalog import CATALOG

OUTSIDE = ("classic/connect_four-v3",)  # other libraries' environments that have a policy
_PACKAGE = Path(__file__).parents[1]
# A wheel carries them inside the package; a clone has them beside it.
_ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent


def scenarios() -> dict[str, Path]:
    return {path.stem: path for path in sorted((_ROOT / "scenarios").glob("*.py"))}


def policy_file(env_id: str) -> Path:
    """Where the policy of a registered environment is, if it has one."""
    stem = env_id.removeprefix("marl/").replace("/", "-")
    return _ROOT / "results" / "policies" / f"{stem}.safetensors"


def shipped_policy(name: str) -> Path | None:
    """The file for an environment's id, or for a level, such as `marl/settlers-v0:hard`."""
    env_id, _, level = name.partition(":")
    if env_id not in (*CATALOG, *OUTSIDE) or (level and level not in levels(env_id)):
        return None
    paths = policy_file(f"{env_id}-{level}"), policy_file(env_id)  # the usual level has no suffix
    return next(filter(Path.is_file, paths), None)


def levels(env_id: str) -> tuple[str, ...]:
    """Those that a built-in game names, weakest first. The middle one is the usual one."""
    game = env_id in CATALOG and resolve_name(f"marl_envs.{CATALOG[env_id].game}")
    return getattr(game, "levels", ())
