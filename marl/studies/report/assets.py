"""What a report needs the environment for: reference scores, cross-play and clips.

Each is kept in the study's `.cache`, under the checksum of all that it depends on.
"""

import hashlib
import json
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from marl._utils.errors import MarlError
from marl._utils.runtime import torch_threads
from marl.adapters.batches import measure_behaviour, open_batch
from marl.evaluation.arena import Arena, Scores, Side, mishaps, open_arena, score_of
from marl.evaluation.episodes import seed_for
from marl.evaluation.loaded import LoadedRun, changes_since
from marl.storage.archive import write_text
from marl.studies.job import checksum, run_checksum
from marl.studies.study import Entry, Study, Task
from marl.viewer.cast import Cast

CLIP_FRAMES = 150
SEED = seed_for("final", 0)


class ReportAssets:
    def __init__(self, study: Study, task: Task, first: Entry, stack: ExitStack) -> None:
        self.study, self.task, self.stack = study, task, stack
        self.first = first

    def reference(self, player: str) -> Scores:
        """The final scores that random play or the bot would get."""
        against = self.task.reference
        return self._remembered(
            [player, against], lambda: self._arena.final_scores(player, against)
        )

    def cross_play(self, side: Side | None, run: Entry, rival: Entry) -> Scores:
        """The score of `run` as `side` against `rival` or, with no side, as its teammate."""

        def play() -> Scores:
            ours, theirs = (self._arena.enter(self._open(entry)) for entry in (run, rival))
            seats: Any = {"against": theirs, "teams": side.teams} if side else {"partner": theirs}
            result = self._arena.play(ours, SEED, **seats).means()
            return {"score": score_of(result)} | mishaps([result])

        return self._remembered(
            [side and side.name, self._checksum(run), self._checksum(rival)], play
        )

    def clip(self, run: Entry) -> bytes:
        """A few seconds of the run in every seat, as a small MP4."""
        from marl.viewer.video import record  # which loads pygame

        path = self._cached([self._checksum(run), run.method]).with_suffix(".mp4")
        if not path.exists():
            loaded = self._open(run)
            with open_batch(self._env.env_spec, 1, render=True) as batch, torch_threads(1):
                cast = Cast(loaded.player_factory(batch), loaded.snapshot, run.method)
                record(cast, path, SEED, CLIP_FRAMES, small=True)
        return path.read_bytes()

    @cached_property
    def _env(self) -> LoadedRun:
        """The first run, once it is known that its environment is the one that gave the scores."""
        loaded = self._open(self.first)
        assert loaded.config
        changes = changes_since(loaded.config, measure_behaviour(loaded.env_spec))
        for file in filter(Path.is_file, map(Path, self.task.files)):
            if hashlib.sha256(file.read_bytes()).hexdigest() != self.task.files[str(file)]:
                changes.append(f"{file} has changed")
        if changes:
            raise MarlError(f"since the runs were trained, {changes[0]}")
        return loaded

    @cached_property
    def _arena(self) -> Arena:
        turns = 1 if self.task.reference else sum(len(side.agents) for side in self.task.sides)
        arena = open_arena(self._env.env_spec, self._env.limit, self.study.episodes, turns)
        return self.stack.enter_context(arena)

    def _open(self, run: Entry) -> LoadedRun:
        return LoadedRun.open(self.study.folder / run.folder, self.study.which)

    def _checksum(self, run: Entry) -> str:
        return run_checksum(self.study.folder / run.folder)

    def _cached(self, what: list[Any]) -> Path:
        # The first run stands for the environment, since the arena is built from its folder.
        facts = [what, self._checksum(self.first), self.study.episodes, self.study.which]
        return self.study.folder / ".cache" / checksum(facts)

    def _remembered(self, what: list[Any], find: Callable[[], Scores]) -> Scores:
        path = self._cached(what).with_suffix(".json")
        with suppress(OSError, ValueError):
            return dict(json.loads(path.read_bytes()))
        found = find()
        write_text(path, json.dumps(found))
        return found
