import pytest

from marl.studies.compare import Method, compare
from marl.studies.local import Workers
from marl.studies.study import read_study
from studies.helpers import MARKUP, SPREAD, TINY, exit_code, make_project


@pytest.fixture(scope="session")
def spread(tmp_path_factory):
    """Two methods and three seeds, from the command line, with a report."""
    out = tmp_path_factory.mktemp("spread")
    assert exit_code(*SPREAD, "--jobs", 2, "--out", out) == 0
    return read_study(out)


@pytest.fixture(scope="session")
def worker():
    with Workers(1) as workers:
        yield workers


@pytest.fixture(scope="session")
def bid(tmp_path_factory):
    return make_project(tmp_path_factory.mktemp("project"))


@pytest.fixture(scope="session")
def bidding(tmp_path_factory, bid, worker):
    """A competitive study of a user's game. One method has learned to bid high."""
    methods = [Method("keen", "dqn", {"lr": 0.03}), Method(MARKUP, "dqn", {"lr": 1e-9})]
    out = tmp_path_factory.mktemp("bidding")
    return compare(
        bid, methods, seeds=2, steps=400, settings=TINY, episodes=60, jobs=worker, out=out
    )
