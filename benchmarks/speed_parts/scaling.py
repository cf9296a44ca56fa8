"""Time and memory with ten times the steps, the replay or the worlds."""

from statistics import median

from speed_parts.harness import Figures, Harness

NOTE = (
    "The spread scenario without a warm-up, each run in a fresh process. Each row is compared "
    "with one that has a tenth of the named quantity and is otherwise the same. Time is that of "
    "training; memory is the peak of the whole process."
)
# Multiples of the steps, the replay and the worlds, and the case to compare with.
CASES = {
    "base": ((1, 1, 1), None),
    "10 × steps": ((10, 1, 1), "base"),
    "10 × replay": ((10, 10, 1), "10 × steps"),  # which needs those steps to fill
    "10 × worlds": ((10, 1, 10), "10 × steps"),
}


def measure(harness: Harness) -> Figures:
    base = harness.size((40_000, 40_000, 64), (2000, 2000, 8))
    sizes = {
        name: [size * factor for size, factor in zip(base, factors, strict=True)]
        for name, (factors, _) in CASES.items()
    }
    runs: dict[str, list[Figures]] = {name: [] for name in CASES}
    for _ in range(harness.size(3, 1)):
        for name, (steps, replay, worlds) in sizes.items():
            settings = {"replay_size": replay, "num_envs": worlds, "warmup_steps": 0}
            run = {"target": "spread", "steps": steps, "settings": settings | {"evaluations": 1}}
            runs[name].append(harness.once("speed_parts.ours:train", **run))
    seconds, memory = (
        {name: median(run[key] for run in runs[name]) for name in CASES}
        for key in ("seconds", "peak_mb")
    )
    table = [
        {
            "Case": name,
            **dict(zip(("Steps", "Replay", "Worlds"), sizes[name], strict=True)),
            "Seconds": seconds[name],
            "Peak MB": memory[name],
            "× time": smaller and seconds[name] / seconds[smaller],
            "× memory": smaller and memory[name] / memory[smaller],
        }
        for name, (_, smaller) in CASES.items()
    ]
    return {"table": table, "note": NOTE}
