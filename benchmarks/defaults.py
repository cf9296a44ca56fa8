"""What a user gets who names an environment and nothing else: no algorithm and no settings.

    python benchmarks/defaults.py [NAME ...]

Runs are kept in `results/runs/learning/` and reused. It also needs gymnasium-robotics and
or-gym-inventory. No default may be tuned on the tasks in `HELD_OUT`.
"""

import argparse
import json
from typing import Any, NamedTuple

from learning import COOPERATIVE, FOLDER, RESULTS, budget

import marl
from marl.storage.folder import Folder

TABLE = RESULTS / "scores" / "defaults.json"
SMOOTH = {"continuous_actions": True}
RETURN, TEAM_RETURN = "mean return", "team's return"
STOCK = "or_gym_inventory:or_gym_inventory/"


class Task(NamedTuple):
    env: str
    env_args: dict[str, Any]
    budget: dict[str, Any]
    episodes: int
    measure: str = RETURN  # or else the name of a stat
    seeds: int = 1


def seconds(count: int) -> dict[str, Any]:
    return {"seconds": count}


def steps(count: int) -> dict[str, Any]:
    return {"steps": count}


BUILT_IN = {
    "spread, continuous": Task("marl/spread-v0", SMOOTH, seconds(60), 1000),
    "spread, discrete": Task("marl/spread-v0", {}, seconds(60), 1000),
    "spread, 12 agents": Task("marl/spread-v0", SMOOTH | {"N": 12}, seconds(60), 300),
    "speaker_listener": Task(
        "marl/speaker_listener-v0", SMOOTH, seconds(60), 500, "target_reached"
    ),
    "tennis": Task("marl/tennis-v0", {}, seconds(90), 100, "hits"),
    "flappy": Task("marl/flappy-v0", {}, seconds(40), 100, "pipes"),
    "racing": Task("marl/racing-v0", {}, seconds(150), 50, "lap_completed"),
    "foraging, 8x8": Task("marl/foraging-v0", COOPERATIVE, seconds(60), 500, TEAM_RETURN),
    "warehouse, tiny": Task(
        "marl/warehouse-v0", {"size": "tiny", "agents": 4}, seconds(120), 100, TEAM_RETURN
    ),
}
OUTSIDE = {
    "mpe2's spread": Task("mpe/simple_spread-v4", {}, steps(70_000), 300, seeds=3),
    "HalfCheetah 2x3": Task(
        "gymnasium_robotics:mamujoco_v1.parallel_env",
        {"scenario": "HalfCheetah", "agent_conf": "2x3"},
        steps(150_000),
        20,
        seeds=3,
    ),
    "inventory": Task(STOCK + "InvManagementLostSales-v0", {}, steps(20_000), 100, seeds=3),
    "newsvendor": Task(STOCK + "Newsvendor-v0", {}, steps(50_000), 300, seeds=3),
    "Pendulum": Task("Pendulum-v1", {}, steps(10_000), 100, seeds=3),
    "pistonball": Task("butterfly/pistonball-v6", {}, steps(50_000), 20),
}
HELD_OUT = {
    "Acrobot": Task("Acrobot-v1", {}, steps(30_000), 50, seeds=3),
    "LunarLander": Task("LunarLander-v3", {}, steps(100_000), 50, seeds=3),
    "mpe2's reference": Task(
        "mpe2:simple_reference_v3.parallel_env", {}, steps(30_000), 300, seeds=3
    ),
    "InvertedDoublePendulum": Task("InvertedDoublePendulum-v5", {}, steps(30_000), 20, seeds=3),
}
KINDS = {"built-in": BUILT_IN, "outside": OUTSIDE, "held-out": HELD_OUT}
TASKS = BUILT_IN | OUTSIDE | HELD_OUT


def measure(name: str) -> dict[str, Any]:
    task, scores = TASKS[name], list[float]()

    def figure(result: dict[str, Any]) -> float:
        returns = {RETURN: result["mean_return"], TEAM_RETURN: sum(result["returns"].values())}
        return float((result["stats"] | returns)[task.measure])

    for seed in range(task.seeds):
        out = FOLDER / f"{name}-defaults-{seed}"
        if not out.exists():
            marl.train(task.env, None, task.env_args, seed=seed, out=out, quiet=True, **task.budget)
        run = marl.resume(out, quiet=True)
        scores.append(figure(marl.evaluate(run, task.episodes, seed=seed + 1)))
    references = {}
    if name not in BUILT_IN:  # whose own pages have it
        chance = marl.evaluate("random", task.episodes, env=task.env, env_args=task.env_args)
        references["Random"] = figure(chance)
    spent = budget(Folder(out))
    return {
        "kind": next(kind for kind, tasks in KINDS.items() if name in tasks),
        "machine": spent["machine"],
        "Task": name,
        "Measure": task.measure if " " in task.measure else f"`{task.measure}`",
        "Algorithm": f"`{run.config['algo']}`",
        **{f"Seed {seed}": score for seed, score in enumerate(scores)},
        **references,
        "Training": f"{spent['seconds']} s, {spent['steps']:,} steps",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    arguments = parser.parse_args()
    for name in arguments.names or TASKS:
        print(row := measure(name), flush=True)
        rows = (json.loads(TABLE.read_text()) if TABLE.exists() else {}) | {name: row}
        TABLE.write_text(json.dumps({k: rows[k] for k in TASKS if k in rows}, indent=1) + "\n")
