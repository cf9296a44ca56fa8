"""What a run says as it begins and ends."""

from typing import Any

from marl._utils import user_code
from marl._utils.text import PLAIN_WIDTH, assignments, command, wrapped
from marl.adapters.batches import assumptions
from marl.config.plan import Plan
from marl.policies.saved import SavedPolicy
from marl.storage.sources import named_code
from marl.training.session import Session
from marl.training.verdict import verdict


def introduction(session: Session, why: bool) -> str:
    plan, config, folder = session.loop.plan, session.config, session.folder
    algo = config.algo
    who = ", ".join(f"{g}={name}" for g, name in algo.items()) if isinstance(algo, dict) else algo
    budget = f"{config.steps:,} steps" if config.steps else f"{config.seconds:g} s"
    chosen = assignments({key: value for key, value in plan.chosen.items() if value})
    lines = [wrapped(f"Chosen for you: {chosen}", PLAIN_WIDTH)] if chosen else []
    lines = _reasons(plan) if why else lines
    env = session.request.name if user_code.is_live(config.env) else config.env
    lines += assumptions(session.loop.batch)
    if config.steps and plan.run.warmup_steps >= config.steps:
        lines.append(
            f"Nothing will be learnt: warmup_steps={plan.run.warmup_steps} fills the budget"
        )
    return "\n".join([f"Training {who} on {env} for {budget}, in {folder.path}", *lines])


def _reasons(plan: Plan) -> list[str]:
    by_reason: dict[str, dict[str, Any]] = {}
    for key, (value, rule, reason) in plan.choices.items():
        by_reason.setdefault(f"{rule}: {reason}", {})[key] = value
    return [f"{assignments(values)}\n  {reason}" for reason, values in by_reason.items()]


def idle_groups(session: Session) -> list[str]:
    """A warning for each group that ends the run as it began it."""
    loop = session.loop
    return [
        f"{group!r} made no update in {loop.steps:,} steps, so it has learnt nothing: "
        "give the run more steps, or lower warmup_steps"
        for group, learner in loop.learners.items()
        if not learner.updates
    ]


def conclusion(session: Session) -> str:
    path = session.folder.path
    best = SavedPolicy.load(session.folder.weights("best"))
    which = "Best" if best.rank else "Last"
    tips = [tip("evaluate", session)]
    if tips[0].startswith("marl "):
        if session.recorder.evaluator.self_play:
            tips += [command("eval", path, "--against", "random"), command("exploit", path)]
        tips += [command("watch", path), command("watch", path, "--video", "match.mp4")]
    lines = (
        ["A callback has ended the run. `resume` would continue it."] if session.called_off else []
    )
    lines += [f"{which} snapshot, from step {best.steps:,}, on new episodes:"]
    lines += [verdict(session.recorder, best), "Next:"]
    return "\n".join(lines + [f"  {tip}" for tip in tips])


def tip(function: str, session: Session) -> str:
    """The command, or the call for a run whose code no command could import."""
    config, path = session.config, session.folder.path
    if any(map(user_code.is_live, named_code(config))):
        return f"marl.{function}({str(path)!r})"
    return command({"evaluate": "eval"}.get(function, function), path)
