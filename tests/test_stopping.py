"""However a run is stopped, it saves, says how to go on, and leaves no process behind."""

import errno
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

import marl
import toys
from marl.storage import archive
from marl.storage.folder import Folder
from marl.training import evaluator, stopping
from marl.training.display import Display
from marl.training.loop import Loop
from marl.viewer import video
from runs import outcome, train

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
pytestmark = pytest.mark.usefixtures("no_curves")


def saved_steps(folder):
    return archive.load_tree(Folder(folder).checkpoint, arrays=False)["progress"]["steps"]


def on_call(monkeypatch, owner, name, number, action):
    """Does `action` just before the `number`th call."""
    original, calls = getattr(owner, name), []

    def wrapped(*arguments, **options):
        calls.append(1)
        if len(calls) == number:
            action()
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, wrapped)


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_that_comes_twice_saves(tmp_path, monkeypatch, capfd, name):
    number = getattr(signal, name)
    on_call(monkeypatch, Loop, "advance", 9, lambda: [signal.raise_signal(number) for _ in "ab"])
    with pytest.raises(KeyboardInterrupt) as stop:
        marl.train("marl/spread-v0", settings=toys.QUICK, steps=400, out=tmp_path)
    assert (getattr(stop.value, "number", 2), saved_steps(tmp_path)) == (number, 36)
    out, err = capfd.readouterr()
    assert "marl resume" in out and err.count("Stopping and saving") == 1


@posix
def test_a_second_ctrl_c_is_obeyed_and_nohup_is_respected(monkeypatch):
    monkeypatch.setattr(stopping, "ECHO_SECONDS", -1)
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with stopping.StopRequests(Display(quiet=True)) as stop:
            signal.raise_signal(signal.SIGHUP)
            stop.check()
            signal.raise_signal(signal.SIGINT)
            with pytest.raises(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)
    finally:
        signal.signal(signal.SIGHUP, before)


@pytest.mark.parametrize(
    ("owner", "name", "number"),
    [(evaluator, "play", 2), (evaluator, "play", 3), (video, "record", 1)],
    ids=["an evaluation", "the last evaluation", "a video"],
)
def test_a_signal_cuts_long_work_short_and_resuming_is_exact(
    tmp_path, monkeypatch, owner, name, number
):
    def interrupt():
        signal.raise_signal(signal.SIGINT)
        pytest.fail("the work went on")

    monkeypatch.setattr(video, "record", lambda *_: None)
    whole = train(tmp_path / "whole", video_every=1)
    on_call(monkeypatch, owner, name, number, interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "cut", video_every=1)
    assert saved_steps(tmp_path / "cut") >= 200
    assert outcome(marl.resume(tmp_path / "cut", quiet=True)) == outcome(whole)


@pytest.mark.parametrize("error", [OSError("the simulator fell over"), SystemExit(0)])
def test_a_flaky_environment_gets_there_by_resuming(tmp_path, error):
    steps = [0]

    class Flaky(toys.Quiz):
        def step(self, actions):
            steps[0] += 1
            if steps[0] % 700 == 0:
                raise error
            return super().step(actions)

    reached = []
    with pytest.raises(marl.RunError, match="max_failures"):
        train(tmp_path, Flaky, steps=1200, algo="dqn", prioritized=True)
    while len(reached) < 9:
        reached.append(saved_steps(tmp_path))
        steps[0] = 0
        try:
            run = marl.resume(tmp_path, env=Flaky, quiet=True)
            break
        except marl.RunError:
            pass
    assert 0 < reached[0] < reached[1] and run.metrics[-1]["steps"] >= 1200


def test_an_error_within_an_update_saves_nothing(tmp_path, monkeypatch):
    on_call(monkeypatch, Loop, "advance", 20, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(tmp_path)
    assert not Folder(tmp_path).checkpoint.exists()


def test_a_closed_output_saves_and_says_so_on_stderr(tmp_path, monkeypatch, capfd):
    reading, writing = os.pipe()
    with open(writing, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        on_call(patch, Loop, "advance", 9, lambda: os.close(reading))
        with pytest.raises(stopping.Stopped) as stop:
            marl.train("marl/spread-v0", settings=toys.QUICK, steps=400, out=tmp_path)
    assert stop.value.number == 13 and 36 <= saved_steps(tmp_path) < 400
    assert "marl resume" in capfd.readouterr().err


def test_a_disk_that_fills_before_the_first_checkpoint_leaves_a_run_to_resume(
    tmp_path, monkeypatch
):
    def save_file(arrays, path, metadata, save=archive.save_file):
        if "checkpoint" in path.name:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        save(arrays, path, metadata=metadata)

    with monkeypatch.context() as patch, pytest.raises(marl.RunError, match="No space"):
        patch.setattr(archive, "save_file", save_file)
        train(tmp_path)
    assert marl.resume(tmp_path, quiet=True).metrics[-1]["steps"] == 400


@posix
@pytest.mark.parametrize(
    "words",
    [f"train {toys.__file__}:Quiz --set workers=2", "compare spread --seeds 1"],
    ids=["train", "compare"],
)
def test_sigterm_to_every_process_at_once_saves(tmp_path, words):
    brief = "--seconds 200 --set evaluations=400 --set eval_episodes=2 --set num_envs=2 --out out"
    command = [sys.executable, "-m", "marl", *words.split(), *brief.split()]
    with psutil.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            while not (begun := list(tmp_path.glob("out/**/metrics.csv"))):
                assert process.poll() is None
                time.sleep(0.05)
        finally:
            children = process.children(recursive=True)
            for each in (*children, process):
                each.terminate()
        assert "to continue" in process.stdout.read().lower()
    assert process.returncode == 128 + signal.SIGTERM
    assert children and not any(child.is_running() for child in children)
    assert saved_steps(begun[0].parent) > 0
