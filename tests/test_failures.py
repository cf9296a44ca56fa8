"""Environments that raise, exit, crash or hang."""

import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import sloppy
from marl._utils.errors import EnvError, EnvWarning
from marl._utils.user_code import load_file
from marl.adapters.batches import open_batch
from marl.adapters.failures import Watchdog
from marl.adapters.probing import RandomPlay
from marl.adapters.spec import EnvSpec


@pytest.fixture
def fuse(tmp_path):
    return tmp_path / "fuse"


def flaky(how, fuse, limit):
    env_spec = EnvSpec.of(sloppy.Flaky, {"how": how, "fuse": str(fuse)})
    open_batch(env_spec, 1).close()  # which checks and probes it here, where that is quickest
    return env_spec.for_run({"max_failures": limit})


def impatient(monkeypatch):
    monkeypatch.setattr("marl.adapters.failures.TICK", 0.02)
    monkeypatch.setattr("marl.adapters.failures.HANG_SECONDS", 0.2)


def steps(batch, count):
    """Lights the fuse, if it has one, and plays."""
    play = RandomPlay(batch)
    if fuse := batch.env_spec.args.get("fuse"):
        Path(fuse).touch()
    batch.reset(0)
    return [batch.step(play()) for _ in range(count)][-1]


@pytest.mark.usefixtures("uncompared_workers")
@pytest.mark.parametrize(
    ("how", "lost"), [("raise", 1), ("exit", 1), ("nan", 1), ("crash", 2), ("hang", 2)]
)
def test_a_failed_world_is_rebuilt(fuse, how, lost, monkeypatch):
    before = set(psutil.Process().children())
    with open_batch(flaky(how, fuse, 1), 2) as batch:
        if how == "hang":  # under a new watchdog, which a slow start has not made patient
            batch.reset(0), batch.watchdog.stopped.set(), impatient(monkeypatch)
            batch.watchdog = Watchdog()
        with pytest.warns(EnvWarning, match="failure 1 of 1"):
            step = steps(batch, 3)
        failed = step.failed.copy()
        assert failed.sum() == lost and (step.done == failed).all()
        for shown in step.rewards, step.acting, step.terminated, step.truncated:
            assert not shown[failed].any()
        step = batch.step(RandomPlay(batch)())
        assert (step.first == failed).all() and step.acting.all() and not step.failed.any()

        if lost == 1:
            with pytest.raises(EnvError, match="more failures than max_failures=1"):
                steps(batch, 3)
    assert set(psutil.Process().children()) == before


@pytest.mark.usefixtures("uncompared_workers")
@pytest.mark.parametrize(
    ("how", "workers", "words"),
    [("exit", 0, r"sys\.exit"), ("exit", 1, r"sys\.exit"), ("crash", 1, "exit code 11")],
)
def test_by_default_a_failure_stops_the_run_and_names_the_setting(fuse, how, workers, words):
    stops = pytest.raises(EnvError, match=f"(?s){words}.*max_failures")
    with open_batch(flaky(how, fuse, 0), 2, workers) as batch, stops:
        steps(batch, 3)


def test_a_hang_in_this_process_is_reported_with_its_place(fuse, monkeypatch):
    impatient(monkeypatch)
    reported = pytest.warns(EnvWarning, match=r"(?s)seems to hang.*sloppy\.py")
    with open_batch(flaky("stall", fuse, 0), 1) as batch, reported:
        assert steps(batch, 3).acting.all()


GAME = """
import sloppy
PAY = pay = 1

class Game(sloppy.Paid):
    def __init__(self):
        super().__init__(lambda rng, t: [pay + PAY * (rng.random() < 1e-9)], ["a"])
"""


@pytest.mark.parametrize(
    ("name", "cause"), [("pay", "other results in a worker"), ("PAY", "PAY is 100 here, but 1")]
)
def test_a_worker_that_lacks_what_a_script_has_set_is_not_used(tmp_path, monkeypatch, name, cause):
    (tmp_path / f"game_{name}.py").write_text(GAME)
    monkeypatch.setattr(sys, "path", list(sys.path))
    game = load_file(tmp_path / f"game_{name}.py")
    setattr(game, name, 100)
    with pytest.warns(EnvWarning, match=cause), open_batch(EnvSpec.of(game.Game, {}), 2, 2) as b:
        assert (steps(b, 1).rewards == game.pay).all() and isinstance(b.shards[0].env, game.Game)


def test_reusing_an_old_state_is_said():
    class Forgetful(sloppy.Slip):
        def state(self):
            return [1 / (self.t < 1)]

    with open_batch(EnvSpec.of(Forgetful, {}), 1) as batch:
        batch.reset(0)
        state = batch.state()
        steps(batch, 1)
        with pytest.warns(EnvWarning, match="latest state"):
            np.testing.assert_equal(batch.state(), state)
