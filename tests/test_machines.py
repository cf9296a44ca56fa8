"""Other machines: containers, Slurm jobs and Windows, as far as they can be imitated."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import marl
from marl._utils import text
from marl._utils.errors import RunWarning
from marl.storage import archive
from marl_envs import machine
from runs import train

UNLIMITED = "9223372036854771712"


@pytest.mark.parametrize(
    ("membership", "files", "cores", "memory"),
    [
        ("0::/", {"cpu.max": "250000 100000", "memory.max": "1000"}, 2, 1000),
        (
            "0::/slurm/job_7/step_0",
            {
                "slurm/job_7/memory.max": "2000",
                "slurm/job_7/cpu.max": "50000 100000",
                "slurm/job_7/step_0/memory.max": "max",
                "slurm/job_7/step_0/cpu.max": "max 100000",
                "slurm/job_8/memory.max": "5",
            },
            1,
            2000,
        ),
        (
            "5:memory:/slurm/job_7\n4:cpu,cpuacct:/docker/abc\n3:cpuset:/other",
            {
                "memory/memory.limit_in_bytes": UNLIMITED,
                "memory/slurm/job_7/memory.limit_in_bytes": "3000",
                "cpu/cpu.cfs_quota_us": "300000",  # a container sees its own group as the root
                "cpu/cpu.cfs_period_us": "100000",
            },
            3,
            3000,
        ),
        (
            "4:cpu:/\n0::/",
            {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "9", "memory.max": "7"},
            64,
            7,
        ),
    ],
    ids=["container", "slurm", "version 1", "no quota"],
)
def test_control_groups_limit_cores_and_memory(
    tmp_path, monkeypatch, membership, files, cores, memory
):
    for name, content in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    assert (machine.cores(), machine.memory()) == (cores, memory)


def test_commands_are_quoted_for_cmd_on_windows(monkeypatch):
    words = "eval", Path("my run"), r"C:\runs\a", "R&D\\", 'k=["a"]'
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", "win32")
        found = text.command(*words)
    assert found == r'marl eval "my run" C:\runs\a "R&D\\" "k=[""a""]"'


def test_a_table_that_is_open_in_a_spreadsheet_does_not_end_the_run(
    tmp_path, monkeypatch, no_curves
):
    def replace(old, new, replace=os.replace):
        """As on Windows: the table is held for long, and the other files for a moment."""
        refused.append(new.name)
        if new.name == "metrics.csv" or refused.count(new.name) == 1:
            raise PermissionError(13, "Access is denied")
        replace(old, new)

    refused = []
    with monkeypatch.context() as patch, pytest.warns(RunWarning, match="metrics.csv is out of"):
        patch.setattr(archive, "os", mock.Mock(wraps=os, replace=replace))
        patch.setattr(archive, "RETRY_SECONDS", [0])
        train(tmp_path)
    assert [row["steps"] for row in marl.resume(tmp_path, quiet=True).metrics] == [200, 400]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
def test_resuming_needs_no_room_for_a_second_replay(tmp_path):
    script = f"""
import resource, numpy as np, psutil, marl, toys, runs
class Wide(toys.Quiz):
    sees = toys.spaces.Box(0, 1, (10_000,))
    see = lambda self, agent: np.zeros(10_000, np.float32)
settings = dict(algo="dqn", replay_size=3000, warmup_steps=2900, update_every=100, hidden=[2])
run = runs.train({str(tmp_path / "run")!r}, Wide, steps=3000, **settings)  # a replay of 240 MB
cap = psutil.Process().memory_info().vms + 380_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
assert marl.resume(run, 3040, quiet=True).metrics[-1]["steps"] == 3040
"""
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, check=True)
