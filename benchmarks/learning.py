"""Trains the scenarios and scores them beside random play and the bots.

    python benchmarks/learning.py [NAME ...]

A NAME is a page (`tag`), whose table goes to `results/scores/`, or `run:NAME`, which only trains.
Runs are kept in `results/runs/learning/` and reused: delete them to measure afresh.
The run of a page's first row is copied to `results/policies/`, so the figure describes what ships.
"""

import argparse
import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from speed_parts.results import cpu_model

import marl
from marl._utils import bundle
from marl.evaluation.arena import Arena
from marl.evaluation.loaded import LoadedRun
from marl.policies.lineup import Lineup
from marl.storage.folder import Folder
from marl_envs.batch import Batch

RESULTS = Path(__file__).parents[1] / "results"
FOLDER = RESULTS / "runs" / "learning"
SEED = 12345  # of the scoring episodes, which no run has seen
COOPERATIVE = {"size": 8, "agents": 2, "food": 2, "coop": True}
BATTLES = {"2s3z": 40, "3s5z": 60, "smacv2_5_units": 150, "5m_vs_6m": 300}  # seconds
KITCHENS = {"cramped_room": 30, "coord_ring": 60, "counter_circuit": 90}

# The arguments of `marl.train`. A run that is not listed is the scenario of that name.
RUNS: dict[str, dict[str, Any]] = {
    "spread-masac": {"target": "spread", "algo": "masac", "seconds": 120},
    **{
        f"spread-{agents}-{seconds}": {
            "target": "spread",
            "env_args": {"N": agents},
            "seconds": seconds,
        }
        for agents, seconds in [(6, 60), (12, 60), (12, 300), (30, 120)]
    },
    "foraging-qmix": {
        "target": "foraging",
        "algo": "qmix",
        "env_args": COOPERATIVE,
        "seconds": 120,
    },
    "foraging": {"target": "foraging", "env_args": COOPERATIVE},
    "spread-300": {"target": "spread", "seconds": 300},
    "crypto-maddpg": {"target": "crypto", "algo": "maddpg"},
    "connect_four": {"target": "connect_four", "steps": 1_500_000},
    **{
        f"{name}-{value}": {"target": name, "env_args": {key: value}, "seconds": seconds}
        for name, key, budgets in [("battle", "map", BATTLES), ("kitchen", "layout", KITCHENS)]
        for value, seconds in budgets.items()
    },
    **{
        f"settlers-{algo}": {
            "target": "marl/settlers-v0",
            "algo": algo,
            "seconds": 180,
            "settings": {"n_step": 8, "gamma": 0.997, "batch_size": 64, "evaluations": 1},
        }
        for algo in ("dqn", "maddpg")
    },
}


@dataclass
class Row:
    """`run` names the environment, and plays every group that `players` leaves out."""

    label: str
    run: str
    players: dict[str, str] = field(default_factory=dict)  # by group, or "*" for all
    against: str | None = None  # for one team in turn against this player
    env_args: dict[str, Any] = field(default_factory=dict)
    episodes: int = 2000

    @property
    def plays_its_run(self) -> bool:
        return self.players.keys() != {"*"}


def baselines(run: str, note: str = "", **more: Any) -> list[Row]:
    players = {"Random": "random", "Bot": "scripted"}
    return [Row(label + note, run, {"*": name}, **more) for label, name in players.items()]


def contest(run: str, side: str, *groups: str) -> list[Row]:
    """Self-play, then each side against the other's bot. `groups` make up `side`."""
    bots = dict.fromkeys(groups, "scripted")
    return [
        Row("Trained, both sides", run),
        Row(f"Trained {side}, against the bot", run, {"*": "scripted"} | dict.fromkeys(groups, "")),
        Row(f"Bot {side}, against the trained policy", run, bots),
        *baselines(run, ", both sides"),
    ]


