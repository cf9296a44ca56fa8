"""The experiments of the MADDPG paper (Lowe et al., 2017), with default settings.

    python benchmarks/paper.py [TASK ...]

Each method trains by self-play. In a contest, the two sides are then taken from two methods' runs
of the same seed. Runs are kept in `results/runs/paper/` and reused.
"""

import json
import sys
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

import marl
from marl.evaluation.arena import Arena
from marl.evaluation.loaded import LoadedRun
from marl.policies.lineup import Lineup

ROOT = Path(__file__).parents[1]
TABLE, RUNS = ROOT / "results" / "paper.json", ROOT / "results" / "runs" / "paper"
SEEDS, STEPS, EPISODES = 5, 100_000, 1000
METHODS = {
    "MADDPG": "maddpg",
    "DDPG": "ddpg",
    "Inferred policies": f"{ROOT}/scenarios/examples/inferred.py:Inferring",
    "Ensemble": f"{ROOT}/scenarios/examples/ensemble.py:Ensembles",
}
ALONE = [(method, method) for method in ("MADDPG", "DDPG")]
CROSSED = list(product(("MADDPG", "DDPG"), repeat=2))


class Task(NamedTuple):
    stats: tuple[str, ...]
    pairs: list[tuple[str, str]]  # the methods of the first side and of the second
    paper: list[str]  # its figures for those pairs, where it has any
    second: str = ""  # the group on the second side


TASKS = {
    "speaker_listener": Task(
        ("target_reached",), [*ALONE, ("Inferred policies",) * 2], ["0.84", "0.32", "as MADDPG"]
    ),
    "spread": Task(("landmarks_covered", "collisions"), ALONE, ["–; 0.209", "–; 0.375"]),
    "tag": Task(("touches",), CROSSED, ["11.0", "16.1", "10.3", "9.4"], "agent"),
    "adversary": Task(
        ("goal_reached", "adversary_reached"),
        CROSSED,
        ["0.944; 0.392", "0.922; 0.164", "0.689; 0.590", "0.747; 0.386"],
        "adversary",
    ),
    "crypto": Task(
        ("bob_correct", "eve_correct"),
        CROSSED,
        ["0.965; 0.521", "0.968; 0.444", "0.653; 0.643", "0.927; 0.676"],
        "eve",
    ),
    "push": Task(
        ("distance", "adversary_distance"),
        list(product(("Ensemble", "MADDPG"), repeat=2)),
        [""] * 4,
        "adversary",
    ),
}


def trained(task: str, method: str, seed: int) -> LoadedRun:
    out, settings = RUNS / f"{task}-{method}-{seed}", {"threads": 1, "evaluations": 1}
    if not out.exists():
        env, algo = f"marl/{task}-v0", METHODS[method]
        marl.train(env, algo, settings=settings, seed=seed, steps=STEPS, out=out, quiet=True)
    return LoadedRun.open(marl.resume(out, quiet=True), "last")


def played(task: str, pair: tuple[str, str], seed: int) -> list[float]:
    first, second = (trained(task, method, seed) for method in pair)
    with Arena(first.env_spec, first.limit, EPISODES) as arena:
        groups = arena.batch.groups
        seats = np.array([[g.name == TASKS[task].second for g in groups for _ in g.agents]])
        lineup = Lineup.seating(arena.batch, first.snapshot, ~seats, second.snapshot)
        found = arena.play(lineup, seed).stats
    return [float(np.nanmean(found[name])) for name in TASKS[task].stats]


def rows(name: str) -> list[dict[str, Any]]:
    task, found = TASKS[name], []
    for pair, paper in zip(task.pairs, task.paper, strict=True):
        scores = np.array([played(name, pair, seed) for seed in range(SEEDS)])
        margins = stats.t.ppf(0.975, SEEDS - 1) * stats.sem(scores)
        cells = (f"{mean:.3g} ± {m:.2g}" for mean, m in zip(scores.mean(0), margins, strict=True))
        second = {f"`{task.second}`": pair[1]} if task.second else {}
        figures = {f"`{stat}`": cell for stat, cell in zip(task.stats, cells, strict=True)}
        quoted = {"The paper": paper} if paper else {}
        found.append({"The others" if second else "Method": pair[0]} | second | figures | quoted)
    return found


if __name__ == "__main__":
    for name in sys.argv[1:] or TASKS:
        print(name, measured := rows(name), flush=True)
        table = (json.loads(TABLE.read_text()) if TABLE.exists() else {}) | {name: measured}
        TABLE.write_text(json.dumps(table, indent=1) + "\n")
