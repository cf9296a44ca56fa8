"""Starting a process and drawing take longer than a tiny run, so a test must ask for them."""

from contextlib import contextmanager

import pytest

import marl
from marl.studies.report import findings, plots
from marl.studies.study import read_study
from marl.studies.workers import Workers
from studies.helpers import MARKUP, SPREAD, TINY, InThisProcess, exit_code, make_project

DRAW, CLIP_FRAMES = plots._plot, findings.CLIP_FRAMES


@contextmanager
def quickly():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("marl.studies.compare.Workers", InThisProcess)
        patch.setattr("marl.training.recorder.draw_curves", lambda *_: None)
        patch.setattr(findings, "CLIP_FRAMES", 2)
        yield patch


@pytest.fixture(scope="module", autouse=True)
def quick_module():
    """With a wider scope, the patches would last into other folders' tests."""
    with quickly():
        yield


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    """The studies that tests share are made before this, and so have their plots."""
    monkeypatch.setattr(plots, "_plot", lambda _: plots.Plot(b"", b"", b""))


@pytest.fixture
def with_plots(monkeypatch, no_plots):
    monkeypatch.setattr(plots, "_plot", DRAW)


@pytest.fixture(scope="package")
def pool():
    """Real workers, which outlive each study."""
    workers = Workers(1)
    close, workers.close = workers.close, lambda: None
    yield workers
    close()


@pytest.fixture
def real_workers(monkeypatch, pool):
    monkeypatch.setattr("marl.studies.compare.Workers", lambda _: pool)


@pytest.fixture(scope="package")
def spread(tmp_path_factory):
    """Two methods and three seeds, from the command line, with a whole report."""
    out = tmp_path_factory.mktemp("spread")
    with quickly() as patch:
        patch.setattr(findings, "CLIP_FRAMES", CLIP_FRAMES)
        assert exit_code(*SPREAD, "--out", out) == 0
    return read_study(out)


@pytest.fixture(scope="package")
def bid(tmp_path_factory):
    return make_project(tmp_path_factory.mktemp("project"))


@pytest.fixture(scope="package")
def bidding(tmp_path_factory, bid, pool):
    """A competitive study of a user's game, by a real worker. One method has learnt to bid high."""
    methods = {"keen": {"settings": {"lr": 0.03}}, MARKUP: {"settings": {"lr": 1e-9}}}
    methods = {name: method | {"algo": "dqn"} for name, method in methods.items()}
    grid = {"seeds": 2, "steps": 400, "settings": TINY, "episodes": 60}
    with quickly() as patch:
        patch.setattr("marl.studies.compare.Workers", lambda _: pool)
        return marl.compare(bid, methods=methods, out=tmp_path_factory.mktemp("bidding"), **grid)
