"""The inside of a worker process, which trains and scores one run after another."""

import pickle
import signal
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path

import numpy as np

from marl._utils import user_code
from marl._utils.errors import MarlError, RunError, readable_warnings
from marl._utils.processes import Parent
from marl.adapters.importing import load_file
from marl.adapters.spec import EnvSpec
from marl.config.plan import installed_versions
from marl.config.request import Request
from marl.evaluation.loaded import LoadedRun
from marl.storage.folder import Folder, Row
from marl.studies.arena import open_arena
from marl.studies.files import check_unchanged
from marl.studies.job import PRUNED, Job, read_receipt, write_receipt
from marl.training.api import resume, start
from marl.training.display import Display
from marl.training.stopping import Stopped


def serve(parent: Parent) -> None:
    """Receives a folder and a job, and answers with its error or with None."""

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
                path, job = parent.receive()
                parent.send(_attempt(Job.model_validate(job), path))
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _attempt(job: Job, path: Path) -> str | None:
    try:
        perform(job, path)
    except (MarlError, RunError) as error:
        return str(error)
    except KeyboardInterrupt:
        return "a signal stopped it"
    except Exception:
        return traceback.format_exc().rstrip()
    finally:
        sys.stdout.flush()
    return None


def perform(job: Job, path: Path) -> None:
    """Does whatever the run still lacks: its start, the rest of its training, or its scores."""
    _load_code(job)
    folder, config, pruner = Folder(path), job.config, Pruner(job, Folder(path).read_metrics())
    factory, encoder = (user_code.resolve(n) if n else None for n in (job.factory, job.encoder))
    if not folder.config.exists():
        env_spec = EnvSpec(config.env, config.env_args, config.env_root, factory)
        complete = config.model_copy(update={"versions": installed_versions()})  # this machine's
        request = Request(path.name, env_spec, complete, encoder=encoder)
        start(request, path, Display(quiet=True), pruner)
    elif not read_receipt(path):
        resume(path, env=factory, encoder=encoder, callbacks=pruner, quiet=True)

    loaded = LoadedRun.open(path, env=factory, encoder=encoder)
    with open_arena(loaded, job.episodes) as arena:
        scores = arena.final_scores(loaded.snapshot, job.reference, config.seed)
    write_receipt(job, path, scores | ({PRUNED: 1.0} if pruner.pruned else {}))
    if not job.keep_checkpoint:
        folder.checkpoint.unlink(missing_ok=True)


class Pruner:
    """A callback that stops a run whose best score so far is below the job's `bar`."""

    def __init__(self, job: Job, rows: list[Row]) -> None:
        self.job, self.rows, self.pruned = job, rows, False

    def __call__(self, row: Row) -> dict[str, bool]:
        self.rows.append(row)
        if self.job.bar and "score" in row:
            share = self.job.config.share(int(row["steps"]), row["seconds"])
            shares, scores = np.array(self.job.bar).T
            bar = np.interp(share, shares, scores, left=-np.inf, right=-np.inf)
            self.pruned = bool(max(row["score"] for row in self.rows) < bar)
        return {"stop": self.pruned}


def _load_code(job: Job) -> None:
    check_unchanged(job.files)
    sys.path += [root for root in job.roots if root not in sys.path]
    if job.script:
        load_file(Path(job.script))
    if job.objects:
        user_code.live.update(pickle.loads(job.objects))
