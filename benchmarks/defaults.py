"""What a user gets who names an environment and nothing else: no algorithm and no settings.

    python benchmarks/defaults.py [NAME ...]

Runs are kept in `results/runs/learning/` and reused. `cheetah` needs gymnasium-robotics.
"""

import json
import sys
from typing import Any, NamedTuple

from learning import COOPERATIVE, FOLDER, RESULTS, budget

import marl
from marl.storage.folder import Folder

TABLE = RESULTS / "scores" / "defaults.json"
SEEDS = 0, 1
SMOOTH = {"continuous_actions": True}
RETURN, TEAM_RETURN = "mean return", "team's return"


class Task(NamedTuple):
    label: str
    env: str
    env_args: dict[str, Any]
    seconds: int
    episodes: int
    measure: str  # or else the name of a stat


TASKS = {
    "spread": Task("spread, continuous", "marl/spread-v0", SMOOTH, 60, 1000, RETURN),
    "spread-discrete": Task("spread, discrete", "marl/spread-v0", {}, 60, 1000, RETURN),
    "spread-12": Task(
        "spread, 12 agents, continuous", "marl/spread-v0", SMOOTH | {"N": 12}, 60, 300, RETURN
    ),
    "speaker_listener": Task(
        "speaker_listener, continuous",
        "marl/speaker_listener-v0",
        SMOOTH,
        60,
        500,
        "target_reached",
    ),
    "tennis": Task("tennis", "marl/tennis-v0", {}, 90, 100, "hits"),
    "flappy": Task("flappy", "marl/flappy-v0", {}, 40, 100, "pipes"),
    "racing": Task("racing", "marl/racing-v0", {}, 150, 50, "lap_completed"),
    "foraging": Task(
        "foraging, 8x8 cooperative", "marl/foraging-v0", COOPERATIVE, 60, 500, TEAM_RETURN
    ),
    "warehouse": Task(
        "warehouse, tiny, 4 robots",
        "marl/warehouse-v0",
        {"size": "tiny", "agents": 4},
        120,
        100,
        TEAM_RETURN,
    ),
    "mpe2-spread": Task("mpe2's spread, discrete", "mpe/simple_spread-v4", {}, 120, 300, RETURN),
    "cheetah": Task(
        "MaMuJoCo's HalfCheetah 2x3",
        "gymnasium_robotics:mamujoco_v1.parallel_env",
        {"scenario": "HalfCheetah", "agent_conf": "2x3"},
        180,
        20,
        RETURN,
    ),
}


def measure(name: str) -> dict[str, Any]:
    task, scores = TASKS[name], {}
    for seed in SEEDS:
        out = FOLDER / f"{name}-defaults-{seed}"
        if not out.exists():
            marl.train(
                task.env, None, task.env_args, seed=seed, seconds=task.seconds, out=out, quiet=True
            )
        result = marl.evaluate(run := marl.resume(out, quiet=True), task.episodes, seed=seed + 1)
        returns = {RETURN: result["mean_return"], TEAM_RETURN: sum(result["returns"].values())}
        scores[f"Seed {seed}"] = (result["stats"] | returns)[task.measure]
    shown = task.measure if task.measure in returns else f"`{task.measure}`"
    spent = budget(Folder(out))
    return {
        "Task": task.label,
        "Measure": shown,
        "Algorithm": f"`{run.config['algo']}`",
        **scores,
        "Training": f"{task.seconds} s, about {spent['steps'] / 1e6:.2g} million steps",
        "machine": spent["machine"],
    }


if __name__ == "__main__":
    for name in sys.argv[1:] or TASKS:
        print(row := measure(name), flush=True)
        rows = (json.loads(TABLE.read_text()) if TABLE.exists() else {}) | {name: row}
        TABLE.write_text(json.dumps({k: rows[k] for k in TASKS if k in rows}, indent=1) + "\n")