GENERATED: dict[str, Any] = {"env_args": {"track": "random"}, "episodes": 200}
PAGES = {
    "spread": [
        Row("MADDPG", "spread"),
        Row("MADDPG, trained longer", "spread-300"),
        Row("MASAC", "spread-masac"),
        *baselines("spread"),
    ],
    "crowds": [
        Row("12 agents", "spread-12-60", episodes=500),
        Row("12 agents, trained longer", "spread-12-300", episodes=500),
        Row("12 agents, trained with 6", "spread-6-60", env_args={"N": 12}, episodes=500),
        *baselines("spread-6-60", ", 12 agents", env_args={"N": 12}, episodes=500),
        Row("24 agents, trained with 6", "spread-6-60", env_args={"N": 24}, episodes=500),
        *baselines("spread-6-60", ", 24 agents", env_args={"N": 24}, episodes=500),
        Row("30 agents", "spread-30-120", episodes=500),
        *baselines("spread-30-120", ", 30 agents", episodes=500),
    ],
    "foraging": [Row("MAPPO", "foraging"), Row("QMIX", "foraging-qmix"), *baselines("foraging")],
    "warehouse": [Row("MAPPO", "warehouse", episodes=200), *baselines("warehouse", episodes=200)],
    "speaker_listener": [Row("MADDPG", "speaker_listener"), *baselines("speaker_listener")],
    "tag": contest("tag", "predators", "adversary"),
    "adversary": contest("adversary", "agents", "agent"),
    "push": contest("push", "agent", "agent"),
    "crypto": [
        *contest("crypto", "Alice and Bob", "alice", "bob"),
        Row("MADDPG, both sides", "crypto-maddpg"),
    ],
    "tennis": [Row("MADDPG", "tennis", episodes=1000), *baselines("tennis", episodes=1000)],
    "racing": [
        Row("Trained", "racing", episodes=200),
        *baselines("racing", episodes=200),
        Row("Trained, on unseen generated tracks", "racing", **GENERATED),
        Row("Bot, on generated tracks", "racing", {"*": "scripted"}, **GENERATED),
    ],
    "flappy": [
        Row("DQN on vectors", "flappy", episodes=500),
        Row("DQN on pixels, with pretraining", "flappy_pixels", episodes=100),
        *baselines("flappy", episodes=500),
    ],
    "settlers": [
        Row(f"{label}, against three {rivals}", run, players, against, episodes=episodes)
        for label, run, players, episodes in [
            # The other levels are measured against medium, so no new run replaces it.
            ("Medium level", "settlers", {"*": "marl/settlers-v0"}, 4000),
            ("Afterstate", "settlers", {}, 4000),
            ("DQN", "settlers-dqn", {}, 400),
            ("MADDPG", "settlers-maddpg", {}, 400),
            ("Bot", "settlers-dqn", {"*": "scripted"}, 1000),
        ]
        for rivals, against in [("bots", "scripted"), ("random players", "random")]
    ],
    "connect_four": [Row("PPO, against random play", "connect_four", {}, "random", episodes=500)],
    "battle": [Row(f"`{name}`", f"battle-{name}", episodes=1000) for name in BATTLES],
    "kitchen": [Row(f"`{name}`", f"kitchen-{name}", episodes=50) for name in KITCHENS],
}


def trained(name: str) -> Folder:
    folder = Folder(FOLDER / name)
    if folder.config.exists():
        marl.resume(folder.path, quiet=True)
    else:
        print(f"Training {name}", flush=True)
        marl.train(**RUNS.get(name, {"target": name}), out=folder.path, quiet=True)
    return folder


def measure(row: Row) -> dict[str, Any]:
    folder = trained(row.run)
    loaded = LoadedRun.open(folder.path, env_args=row.env_args)
    if row.against:
        loaded.meet([row.against])
    with Arena(loaded.env_spec, loaded.limit, row.episodes, loaded.folder) as arena:
        one = arena.batch
        played = arena.play(_lineup(one, loaded, row), SEED)
    means = played.means()
    returns = {f"return/{g.name}": float(played.returns[:, g.slots].mean()) for g in one.groups}
    figures = ({"win_rate": means["win_rate"]} if row.against else returns) | means["stats"]
    spent = budget(folder) if row.plays_its_run else {}
    return {"label": row.label, "episodes": row.episodes, **spent, "figures": figures}


def budget(folder: Folder) -> dict[str, Any]:
    """What a run spent, and where. Seconds mean little without the machine."""
    last = folder.read_metrics()[-1]
    threads = json.loads(folder.config.read_text())["settings"]["threads"]
    machine = f"{'one thread' if threads == 1 else f'{threads} threads'} of {cpu_model()}"
    return {"seconds": round(last["seconds"]), "steps": last["steps"], "machine": machine}


def _lineup(batch: Batch, loaded: LoadedRun, row: Row) -> Lineup:
    if row.against:
        return Lineup.of(batch, row.players.get("*") or loaded.snapshot, row.against)
    named = [row.players.get(g.name, row.players.get("*")) for g in batch.groups for _ in g.agents]
    everyone = np.ones((1, len(named)), bool)
    return Lineup([tuple(name or loaded.snapshot for name in named)], everyone, everyone)


def ship(page: str) -> None:
    """Bundles the policy that the page's first row scored, if that row trained one."""
    row = PAGES[page][0]
    folder = Folder(FOLDER / row.run)
    env = folder.read_config().env
    # The kitchen's cook comes from coplay.py.
    if row.plays_its_run and page != "kitchen" and env in (f"marl/{page}-v0", *bundle.OUTSIDE):
        shutil.copy(folder.weights("best"), bundle.policy_file(env))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(PAGES))
    arguments = parser.parse_args()
    for name in arguments.names:
        if name.startswith("run:"):
            trained(name.removeprefix("run:"))
            continue
        rows = [measure(row) for row in PAGES[name]]
        (RESULTS / "scores").mkdir(exist_ok=True)
        (RESULTS / "scores" / f"{name}.json").write_text(json.dumps(rows, indent=1) + "\n")
        for row in rows:
            print(name, row["label"], {k: round(v, 3) for k, v in row["figures"].items()})
        ship(name)


if __name__ == "__main__":
    main()
