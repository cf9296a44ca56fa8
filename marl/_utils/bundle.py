"""The scenarios and trained policies that ship with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel carries them inside the package; a clone has them beside it.
_ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent

LEVELS = "easy", "medium", "hard"
DEFAULT_LEVEL = "medium"  # the policy that an environment's plain id stands for


def scenarios() -> dict[str, Path]:
    return {path.stem: path for path in sorted((_ROOT / "scenarios").glob("*.py"))}


def shipped_policy(name: str) -> Path | None:
    """The file for `marl/NAME-v0`, or for one of its levels, such as `marl/NAME-v0:hard`."""
    env_id, _, level = name.partition(":")
    if level and level not in levels(env_id):
        return None
    path = _policy(env_id, level)
    return path if env_id.startswith("marl/") and path.is_file() else None


def levels(env_id: str) -> tuple[str, ...]:
    """The levels of opponent that ship for an environment, if it has more than one."""
    return LEVELS if _policy(env_id, LEVELS[-1]).is_file() else ()


def _policy(env_id: str, level: str) -> Path:
    suffix = "" if level in ("", DEFAULT_LEVEL) else f"-{level}"
    return _ROOT / "results" / "policies" / f"{env_id.removeprefix('marl/')}{suffix}.safetensors"
