"""Input past a stated limit is refused at once, in a process with little memory and time."""

import json
import subprocess
import sys

import pytest

SCRIPT = """
import contextlib, io, json, resource, sys, time
import gymnasium, pettingzoo, psutil
import marl.training.api, marl.viewer.video, marl_envs
from marl.cli import main

class Crowd(pettingzoo.ParallelEnv):
    metadata, possible_agents = {}, [f"agent_{i}" for i in range(100_000)]
    observation_space = action_space = lambda *_, space=gymnasium.spaces.Discrete(2): space

def answer(case):
    try:
        with contextlib.redirect_stderr(said := io.StringIO()):
            eval(case) if case.endswith(")") else main(case.split())
    except SystemExit as stop:
        return said.getvalue() if stop.code == 2 else f"exit code {stop.code}"
    except ValueError as error:
        return str(error)

marl.evaluate("marl/spread-v0", 1)  # compiles, which is not what is capped
for kind, cap in (
    (resource.RLIMIT_AS, psutil.Process().memory_info().vms + (1 << 30)),
    (resource.RLIMIT_CPU, int(time.process_time()) + 60),
):
    resource.setrlimit(kind, (cap, cap))
print(json.dumps([answer(case) for case in sys.argv[1:]]))
"""
CASES = {
    "marl.train(Crowd)": "limit of 1,024",
    "train spread --env-arg N=100000": "256",
    "train spread --set num_envs=65537": "65536",
    "train spread --env-arg N=256 --set num_envs=65536": "GB",
    "marl_envs.make_batch('marl/tag-v0', 10**9)": "1,048,576",
    "marl_envs.make_batch('marl/spread-v0', 10**6, N=256)": "GB",
    "train spread --set replay_size=200000000": "GB",
    "train spread --set hidden=[8192,8192,8192,8192,8192]": "GB",
    "train spread --set batch_size=65536 --set frame_stack=64": "GB",
    "train large.json": "16 MiB",
    "train deep.json": "nested deeper",
    "eval marl/spread-v0 --episodes 1000001": "1,000,000",
    "watch marl/spread-v0 --video long.mp4 --frames 100001": "100,000",
    "compare spread --algo ddpg --algo td3 --seeds 10000": "10,000",
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
def test_input_past_a_limit_is_refused_under_a_cap(tmp_path):
    with (tmp_path / "large.json").open("wb") as file:
        file.truncate(1 << 34)  # sparse, and far more than could be read
    (tmp_path / "deep.json").write_text('{"env_args": ' + "[" * 500_000)
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, *CASES], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    answers = dict(zip(CASES, json.loads(done.stdout.splitlines()[-1]), strict=True))
    assert {case: said for case, said in answers.items() if CASES[case] not in str(said)} == {}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["deep.json", "large.json"]
