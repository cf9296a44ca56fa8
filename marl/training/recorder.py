"""Writes a run's results as it goes: metrics, snapshots, curves and videos."""

import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from marl.adapters.batches import open_batch
from marl.adapters.spec import EnvSpec
from marl.config.request import env_label
from marl.policies.factory import PlayerFactory
from marl.policies.saved import SavedPolicy
from marl.storage.archive import DamagedError
from marl.storage.folder import Folder, Row
from marl.training import diagnostics, strength
from marl.training.curves import draw_curves
from marl.training.evaluator import Evaluator
from marl.training.loop import Loop

RANKED = ("win_rate", "mean_return")  # the first that a result has is its score
COLUMNS = ("win_rate", "loss_rate", "mean_return", "episode_steps")
IF_ANY = ("horizon", "cut_episodes", "failed_episodes")


class Evaluation(NamedTuple):
    snapshot: SavedPolicy  # with its rank
    columns: Row
    is_best: bool


class Recorder:
    def __init__(
        self, loop: Loop, env_spec: EnvSpec, factory: PlayerFactory, stack: ExitStack
    ) -> None:
        self.loop, self.run, self.stack = loop, loop.plan.run, stack
        self.evaluator = Evaluator(loop, env_spec, factory, stack)
        self.failures = env_spec.failures  # of all the run's worlds
        self.filming = None
        if self.run.video_every:
            filmed = stack.enter_context(open_batch(env_spec, 1, render=True))
            filmed.reset(0)
            filmed.frame()  # or refuse
            self.filming = factory.at(filmed)
        self.rows: list[Row] = []
        self.counted: dict[str, Any] = self._counts()
        self.baseline: dict[str, Any] = {}  # random play's result, once `begin` has measured it
        self.best: SavedPolicy | None = None  # among those that have a rank
        self.env_changes = 0  # times that the environment has changed during the run
        self._board: Any = None

    def begin(self, folder: Folder) -> None:
        """Scores random play, and any best snapshot so far, as this process will score the rest.

        No score is taken over from an earlier process, in which the task may have been another.
        """
        best = _ranked(folder.weights("best"))
        if best and self.evaluator.judged:
            rank, best.opponent = _rank(self.evaluator.evaluate(best)), self.run.opponent
            if rank != best.rank:
                folder.keep("best")
                best.rank = rank
                best.save(folder.weights("best"))
        elif best and (best.opponent or not self.evaluator.self_play):  # its rank is no rating
            folder.keep("best")
            best = None
        self.best, self.baseline = best, self.evaluator.random_score()

    def evaluate(self, folder: Folder) -> Evaluation:
        """Of the present policies. It changes nothing that is saved, so it may be interrupted."""
        snapshot, evaluator, best = self.loop.snapshot(), self.evaluator, self.best
        columns = _columns(result := evaluator.evaluate(snapshot))
        if evaluator.judged:
            snapshot.rank, snapshot.opponent = _rank(result), self.run.opponent
            columns = {"score": snapshot.rank[0]} | columns
            return Evaluation(snapshot, columns, not best or snapshot.rank >= best.rank)
        if not evaluator.self_play:
            return Evaluation(snapshot, columns, True)
        found = strength.measure(evaluator, snapshot, self._past(folder))
        snapshot.rank = [found.rating]
        # A later snapshot has had more training, so only a clearly lower rating rules it out.
        is_best = not best or found.rating + found.margin >= best.rank[0]
        return Evaluation(snapshot, found.columns | columns, is_best)

    def record(self, folder: Folder, evaluation: Evaluation, seconds: float) -> Row:
        """Adds an evaluation's row, and saves its snapshot."""
        run, snapshot = self.run, evaluation.snapshot
        self.rows.append(row := self._row(evaluation.columns, seconds))
        if evaluation.is_best:
            self.best = snapshot if snapshot.rank else None
            snapshot.save(folder.weights("best"))
        snapshot.save(folder.weights("last"))
        if run.snapshot_every and len(self.rows) % run.snapshot_every == 0:
            snapshot.save(folder.snapshot(snapshot.steps))
        if run.tensorboard:
            self._write_board(folder, row)
        return row

    def save_unjudged(self, folder: Folder, replace_best: bool = False) -> None:
        """Saves the weights of a run between its evaluations."""
        snapshot = self.loop.snapshot()
        snapshot.save(folder.weights("last"))
        if replace_best or not _ranked(folder.weights("best")):
            snapshot.save(folder.weights("best"))

    def draw(self, folder: Folder) -> None:
        if self.rows:
            draw_curves(self.rows, folder.curves, env_label(self.loop.plan.config.env))

    def film(self, folder: Folder) -> None:
        """Makes a video, if one is due."""
        if not self.filming or len(self.rows) % self.run.video_every:
            return
        from marl.viewer.match import Cast  # these load pygame
        from marl.viewer.video import record

        snapshot = self.loop.snapshot()
        path = folder.path / "videos" / f"{snapshot.steps:012}.mp4"
        record(Cast(self.filming, snapshot, f"after {snapshot.steps:,} steps"), path)
        if "ipykernel" in sys.modules:
            notebook = sys.modules["IPython.display"]
            notebook.display(notebook.Video(str(path), embed=True))

    def state_dict(self) -> dict[str, Any]:
        return {
            "counted": self.counted,
            "env_changes": self.env_changes,
            "setbacks": self.evaluator.setbacks,
            "failures": self.failures.count,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows, self.counted = state["rows"], state["counted"]
        self.failures.count += state["failures"]
        self.evaluator.setbacks, self.env_changes = state["setbacks"], state["env_changes"]

    def _past(self, folder: Folder) -> list[SavedPolicy]:
        """The best snapshot, and one of those before it in turn, which would show a cycle."""
        if not self.best:
            return []
        rated = [row["steps"] for row in self.rows if "rating" in row]
        paths = [folder.snapshot(int(steps)) for steps in rated if steps < self.best.steps]
        paths = [path for path in paths if path.exists()]
        older = _ranked(paths[len(self.rows) % len(paths)]) if paths else None
        return [self.best, older] if older else [self.best]

    def _counts(self) -> dict[str, Any]:
        return {"episodes": self.loop.episodes, "return_sum": self.loop.return_sum.copy()}

    def _row(self, evaluated: Row, seconds: float) -> Row:
        loop = self.loop
        row = {"steps": loop.steps, "seconds": round(seconds, 3), "episodes": loop.episodes}
        row["updates"] = max(learner.updates for learner in loop.learners.values())
        row |= {"failures": self.failures.count} if self.run.max_failures else {}
        row |= {"env_changes": self.env_changes} if self.env_changes else {}
        row |= evaluated
        row |= {f"random/{key}": self.baseline[key] for key in RANKED if key in self.baseline}
        if episodes := loop.episodes - self.counted["episodes"]:
            means = (loop.return_sum - self.counted["return_sum"]) / episodes
            agents = zip(loop.batch.agents, means.tolist(), strict=True)
            row |= {f"training_return/{agent}": mean for agent, mean in agents}
        self.counted = self._counts()
        return row | diagnostics.measure(loop)

    def _write_board(self, folder: Folder, row: Row) -> None:
        if self._board is None:
            from torch.utils.tensorboard import SummaryWriter

            # `purge_step` hides what a killed run wrote after its last checkpoint.
            board = SummaryWriter(str(folder.path / "tensorboard"), purge_step=int(row["steps"]))
            self._board = self.stack.enter_context(board)
        for name, value in row.items():
            self._board.add_scalar(name, value, row["steps"])
        self._board.flush()


def _columns(result: dict[str, Any]) -> Row:
    row = {key: result[key] for key in COLUMNS if key in result}
    row["eval_episodes"] = result["episodes"]
    row |= {key: result[key] for key in IF_ANY if result[key]}
    row |= {f"return/{agent}": value for agent, value in result["returns"].items()}
    for name, by_agent in result["agent_stats"].items():
        if len(set(by_agent.values())) > 1:
            row |= {f"agent_stats/{name}/{agent}": value for agent, value in by_agent.items()}
    return row | {f"stats/{name}": value for name, value in result["stats"].items()}


def _rank(result: dict[str, Any]) -> list[float]:
    return [result[key] for key in RANKED if key in result]


def _ranked(path: Path) -> SavedPolicy | None:
    """The snapshot in a file, if it is whole and has been evaluated."""
    with suppress(DamagedError):
        if path.exists() and (snapshot := SavedPolicy.load(path)).rank:
            return snapshot
    return None
