"""Runs the loop through its budget, with evaluations and checkpoints. Any stop saves the run."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any

from marl._utils.errors import EnvError, RunError
from marl._utils.runtime import timing_compilation
from marl.adapters.arguments import portable
from marl.config.request import Request
from marl.storage.config import Config
from marl.storage.folder import Folder
from marl.storage.sources import with_sources
from marl.training.build import build
from marl.training.callbacks import Callback, call
from marl.training.display import Display
from marl.training.loop import Loop
from marl.training.stopping import StopRequests
from marl.training.verdict import brief_score

CHECKPOINT_SECONDS = 20.0
CHECKPOINT_SHARE = 0.04  # of training time, at the most
DISK_BYTES_PER_SECOND = 200e6  # assumed until a checkpoint has been timed
SHOW_EVERY = 0.25  # seconds between the bar's refreshes
DRAW_SHARE = 0.02  # of training time, at the most, goes into keeping the curves up to date
EVALUATION_ROOM = 0.22  # of a budget of seconds, at the most
UNWATCHED_SECONDS = 20.0  # before a quiet run first draws them


def finished(config: Config, progress: dict[str, Any]) -> bool:
    """Whether the `progress` of a checkpoint leaves nothing to do."""
    rows, target = progress["rows"], config.settings.get("target_score")
    if not rows or rows[-1]["steps"] != progress["steps"]:
        return False
    reached = target is not None and rows[-1].get("score", -float("inf")) >= target
    return reached or config.share(progress["steps"], progress["seconds"]) >= 1


class Session:
    folder: Folder  # set once everything is built, so that bad input leaves no folder behind

    def __init__(
        self,
        request: Request,
        players: Folder | None,
        display: Display,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        """`players` is the run whose copies of other runs' policies come first."""
        self.display, self.callbacks = display, callbacks
        self.stop = StopRequests(display)
        self.seconds = 0.0  # of training, without compiling, evaluations and checkpoints
        self.stage = 0  # the step at which the present part of the curriculum began
        self.saved = False  # whether the run was saved when it was cut short
        self.called_off = False  # by a callback
        self._whole = True  # False within a step, where nothing may be saved
        self._saved_at = 0.0
        self._explained: set[str] = set()  # groups whose updates are known to be eager
        self._evaluation_cost = self._evaluation_seconds = 0.0  # the latest one, and all so far
        self._drawing_due = UNWATCHED_SECONDS if display.console.quiet else 0.0
        self._saving_rate = 1 / DISK_BYTES_PER_SECOND  # seconds a byte
        self._build(request, players)

    def run(self) -> None:
        """Call it within `self.stop`. Whatever ends it early is raised after the run is saved."""
        try:
            self._train()
        except BaseException as error:
            # An environment's error leaves the learners whole. Any other, within a step, may not.
            if self._whole or isinstance(error, EnvError):
                self._save_after(error)
            if self.stop.number and isinstance(error, Exception):
                self.stop.check()  # the signal also ended a simulator or ffmpeg
            raise

    def restore(self, state: dict[str, Any], keep_replay: bool = True) -> None:
        self.loop.load_state_dict(state["loop"], keep_replay)
        progress = state["progress"]
        self.seconds = self._saved_at = progress["seconds"]
        self.stage = progress["stage"]
        self.loop.clock.progress = progress["clock"]  # an evaluation may come first
        self.recorder.load_state_dict(state | progress)

    def close(self) -> None:
        self._stack.close()

    def _train(self) -> None:
        shown, begun = 0.0, self.seconds
        last = self.recorder.rows[-1] if self.recorder.rows else {"steps": 0, "seconds": 0}
        evaluated = self._mark(int(last["steps"]), last["seconds"] + 0.001)  # seconds are rounded
        with timing_compilation() as compiling:

            def clock() -> float:
                return time.perf_counter() - compiling()

            while not (self.called_off or finished(self.config, self._progress())):
                self.stop.check()
                if not self.recorder.baseline:
                    with self._evaluating(clock):
                        self.recorder.begin(self.folder)
                share = self.config.share(self.loop.steps, self.seconds)
                mark = self._mark(self.loop.steps, self.seconds)
                # An evaluation that a stop cut short is due again when the run is resumed.
                if due := share >= 1 or (mark > evaluated and self._affords_evaluation(begun)):
                    self._evaluate(clock)
                    evaluated = mark
                else:
                    self._advance(clock)
                if due or time.monotonic() - shown > SHOW_EVERY:
                    shown = time.monotonic()
                    score = brief_score(self.recorder) if self.recorder.rows else ""
                    self.display.progress(share, self.loop.steps, self.seconds, score, due)

    def _advance(self, clock: Callable[[], float]) -> None:
        if self._checkpoint_due():
            self._checkpoint()
        progress = (self.config.schedule or self.config).share(self.loop.steps, self.seconds)
        start, self._whole = clock(), False
        self.loop.advance(min(progress, 1.0))
        self.seconds += max(clock() - start, 0)
        self._whole = True

    @contextmanager
    def _evaluating(self, clock: Callable[[], float]) -> Iterator[None]:
        start = clock()
        with self.stop.interruptible():
            yield
        self._evaluation_cost = clock() - start
        self._evaluation_seconds += self._evaluation_cost

    def _affords_evaluation(self, begun: float) -> bool:
        """Where one episode takes long, a budget of seconds gets fewer evaluations."""
        if not self.config.seconds or "evaluations" not in self.config.auto:
            return True
        cost, budget = self._evaluation_cost, self.config.seconds - begun
        room = EVALUATION_ROOM * budget - 2 * cost  # the last one and the fresh score are to come
        return self._evaluation_seconds + cost <= room * (self.seconds - begun) / budget

    def _evaluate(self, clock: Callable[[], float]) -> None:
        with self._evaluating(clock):
            evaluation = self.recorder.evaluate(self.folder)
        row = self.recorder.record(self.folder, evaluation, self.seconds)
        self._explain_eager_updates()
        orders = call(self.callbacks, row)
        self.called_off = orders.stop
        done = finished(self.config, self._progress())
        if not done:
            self._follow_curriculum(orders.env_args)
        if over := done or self.called_off:
            # This comes first, since the last row of metrics.csv says that a run has finished.
            self._checkpoint()
            self.folder.previous.unlink(missing_ok=True)
        self.folder.write_metrics(self.recorder.rows)
        if over or self.seconds >= self._drawing_due:
            start = time.process_time()
            self.recorder.draw(self.folder)
            self._drawing_due = self.seconds + (time.process_time() - start) / DRAW_SHARE
        with self.stop.interruptible():
            self.recorder.film(self.folder)

    def _explain_eager_updates(self) -> None:
        for group, learner in self.loop.learners.items():
            if learner.why_eager and group not in self._explained:
                self._explained.add(group)
                self.display.say(f"The updates of {group!r} are not recorded: {learner.why_eager}")

    def _follow_curriculum(self, changes: dict[str, Any]) -> None:
        """A callback's `changes` begin a stage here, in place of any that were still to come."""
        stages, steps, present = self.config.curriculum, self.loop.steps, self.config.env_args
        if (env_args := present | portable(changes)) != present:
            past = {start: args for start, args in stages.items() if start < steps}
            stages = (past or {0: present}) | {steps: env_args}
        if (stage := max((start for start in stages if start <= steps), default=0)) > self.stage:
            self._enter_stage(stages, stage)

    def _enter_stage(self, stages: dict[int, dict[str, Any]], stage: int) -> None:
        loop, recorder, env_args = self.loop, self.recorder, stages[stage]
        self.close()  # first, since closing an environment can quit pygame for the others
        changes = {"env_args": env_args, "curriculum": stages, "afterstates": {}}
        config = self.config.model_copy(update=changes)
        env_spec = replace(self.request.env_spec, args=env_args, cache={})
        request = Request(self.request.name, env_spec, config)
        self._build(request, self.folder, loop)
        self.stage, self.recorder.rows = stage, recorder.rows
        self.recorder.env_changes = recorder.env_changes + 1
        self.recorder.failures.count += recorder.failures.count
        self.display.say(f"From step {self.loop.steps:,}, the environment has {env_args}")
        self.folder.keep("best")
        self.recorder.save_unjudged(self.folder, replace_best=True)  # both then fit the new agents
        self.folder.write_config(self.config)
        self._checkpoint()

    def _build(
        self, request: Request, players: Folder | None, previous: Loop | None = None
    ) -> None:
        with ExitStack() as stack:
            loop, recorder, self.player_factory = build(request, players, stack, previous)
            self.request, self.loop, self.recorder = request, loop, recorder
            self._stack = stack.pop_all()
        self.config, self.settings = with_sources(loop.plan.config), loop.plan.run
        self._row_bytes = loop.plan.contents.row_bytes(loop.batch)

    def _save_after(self, error: BaseException) -> None:
        self.recorder.evaluator.setbacks += isinstance(error, EnvError) and not self.stop.number
        # Weights that have diverged, or a full disk, must not hide the first error.
        with nullcontext() if isinstance(error, KeyboardInterrupt) else suppress(RunError):
            if not self.recorder.rows or self.recorder.rows[-1]["steps"] != self.loop.steps:
                self.recorder.save_unjudged(self.folder)
            self._checkpoint()
            self.saved = True
            if self.recorder.rows:
                self.folder.write_metrics(self.recorder.rows)
                self.recorder.draw(self.folder)

    def _mark(self, steps: int, seconds: float) -> int:
        """An evaluation is due each time this goes up."""
        return int(self.config.share(steps, seconds) * self.settings.evaluations)

    def _progress(self) -> dict[str, Any]:
        schedule = self.config.schedule or self.config
        return {
            "steps": self.loop.steps,
            "seconds": self.seconds,
            "schedule": {"steps": schedule.steps, "seconds": schedule.seconds},
            "rows": self.recorder.rows,
            "stage": self.stage,
            "clock": self.loop.clock.progress,
        }

    def _checkpoint_due(self) -> bool:
        cost = self._saving_rate * self._bytes()
        wait = self.settings.checkpoint_seconds or max(CHECKPOINT_SECONDS, cost / CHECKPOINT_SHARE)
        return self.seconds - self._saved_at >= wait

    def _checkpoint(self) -> None:
        start = time.perf_counter()
        state = {"progress": self._progress(), "loop": self.loop.state_dict()}
        self.folder.write_checkpoint(state | self.recorder.state_dict())
        self._saving_rate = (time.perf_counter() - start) / self._bytes()
        self._saved_at = self.seconds

    def _bytes(self) -> int:
        return max(self.loop.replay.filled, 1) * self._row_bytes
