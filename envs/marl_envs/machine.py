"""What this process may use of the machine."""

import os
from contextlib import suppress
from pathlib import Path

import psutil


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory() -> int:
    """The machine's memory, or a tighter limit on this process or its container."""
    limits = [psutil.virtual_memory().total]
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return int(min(limit for limit in limits if limit > 0))


def check_memory(what: str, size: float, error: type[ValueError] = ValueError) -> None:
    """Half is the limit, since a resume or a snapshot holds its arrays twice for a moment."""
    if size > (total := memory()) / 2:
        raise error(
            f"{what} needs {size / 1e9:,.1f} GB, over half of the {total / 1e9:,.1f} GB here"
        )
