"""Spread with more agents, under both kinds of critic."""

from itertools import product

from speed_parts.harness import BENCHMARKS, Figures, Harness

TARGETS = {"all": "spread", "nearest": str(BENCHMARKS.parent / "scenarios/examples/crowd.py")}
NOTE = (
    'The networks see "all" with the spread scenario\'s settings (batch 128), and the "nearest" '
    "with those of `crowd.py` (batch 32); only `N` and `critic` are changed. One seed. The scores "
    "are episode returns averaged over the agents; the trained one is of the last policy. The "
    "peak is that of the whole process, whose replay takes up memory only as it fills."
)


def measure(harness: Harness) -> Figures:
    seconds, episodes = harness.size((60, 256), (1, 8))
    few = harness.size({"evaluations": 1}, {"evaluations": 1, "eval_episodes": 8})
    table = []
    crowds = harness.size((3, 12, 30), (30,))
    for sees, agents, critic in product(TARGETS, crowds, ("joint", "pooled")):
        case = {
            "target": TARGETS[sees],
            "env_args": {"N": agents},
            "settings": {"critic": critic} | few,
        }
        with harness.side() as ours:
            run = ours.call("speed_parts.ours:train", seconds=seconds, **case)
            scores = ours.call("speed_parts.ours:scores", episodes=episodes, **case)
            plan = ours.call("speed_parts.ours:planned", seconds=seconds, **case)
            timer = harness.timer(ours, "speed_parts.ours:updating", rows=5000, **case)
            rate = harness.medians({critic: timer}, rounds=3)[critic]
        table.append(
            {
                "Sees": sees,
                "Agents": agents,
                "Critic": critic,
                "ms per update": 1000 / rate,
                "Peak MB": run["peak_mb"],
                "Full replay, MB": plan["replay_mb"],
                "Steps": run["steps"],
                f"Score after {seconds} s": scores["trained"],
                "Random": scores["random"],
                "Bot": scores["scripted"],
            }
        )
    return {"table": table, "note": NOTE}
