"""The published comparisons, in `results/studies/`. `results/README.md` describes them.

    python benchmarks/studies.py [NAME ...]

Every method is tuned by the same sweep, and its best candidate is then trained on other seeds.
Runs are kept in `results/runs/studies/`, so a second call goes on where the first stopped.
"""

import argparse
import json
import shutil
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from learning import trained
from study_tables import PUBLISHED, SETS

from marl.studies.compare import compare
from marl.studies.grid import Method
from marl.studies.local import Workers
from marl.studies.ratings import rate
from marl.studies.study import Study
from marl_envs.machine import cores

WORK = PUBLISHED.parent / "runs" / "studies"
FINAL_SEEDS, TUNING_SEEDS = range(5), range(100, 102)
ONE_SEED = TUNING_SEEDS[:1]  # for tuning where runs are slow
SWEEP = {
    f"{optimizer} {lr:g}": {"optimizer": optimizer, "lr": [[0, lr], [1, 1e-4]]}
    for optimizer, lr in product(("adam", "soap"), (1e-3, 5e-3))
}
LEAN = {"evaluations": 8, "snapshot_every": 0}


@dataclass
class Question:
    target: str
    methods: list[Method]
    steps: int
    settings: dict[str, Any]
    env_args: dict[str, Any] = field(default_factory=dict)
    episodes: int = 1000
    tuning_seeds: range = TUNING_SEEDS


ALGORITHMS = [Method(name, name.lower()) for name in ("MADDPG", "DDPG", "DQN")]
SHARING = [
    Method(name, "maddpg", {"share_weights": name == "shared"}) for name in ("shared", "separate")
]
MEMORY = [
    Method("recurrent", "td3", {"recurrent": True, "window": 4, "burn_in": 0}),
    Method("memoryless", "td3"),
]
# No scenario's settings, since those were tuned for MADDPG.
PARTICLES = {"gamma": 0.85, "tau": 0.05, "hidden": [64, 64], "batch_size": 128}
PARTICLES |= {"num_envs": 128, "update_every": 64, "replay_size": 100_000, "eval_episodes": 256}
QUESTIONS = {
    **{
        task: Question(f"marl/{task}-v0", ALGORITHMS, 200_000, PARTICLES)
        for task in SETS["particles"]
    },
    "sharing-spread": Question("spread", SHARING, 300_000, {"eval_episodes": 256}),
    "sharing-tennis": Question(
        "tennis", SHARING, 1_500_000, {"eval_episodes": 16}, episodes=200, tuning_seeds=ONE_SEED
    ),
    "memory-racing": Question(
        "racing",
        MEMORY,
        150_000,
        {"hidden": [64, 64], "eval_episodes": 4, "evaluations": 4},
        {"hide_speeds": True},
        episodes=16,
        tuning_seeds=ONE_SEED,
    ),
}


def answer(name: str, workers: Workers) -> None:
    question = QUESTIONS[name]

    def study(methods: list[Method], seeds: range, final: bool) -> Study:
        found = compare(
            question.target,
            methods,
            seeds=len(seeds),
            first_seed=seeds[0],
            steps=question.steps,
            settings=LEAN | question.settings | ({} if final else {"evaluations": 2}),
            env_args=question.env_args,
            episodes=question.episodes,
            jobs=workers,
            out=WORK / name / ("final" if final else "tuning"),
            report=final,
            keep_checkpoints=False,
            command=f"make results STUDIES={name}",
        )
        if final and found.failed:
            raise SystemExit(f"{name} is not published, since runs failed")
        return found

    candidates = {
        f"{method.name}, {label}": Method(method.name, method.algo, {**method.settings, **tried})
        for method, (label, tried) in product(question.methods, SWEEP.items())
    }
    labelled = [Method(label, m.algo, m.settings) for label, m in candidates.items()]
    tuning = study(labelled, question.tuning_seeds, final=False)
    ranked = [candidates[label] for label in tuning.ranking()]
    winners = [next(m for m in ranked if m.name == method.name) for method in question.methods]
    final = study(winners, FINAL_SEEDS, final=True)

    (PUBLISHED / name).mkdir(parents=True, exist_ok=True)
    shutil.copy(tuning.folder / "scores.csv", PUBLISHED / name / "tuning.csv")
    for file in ("report.html", "scores.csv", "summary.json"):
        shutil.copy(final.folder / file, PUBLISHED / name)


def rate_settlers() -> None:
    """The runs behind the board game's scores, the bot and random play."""
    runs = {"Afterstate": "settlers", "DQN": "settlers-dqn", "MADDPG": "settlers-maddpg"}
    labels = {str(trained(run).path): label for label, run in runs.items()}
    found = rate(list(labels), episodes=400)
    text = json.dumps(found, indent=1)
    for path, label in labels.items():
        text = text.replace(json.dumps(path), json.dumps(label))
    PUBLISHED.mkdir(exist_ok=True)
    (PUBLISHED / "ratings.json").write_text(text + "\n")


def main() -> None:
    known = [*QUESTIONS, "ratings"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(known)}")
    parser.add_argument("--jobs", type=int, default=cores())
    arguments = parser.parse_args()
    for name in set(arguments.names).difference(known):
        parser.error(f"unknown study {name!r}: choose from {', '.join(known)}")
    with Workers(arguments.jobs) as workers:
        for name in arguments.names or known:
            rate_settlers() if name == "ratings" else answer(name, workers)


if __name__ == "__main__":
    main()
