"""The published comparisons, in `results/studies/`. `results/README.md` describes them.

    python benchmarks/studies.py [NAME ...]

Runs are kept in `results/runs/studies/`, so a second call goes on where the first stopped.
"""

import argparse
import shutil
from dataclasses import dataclass, field
from typing import Any

from learning import COOPERATIVE
from study_tables import PUBLISHED

import marl
from marl.studies.report import write_report
from marl.training.display import Display
from marl_envs.machine import cores

WORK = PUBLISHED.parent / "runs" / "studies"
SEEDS = 5


@dataclass
class Question:
    target: str
    methods: dict[str, Any]
    seconds: int
    env_args: dict[str, Any] = field(default_factory=dict)
    episodes: int = 1000  # for the final score; an evaluation on the curve has a tenth as many


def algorithms(*names: str) -> dict[str, Any]:
    return {name.upper(): name for name in names}


FOR_A_CONTEST = algorithms("maddpg", "matd3", "masac", "mappo", "ddpg", "td3", "sac", "ppo", "dqn")
FOR_A_TEAM = FOR_A_CONTEST | algorithms("qmix", "vdn")
FOR_BENCHMARKS = algorithms("maddpg", "mappo", "happo", "ppo", "qmix", "pqn")
SHARING = {
    name: {"algo": "maddpg", "settings": {"share_weights": name == "shared"}}
    for name in ("shared", "separate")
}
# No algorithm is named, since that would replace the scenario's learner and its noise.
MEMORY = {"rnn=gru": {"settings": {"rnn": "gru"}}, "no memory": {}}
TINY = {"size": "tiny", "agents": 4}
QUESTIONS = {
    "spread": Question("marl/spread-v0", FOR_A_TEAM, 15),
    "speaker_listener": Question("marl/speaker_listener-v0", FOR_A_TEAM, 10),
    "tag": Question("marl/tag-v0", FOR_A_CONTEST, 25),
    "foraging": Question("marl/foraging-v0", FOR_BENCHMARKS, 20, COOPERATIVE),
    "warehouse": Question("marl/warehouse-v0", FOR_BENCHMARKS, 40, TINY, 80),
    "battle": Question("marl/battle-v0", FOR_BENCHMARKS, 15, episodes=500),
    "kitchen": Question("marl/kitchen-v0", FOR_BENCHMARKS, 15, episodes=80),
    "sharing-spread": Question("spread", SHARING, 15),
    "sharing-tennis": Question("tennis", SHARING, 30, episodes=80),
    "memory-racing": Question("racing", MEMORY, 90, {"hide_speeds": True}, 20),
}


def answer(name: str, jobs: int) -> None:
    question = QUESTIONS[name]
    study = marl.compare(
        question.target,
        methods=question.methods,
        seeds=SEEDS,
        seconds=question.seconds,
        settings={"evaluations": 8, "eval_episodes": question.episodes // 10, "snapshot_every": 0},
        env_args=question.env_args,
        episodes=question.episodes,
        jobs=jobs,
        out=WORK / name,
        report=False,
        keep_checkpoints=False,
        command=f"make results STUDIES={name}",
    )
    if study.failed:
        raise SystemExit(f"{name} is not published, since runs failed")
    write_report(study, Display(), clips=False)
    (PUBLISHED / name).mkdir(parents=True, exist_ok=True)
    for file in ("report.html", "scores.csv", "summary.json"):
        shutil.copy(study.folder / file, PUBLISHED / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(QUESTIONS)}")
    parser.add_argument("--jobs", type=int, default=cores())
    arguments = parser.parse_args()
    for name in set(arguments.names).difference(QUESTIONS):
        parser.error(f"unknown study {name!r}: choose from {', '.join(QUESTIONS)}")
    for name in arguments.names or QUESTIONS:
        answer(name, arguments.jobs)


if __name__ == "__main__":
    main()
