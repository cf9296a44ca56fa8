"""Switches that hold for the whole process: threads, seeds, the allocator and the compiler."""

import ctypes
import platform
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache

import torch
from numba.core import event
from threadpoolctl import threadpool_limits


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count, "blas"):  # NumPy's matrix products
            yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def timing_compilation() -> Iterator[Callable[[], float]]:
    """Gives a clock that runs while Numba compiles kernels, or loads them from its cache."""
    timer = event.TimingListener()
    with event.install_listener("numba:compiler_lock", timer):
        yield lambda: timer.duration if timer.done else 0.0


@contextmanager
def before_compiling(notify: Callable[[], object]) -> Iterator[None]:
    """Calls `notify` before each kernel that has to be compiled."""

    class Listener(event.Listener):
        def on_start(self, started: event.Event) -> None:
            # Numba also compiles small helpers of its own, which it never caches.
            if started.data["dispatcher"].stats.cache_path:
                notify()

        def on_end(self, ended: event.Event) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield


def announcing_compilation(say: Callable[[str], None]) -> AbstractContextManager[None]:
    once = cache(lambda: say("Compiling kernels for this machine. Later runs will start sooner."))
    return before_compiling(once)


def keep_freed_memory() -> None:
    """glibc returns large blocks to the system, and each update would fault them back in."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)
