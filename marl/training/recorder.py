"""Evaluates a run as it goes, and writes the results: metrics, snapshots and videos."""

import sys
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from marl.adapters.batches import open_batch
from marl.adapters.spec import EnvSpec
from marl.evaluation.episodes import play, seed_for
from marl.evaluation.loaded import episode_limit
from marl.evaluation.matches import Match
from marl.evaluation.results import Episodes
from marl.evaluation.scores import worlds_for
from marl.policies.factory import PlayerFactory
from marl.policies.lineup import Lineup
from marl.policies.saved import SavedPolicy
from marl.storage.archive import DamagedError
from marl.storage.folder import Folder, Row
from marl.training.curves import draw_curves
from marl.training.loop import Loop

FRESH_EPISODES, BASELINE_EPISODES = 1000, 30  # for the last score and for random play's
FRESH_SHARE = 0.05  # of the steps of training, after which the last score begins no more episodes
LEAST_STEPS = 2000  # that either may take, unless the whole run is shorter


class Recorder:
    def __init__(
        self, loop: Loop, env_spec: EnvSpec, player_factory: PlayerFactory, stack: ExitStack
    ) -> None:
        """Its environments stay open until `stack` closes, since closing one can quit pygame."""
        self.loop, self.run, self.stack = loop, loop.plan.run, stack
        run = self.run
        teams = len(loop.batch.teams) if run.opponent or run.competitive else 1
        self.failures = env_spec.failures  # of all the run's worlds
        most = run.eval_episodes if env_spec.built_in else max(run.num_envs, teams)
        batch = open_batch(env_spec, worlds_for(loop.batch, min(run.eval_episodes, most), teams))
        self.player_factory = player_factory.at(stack.enter_context(batch))
        if run.opponent:  # one that cannot play is refused now, and not at the first evaluation
            for group in batch.groups:
                self.player_factory.player(run.opponent, group, np.random.default_rng())
        self.stage = None
        if run.video_every:
            filmed = stack.enter_context(open_batch(env_spec, 1, render=True))
            filmed.reset(0)
            filmed.frame()  # or refuse
            self.stage = player_factory.at(filmed)
        self.rows: list[Row] = []
        self.counted: dict[str, Any] = self._counts()
        self.baseline: dict[str, Any] | None = None  # random play's result
        self.best_rank: list[float] | None = None  # until `calibrate` has scored it
        self.env_changes = 0  # times that the environment has changed during the run
        # Errors that have stopped the run. Each changes the seed, or it could come back for ever.
        self.setbacks = 0
        self._evaluation_steps = 0
        self._board: Any = None

    @property
    def judged(self) -> bool:
        """Whether an evaluation says which of two snapshots is the better."""
        return bool(self.run.opponent) or not self.run.competitive

    @property
    def self_play(self) -> bool:
        """Whether the evaluations are matches between the run's own teams."""
        return not self.judged and len(self.loop.batch.teams) > 1

    def evaluate(self, snapshot: SavedPolicy) -> dict[str, Any]:
        """Changes nothing that is saved, so it may be interrupted."""
        options = {"against": self.run.opponent, "allowance": self.run.eval_step_budget}
        played = self._play(snapshot, self.run.eval_episodes, **options)
        self._evaluation_steps = played.steps
        return played.means()

    def against_random(self, snapshot: SavedPolicy) -> dict[str, Any]:
        """The progress of self-play, which its own returns cannot show. It changes nothing."""
        options = {"against": "random", "allowance": self.run.eval_step_budget}
        return self._play(snapshot, self.run.eval_episodes, **options).means()

    def calibrate(self, folder: Folder) -> None:
        """Scores random play, and any best snapshot so far, as this process will score the rest.

        No score is taken over from an earlier process, in which the task may have been another.
        """
        run, path = self.run, folder.weights("best")
        rank: list[float] = []
        with suppress(DamagedError):
            if self.judged and self.rows and self.best_rank is None and path.exists():
                best = SavedPolicy.load(path)
                if (rank := _rank(self.evaluate(best))) != best.rank:
                    folder.keep("best")
                    best.rank, best.opponent = rank, run.opponent
                    best.save(path)
        self.best_rank = self.best_rank or rank
        allowance = run.eval_step_budget or self._least_steps()
        options = {"against": run.opponent, "allowance": allowance, "replacement": "random"}
        episodes = max(run.eval_episodes, BASELINE_EPISODES)
        self.baseline = self._play(self.loop.snapshot(), episodes, **options).summary()

    def fresh_score(
        self, snapshot: SavedPolicy, against: str | None, replacement: str | None = None
    ) -> dict[str, Any]:
        allowance = max(
            int(self.loop.steps * FRESH_SHARE), self._evaluation_steps, self._least_steps()
        )
        options = {"against": against, "allowance": allowance, "replacement": replacement}
        episodes = max(self.run.eval_episodes, FRESH_EPISODES)
        return self._play(snapshot, episodes, "fresh", distinct=True, **options).summary()

    def record(
        self, folder: Folder, snapshot: SavedPolicy, result: dict[str, Any], seconds: float
    ) -> Row:
        """Adds an evaluation's row, and saves its snapshot."""
        run = self.run
        if self.judged:
            snapshot.opponent = run.opponent
            snapshot.rank = _rank(result)
        self.rows.append(row := self._row(result, snapshot, seconds))
        if snapshot.rank >= (self.best_rank or []):
            self.best_rank = snapshot.rank
            snapshot.save(folder.weights("best"))
        snapshot.save(folder.weights("last"))
        if run.snapshot_every and len(self.rows) % run.snapshot_every == 0:
            snapshot.save(folder.snapshot(snapshot.steps))
        if run.tensorboard:
            self._write_board(folder, row)
        return row

    def save_unjudged(self, folder: Folder) -> None:
        """Saves the weights of a run that is stopped between evaluations."""
        snapshot = self.loop.snapshot()
        snapshot.save(folder.weights("last"))
        unscored = self.best_rank == [] or not self.judged
        if unscored or not folder.weights("best").exists():
            snapshot.save(folder.weights("best"))

    def draw(self, folder: Folder) -> None:
        if self.rows:
            draw_curves(self.rows, folder.curves, self.loop.plan.config.env.rpartition("/")[2])

    def state_dict(self) -> dict[str, Any]:
        return {
            "counted": self.counted,
            "env_changes": self.env_changes,
            "setbacks": self.setbacks,
            "failures": self.failures.count,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows, self.counted = state["rows"], state["counted"]
        self.failures.count += state["failures"]
        self.setbacks, self.env_changes = state["setbacks"], state.get("env_changes", 0)

    def _least_steps(self) -> int:
        return min(LEAST_STEPS, self.loop.plan.config.steps or LEAST_STEPS)

    def _counts(self) -> dict[str, Any]:
        return {"episodes": self.loop.episodes, "return_sum": self.loop.return_sum.copy()}

    def _play(
        self, snapshot: SavedPolicy, episodes: int, purpose: str = "evaluation", **options: Any
    ) -> Episodes:
        factory, limit = self.player_factory, episode_limit(self.run)
        company = {name: options.pop(name, None) for name in ("against", "replacement")}
        seed = seed_for(f"{purpose} {self.setbacks}", self.loop.plan.config.seed)
        lineup = Lineup.of(factory.batch, snapshot, **company)
        return play(factory, lineup, episodes, seed, limit, **options)

    def _row(self, result: dict[str, Any], snapshot: SavedPolicy, seconds: float) -> Row:
        loop = self.loop
        row = {"steps": loop.steps, "seconds": round(seconds, 3), "episodes": loop.episodes}
        row["updates"] = max(learner.updates for learner in loop.learners.values())
        row |= {"score": snapshot.rank[0]} if snapshot.rank else {}
        row |= {
            key: result[key] for key in ("win_rate", "loss_rate", "mean_return") if key in result
        }
        chance = self.baseline or {}
        row |= {
            f"random/{key}": chance[key] for key in ("win_rate", "mean_return") if key in chance
        }
        row |= {"failures": self.failures.count} if self.run.max_failures else {}
        row |= {"env_changes": self.env_changes} if self.env_changes else {}
        row["eval_episodes"] = result["episodes"]
        row |= {f"return/{agent}": value for agent, value in result["returns"].items()}
        if episodes := loop.episodes - self.counted["episodes"]:
            means = (loop.return_sum - self.counted["return_sum"]) / episodes
            agents = zip(loop.batch.agents, means.tolist(), strict=True)
            row |= {f"training_return/{agent}": mean for agent, mean in agents}
        self.counted = self._counts()
        row |= {f"stats/{name}": value for name, value in result["stats"].items()}
        for group, learner in loop.learners.items():
            row |= {f"{name}/{group}": value for name, value in learner.metrics().items()}
        return row

    def _write_board(self, folder: Folder, row: Row) -> None:
        if self._board is None:
            from torch.utils.tensorboard import SummaryWriter

            # `purge_step` hides what a killed run wrote after its last checkpoint.
            board = SummaryWriter(str(folder.path / "tensorboard"), purge_step=int(row["steps"]))
            self._board = self.stack.enter_context(board)
        for name, value in row.items():
            self._board.add_scalar(name, value, row["steps"])
        self._board.flush()

    def film(self, folder: Folder) -> None:
        """Makes a video, if one is due."""
        if not self.stage or len(self.rows) % self.run.video_every:
            return
        snapshot = self.loop.snapshot()
        path = folder.path / "videos" / f"{snapshot.steps:012}.mp4"
        path.parent.mkdir(exist_ok=True)
        Match(self.stage, snapshot, f"after {snapshot.steps:,} steps").record(path)
        if "ipykernel" in sys.modules:
            notebook = sys.modules["IPython.display"]
            notebook.display(notebook.Video(str(path), embed=True))


def _rank(result: dict[str, Any]) -> list[float]:
    return [result[key] for key in ("win_rate", "mean_return") if key in result]
