"""Worker processes: messages, signals, and that none is left behind."""

import signal
import subprocess
import sys
from unittest import mock

import psutil
import pytest

from marl._utils import processes
from marl._utils.processes import Worker, WorkerDied, stop

SERVER = """
import os, subprocess, sys, time

def serve(parent):
    while True:
        print("chatter", sys.stdin.read())
        parent.send(eval(parent.receive()))

def start_a_simulator():
    return subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"]).pid
"""


@pytest.fixture
def search_path(tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    return [str(tmp_path), *sys.path]


def ask(worker, expression):
    worker.send(expression)
    return worker.receive()


def ends(process):
    for _ in range(100):
        try:
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
            process.wait(0.1)
        except psutil.NoSuchProcess:
            return True
        except psutil.TimeoutExpired:
            pass
    return False


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
def test_a_worker_outlives_the_signals_that_stop_a_job(search_path):
    worker = Worker("server:serve", search_path=search_path)
    assert ask(worker, "0") == 0
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        worker.process.send_signal(number)
    assert ask(worker, "1 + 1") == 2
    stop([worker])
    assert worker.process.returncode == 0


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX process groups")
def test_a_crash_is_reported_and_takes_the_workers_own_programs_with_it(search_path):
    worker = Worker("server:serve", search_path=search_path)
    simulator = psutil.Process(ask(worker, "start_a_simulator()"))
    with pytest.raises(WorkerDied, match="exit code 7"):
        ask(worker, "os._exit(7)")
    assert ends(simulator)


def test_a_hung_worker_ends_after_its_parent_is_killed(search_path):
    script = (
        "import os; from marl._utils.processes import Worker;"
        f"worker = Worker('server:serve', search_path={search_path}, grace=1);"
        "worker.send('os.getpid()'); print(worker.receive(), flush=True);"
        "worker.send('time.sleep(60)'); input(); os._exit(9)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.communicate(b"\n")
    assert ends(worker)


def test_on_windows_a_worker_gets_a_process_group(monkeypatch):
    monkeypatch.setattr(processes, "sys", mock.Mock(platform="win32", path=[]))
    monkeypatch.setattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0x200, raising=False)
    monkeypatch.setattr(processes.Channel, "_listen", lambda *_: None)
    with mock.patch("subprocess.Popen") as popen:
        Worker("server:serve")
    assert popen.call_args.kwargs["creationflags"] == 0x200
    assert not popen.call_args.kwargs["start_new_session"]
