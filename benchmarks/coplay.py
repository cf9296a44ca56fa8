"""Fictitious co-play (Strouse et al., 2021) against self-play, with partners that neither met.

    python benchmarks/coplay.py [LAYOUT ...]

Runs are kept in `results/runs/learning/` and reused. The default layout's cook is shipped.
"""

import json
import shutil
import sys
from pathlib import Path
from statistics import fmean
from typing import Any

from learning import FOLDER, RESULTS, SEED, budget

import marl
from marl.storage.folder import Folder

STEPS = {"cramped_room": 500_000, "coord_ring": 1_200_000}  # of self-play
LONGER = 3  # the co-play cook's budget, in those
PARTNERS, STRANGERS = range(1, 5), range(5, 8)  # seeds
EPISODES = 40
TABLE = RESULTS / "scores" / "coplay.json"


def trained(layout: str, name: str, seed: int, steps: int, **settings: Any) -> Path:
    out = FOLDER / f"kitchen-{layout}-{name}-{seed}"
    if not out.exists():
        settings |= {"evaluations": 3, "snapshot_every": 1, "eval_episodes": 16}
        marl.train("kitchen", None, {"layout": layout}, settings, seed, steps, out=out, quiet=True)
    return marl.resume(out, quiet=True).folder


def measure(layout: str) -> list[dict[str, Any]]:
    steps = STEPS[layout]
    alone = {seed: trained(layout, "self", seed, steps) for seed in (0, *PARTNERS, *STRANGERS)}
    # Early snapshots stand for clumsy partners.
    league = [str(path) for s in PARTNERS for path in sorted(alone[s].glob("snapshots/*"))]
    settings = {"league": league, "pool_share": 0.85, "init_from": str(alone[0])}
    cook = trained(layout, "coplay", 0, LONGER * steps, **settings)
    if layout == "cramped_room":
        shutil.copy(Folder(cook).weights("last"), RESULTS / "policies" / "kitchen-v0.safetensors")

    def score(run: Path, partner: Path | None = None) -> float:
        found = marl.evaluate(run, EPISODES, which="last", seed=SEED, partner=partner)
        return float(found["mean_return"])

    return [
        {"label": f"`{layout}`, {name}", "episodes": EPISODES, **budget(Folder(run))}
        | {
            "figures": {
                "With itself": score(run),
                "With new partners": fmean(score(run, alone[seed]) for seed in STRANGERS),
            }
        }
        for name, run in {"self-play": alone[0], "co-play": cook}.items()
    ]


if __name__ == "__main__":
    for layout in sys.argv[1:] or STEPS:
        print(measured := measure(layout), flush=True)
        before = json.loads(TABLE.read_text()) if TABLE.exists() else []
        rows = {row["label"]: row for row in [*before, *measured]}
        TABLE.write_text(json.dumps(list(rows.values()), indent=1) + "\n")
