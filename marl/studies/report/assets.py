"""What a report needs the environment for: reference scores, cross-play and clips.

Each is kept in the study's `.cache`, under the digest of all that it depends on.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from marl._utils import user_code
from marl._utils.runtime import torch_threads
from marl.adapters.batches import open_batch
from marl.evaluation.loaded import LoadedRun
from marl.evaluation.matches import Match
from marl.storage.archive import replacing, write_text
from marl.studies.arena import FINAL_SEED, Arena, open_arena
from marl.studies.files import check_unchanged, digest
from marl.studies.job import seal
from marl.studies.study import Entry, Scores, Side, Study, Task
from marl.viewer.encoding import shrunk

CLIP_FRAMES = 150


class ReportAssets:
    def __init__(self, study: Study, task: Task, stack: ExitStack) -> None:
        self.study, self.task, self.stack = study, task, stack
        self.first = next(iter(study.finished(task.name).values()))[0]
        self.cache = study.folder / ".cache"
        self._opened: dict[str, LoadedRun] = {}

    def references(self) -> dict[str, Scores]:
        """The final scores that random play and the bot would get."""
        players = ["random", "scripted"] if self.task.has_bot else ["random"]
        found: dict[str, Scores] = self._remembered(
            ["references", self.task.reference],
            lambda: {name: self._arena.final_scores(name, self.task.reference) for name in players},
        )
        return found

    def cross_play(self, side: Side, ours: Sequence[Entry], theirs: Sequence[Entry]) -> list[float]:
        """The score of each of `ours` as `side`, with one of `theirs` in the other seats.

        Each meets the next seed, so that no run plays the partners that it was trained with.
        """

        def play(run: Entry, rival: Entry) -> float:
            players = (self._arena.enter(self._open(entry)) for entry in (run, rival))
            return self._arena.duel(next(players), next(players), side.teams, FINAL_SEED).score

        pairs = [(run, next((r for r in theirs if r.seed > run.seed), theirs[0])) for run in ours]
        found: list[float] = self._remembered(
            ["cross-play", side.name, [[self._seal(run) for run in pair] for pair in pairs]],
            lambda: [play(*pair) for pair in pairs],
        )
        return found

    def clip(self, run: Entry) -> bytes:
        """A few seconds of the run in every seat, as a small MP4."""
        path = self.cache / f"{digest([self._seal(run), run.method])}.mp4"
        if not path.exists():
            loaded = self._open(run)
            with TemporaryDirectory() as scratch, replacing(path) as partial:
                with open_batch(loaded.env_spec, 1, render=True) as batch, torch_threads(1):
                    match = Match(
                        loaded.player_factory(batch), loaded.snapshot, run.method, FINAL_SEED
                    )
                    match.record(Path(scratch, "full.mp4"), CLIP_FRAMES)
                partial.write_bytes(shrunk(Path(scratch, "full.mp4")))
        return path.read_bytes()

    @cached_property
    def _arena(self) -> Arena:
        return self.stack.enter_context(open_arena(self._open(self.first), self.study.episodes))

    def _open(self, run: Entry) -> LoadedRun:
        if not self._opened:
            check_unchanged(self.task.files)
        if run.folder not in self._opened:
            names = self.task.factory, self.task.encoder
            env, encoder = (user_code.resolve(name) if name else None for name in names)
            self._opened[run.folder] = LoadedRun.open(self._path(run), env=env, encoder=encoder)
        return self._opened[run.folder]

    def _path(self, run: Entry) -> Path:
        return self.study.folder / run.folder

    def _seal(self, run: Entry) -> str:
        return seal(self._path(run))

    def _remembered(self, what: list[Any], find: Callable[[], Any]) -> Any:
        # The first run stands for the environment, since the arena is built from its folder.
        path = self.cache / f"{digest([what, self._seal(self.first), self.study.episodes])}.json"
        with suppress(OSError, ValueError):
            return json.loads(path.read_bytes())
        found = find()
        write_text(path, json.dumps(found))
        return found
