"""`marl.train` and `marl.resume`."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from marl._utils.errors import MarlError, caution
from marl._utils.runtime import announcing_compilation
from marl.adapters.behaviour import differs
from marl.config.request import Request, Target, make_request
from marl.config.scenario import Algo
from marl.evaluation.loaded import changes_since
from marl.networks.encoder import EncoderClass
from marl.policies.build import provide_encoder
from marl.policies.factory import is_run
from marl.storage.config import Budget, Config, read_config, validate
from marl.storage.folder import Folder
from marl.storage.sources import changed_files, open_config
from marl.storage.trust import trusting
from marl.training.build import read_checkpoint, reopen, restoring
from marl.training.callbacks import Callbacks, as_list
from marl.training.display import Display
from marl.training.messages import conclusion, idle_groups, introduction, tip
from marl.training.run import Run, open_run
from marl.training.session import Session, finished


def train(
    target: Target,
    algo: Algo = None,
    env_args: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    steps: int | None = None,
    seconds: float | None = None,
    out: str | PathLike[str] | None = None,
    *,
    device: str | None = None,
    env: str | Callable[..., Any] | None = None,
    encoder: EncoderClass | None = None,
    callbacks: Callbacks = None,
    quiet: bool = False,
    why: bool = False,
    trust: bool = False,
) -> Run:
    """Trains agents, and saves the run in a folder.

    An argument that you leave out comes from the scenario or run that `target` names. If it is
    not given there either, it is chosen to suit the environment.

    Args:
        target: A scenario, an environment, or a run to repeat.
        algo: An algorithm's name or your own class, or a dict with one for each group.
        env_args: Arguments for the environment.
        settings: Settings of training, by name. `"GROUP.NAME"` applies to one group.
        seed: The random seed. The default is 0.
        steps: The budget in steps.
        seconds: The budget in seconds of training. Without any budget, it is 60.
        out: A new folder for the run. The default is a folder in `results/runs`.
        device: `"cpu"`, `"cuda"`, `"cuda:N"` or `"auto"`.
        env: An environment to use in place of the target's own.
        encoder: Your own encoder class.
        callbacks: Functions that receive the metrics of each evaluation. One may return
            `{"stop": True}`, or `{"env_args": {...}}` to change the environment.
        quiet: Whether to print nothing.
        why: Whether to print the reason for each value that is chosen for you.
        trust: Whether a run from someone else may run the code that it names.

    Example:
        run = marl.train("marl/spread-v0", "dqn", settings={"gamma": 0.9}, steps=500, out="first")
        print(run.metrics[-1]["mean_return"])
    """
    with trusting(trust):
        request = make_request(
            target, algo, env_args, settings, seed, steps, seconds, device, env, encoder
        )
        if request.source and not env_args:
            request = _with_curriculum(request, request.source)
        folder = None if out is None else Path(out).expanduser()
        return start(request, folder, Display(quiet), callbacks, why)


def start(
    request: Request,
    out: Path | None,
    display: Display,
    callbacks: Callbacks = None,
    why: bool = False,
) -> Run:
    if out:
        Folder(out).refuse_if_used()
    with ExitStack() as stack:
        stack.enter_context(announcing_compilation(display.say))
        # A run that is being repeated has its own copies of other runs' policies.
        repeated = Folder(request.source.parent) if request.source else None
        session = Session(request, repeated, display, as_list(callbacks))
        stack.callback(session.close)
        session.folder = folder = Folder.create(out, request.name)
        stack.enter_context(folder.locked())
        folder.refuse_if_used()
        for name in filter(is_run, session.loop.plan.outsiders):
            session.player_factory.snapshot(name).save(folder.player(name))
        folder.write_config(session.config)
        return _finish(session, introduction(session, why))


def resume(
    run: str | PathLike[str],
    steps: int | None = None,
    seconds: float | None = None,
    *,
    device: str | None = None,
    env: str | Callable[..., Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
    encoder: EncoderClass | None = None,
    callbacks: Callbacks = None,
    quiet: bool = False,
    trust: bool = False,
) -> Run:
    """Continues a run from its latest checkpoint.

    Args:
        run: A run, or its folder.
        steps: The new total of steps. By default, the run keeps its budget.
        seconds: The new total of seconds.
        device: The device on which to continue.
        env: An environment to use in place of the run's own.
        env_args: Arguments of the environment to change.
        encoder: Your own encoder class, if the run was trained with one.
        callbacks: The same as for `train`. A run does not save its callbacks.
        quiet: Whether to print nothing.
        trust: Whether a run from someone else may run the code that it names.

    Example:
        run = marl.resume("first", steps=600)
    """
    folder, display, hearers = Folder.open(run), Display(quiet), as_list(callbacks)
    with ExitStack() as stack:
        stack.enter_context(trusting(trust))
        stack.enter_context(folder.locked())
        stack.enter_context(announcing_compilation(display.say))
        config = folder.read_config()
        if steps is not None or seconds is not None:
            budget = validate(Budget, {"steps": steps, "seconds": seconds}, "argument")
            config = config.model_copy(update=dict(budget))
        checkpoint = folder.find_checkpoint(display.say)
        state = read_checkpoint(checkpoint) if checkpoint else {}
        progress = state.get("progress", {})
        if not checkpoint:
            _spare_results(folder, folder.read_config(), display)
        if progress and progress["schedule"] != config.model_dump(include={"steps", "seconds"}):
            config = config.model_copy(update={"schedule": Budget(**progress["schedule"])})
        if progress and finished(config, progress):
            folder.write_metrics(progress["rows"])  # it may have been in use, or not yet written
            display.say(
                f"{folder.path} has already finished, after {progress['steps']:,} steps. "
                "To continue, give a larger --steps or --seconds, "
                "and unset any target_score that it reached."
            )
            return open_run(run)

        provide_encoder(encoder, config.settings)
        config = open_config(config, folder.config, with_env=not env)
        request = reopen(run, config, progress.get("stage", 0), device, env, env_args)
        session = Session(request, folder, display, hearers)
        stack.callback(session.close)
        session.folder = folder
        changed = _has_changed(config, session, named_again=bool(env))
        if checkpoint:
            with restoring(checkpoint):
                session.restore(state, keep_replay=not changed)
        del state
        session.recorder.env_changes += changed
        folder.write_config(session.config)
        if session.recorder.rows:
            folder.write_metrics(session.recorder.rows)
        return _finish(session, f"Resuming {folder.path} from step {session.loop.steps:,}")


def _has_changed(before: Config, session: Session, named_again: bool) -> bool:
    """Whether a run goes on in another environment. A change that nobody has made is refused."""
    then, now = before.behaviour, session.config.behaviour
    if not (then and now):
        return False
    for change in changes_since(before, now.totals):
        session.display.say(f"Since this run was saved, {change}")
    if not differs(then.totals, now.totals):
        return then.env_args != now.env_args
    asked = named_again or (then.env, then.env_args) != (now.env, now.env_args)
    if not (asked or changed_files(before) or session.request.env_spec.built_in):
        raise MarlError(
            "the environment has changed, though its files and arguments have not. A value that "
            "the first program set, a data file or a package may differ: put that back, or name "
            "the environment with --env or env= to go on in it as it is now"
        )
    return True


def _with_curriculum(request: Request, source: Path) -> Request:
    """A run that is repeated goes through the same stages, from the first."""
    curriculum = read_config(source).curriculum
    if request.config.env_args not in curriculum.values():
        return request
    first = curriculum[min(curriculum)]
    config = request.config.model_copy(update={"curriculum": curriculum, "env_args": first})
    return replace(request, config=config, env_spec=replace(request.env_spec, args=first))


def _spare_results(folder: Folder, config: Config, display: Display) -> None:
    """Without a checkpoint, a run starts again and writes over what it had reached."""
    for row in folder.read_metrics()[-1:]:
        if config.share(int(row["steps"]), row["seconds"] + 0.001) >= 1:  # seconds are rounded
            raise MarlError(
                f"{folder.path} has finished, and its checkpoints are gone: "
                "to continue from its policy, train with --set init_from=RUN"
            )
        display.say(f"There is no checkpoint; the last policy is kept as {folder.keep('last')}")


def _finish(session: Session, opening: str) -> Run:
    display = session.display
    with session.stop:
        display.say(opening)
        try:
            with closing(display):
                session.run()
        except BaseException:
            if session.saved:
                display.say(f"Stopped and saved. To continue:\n  {tip('resume', session)}")
            raise
        for problem in idle_groups(session):
            caution(problem)
        if not display.console.quiet:
            with session.stop.interruptible():
                display.say(conclusion(session))
    return Run(session.folder.path.absolute())
