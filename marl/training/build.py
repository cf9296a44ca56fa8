"""Builds what a run needs from its request: the plan, the worlds, the loop and the recorder."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from marl._utils.errors import MarlError
from marl._utils.runtime import keep_freed_memory, torch_threads
from marl._utils.text import one_line
from marl.adapters.batches import measure_behaviour, open_batch, probe_env
from marl.adapters.spec import EnvSpec
from marl.config.plan import make_plan
from marl.config.request import Request
from marl.evaluation.loaded import as_configured
from marl.ops.threads import kernel_threads
from marl.policies.factory import PlayerFactory
from marl.storage.archive import load_tree
from marl.storage.config import Behaviour, Config
from marl.storage.edited import located
from marl.storage.folder import Folder
from marl.training.loop import Loop
from marl.training.recorder import Recorder

REPLAY_COLUMNS = "loop/parts/replay/columns/"


def build(
    request: Request, folder: Folder | None, stack: ExitStack, previous: Loop | None = None
) -> tuple[Loop, Recorder, PlayerFactory]:
    """The new loop takes over the weights and counts of a `previous` one."""
    env_spec = as_configured(request.env_spec, request.config, request.inherited)
    with open_batch(env_spec, 1) as one:
        found = probe_env(one)
        try:
            plan = make_plan(request, one, found)
        except MarlError as error:
            raise (located(error, request.source) if request.source else error) from None
    seen = Behaviour(env=env_spec.name, env_args=env_spec.args, totals=measure_behaviour(env_spec))
    facts = {"behaviour": seen, "auto": request.auto(plan.config.settings)}
    plan = replace(plan, config=plan.config.model_copy(update=facts))
    run = plan.run
    keep_freed_memory()
    stack.enter_context(torch_threads(1 if plan.fused else run.threads))
    batch = stack.enter_context(open_batch(env_spec, run.num_envs, run.workers))
    stack.enter_context(kernel_threads(run.threads if plan.fused else 1))
    player_factory = PlayerFactory(batch, folder)
    loop = Loop(plan, player_factory)
    if previous:
        loop.inherit(previous)
    return loop, Recorder(loop, env_spec, player_factory, stack), player_factory


def reopen(
    run: str | PathLike[str],
    config: Config,
    stage: int,
    device: str | None = None,
    env: str | Callable[..., Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
) -> Request:
    """The request that builds an opened `config` again, at a `stage` of its curriculum."""
    source = Folder.open(run).config
    stages, args = config.curriculum, config.env_args
    if args in stages.values():  # otherwise the user has edited them
        args = stages.get(stage, args)
    env_spec = EnvSpec.of(env or config.env, {**args, **(env_args or {})}, config.script)
    changes = {
        "env": env_spec.name,
        "env_args": env_spec.args,
        "device": device or config.device,
        "curriculum": stages | {stage: dict(env_spec.args)} if stages else {},
    }
    config = config.model_copy(update=changes)
    return Request("", env_spec, config, source=source)


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The replay stays on disk until it is restored, so that resuming needs no room for two."""
    return load_tree(path, stored=(REPLAY_COLUMNS,))


@contextmanager
def restoring(checkpoint: Path) -> Iterator[None]:
    try:
        yield
    except (LookupError, ValueError, RuntimeError, TypeError) as error:
        reason = one_line(error, 200)
        raise MarlError(
            f"the run no longer fits {checkpoint} ({reason}): "
            "undo the change to its config.json or to its environment"
        ) from None
