"""Worker processes: the one way in which this package runs code in another process.

A worker is a fresh interpreter, so nothing is forked and the user's `__main__` is never imported
again. It outlives the signals that stop a job, since its parent may need it in order to save. It
ends when its parent closes the pipe or dies.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from queue import Empty, SimpleQueue
from typing import IO, Any

# The handlers come first, as imports take a while. Unlike SIG_IGN, they are not inherited by the
# programs that the worker starts. Then the pipes are moved out of the reach of the user's code.
_START = """
import os, pickle, signal, sys
for name in "SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK":
    if hasattr(signal, name):
        signal.signal(getattr(signal, name), lambda *_: None)
requests, answers = open(os.dup(0), "rb"), open(os.dup(1), "wb")
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.dup2(2, 1)
sys.path[:], *arguments = pickle.loads(pickle.load(requests))
from marl._utils.processes import Channel, _serve
_serve(Channel(requests, answers), *arguments)
"""


class WorkerDied(EOFError):
    """A worker ended before it answered."""


class Channel:
    """One end of a pair of pipes that carry pickled messages."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self.closed = threading.Event()  # set once the other end has gone
        self.outgoing, self._inbox = outgoing, SimpleQueue[bytes]()
        threading.Thread(target=self._listen, args=(incoming,), daemon=True).start()

    @property
    def ready(self) -> bool:
        """Whether `receive` would return or raise at once."""
        return not self._inbox.empty() or self.closed.is_set()

    def send(self, message: Any) -> None:
        """If the other end has gone, it is `receive` that says so."""
        # Wrapped as bytes, so that `receive` unpickles it. That may import modules, which is not
        # safe in the listening thread while this one imports too.
        data = pickle.dumps(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
        with suppress(OSError):
            self.outgoing.write(data)
            self.outgoing.flush()

    def receive(self) -> Any:
        """The next message. Raises EOFError if none will come."""
        while not (self.closed.is_set() and self._inbox.empty()):
            with suppress(Empty):  # on Windows, Ctrl-C cannot interrupt an endless wait
                return pickle.loads(self._inbox.get(timeout=0.1))
        raise EOFError

    def _listen(self, incoming: IO[bytes]) -> None:
        try:
            with incoming, suppress(EOFError, pickle.UnpicklingError):
                while True:
                    self._inbox.put(pickle.load(incoming))
        finally:
            self.closed.set()


class Worker(Channel):
    """A process that calls `target`, named as `module:function`, with its end of the pipes.

    Once its pipe has closed, it has `grace` seconds in which to return. What it prints goes to
    standard error.
    """

    def __init__(
        self,
        target: str,
        *,
        grace: float = 3,
        cwd: Path | None = None,
        search_path: Sequence[str] | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=cwd,
            env={**os.environ, **(environment or {})},
            # Its own process group keeps the terminal's Ctrl-C from it, and from what it starts.
            start_new_session=sys.platform != "win32",
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        assert self.process.stdin and self.process.stdout
        super().__init__(self.process.stdout, self.process.stdin)
        self.grace, self._killed = grace, False
        self.send((search_path or sys.path, target, grace))

    def receive(self) -> Any:
        """The next message. Raises WorkerDied if none will come."""
        try:
            return super().receive()
        except EOFError:
            stop([self])
            raise WorkerDied(f"worker process died (exit code {self.process.returncode})") from None

    def kill(self) -> None:
        """Ends it now, with the programs that it has started."""
        if not self._killed and sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):  # macOS raises the second
                os.killpg(self.process.pid, signal.SIGKILL)
        self._killed = True
        self.process.kill()
        self.process.wait()


def stop(workers: Sequence[Worker]) -> None:
    """Gives each its grace in which to end. Ctrl-C cuts that short, and still leaves none."""
    start = time.monotonic()
    try:
        for worker in workers:
            with suppress(OSError):
                worker.outgoing.close()
        for worker in workers:
            with suppress(subprocess.TimeoutExpired):
                worker.process.wait(start + worker.grace - time.monotonic())
    finally:
        for worker in workers:
            worker.kill()


def _serve(parent: Channel, target: str, grace: float) -> None:
    def end_after_grace() -> None:
        parent.closed.wait()
        time.sleep(grace)
        if sys.platform != "win32":
            os.killpg(0, signal.SIGKILL)  # this worker's own group
        os._exit(1)

    threading.Thread(target=end_after_grace, daemon=True).start()
    with suppress(EOFError):
        resolve_name(target)(parent)
