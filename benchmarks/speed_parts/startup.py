"""How long the commands take to start, and the memory of a default run."""

import os
import subprocess
import sys
import time
from functools import partial

from speed_parts.harness import ONE_THREAD, Figures, Harness

NOTE = (
    "Wall time from launching the process, with warm caches. The memory is that of the spread "
    "scenario, run until its replay is full, with its evaluations and a checkpoint."
)


def measure(harness: Harness) -> Figures:
    plan = harness.once("speed_parts.ours:planned", target="spread")
    steps = harness.size(plan["replay_size"], 2000)
    run = harness.once("speed_parts.ours:train", target="spread", steps=steps)  # warms the caches
    timers = {
        "`marl train spread`, to its first step": partial(_first_step, harness),
        "`marl --help`": partial(_command, "--help"),
        "`marl list`": partial(_command, "list"),
    }
    rows = [(name, seconds, "s") for name, seconds in harness.medians(timers, rounds=5).items()]
    rows.append(("`marl train spread`, its replay", plan["replay_mb"], "MB"))
    rows.append(("`marl train spread`, peak memory", run["peak_mb"], "MB"))
    table = [{"What": what, "Figure": figure, "Unit": unit} for what, figure, unit in rows]
    return {"table": table, "note": NOTE}


def _first_step(harness: Harness) -> float:
    launched = time.time()
    return float(harness.once("speed_parts.ours:first_step")) - launched


def _command(word: str) -> float:
    start, env = time.perf_counter(), os.environ | ONE_THREAD
    subprocess.run(
        [sys.executable, "-m", "marl", word], check=True, stdout=subprocess.PIPE, env=env
    )
    return time.perf_counter() - start
