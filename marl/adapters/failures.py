"""What happens when a user's environment raises an error, crashes or hangs."""

import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self

from marl._utils.errors import EnvError, MarlError, users_traceback, warn

ANY_ERROR = (Exception, SystemExit)  # an environment that calls sys.exit() has failed too
HANG_SECONDS, START_SECONDS = 20, 200
TICK = 1.0  # seconds
REMEDY = "If the environment fails only sometimes, --set max_failures=100 rebuilds it and continues"

# What an error looks like in code that was written for older libraries, and today's form.
_OUTDATED = {
    r"'module' object is not callable": (
        "if that is agent_selector, which is a module since PettingZoo 1.25, "
        "write `from pettingzoo.utils import AgentSelector`"
    ),
    r"No module named 'gym'": "gym is now Gymnasium: write `import gymnasium as gym`",
    r"reset\(\) got an unexpected keyword argument '(seed|options)'": (
        "define it as reset(self, seed=None, options=None)"
    ),
    r"has no attribute '(_was_done_step|_dones_step_first|dones)'": (
        "dones are now terminations and truncations, with _was_dead_step and _deads_step_first"
    ),
    r"cannot import name '(to|from)_parallel'": (
        "to_parallel is now aec_to_parallel, and from_parallel is parallel_to_aec"
    ),
}


def env_error(error: BaseException, summary: str) -> EnvError:
    """The user's traceback, then `summary` and any fix that is known."""
    text = users_traceback(error)
    hints = [hint for pattern, hint in _OUTDATED.items() if re.search(pattern, text)]
    hints += ["it called sys.exit()"] if isinstance(error, SystemExit) else []
    wrapped = EnvError(f"{text}\n{'; '.join([summary, *hints])}")
    wrapped.__cause__ = error
    return wrapped


@contextmanager
def guarded(name: str, doing: str) -> Iterator[None]:
    """Names the environment in our own errors, and shows any other with the user's traceback."""
    try:
        yield
    except (MarlError, EnvError) as error:
        raise type(error)(f"{name}: {error}") from None
    except ANY_ERROR as error:
        raise env_error(error, f"{name} failed {doing}") from error


def close_quietly(env: Any) -> None:
    with suppress(*ANY_ERROR):  # it must not hide the error that is ending the run
        env.close()


@dataclass
class Failures:
    """Counts the failures of all of a run's batches against the setting `max_failures`."""

    limit: int | None = None  # None outside a run, where there is no such setting
    count: int = 0
    quiet: bool = False

    def absorb(self, error: EnvError) -> None:
        """Returns if the world that failed may be rebuilt, and raises otherwise."""
        if self.limit is None:
            raise error
        if self.count >= self.limit:
            spent = f"That is more failures than max_failures={self.limit} allows"
            raise EnvError(f"{error}. {spent if self.limit else REMEDY}") from error.__cause__
        self.count += 1
        if not self.quiet and str(self.count).rstrip("0") == "1":  # the 1st, 10th, 100th and so on
            warn(f"rebuilding a world, after failure {self.count:,} of {self.limit:,}:\n{error}")


class Watchdog:
    """Tells, from a thread, of a `with` block that takes far longer than any before it.

    It counts its own ticks, so that time in which the job was suspended is left out.
    """

    def __init__(self) -> None:
        self._blocks, self._inside, self._closed = 0, False, threading.Event()
        self._thread = threading.get_ident()
        threading.Thread(target=self._watch, daemon=True).start()

    def watching(self, on_hang: Callable[[float, str], None], starting: bool = False) -> Self:
        """`on_hang` gets the seconds and the stack. `starting` may well take minutes."""
        self._on_hang, self._starting = on_hang, starting
        return self

    def __enter__(self) -> None:
        self._blocks, self._inside = self._blocks + 1, True

    def __exit__(self, *_: object) -> None:
        self._inside = False

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        block, waited, longest, hung = 0, 0.0, 0.0, False
        while not self._closed.wait(TICK):
            if not self._inside or block != self._blocks:
                longest = longest if hung else max(longest, waited)
                block, waited, hung = self._blocks, 0.0, False
                continue
            waited += TICK
            patience = START_SECONDS if self._starting else max(HANG_SECONDS, 10 * longest)
            if waited >= patience and not hung:
                hung, frame = True, sys._current_frames().get(self._thread)
                self._on_hang(waited, "".join(traceback.format_stack(frame, 3)).rstrip())
