"""Score against wall time on spread. Each curve is a part of its own, and `compare` joins them."""

from typing import Any

from speed_parts.harness import OURS, Figures, Harness

PEERS = {"agilerl": "AgileRL", "benchmarl": "BenchMARL"}
KINDS = {"default": "its defaults", "tuned": "our settings", "adam": "our settings for Adam"}
CURVES = {OURS: "marl-suite"} | {
    f"{key}-{kind}": f"{peer}, {label}"
    for key, peer in PEERS.items()
    for kind, label in KINDS.items()
}
# The scenario's long steps suit SOAP, which the peers lack.
FOR_ADAM = {"gamma": 0.85, "tau": 0.05, "hidden": [96, 96], "num_envs": 128}
FOR_ADAM |= {"lr": [[0, 3e-3], [1, 1e-4]], "noise": [[0, 0.3], [1, 0.05]]}
BORROWED = ("gamma", "tau", "hidden", "batch_size", "share_weights")
BORROWED += ("num_envs", "update_every", "replay_size", "warmup_steps")
NOTE = (
    "Three agents with continuous actions, and one seed. The score is the greedy episode return, "
    "averaged over the agents. Start-up and evaluation are off the clock. The peers train and are "
    "scored on mpe2, and ours on its own copy of that task."
)
TUNED_NOTE = (
    f" With our settings, a peer takes {', '.join(BORROWED)}, lr and noise. It keeps "
    "Adam, one-step returns, and an actor update with every critic update. Those for Adam have "
    "γ 0.85, τ 0.05, two layers of 96, 128 worlds, a rate from 0.003 and noise from 0.3."
)


def measure(name: str, harness: Harness) -> Figures:
    key, _, kind = name.partition("-")
    changes = FOR_ADAM if kind == "adam" else {}
    settings = _scenario_settings(harness, changes) if kind in ("tuned", "adam") else None
    if name == OURS:
        seconds = harness.size(60, 3)
        often = {"evaluations": 10 * seconds, "snapshot_every": 0}
        run = harness.once(
            "speed_parts.ours:train", target="spread", seconds=seconds, settings=often
        )
        settings = harness.once("speed_parts.ours:planned", target="spread")
    else:
        seconds, evaluations, episodes = harness.size((240, 12, 200), (3, 2, 8))
        budget = {"seconds": seconds, "evaluations": evaluations, "episodes": episodes}
        with harness.side(PEERS[key]) as side:
            run = side.call(f"peers.{key}_maddpg:train", settings=settings, **budget)
    curve = run["curve"]
    row = {
        "Learner": CURVES[name],
        "Seconds": curve["seconds"][-1],
        "Steps": run["steps"],
        "Updates": run["updates"],
        "Best score": max(curve["score"]),
    }
    return {"table": [row], "note": NOTE, "budget": seconds, "settings": settings, "curve": curve}


def compare(harness: Harness) -> Figures:
    saved = harness.results.read()
    if missing := [f"learning:{name}" for name in CURVES if f"learning:{name}" not in saved]:
        raise SystemExit(f"the plot needs every curve: first run {' '.join(missing)}")
    parts = {name: saved[f"learning:{name}"] for name in CURVES}
    curves = {name: part["curve"] for name, part in parts.items()}
    table = []
    for name, part in parts.items():
        (row,) = part["table"]
        theirs, ours = (_first_reaches(curves[n], row["Best score"]) for n in (name, OURS))
        sooner = theirs and ours and name != OURS and min(theirs, part["budget"]) / ours
        race = {"Best after, s": theirs, "Ours there after, s": ours, "× sooner": sooner or None}
        table.append(row | race)
    _plot(harness, curves, max(max(curves[name]["score"]) for name in CURVES if name != OURS))
    return {"table": table, "note": NOTE + TUNED_NOTE}


def _scenario_settings(harness: Harness, changes: dict[str, Any]) -> dict[str, Any]:
    with harness.side() as ours:
        plan = ours.call("speed_parts.ours:planned", target="spread", settings=changes)
        schedules = {"noise": plan["noise"]}
        for name in ("actor_lr", "critic_lr"):
            schedules[name] = plan["lr"] if plan[name] is None else plan[name]
        return {name: plan[name] for name in BORROWED} | {
            name: ours.call("speed_parts.ours:tabulated", schedule=schedule)
            for name, schedule in schedules.items()
        }


def _first_reaches(curve: dict[str, list[float]], level: float) -> float | None:
    points = zip(curve["seconds"], curve["score"], strict=True)
    return next((seconds for seconds, score in points if score >= level), None)


def _plot(harness: Harness, curves: dict[str, dict[str, list[float]]], best: float) -> None:
    from matplotlib.figure import Figure

    colours = {OURS: "#1f6fd0", "agilerl": "#e07b1a", "benchmarl": "#2e9958"}
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        key, _, kind = name.partition("-")
        style = {"": "-", "default": ".:", "tuned": ".--", "adam": ".-"}[kind]
        axes.plot(curve["seconds"], curve["score"], style, color=colours[key], label=CURVES[name])
    axes.axhline(best, color="0.5", linewidth=0.8, linestyle="--", label="best score of any peer")
    axes.set(xscale="log", xlabel="seconds of training on one core", title="MADDPG on spread")
    axes.set_ylabel("episode return, mean over the agents")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    figure.savefig(harness.results.folder / "speed.png", dpi=120)
