"""Trains briefly, with defaults, on PettingZoo's families, mpe2 and five other packages.

    pip install lbforaging rware gymnasium-robotics vmas magent2
    python benchmarks/families.py [WORD ...]

Each is trained and then evaluated in a process of its own, whose peak memory is noted. With words,
only the targets that contain one of them are run.
"""

import json
import re
import resource
import sys
import tempfile
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import marl
from marl.adapters.registry import known_ids

TABLE = Path(__file__).parents[1] / "results" / "families.json"
SECONDS = 3
OTHERS = {
    "lbforaging:Foraging-8x8-2p-2f-coop-v3": {},
    "rware:rware-tiny-4ag-v2": {},
    "gymnasium_robotics:mamujoco_v1.parallel_env": {"scenario": "HalfCheetah", "agent_conf": "2x3"},
    "vmas:make_env": {"scenario": "navigation", "max_steps": 100},
    "magent2.environments.battle_v4:parallel_env": {},
}


def trial(env: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        try:
            # Only the evaluations are cut short: a slow environment would spend minutes in them.
            brief = {"evaluations": 1, "eval_episodes": 1}
            run = marl.train(
                env, None, OTHERS.get(env), brief, seconds=SECONDS, out=folder, quiet=True
            )
            marl.evaluate(run, episodes=1)
        except (marl.MarlError, marl.RunError) as error:
            return {"error": str(error).splitlines()[-1]}
        config, last = json.loads(Path(folder, "config.json").read_text()), run.metrics[-1]
    algo = config["algo"]
    own, child = (
        resource.getrusage(who).ru_maxrss
        for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    return {
        "algo": ", ".join(sorted(set(algo.values()))) if isinstance(algo, dict) else algo,
        "steps": last["steps"],
        "updates": last["updates"],
        "peak_gb": round((own + child * config["settings"]["workers"]) / 1e6, 2),
    }


def main() -> None:
    family = re.compile("(classic|butterfly|sisl|mpe)/")
    context = get_context("forkserver")
    context.set_forkserver_preload(["marl.training.api"])
    for env in [*filter(family.match, known_ids()), *OTHERS]:
        if not any(word in env for word in sys.argv[1:] or [""]):
            continue
        with context.Pool(1) as pool:
            row = pool.apply(trial, (env,))
        target = env + "".join(f" --env-arg {k}={v}" for k, v in OTHERS.get(env, {}).items())
        print(target, row, flush=True)
        table = json.loads(TABLE.read_text()) if TABLE.exists() else {}
        TABLE.write_text(json.dumps(table | {target: row}, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
