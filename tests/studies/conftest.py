import pytest

import marl
from marl.studies.local import Workers
from marl.studies.study import read_study
from studies.helpers import MARKUP, SPREAD, TINY, exit_code, make_project


@pytest.fixture(scope="package", autouse=True)
def one_worker():
    """Every study borrows a process that has already started, which saves seconds each time."""
    shared = Workers(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("marl.studies.compare.Workers", lambda _: shared)
        patch.setattr(shared, "close", lambda: None)
        yield shared
    shared.close()


@pytest.fixture(scope="package")
def spread(tmp_path_factory, one_worker):
    """Two methods and three seeds, from the command line, with a report."""
    out = tmp_path_factory.mktemp("spread")
    assert exit_code(*SPREAD, "--out", out) == 0
    return read_study(out)


@pytest.fixture(scope="package")
def bid(tmp_path_factory):
    return make_project(tmp_path_factory.mktemp("project"))


@pytest.fixture(scope="package")
def bidding(tmp_path_factory, bid, one_worker):
    """A competitive study of a user's game. One method has learned to bid high."""
    methods = {"keen": {"settings": {"lr": 0.03}}, MARKUP: {"settings": {"lr": 1e-9}}}
    methods = {name: method | {"algo": "dqn"} for name, method in methods.items()}
    out = tmp_path_factory.mktemp("bidding")
    return marl.compare(
        bid, methods=methods, seeds=2, steps=400, settings=TINY, episodes=60, out=out
    )
