"""The errors that reach users as a message instead of a traceback."""

import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from marl._utils.text import fitted

DIVERGED = "lower lr or reward_scale, or set grad_clip"
NOT_THE_USERS = ("marl", "torch", "importlib", "contextlib")  # packages


class MarlError(ValueError):
    """Bad input. The message names the cause. It is a `ValueError`, and a command exits with 2."""

    def __init__(self, message: str, key: str | None = None) -> None:
        """`key` is the setting or argument at fault, which a file may hold."""
        super().__init__(message)
        self.key = key


class UnsupportedSpace(MarlError):
    """A space that no network here can read or fill."""


class RunError(RuntimeError):
    """A run could not continue. What it had saved is intact, and a command exits with 1."""


class EnvError(RunError):
    """An external environment raised an error, or broke the rules of its interface."""


class EnvWarning(UserWarning):
    """An external environment can be trained, but something that it gives is lost or odd."""


class RunWarning(UserWarning):
    """A run goes on, but it may not do what was meant."""


_warned: dict[Any, Any] = {}  # each message is shown once


def warn(message: str) -> None:
    """Shows no line of source, since the fault is not in ours."""
    warnings.warn_explicit(message, EnvWarning, "environment", 0, registry=_warned)


def caution(message: str) -> None:
    """Gives a RunWarning. Each run gets its own, even if an earlier run had the same."""
    warnings.warn_explicit(message, RunWarning, "marl", 0)


@contextmanager
def readable_warnings() -> Iterator[None]:
    """For our own processes: warnings fit the terminal, and ours name no line of source."""
    usual = warnings.formatwarning

    def short(message: Warning | str, category: type[Warning], *place: Any) -> str:
        ours = issubclass(category, EnvWarning | RunWarning)
        text = f"{category.__name__}: {message}\n" if ours else usual(message, category, *place)
        return fitted(text, sys.stderr)

    warnings.formatwarning = short  # type: ignore[assignment]
    try:
        yield
    finally:
        warnings.formatwarning = usual


def unknown(kind: str, name: object, valid: Iterable[str]) -> MarlError:
    """The error for a name that is not among `valid`, with the nearest ones that are."""
    names = list(valid)
    nearest = get_close_matches(str(name), names, n=4, cutoff=0.55) or names[:12]
    return MarlError(f"unknown {kind} {name!r}; try {', '.join(nearest)}", str(name))


def missing_extra(what: str, extra: str) -> MarlError:
    return MarlError(
        f"{what} needs an extra: pip install '.[{extra}]' in a clone, "
        f"or 'marl-suite[{extra}] @ URL' with the wheel's or the repository's URL"
    )


def users_traceback(error: BaseException) -> str:
    """The traceback from the point where it first reaches the user's code."""
    frames = error.__traceback__
    while frames:
        if frames.tb_frame.f_globals.get("__name__", "").partition(".")[0] not in NOT_THE_USERS:
            break
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


@contextmanager
def loading(source: object) -> Iterator[None]:
    """Reports an error in the user's file or module as bad input."""
    try:
        yield
    except MarlError:
        raise
    except Exception as error:
        raise MarlError(f"{users_traceback(error)}\n{source} failed to load") from error
