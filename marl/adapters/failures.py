"""What happens when a user's environment raises an error, crashes or hangs."""

import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from marl._utils.errors import EnvError, MarlError, users_traceback, warn

ANY_ERROR = (Exception, SystemExit)  # an environment that calls sys.exit() has failed too
HANG_SECONDS, START_SECONDS = 20, 200
TICK = 1.0  # seconds
REMEDY = "If the environment fails only sometimes, --set max_failures=100 rebuilds it and continues"
HINTS = {  # by words in a traceback
    "SystemExit": "it called sys.exit()",
    "'module' object is not callable": "for agent_selector, now import AgentSelector",
    "No module named 'gym'": "gym is now Gymnasium: write `import gymnasium as gym`",
    "reset() got an unexpected keyword": "define it as reset(self, seed=None, options=None)",
}


def env_error(error: BaseException, summary: str) -> EnvError:
    """The user's traceback, then `summary` and any fix that is known."""
    text = users_traceback(error)
    hints = [hint for words, hint in HINTS.items() if words in text]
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
    """Tells, from a thread, of a call that takes far longer than any before it.

    During a call, `call` holds what to tell, with the seconds and the stack, and whether a world
    is starting. It counts its own ticks, so that time in which the job was suspended is left out.
    """

    def __init__(self) -> None:
        self.call: tuple[Callable[[float, str], None], bool] | None = None
        self.stopped = threading.Event()
        threading.Thread(target=self._watch, args=(threading.get_ident(),), daemon=True).start()

    def _watch(self, thread: int) -> None:
        call, waited, longest, hung = None, 0.0, 0.0, False
        while not self.stopped.wait(TICK):
            if not call or call is not self.call:
                longest = longest if hung else max(longest, waited)
                call, waited, hung = self.call, 0.0, False
                continue
            (tell, starting), waited = call, waited + TICK
            patience = START_SECONDS if starting else max(HANG_SECONDS, 10 * longest)
            if waited >= patience and not hung:
                hung, frame = True, sys._current_frames().get(thread)
                tell(waited, "".join(traceback.format_stack(frame, 3)).rstrip())
