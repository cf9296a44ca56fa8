"""Score against wall time on spread. Each curve is a part of its own, and `compare` joins them."""

from speed_parts.contests import CONTESTS, SETTINGS_NOTE, module_of
from speed_parts.harness import OURS, Figures, Harness

Curve = dict[str, list[float]]  # its `seconds` and its `score`
CURVES = {
    f"learning:{algo}-{side.lower()}": (algo, side)
    for algo, contest in CONTESTS.items()
    for side in (OURS, *contest.peers)
}
LABELS = {OURS: "marl-suite"}
COLOURS = {OURS: "#1f6fd0", "AgileRL": "#e07b1a", "BenchMARL": "#2e9958"}
OUR_SECONDS, PEER_SECONDS = 60, 240
NOTE = (
    "Spread with three agents, and one seed. The score is the greedy episode return, averaged "
    "over the agents. Start-up and evaluation are not timed."
)
COMPARISON_NOTE = (
    f" Each peer has {PEER_SECONDS} s on mpe2, whose steps take most of that time. marl-suite has "
    f"{OUR_SECONDS} s and its default settings, on its own compiled copy of that task. PPO is "
    "independent PPO. MADDPG and MASAC have continuous actions, and the others discrete ones. "
)


def measure(algo: str, side: str, harness: Harness) -> Figures:
    contest = CONTESTS[algo]
    if side == OURS:
        seconds = harness.size(OUR_SECONDS, 2)
        scoring = {"evaluations": 5 * seconds, "snapshot_every": 0}
        scoring |= {"greedy": True} if contest.on_policy else {}
        run = harness.once(
            "speed_parts.ours:train",
            target="marl/spread-v0",
            algo=algo,
            env_args={"continuous_actions": contest.continuous},
            settings=scoring,
            seconds=seconds,
        )
        settings = run["settings"]
    else:
        seconds, evaluations, episodes = harness.size((PEER_SECONDS, 12, 200), (4, 2, 8))
        budget = {"seconds": seconds, "evaluations": evaluations, "episodes": episodes}
        settings = contest.settings | harness.size({}, {"warmup_steps": 0})
        task = {"algo": algo, "continuous": contest.continuous, "settings": settings}
        with harness.side(side) as peer:
            run = peer.call(f"{module_of(side)}:train", **task, **budget)
    curve = run["curve"]
    row = {
        "Algorithm": algo.upper(),
        "Library": LABELS.get(side, side),
        "Seconds of training": curve["seconds"][-1],
        "Steps": run["steps"],
        "Updates": run["updates"],
        "Best score": max(curve["score"]),
    }
    return {"table": [row], "note": NOTE, "budget": seconds, "settings": settings, "curve": curve}


def compare(harness: Harness) -> Figures:
    saved = harness.results.read()
    if missing := [name for name in CURVES if name not in saved]:
        raise SystemExit(f"the plot needs every curve: first run {' '.join(missing)}")
    parts = {key: saved[name] for name, key in CURVES.items()}
    table = []
    for algo, contest in CONTESTS.items():
        ours = parts[algo, OURS]["curve"]
        for peer in contest.peers:
            part = parts[algo, peer]
            best = max(part["curve"]["score"])
            their_time = min(_first_reaches(part["curve"], best), part["budget"])
            our_time = _first_reaches(ours, best)
            table.append(
                {
                    "Algorithm": algo.upper(),
                    "Peer": peer,
                    "Peer's best score": best,
                    "Seconds that the peer needs for it": their_time,
                    "Seconds that we need for it": our_time,
                    "Times sooner": our_time and their_time / our_time,
                    "Our best score": max(ours["score"]),
                }
            )
    _plot(harness, {key: part["curve"] for key, part in parts.items()})
    return {"table": table, "note": NOTE + COMPARISON_NOTE + SETTINGS_NOTE}


def _first_reaches(curve: Curve, level: float) -> float | None:
    points = zip(curve["seconds"], curve["score"], strict=True)
    return next((seconds for seconds, score in points if score >= level), None)


def _plot(harness: Harness, curves: dict[tuple[str, str], Curve]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9.5, 6), layout="constrained")
    *panels, spare = figure.subplots(2, 3, sharex=True, sharey=True).flat
    lines = {}
    for axes, (algo, contest) in zip(panels, CONTESTS.items(), strict=True):
        for side in (OURS, *contest.peers):
            curve, style = curves[algo, side], "-" if side == OURS else ".-"
            drawn = axes.plot(curve["seconds"], curve["score"], style, color=COLOURS[side])
            lines[LABELS.get(side, side)] = drawn[0]
        best = max(max(curves[algo, peer]["score"]) for peer in contest.peers)
        level = axes.axhline(best, color="0.4", linewidth=0.8, linestyle="--")
        axes.set(xscale="log", title=f"{algo.upper()}, {contest.actions} actions")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        axes.tick_params(labelbottom=True)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    # Random play scores about -26. An early score far below that would flatten every curve.
    weakest = min(max(curve["score"]) for curve in curves.values())
    panels[0].set_ylim(min(-32, weakest - 5), -4)
    lines["best score of a peer"] = level
    spare.axis("off")
    spare.legend(lines.values(), lines.keys(), loc="center", frameon=False)
    figure.supxlabel("seconds of training on one core (log scale)", fontsize="medium")
    figure.supylabel("score on spread (higher is better)", fontsize="medium")
    figure.savefig(harness.results.folder / "speed.png", dpi=110)
