import signal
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
from marl import compare
from marl.studies.study import read_study
from studies.helpers import LEARNER, SPREAD, TINY, exit_code, same_weights, wait_for

needs_dask = pytest.mark.skipif(not find_spec("distributed"), reason="needs the cluster extra")
EMPTY = {"n_workers": 0, "host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp://"}
EMPTY["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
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

    with LocalCluster(**EMPTY) as scheduler:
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

    grid = {"seeds": 1, "steps": 400, "episodes": 8, "settings": TINY, "report": False}
    with ThreadPoolExecutor() as pool:
        killing = pool.submit(kill_in_mid_run)
        methods = ["maddpg", "ddpg"]
        study = compare("spread", methods, cluster=address, out=tmp_path, **grid)
    assert read_study(tmp_path).runs == study.runs == spread.runs[:2]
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
def test_a_users_files_travel_and_the_run_comes_home(cluster, bid, bidding, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("table.txt").write_text("3")
    rival = bidding.folder / bidding.runs[0].folder
    methods = {"left": "dqn", "right": rival}
    grid = {"seeds": 1, "steps": 80, "settings": TINY, "env_args": {"table": "table.txt"}}
    (away,) = compare(bid, methods, cluster=cluster[0], out="away", report=False, **grid).runs
    (home,) = compare(bid, methods, out="home", report=False, **grid).runs
    assert away.error is None and away.scores["score"] == home.scores["score"]
    assert away.scores["stats/path_length"] > home.scores["stats/path_length"]  # it ran a copy

    there, here = Path("away", away.folder), Path("home", home.folder)
    assert "marl-" not in (there / "config.json").read_text().replace("marl-suite", "")
    assert same_weights(there, here)
    assert [p.name for p in there.glob("players/*")] == [p.name for p in here.glob("players/*")]
    assert marl.evaluate(there, 4) == marl.evaluate(here, 4)

    # Other episodes send the finished run out again, to be scored but not trained.
    metrics = (there / "metrics.csv").read_text()
    again = compare(bid, methods, cluster=cluster[0], out="away", report=False, episodes=5, **grid)
    assert again.runs[0].scores and (there / "metrics.csv").read_text() == metrics


@needs_dask
def test_a_users_learner_travels_as_a_file_or_an_object(cluster, tmp_path):
    (tmp_path / "travelling.py").write_text(LEARNER.format(mark=3))
    names = {"__name__": "__main__"}
    exec(LEARNER.format(mark=4), names)
    algos = [f"{tmp_path}/travelling.py:Marked", names["Marked"]]
    grid = {"seeds": 1, "steps": 80, "settings": TINY, "report": False, "out": tmp_path / "s"}
    study = marl.compare("marl/spread-v0", algos, cluster=cluster[0], **grid)
    assert {row["method"]: row["mark/agent"] for row in study.metrics} == {algos[0]: 3, "Marked": 4}


@needs_dask
def test_a_killed_client_leaves_nothing_on_the_workers(cluster, tmp_path):
    address, nodes = cluster
    words = ["compare", "spread", "--seeds", "1", "--seconds", "600", "--cluster", address]

    alive = {home: node for home, node in nodes.items() if node.poll() is None}

    def left(pattern):
        return [path for home in alive for path in home.glob(f"*/*/marl-*{pattern}")]

    with psutil.Popen([sys.executable, "-m", "marl", *words], cwd=tmp_path) as client:
        try:
            wait_for(lambda: left("/run/config.json"))
        finally:
            client.kill()
    wait_for(lambda: not left(""), seconds=60)
    wait_for(lambda: not any(node.children() for node in alive.values()), seconds=60)


@needs_dask
def test_ctrl_c_brings_an_unfinished_run_home(cluster, tmp_path):
    address, nodes = cluster
    words = ["compare", "spread", "--seeds", "3", "--seconds", "600", "--cluster", address]
    words += ["--set", "evaluations=2000", "--set", "eval_episodes=2", "--out", "s"]
    with psutil.Popen([sys.executable, "-m", "marl", *words], cwd=tmp_path) as client:
        try:
            wait_for(
                lambda: any(
                    list(home.glob("**/run/metrics.csv"))
                    for home in nodes
                    if nodes[home].poll() is None
                )
            )
            client.send_signal(signal.SIGINT)
            assert client.wait(120) == 130
        finally:
            with suppress(psutil.NoSuchProcess):
                client.kill()
    run = next(tmp_path.glob("s/runs/*/checkpoint.safetensors")).parent
    steps = marl.open_run(run).metrics[-1]["steps"]
    assert marl.resume(run, seconds=2, quiet=True).metrics[-1]["steps"] >= steps > 0


@needs_dask
def test_a_scheduler_without_workers_is_mentioned(tmp_path, monkeypatch):
    from distributed import LocalCluster

    def say(_, text):
        if "no workers" in text:
            raise TimeoutError(text)

    monkeypatch.setattr("marl.training.display.Display.say", say)
    with LocalCluster(**EMPTY) as empty, pytest.raises(TimeoutError, match="dask worker tcp://"):
        marl.compare("spread", cluster=empty.scheduler_address, out=tmp_path)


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
