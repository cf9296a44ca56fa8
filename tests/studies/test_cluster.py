import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

import marl
from marl.studies.compare import Method, compare
from marl.studies.study import read_study
from studies.helpers import SPREAD, TINY, exit_code, same_weights, wait_for

needs_dask = pytest.mark.skipif(not find_spec("distributed"), reason="needs the cluster extra")
WORKER = """
import asyncio, sys
from distributed import Worker

async def main():
    here = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    async with Worker(sys.argv[1], nthreads=1, local_directory=".", **here) as worker:
        await worker.finished()

asyncio.run(main())
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A scheduler's address, and its two worker processes by their folders."""
    from distributed import LocalCluster

    here = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp://"}
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, scheduler_kwargs=quiet, **here) as scheduler:
        address = scheduler.scheduler_address
        command = [sys.executable, "-c", WORKER, address]
        homes = [tmp_path_factory.mktemp("node") for _ in range(2)]
        nodes = {home: psutil.Popen(command, cwd=home, stderr=subprocess.DEVNULL) for home in homes}
        try:
            wait_for(lambda: len(scheduler.scheduler.workers) == 2)
            yield address, nodes
        finally:
            for node in nodes.values():
                with suppress(psutil.NoSuchProcess):
                    node.kill()
                node.wait()


@needs_dask
def test_a_cluster_gives_the_same_weights_even_when_a_worker_is_killed(cluster, spread, tmp_path):
    address, nodes = cluster
    home, victim = next(iter(nodes.items()))

    def kill_in_mid_run():
        wait_for(lambda: list(home.glob("**/run/config.json")))
        children = victim.children()
        victim.kill()
        return children

    grid = {"seeds": 3, "steps": 400, "episodes": 8, "settings": TINY, "report": False}
    with ThreadPoolExecutor() as pool:
        killing = pool.submit(kill_in_mid_run)
        methods = [Method(algo, algo) for algo in ("maddpg", "ddpg")]
        study = compare("spread", methods, cluster=address, out=tmp_path, **grid)
    assert read_study(tmp_path).runs == study.runs == spread.runs
    for run in study.runs:
        assert same_weights(tmp_path / run.folder, spread.folder / run.folder)

    def gone(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    (orphan,) = killing.result()
    wait_for(lambda: gone(orphan))
    assert not any(node.children() for node in nodes.values() if node is not victim)


@needs_dask
def test_a_users_files_travel_and_the_run_comes_home(
    cluster, bid, bidding, worker, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("table.txt").write_text("3")
    rival = bidding.folder / bidding.runs[0].folder
    methods = [Method("versus a run", {"left": "dqn", "right": rival})]
    grid = {"seeds": 1, "steps": 80, "settings": TINY, "env_args": {"table": "table.txt"}}
    (away,) = compare(bid, methods, cluster=cluster[0], out="away", report=False, **grid).runs
    (home,) = compare(bid, methods, jobs=worker, out="home", report=False, **grid).runs
    assert away.error is None and away.scores["score"] == home.scores["score"]
    assert away.scores["stats/path_length"] > home.scores["stats/path_length"]  # it ran a copy

    there, here = Path("away", away.folder), Path("home", home.folder)
    for name in (
        "config.json",
        "best.safetensors",
        *(f"players/{p.name}" for p in here.glob("players/*")),
    ):
        assert (there / name).read_bytes() == (here / name).read_bytes()
    assert marl.evaluate(there, 4) == marl.evaluate(here, 4)

    # Other episodes send the finished run out again, to be scored but not trained.
    metrics = (there / "metrics.csv").read_text()
    again = compare(bid, methods, cluster=cluster[0], out="away", report=False, episodes=5, **grid)
    assert again.runs[0].scores and (there / "metrics.csv").read_text() == metrics


@needs_dask
def test_a_scheduler_that_does_not_answer_is_bad_input(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("marl.studies.cluster.CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert exit_code(*SPREAD, "--cluster", address, "--out", tmp_path / "out") == 2
    assert "cannot reach" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_without_dask_the_error_names_the_extra(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert exit_code(*SPREAD, "--cluster=", "--out", tmp_path / "out") == 2
    assert "'.[cluster]'" in capsys.readouterr().err and not (tmp_path / "out").exists()
