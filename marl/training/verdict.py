"""The last word on a run: a fresh score, beside random play's, and advice if it is no better."""

from collections.abc import Mapping
from math import hypot, inf
from typing import Any

from marl.config.plan import Plan
from marl.policies.saved import SavedPolicy
from marl.training.display import describe, figure
from marl.training.recorder import Recorder

Result = Mapping[str, Any]
MEASURES = {"mean_return": "return", "win_rate": "win rate"}
FEW_UPDATES = 2000


def brief_score(recorder: Recorder, snapshot: SavedPolicy, result: Result) -> str:
    """One figure for the progress bar, from the evaluation that gave `result`."""
    batch = recorder.loop.batch
    if recorder.self_play:
        result = recorder.against_random(snapshot)
        # Where roles differ, as for predators and prey, the same role may always earn more.
        if len(batch.groups) == 1 or "won" in result["stats"]:
            return f"win rate {result['win_rate']:.0%} against random"
        return f"return {result['mean_return']:.2f} against random"
    wins = f", win rate {result['win_rate']:.0%}" if "win_rate" in result else ""
    label = "mean return" if len(batch.agents) > 1 and not wins else "return"
    return f"{label} {result['mean_return']:.2f}{wins}"


def verdict(recorder: Recorder, snapshot: SavedPolicy) -> str:
    """The evaluations that picked `snapshot` flatter it, so it plays new episodes."""
    ours = recorder.fresh_score(snapshot, recorder.run.opponent)
    lines = [describe(ours, with_mean=not recorder.self_play)]
    if recorder.self_play:  # a return earned against oneself says little
        ours = recorder.fresh_score(snapshot, "random")
        chance = recorder.fresh_score(snapshot, "random", replacement="random")
        lines.append(f"Against random: {summary(ours)}")
    else:
        chance = recorder.baseline or {}
    lines.append(f"Random play gets: {summary(chance)}")
    leads = [lead(ours, chance, key) for key in MEASURES if key in ours]
    if max(leads) <= 1:
        how = "not clearly" if max(leads) > 0 else "no"
        lines.append(f"This policy is {how} better than random play. What to try:")
        lines += [f"  - {tip}" for tip in advice(recorder.loop.plan, recorder.rows[-1], ours)]
    return "\n".join(lines)


def summary(result: Result) -> str:
    return ", ".join(f"{word} {figure(result, k)}" for k, word in MEASURES.items() if k in result)


def lead(ours: Result, theirs: Result, key: str) -> float:
    """The difference, in units of its own 95% margin: above 1, it is clear."""
    if not (gap := ours[key] - theirs[key]):
        return 0.0
    spans = [result["intervals"][key] for result in (ours, theirs)]
    margin = hypot(*((span[1] - span[0]) / 2 for span in spans if span))
    return float(gap / margin) if margin else gap * inf


def advice(plan: Plan, row: Mapping[str, float], result: Result) -> list[str]:
    tips = []
    if row["updates"] < FEW_UPDATES:
        tips.append(f"It made only {row['updates']:,} updates: give it more --steps or --seconds.")
    else:
        tips.append("Look at curves.png. If the return is still rising, train for longer.")
    span = result["intervals"]["mean_return"]
    if span and span[0] == span[1]:
        tips.append(
            "Every episode had the same return. If the reward is rare, also reward progress, "
            "or begin with an easier version of the task."
        )
    if "competitive" in plan.chosen and plan.run.competitive:
        tips.append(
            "It assumed that the agents compete. If they cooperate, --set competitive=false."
        )
    return [
        *tips,
        "If an agent needs what it saw earlier, give it memory: --set frame_stack=4.",
        "`marl check` tests the environment, and `marl tune` searches for settings.",
    ]
