"""What a report needs the environment for: reference scores, cross-play and clips.

Each is kept in the study's `.cache`, under the checksum of all that it depends on.
"""

import hashlib
import json
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from marl._utils.errors import MarlError
from marl._utils.runtime import torch_threads
from marl.adapters.batches import measure_behaviour, open_batch
from marl.evaluation.arena import Arena, Scores, Side, incomplete, score_of
from marl.evaluation.episodes import seed_for
from marl.evaluation.loaded import LoadedRun, changes_since
from marl.policies.factory import PlayerFactory
from marl.policies.lineup import Lineup
from marl.storage.archive import write_text
from marl.studies.job import checksum, run_checksum
from marl.studies.study import Entry, Study, Task
from marl.viewer.cast import Cast

CLIP_FRAMES = 150
SEED = seed_for("final", 0)


@dataclass
class Assets:
    study: Study
    task: Task
    first: Entry  # the run that stands for the environment
    stack: ExitStack

    def reference(self, player: str) -> Scores:
        """The final scores that random play or the bot would get."""
        if not (path := self._cached(player)).exists():
            write_text(path, json.dumps(self._arena.final_scores(player, self.task.reference)))
        return dict(json.loads(path.read_bytes()))

    def cross_play(self, side: Side | None, run: Entry, other: Entry) -> Scores:
        """The score of `run` as `side` against `other` or, with no side, as its teammate."""
        if not (path := self._cached(f"cross-play {side}", run, other)).exists():
            ours, theirs = (self._arena.enter(self._open(entry)) for entry in (run, other))
            seats: Any = {"against": theirs, "teams": side.teams} if side else {"partner": theirs}
            result = self._arena.play(Lineup.of(self._arena.batch, ours, **seats), SEED).means()
            write_text(path, json.dumps({"score": score_of(result)} | incomplete([result])))
        return dict(json.loads(path.read_bytes()))

    def clip(self, run: Entry) -> bytes:
        """A few seconds of the run in every seat, as a small MP4."""
        from marl.viewer.video import record  # which loads pygame

        path = self._cached(run.method, run).with_suffix(".mp4")
        if not path.exists():
            loaded = self._open(run)
            with open_batch(self._env.env_spec, 1, render=True) as batch, torch_threads(1):
                cast = Cast(PlayerFactory(batch, loaded.folder), loaded.snapshot, run.method)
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
        arena = Arena(self._env.env_spec, self._env.limit, self.study.episodes)
        return self.stack.enter_context(arena)

    def _open(self, run: Entry) -> LoadedRun:
        return LoadedRun.open(self.study.folder / run.folder, self.study.which)

    def _cached(self, what: str, *runs: Entry) -> Path:
        checksums = [run_checksum(self.study.folder / run.folder) for run in (self.first, *runs)]
        key = checksum([what, checksums, self.study.episodes, self.study.which])
        return self.study.folder / ".cache" / key
