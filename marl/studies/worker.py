"""The inside of a worker process, which trains and scores one run after another."""

import pickle
import signal
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path

from marl._utils import user_code
from marl._utils.errors import MarlError, RunError, readable_warnings
from marl._utils.processes import Channel
from marl.adapters import behaviour
from marl.adapters.batches import measure_behaviour
from marl.adapters.spec import EnvSpec
from marl.config.plan import installed_versions
from marl.config.request import Request
from marl.evaluation.arena import Arena, Scores
from marl.evaluation.loaded import LoadedRun, episode_limit
from marl.settings.run import RunSettings
from marl.storage.folder import Folder, Row
from marl.storage.trust import trusting
from marl.studies.job import LOST, PRUNED, Job, read_result
from marl.training.api import resume, start
from marl.training.display import Display
from marl.training.stopping import Stopped


def serve(parent: Channel) -> None:
    """Answers each job with its scores and its error, one of which is None."""

    def stop_with_parent() -> None:
        """The pipe closes when the study ends, however it ends. A run then saves itself."""
        parent.closed.wait()
        signal.raise_signal(signal.SIGTERM)

    def leave(number: int, _: object) -> None:
        if parent.closed.is_set():  # between runs, when there is nothing to save
            raise Stopped(number)

    with suppress(Stopped), readable_warnings():
        signal.signal(signal.SIGTERM, leave)
        threading.Thread(target=stop_with_parent, daemon=True).start()
        try:
            while not parent.closed.is_set():
                parent.send(attempt(parent.receive()))
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)


def attempt(job: Job) -> tuple[Scores | None, str | None]:
    try:
        with trusting(True):  # the process that made the job has already run this code
            return _perform(job), None
    except (MarlError, RunError) as error:
        return None, str(error)
    except KeyboardInterrupt:
        return None, f"{LOST} by a signal"
    except Exception:
        return None, traceback.format_exc().rstrip()
    finally:
        sys.stdout.flush()


def _perform(job: Job) -> Scores:
    """Does whatever the run still lacks: its start, the rest of its training, and its scores."""
    env_spec, folder, config = _load(job), Folder(job.path), job.config
    rows, result = folder.read_metrics(), read_result(job.path)
    pruned = bool(result and PRUNED in result.scores)

    def prune(row: Row) -> dict[str, bool]:
        nonlocal pruned
        rows.append(row)
        pruned = bool(job.prune and job.prune(rows))
        return {"stop": pruned}

    if not job.player and not folder.config.exists():
        complete = config.model_copy(update={"versions": installed_versions()})  # this machine's
        start(Request(job.path.name, env_spec, complete), job.path, Display(quiet=True), prune)
    elif not job.player and not result:
        resume(job.path, callbacks=prune, quiet=True)

    run = {key: value for key, value in config.settings.items() if key in RunSettings.model_fields}
    with Arena(env_spec, episode_limit(RunSettings(**run)), job.scoring.episodes) as arena:
        player = job.player or arena.enter(LoadedRun.open(job.path, job.scoring.which))
        scores = arena.final_scores(player, job.scoring.reference, config.seed)
    return scores | ({PRUNED: 1.0} if pruned else {})


def _load(job: Job) -> EnvSpec:
    """Runs the user's code, and checks that it gives the experiment that was asked for."""
    for name, digest in job.files.items():
        if user_code.digest(Path(name)) != digest:
            raise MarlError(f"{name} has changed since the study began")
    sys.path += [root for root in job.roots if root not in sys.path]
    config = job.config
    env_spec = EnvSpec.of(config.env, config.env_args, config.script).for_run(config.settings)
    pickle.loads(job.payload)
    if job.check_behaviour and behaviour.differs(job.behaviour, measure_behaviour(env_spec)):
        raise MarlError(
            "the environment behaves differently in a new process. Either a file has changed "
            "since it was loaded, or your program has changed a value in the environment's "
            "module: pass that in env_args, or set it in a scenario script"
        )
    return env_spec
