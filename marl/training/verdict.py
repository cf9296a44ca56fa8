"""The last word on a run: a fresh score, beside trivial players', and advice if it is no better."""

from collections.abc import Mapping
from math import hypot, inf
from typing import Any

from marl.policies.saved import SavedPolicy
from marl.training.diagnostics import symptoms
from marl.training.display import describe, figure, horizon
from marl.training.recorder import Recorder

Result = Mapping[str, Any]
MEASURES = {"mean_return": "return", "win_rate": "win rate"}
MOST_SYMPTOMS = 2


def brief_score(recorder: Recorder) -> str:
    """One figure for the progress bar, from the latest evaluation."""
    batch, row = recorder.loop.batch, recorder.rows[-1]
    if "rating" in row:
        # Where roles differ, as for predators and prey, the same role may always earn more.
        if len(batch.groups) == 1 or "stats/won" in row:
            against = f"win rate {row['win_rate_against/random']:.0%}"
        else:
            against = f"return {row['return_against/random']:.2f}"
        return f"{against} against random{horizon(row)}, rating {row['rating']:.0f}"
    wins = f", win rate {row['win_rate']:.0%}" if "win_rate" in row else ""
    label = "mean return" if len(batch.agents) > 1 and not wins else "return"
    return f"{label} {row['mean_return']:.2f}{wins}{horizon(row)}"


def verdict(recorder: Recorder, snapshot: SavedPolicy) -> str:
    """The evaluations that picked `snapshot` flatter it, so it plays new episodes."""
    evaluator, opponent = recorder.evaluator, recorder.run.opponent
    ours, chance = evaluator.fresh_score(snapshot, opponent), recorder.baseline
    lines = [describe(ours, with_mean=not evaluator.self_play)]
    if evaluator.self_play:  # a return earned against oneself says little
        ours = evaluator.fresh_score(snapshot, "random")
        chance = evaluator.fresh_score(snapshot, "random", replacement="random")
        lines.append(f"Against random: {summary(ours)}")
    constant = evaluator.constant_score(snapshot, "random" if evaluator.self_play else opponent)
    baselines = {"random play": chance, "the best constant action": constant}
    lines += [f"{name.capitalize()} gets: {summary(found)}" for name, found in baselines.items()]
    for name, theirs in baselines.items():
        if (best := max(lead(ours, theirs, key) for key in MEASURES if key in ours)) <= 1:
            how = "not clearly" if best > 0 else "no"
            lines.append(f"This policy is {how} better than {name}. What to try:")
            return "\n".join(lines + [f"  - {tip}" for tip in advice(recorder, ours)])
    return "\n".join(lines)


def summary(result: Result) -> str:
    figures = (f"{word} {figure(result, key)}" for key, word in MEASURES.items() if key in result)
    failed = result["failed_episodes"]
    return ", ".join(figures) + horizon(result) + (f", with {failed} crashes" if failed else "")


def lead(ours: Result, theirs: Result, key: str) -> float:
    """The difference, in units of its own 95% margin: above 1, it is clear."""
    if not (gap := ours[key] - theirs[key]):
        return 0.0
    spans = [result["intervals"][key] for result in (ours, theirs)]
    margin = hypot(*((span[1] - span[0]) / 2 for span in spans if span))
    return float(gap / margin) if margin else gap * inf


def advice(recorder: Recorder, result: Result) -> list[str]:
    """The gravest symptoms that are present, or else where to look."""
    row, span, tips = recorder.rows[-1], result["intervals"]["mean_return"], []
    if recorder.run.competitive and not recorder.loop.batch.teams_declared:
        tips.append("It assumed that the agents compete. If not, --set competitive=false.")
    found = list(symptoms(row))
    if span and span[0] == span[1] == recorder.baseline["mean_return"]:
        found.insert(
            1,
            "Every episode had the same return as random play. If the reward is rare, "
            "also reward progress, or begin with an easier version of the task.",
        )
    if "rating" in row:
        look = (
            "Look at the rating in curves.png. If it is still rising, train for longer. If it "
            "rises and falls, play past snapshots too: --set pool_size=20."
        )
    else:
        look = "Look at curves.png. If the score is still rising, train for longer."
    return [*tips, *found[:MOST_SYMPTOMS], look]
