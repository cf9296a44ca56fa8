"""`marl check`: plays an environment at random, as training would, and says what is wrong."""

import json
import warnings
from collections.abc import Mapping
from functools import partial
from os import PathLike, fspath
from time import perf_counter
from typing import Any

from marl._utils.errors import EnvError, EnvWarning, MarlError, UnsupportedSpace
from marl._utils.text import command, one_line
from marl._utils.user_code import is_live
from marl.adapters.batches import open_batch, probe_env
from marl.adapters.behaviour import agree, record, recorded
from marl.adapters.probing import RandomPlay
from marl.adapters.spec import EnvSpec
from marl.adapters.teams import describe_teams, few
from marl.config.plan import make_plan
from marl.config.request import DEFAULT_SECONDS, Request, Target, make_request
from marl.storage.config import Config

KERNEL_WORLDS = 1024
TIMED_SECONDS = 1.5
GROUPS_SHOWN = 6
ASSUMED = '; assumed from random play, since metadata["teams"] is not set'
UNSEEDED = (
    "unseeded randomness: two copies with the same seed and actions differ, so runs cannot be "
    "repeated. In reset(), set self.rng = np.random.default_rng(seed), and draw only from that"
)
UNSAVED = (
    "a copy that is restored from a snapshot behaves differently, so resume will not be "
    "exact. A Game must keep all of its state in self.arrays, and draw only from self.rng"
)


def check(
    target: Target, env: Any = None, env_args: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Tests an environment with random actions, and returns the same dict as `marl check --json`.

    Args:
        target: An environment, or a scenario or run that names one.
        env: An environment to use in place of the target's own.
        env_args: Arguments for the environment.

    Example:
        report = marl.check("CartPole-v1")
        print(report["trainable"], report["problems"])
    """
    env_spec = make_request(target, env=env, env_args=env_args).env_spec
    problems, undrawable = list[str](), list[str]()
    report: dict[str, Any] = {"env": env_spec.name, "trainable": True, "groups": {}}
    report |= dict.fromkeys(("teams", "teams_declared", "stats", "episode_steps"))
    report |= dict.fromkeys(("worlds", "workers", "command")) | {"steps_per_second": 0.0}
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always", EnvWarning)
        try:
            report |= _describe(env_spec, problems)
            problems += _unrepeatable(env_spec)
            undrawable = _undrawable(env_spec)
            report["command"] = _command(target, env, env_args or {}, env_spec)
        except (EnvError, UnsupportedSpace) as error:
            problems.insert(0, str(error))
            report["trainable"] = False
    odd = (str(warning.message) for warning in heard if warning.category is EnvWarning)
    return report | {"problems": [*problems, *dict.fromkeys(odd), *undrawable]}


def explain(report: Mapping[str, Any]) -> str:
    lines, groups = [report["env"]], list(report["groups"].items())
    for name, group in groups[:GROUPS_SHOWN]:
        lines += [
            f"Group {name!r}: {few(group['agents'])}; trained with {group['algo']}",
            f"  observations: {group['observation_space']}",
            f"  actions: {group['action_space']}, "
            f"with {'an' if group['masked'] else 'no'} action mask",
        ]
    if rest := [name for name, _ in groups[GROUPS_SHOWN:]]:
        lines.append(f"More groups, which --json describes: {few(rest)}")
    if report["trainable"]:
        length = report["episode_steps"]
        assumed = not report["teams_declared"] and sum(map(len, report["teams"])) > 1
        lines += [
            f"Teams: {describe_teams(report['teams'])}{ASSUMED if assumed else ''}",
            "Stats: " + (", ".join(report["stats"]) or "none reported"),
            f"Random episodes last {length:,.0f} steps"
            if length
            else "No random episode ended soon; training and evaluation still work",
            f"{report['steps_per_second']:,.0f} steps a second, with num_envs={report['worlds']} "
            f"and workers={report['workers']}",
        ]
    lines += [f"Problem: {problem}" for problem in report["problems"]] or ["No problems found"]
    if report["command"]:
        lines.append(f"To train:\n  {report['command']}")
    return "\n".join(lines)


def _command(target: Any, env: Any, env_args: Mapping[str, Any], spec: EnvSpec) -> str | None:
    """None where only Python can name the target."""
    target = spec.name if callable(target) else target
    if is_live(spec.name) or not isinstance(target, str | PathLike):
        return None
    flags = ["--env", env if isinstance(env, str) else spec.name] if env else []
    for name, value in env_args.items():
        flags += ["--env-arg", f"{name}={json.dumps(value, default=str)}"]
    return command("train", fspath(target), *flags)


def _describe(env_spec: EnvSpec, problems: list[str]) -> dict[str, Any]:
    request = Request("", env_spec, Config(env=env_spec.name, seconds=DEFAULT_SECONDS))
    with open_batch(env_spec, 1) as one:
        plan = make_plan(request, one, probe := probe_env(one))
    algos, run = plan.config.algo, plan.run
    worlds, workers = KERNEL_WORLDS if env_spec.built_in else run.num_envs, run.workers
    steps, seconds, paid, masked = 0, 0.0, probe.paid, set[str]()
    with open_batch(env_spec, worlds, workers) as batch:
        play, step, deadline = RandomPlay(batch), batch.reset(0), perf_counter() + TIMED_SECONDS
        while not steps or perf_counter() < deadline:
            steps += int(step.acting.any(1).sum())
            actions, start = play(), perf_counter()
            step = batch.step(actions)
            seconds += perf_counter() - start
            paid = paid or bool(step.rewards.any())
            masked |= {name for name, masks in step.masks.items() if not masks.all()}
    if not paid:
        problems.append(
            f"every reward was 0 in {steps:,} steps of random play, so there may be nothing to "
            "learn from: check that rewards are returned, or also reward progress towards the goal"
        )
    groups = {
        group.name: {
            "agents": group.agents,
            "observation_space": one_line(group.observation_space, 300),
            "action_space": one_line(group.action_space, 300),
            "masked": group.name in masked,
            "algo": algos[group.name] if isinstance(algos, dict) else algos,
        }
        for group in one.groups
    }
    return {
        "groups": groups,
        "teams": one.teams,
        "teams_declared": one.teams_declared,
        "stats": probe.stats,
        "episode_steps": probe.episode_steps,
        "steps_per_second": steps / seconds,
        "worlds": worlds,
        "workers": workers,
    }


def _unrepeatable(env_spec: EnvSpec) -> list[str]:
    opener = partial(open_batch, env_spec)
    if not agree(recorded(opener), recorded(opener)):
        return [UNSEEDED]
    with opener(1) as first, opener(1) as second:
        play = RandomPlay(first)
        first.reset(1), second.reset(2)
        for _ in range(3):
            first.step(play())
        if (snapshot := first.snapshot()) is None:
            return []
        second.restore(snapshot)
        return [] if agree(record(first, reset=False), record(second, reset=False)) else [UNSAVED]


def _undrawable(env_spec: EnvSpec) -> list[str]:
    try:
        with open_batch(env_spec, 1, render=True) as batch:
            batch.reset(0)
            frame = batch.frame()
    except (MarlError, EnvError) as error:
        cause = "; ".join(str(error).splitlines()[-2:])  # `watch` shows the whole traceback
        return [f"no working renderer, so `marl watch` will fail: {cause}"]
    blank = "render() gives a blank frame: draw to a pygame.Surface, which needs no display"
    return [blank] if (frame == frame[0, 0]).all() else []
